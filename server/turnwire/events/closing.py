"""Ends what a turn has open, from wherever it stands."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from turnwire import v1
from turnwire.events import kinds
from turnwire.events.order import RULES, Unfinished
from turnwire.events.queue import EventQueue


class Why(NamedTuple):
    """The `error_summary` for a call that is ended, by whether it had begun to run."""

    never_ran: str = "Not run: the turn ended first."
    cut_short: str = "The turn was interrupted, so the outcome is unknown."


DECLINED = Why(
    "Not run: the user sent a new message instead of answering.",
    "Not finished: the user sent a new message instead of answering.",
)
_BY_REASON = {
    v1.TURN_END_REASON_COMPLETED: Why(cut_short="The turn ended first, so the outcome is unknown."),
    v1.TURN_END_REASON_TRUNCATED: Why("Not run: the model reached its token limit."),
    v1.TURN_END_REASON_REFUSED: Why("Not run: the model refused."),
    v1.TURN_END_REASON_GUARDRAIL: Why("Not run: a guardrail stopped the turn."),
    v1.TURN_END_REASON_CANCELLED: Why(
        cut_short="The turn was cancelled, so the outcome is unknown."
    ),
    v1.TURN_END_REASON_TIMED_OUT: Why(cut_short="The turn timed out, so the outcome is unknown."),
}
_OTHERWISE = Why()


def why_for(reason: v1.TurnEndReason.ValueType) -> Why:
    return _BY_REASON.get(reason, _OTHERWISE)


def close_open(
    queue: EventQueue, why: Why, *, within: str = "", models: Mapping[str, str] | None = None
) -> list[tuple[Unfinished, str]]:
    """Puts an end for all that is open, or open inside one call, and gives the calls that failed.

    `models` names the model of each stream that is still open.
    """
    never_ran, failed = set(), []
    for kind, subject in queue.order.closing(within):
        ids = {"stream_id": subject.stream_id, "parent_id": subject.parent_id, "id": subject.id}
        if kind == kinds.MODEL_CALL_END:
            model = models.get(subject.stream_id, "") if models else ""
            call = v1.ModelCall(model=model, finish_reason=v1.FINISH_REASON_CANCELLED)
            queue.put(kind, model_call=call, **ids)
        elif kind == kinds.TOOL_EXECUTION_START:
            never_ran.add(subject.id)
            queue.put(kind, tool=subject.tool, phase=v1.TOOL_PHASE_RUNNING, **ids)
        elif kind == kinds.TOOL_EXECUTION_END:
            error = why.never_ran if subject.id in never_ran else why.cut_short
            queue.put(
                kind, tool=subject.tool, phase=v1.TOOL_PHASE_ERROR, error_summary=error, **ids
            )
            failed.append((subject, error))
        else:
            queue.put(kind, index=subject.position, **ids)
    return failed


def discard_open_streams(queue: EventQueue, models: Mapping[str, str]) -> None:
    """Ends the model calls that will be made again, and closes a sub-agent that was writing."""
    for call in queue.order.open_calls():
        if (
            call.has_sub_agent
            and not call.parent_id
            and any(map(_is_stream, queue.order.closing(call.id)))
        ):
            close_open(queue, _OTHERWISE, within=call.id, models=models)
    for kind, subject in filter(_is_stream, queue.order.closing()):
        if kind == kinds.MODEL_CALL_END:
            model, finish = models.get(subject.stream_id, ""), v1.FINISH_REASON_CANCELLED
            again = v1.ModelCall(model=model, finish_reason=finish, discarded=True)
            queue.put(kind, stream_id=subject.stream_id, model_call=again)
        else:
            queue.put(kind, stream_id=subject.stream_id, index=subject.position, id=subject.id)


def _is_stream(step: tuple[kinds.Kind, Unfinished]) -> bool:
    return RULES[step[0]].subject != "call"


def total_usage(usages: Iterable[v1.Usage]) -> v1.Usage | None:
    """Sums what is known. A count that no call reported stays absent."""
    totals: dict[str, int] = {}
    for usage in usages:
        for field, count in usage.ListFields():
            totals[field.name] = min(totals.get(field.name, 0) + count, 2**32 - 1)
    return v1.Usage(**totals) if totals else None
