"""Why a call is refused or broken off."""

import logging

from turnwire import v1
from turnwire.store.errors import ErasedError, StoreError

logger = logging.getLogger("turnwire")


class Refusal(Exception):
    def __init__(self, reason: v1.ErrorReason.ValueType, message: str, **metadata: object) -> None:
        super().__init__(message)
        self.reason = reason
        self.metadata = {name: str(value) for name, value in metadata.items()}


def invalid(field: str, problem: str) -> Refusal:
    return Refusal(v1.ERROR_REASON_INVALID_FIELD, f"{field} {problem}", field=field)


def too_large(field: str, size: int, limit: int, unit: str = "bytes") -> Refusal:
    message = f"{field} has {size} {unit}, and the limit is {limit}"
    return Refusal(v1.ERROR_REASON_TOO_LARGE, message, field=field, limit=limit)


def session_not_found(session_id: str) -> Refusal:
    message = f"there is no session {session_id}"
    return Refusal(v1.ERROR_REASON_SESSION_NOT_FOUND, message, session_id=session_id)


def shutting_down() -> Refusal:
    return Refusal(v1.ERROR_REASON_SHUTTING_DOWN, "the server is shutting down")


def as_refusal(error: Exception) -> Refusal:
    """What to tell the caller about any error. An unexpected one's text stays in the server."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ErasedError):
        return session_not_found(str(error))
    if isinstance(error, StoreError):
        message = f"the store is unavailable: {error}"
        return Refusal(v1.ERROR_REASON_STORE_UNAVAILABLE, message, cause=error)
    logger.error("a call failed unexpectedly", exc_info=error)
    return Refusal(v1.ERROR_REASON_INTERNAL, "the server failed, and its log has the details")
