"""Gives a refusal as a `google.rpc.Status`, which every transport carries in its own way."""

from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from turnwire import v1
from turnwire.turns.refusals import Refusal

RETRY_SECONDS = 1
"""How long a caller that met a limit is asked to wait."""

CODES = {
    v1.ERROR_REASON_INVALID_FIELD: StatusCode.INVALID_ARGUMENT,
    v1.ERROR_REASON_TOO_LARGE: StatusCode.INVALID_ARGUMENT,
    v1.ERROR_REASON_UNKNOWN_AGENT: StatusCode.NOT_FOUND,
    v1.ERROR_REASON_UNSUPPORTED_BY_MODEL: StatusCode.INVALID_ARGUMENT,
    v1.ERROR_REASON_SESSION_NOT_FOUND: StatusCode.NOT_FOUND,
    v1.ERROR_REASON_TURN_NOT_FOUND: StatusCode.NOT_FOUND,
    v1.ERROR_REASON_REQUEST_NOT_FOUND: StatusCode.NOT_FOUND,
    v1.ERROR_REASON_REQUEST_ID_REUSED: StatusCode.ALREADY_EXISTS,
    v1.ERROR_REASON_SESSION_BUSY: StatusCode.FAILED_PRECONDITION,
    v1.ERROR_REASON_NO_RUNNING_TURN: StatusCode.FAILED_PRECONDITION,
    v1.ERROR_REASON_CURSOR_OUT_OF_RANGE: StatusCode.OUT_OF_RANGE,
    v1.ERROR_REASON_TOO_MANY_TURNS: StatusCode.RESOURCE_EXHAUSTED,
    v1.ERROR_REASON_STORE_UNAVAILABLE: StatusCode.UNAVAILABLE,
    v1.ERROR_REASON_SHUTTING_DOWN: StatusCode.UNAVAILABLE,
    v1.ERROR_REASON_INTERNAL: StatusCode.INTERNAL,
    v1.ERROR_REASON_NOTHING_PENDING: StatusCode.FAILED_PRECONDITION,
    v1.ERROR_REASON_QUEUE_FULL: StatusCode.RESOURCE_EXHAUSTED,
    v1.ERROR_REASON_SESSION_EXISTS: StatusCode.ALREADY_EXISTS,
    v1.ERROR_REASON_TURN_NOT_ENDED: StatusCode.FAILED_PRECONDITION,
    v1.ERROR_REASON_UNAUTHENTICATED: StatusCode.UNAUTHENTICATED,
    v1.ERROR_REASON_TOKEN_EXPIRED: StatusCode.UNAUTHENTICATED,
    v1.ERROR_REASON_RATE_LIMITED: StatusCode.RESOURCE_EXHAUSTED,
    v1.ERROR_REASON_TOO_MANY_STREAMS: StatusCode.RESOURCE_EXHAUSTED,
    v1.ERROR_REASON_OVERLOADED: StatusCode.RESOURCE_EXHAUSTED,
    v1.ERROR_REASON_FORBIDDEN_ORIGIN: StatusCode.PERMISSION_DENIED,
}


def status_of(refusal: Refusal) -> status_pb2.Status:
    """With `ErrorInfo`, and with `RetryInfo` if a limit was met."""
    code = CODES[refusal.reason]
    status = status_pb2.Status(code=code.value[0], message=str(refusal))
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(
            reason=v1.ErrorReason.Name(refusal.reason), domain="turnwire", metadata=refusal.metadata
        )
    )
    if code is StatusCode.RESOURCE_EXHAUSTED:
        retry = error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_SECONDS})
        status.details.add().Pack(retry)
    return status
