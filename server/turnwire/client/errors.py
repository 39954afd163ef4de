"""The client's errors: a call that failed, a turn that did, and one that waits for answers."""

import re

import grpc
from google.rpc import error_details_pb2, status_pb2

from turnwire import v1

# What a broken connection or a proxy can look like, besides UNAVAILABLE.
_TRANSPORT_CODES = {grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN}
_UNREACHED = re.compile("refused|resol|unreachable|no such", re.IGNORECASE)


class TurnwireError(Exception):
    """The server refused a call or could not be reached."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.reason: v1.ErrorReason.ValueType = v1.ERROR_REASON_UNSPECIFIED
        self.metadata: dict[str, str] = {}
        self.retry_delay: float | None = None

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


class TurnFailed(Exception):
    """A turn ended without a whole answer. `turn` has its outcome and what it did until then."""

    def __init__(self, turn: v1.Turn) -> None:
        super().__init__(turn)
        self.turn = turn

    def __str__(self) -> str:
        outcome = self.turn.outcome
        known = outcome.reason in v1.TurnEndReason.values()
        reason = v1.TurnEndReason.Name(outcome.reason) if known else str(outcome.reason)
        ended = f"the turn ended with {reason.removeprefix('TURN_END_REASON_')}"
        return f"{ended}: {outcome.error.message}" if outcome.error.message else ended


class InputRequired(Exception):
    """A turn waits for answers that no handler gives. Send them as the next request's `answers`."""

    def __init__(self, turn: v1.Turn) -> None:
        super().__init__(turn)
        self.turn = turn
        self.pending = list(turn.pending)

    def __str__(self) -> str:
        names = ", ".join(request.tool or "an interrupt" for request in self.pending)
        return f"the turn waits for answers: {names}"


def from_rpc_error(failure: grpc.aio.AioRpcError) -> TurnwireError:
    # The caller's own cancel is a CancelledError, so CANCELLED is a stream that was reset.
    was_reset = failure.code() == grpc.StatusCode.CANCELLED
    code = grpc.StatusCode.UNAVAILABLE if was_reset else failure.code()
    error = TurnwireError(code, failure.details() or "")
    trailer = dict(tuple(failure.trailing_metadata() or ())).get("grpc-status-details-bin", b"")
    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    for detail in status_pb2.Status.FromString(trailer).details:
        if detail.Unpack(info) and info.domain == "turnwire":
            error.reason = dict(v1.ErrorReason.items()).get(info.reason, error.reason)
            error.metadata = dict(info.metadata)
        elif detail.Unpack(retry):
            error.retry_delay = retry.retry_delay.ToTimedelta().total_seconds()
    return error


def is_transient(error: TurnwireError) -> bool:
    return error.code == grpc.StatusCode.UNAVAILABLE or (
        error.code in _TRANSPORT_CODES and error.reason == v1.ERROR_REASON_UNSPECIFIED
    )


def was_hung_up_on(error: TurnwireError) -> bool:
    """Something listens there, and broke off. A TLS server says no more to plain text."""
    return is_transient(error) and not error.reason and not _UNREACHED.search(error.message)
