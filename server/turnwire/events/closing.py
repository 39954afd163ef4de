"""Ends a turn from wherever it stands."""

from collections.abc import Iterable

from turnwire import v1
from turnwire.events import kinds
from turnwire.events.queue import EventQueue

_NEVER_RAN = {
    v1.TURN_END_REASON_TRUNCATED: "Not run: the model reached its token limit.",
    v1.TURN_END_REASON_REFUSED: "Not run: the model refused.",
}
_CUT_SHORT = {
    v1.TURN_END_REASON_CANCELLED: "The turn was cancelled, so the outcome is unknown.",
    v1.TURN_END_REASON_TIMED_OUT: "The turn timed out, so the outcome is unknown.",
}


def close_turn(queue: EventQueue, outcome: v1.Outcome, model: str = "") -> None:
    """Puts an end for all that is open, then TURN_END. `model` names a call that is still open."""
    never_ran = set()
    for kind, subject in queue.order.closing():
        stream_id = subject.stream_id
        if kind == kinds.TURN_END:
            queue.put(kind, outcome=outcome)
        elif kind == kinds.MODEL_CALL_END:
            call = v1.ModelCall(model=model, finish_reason=v1.FINISH_REASON_CANCELLED)
            queue.put(kind, stream_id=stream_id, model_call=call)
        elif kind == kinds.TOOL_EXECUTION_START:
            never_ran.add(subject.id)
            phase = v1.TOOL_PHASE_RUNNING
            queue.put(kind, stream_id=stream_id, id=subject.id, tool=subject.tool, phase=phase)
        elif kind == kinds.TOOL_EXECUTION_END:
            queue.put(
                kind,
                stream_id=stream_id,
                id=subject.id,
                tool=subject.tool,
                phase=v1.TOOL_PHASE_ERROR,
                error_summary=_why_failed(outcome, ran=subject.id not in never_ran),
            )
        else:
            queue.put(kind, stream_id=stream_id, index=subject.position, id=subject.id)


def _why_failed(outcome: v1.Outcome, *, ran: bool) -> str:
    if ran:
        interrupted = "The turn was interrupted, so the outcome is unknown."
        return _CUT_SHORT.get(outcome.reason, interrupted)
    return _NEVER_RAN.get(outcome.reason, "Not run: the turn ended first.")


def total_usage(usages: Iterable[v1.Usage]) -> v1.Usage | None:
    """Sums what is known. A count that no call reported stays absent."""
    totals: dict[str, int] = {}
    for usage in usages:
        for field, count in usage.ListFields():
            totals[field.name] = min(totals.get(field.name, 0) + count, 2**32 - 1)
    return v1.Usage(**totals) if totals else None
