"""What a credential proves, or why it proves nothing."""

from typing import Any

from msgspec import Struct


class Identity(Struct, frozen=True):
    owner: str
    claims: dict[str, Any] = {}
    expires_at: float | None = None
    """In seconds since the epoch."""


class AuthError(Exception):
    """The message is for the caller, and quotes nothing of the credential."""


class ExpiredError(AuthError):
    def __init__(self) -> None:
        super().__init__("the token has expired")
