"""Judges what a client recorded by the server's guarantees."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile

from turnwire import v1
from turnwire.events import kinds
from turnwire.events.fold import TurnFold
from turnwire.events.order import OrderError, TurnOrder, Unfinished
from turnwire.models.base import ModelRequest
from turnwire.models.messages import AssistantMessage, ToolResult
from turnwire.scrubbing import SUMMARY_LIMIT

Events = Sequence[v1.StreamEvent]


class GuaranteeBroken(AssertionError):
    def __init__(self, guarantee: str, problem: str) -> None:
        super().__init__(f"{guarantee}: {problem}")
        self.guarantee = guarantee


def check_guarantees(
    events: Iterable[v1.StreamEvent],
    after_seq: int = 0,
    *,
    replayed: Iterable[v1.StreamEvent] | None = None,
    history: Iterable[v1.Turn] = (),
    seen_before_crash: Iterable[v1.StreamEvent] = (),
    while_stalled: v1.Turn | None = None,
    prompts: Iterable[ModelRequest] = (),
    secrets: Iterable[str] = (),
) -> None:
    """Raises `GuaranteeBroken` unless a session's events after `after_seq` keep every guarantee.

    The events must run to the end of a turn. Each further argument is more evidence to judge:

    Args:
        replayed: what a later `Watch` gave for the same range.
        history: turns from `GetTurn` or `ListTurns` that lie in the range.
        seen_before_crash: what clients had received when the server died.
        while_stalled: a turn as it came to be while its reader read nothing.
        prompts: what the model was sent, such as `ScriptedModel.requests`.
        secrets: credentials that must not show.
    """
    events, history = list(events), list(history)
    turns = [list(turn) for _, turn in groupby(events, lambda event: event.turn_id)]
    _isolated(events)
    _ordered(events, after_seq)
    _once(events)
    carried: list[Unfinished] | None = None if after_seq else []
    for turn in turns:
        carried = _closed(turn, carried)
    for event in events:
        _honest(event)
    _scrubbed(events, history, secrets)
    _durable(events, seen_before_crash)
    _replayable(events, replayed, history)
    for prompt in prompts:
        _paired(prompt)
    if while_stalled is not None and while_stalled.state != v1.TURN_STATE_ENDED:
        raise GuaranteeBroken("Bounded", f"{while_stalled.turn_id} waited for its reader")


def _isolated(events: Events) -> None:
    if len(sessions := {event.session_id for event in events}) > 1:
        raise GuaranteeBroken("Isolated", f"one stream has events of {sorted(sessions)}")


def _ordered(events: Events, after_seq: int) -> None:
    for due, event in enumerate(events, after_seq + 1):
        if event.seq != due:
            raise GuaranteeBroken("Ordered", f"event {event.seq} came where {due} was due")


def _once(events: Events) -> None:
    starts = Counter(
        event.id if event.kind == kinds.TOOL_EXECUTION_START else event.user_message.request_id
        for event in events
        if event.kind in (kinds.TOOL_EXECUTION_START, kinds.USER_MESSAGE)
    )
    for name, count in starts.items():
        if name and count > 1:
            raise GuaranteeBroken("Once", f"{name} was started {count} times")


def _closed(turn: Events, carried: list[Unfinished] | None) -> list[Unfinished] | None:
    """Takes and gives the calls that one turn leaves to the next, or None if they are unknown."""
    if turn[-1].kind != kinds.TURN_END or not turn[-1].outcome.reason:
        raise GuaranteeBroken("Closed", f"{turn[0].turn_id} has no TURN_END with a reason")
    pauses = turn[-1].outcome.reason == v1.TURN_END_REASON_INPUT_REQUIRED
    # The order of a turn cannot be judged without its beginning.
    if carried is None and turn[0].kind != kinds.TURN_START:
        return None if pauses else []
    order = TurnOrder(_calls_from_earlier(turn) if carried is None else carried)
    for event in turn:
        try:
            order.accept(event)
        except OrderError as error:
            raise GuaranteeBroken("Closed", f"at event {event.seq}, {error}") from None
    return None if carried is None and pauses else order.open_calls()


def _calls_from_earlier(turn: Events) -> list[Unfinished]:
    """The calls that a turn's events speak of without having asked for them."""
    asked = {event.id for event in turn if event.kind == kinds.TOOL_CALL_START}
    calls = {event.parent_id: Unfinished("executing", id=event.parent_id) for event in turn}
    for event in reversed(turn):
        state = "asked" if event.kind == kinds.TOOL_EXECUTION_START else "executing"
        calls[event.id] = Unfinished(state, event.stream_id, event.parent_id, event.id)
    return [call for call in calls.values() if call.id and call.id not in asked]


def _honest(event: v1.StreamEvent) -> None:
    def broken(problem: str) -> GuaranteeBroken:
        return GuaranteeBroken("Honest", f"event {event.seq} {problem}")

    ends = event.kind == kinds.TOOL_EXECUTION_END
    if ends != (event.phase in (v1.TOOL_PHASE_DONE, v1.TOOL_PHASE_ERROR)):
        raise broken("has the wrong phase for its kind")
    if event.HasField("result_summary") and event.phase != v1.TOOL_PHASE_DONE:
        raise broken("has a result_summary, but no tool returned")
    if event.HasField("error_summary") != (event.phase == v1.TOOL_PHASE_ERROR):
        raise broken("must have an error_summary exactly if its tool failed")
    if event.HasField("result_summary") or event.HasField("error_summary"):
        summary = event.result_summary or event.error_summary
        if not summary.strip() or len(summary) > SUMMARY_LIMIT:
            raise broken(f"has a summary that is blank or over {SUMMARY_LIMIT} characters")


def _scrubbed(events: Events, history: Sequence[v1.Turn], secrets: Iterable[str]) -> None:
    if not (secrets := list(secrets)):
        return
    by_block = sorted(events, key=lambda event: (event.stream_id, event.index))
    served = [item.SerializeToString() for item in (*events, *history)]
    served.append("".join(event.delta for event in by_block).encode())
    for position, secret in enumerate(secrets):
        if any(secret.encode() in data for data in served):
            raise GuaranteeBroken("Scrubbed", f"secret number {position} was served")


def _durable(events: Events, seen_before_crash: Iterable[v1.StreamEvent]) -> None:
    stored = {event.seq: event for event in events}
    for event in seen_before_crash:
        if stored.get(event.seq) != event:
            raise GuaranteeBroken("Durable", f"event {event.seq} was sent, then lost or changed")


def _replayable(
    events: Events, replayed: Iterable[v1.StreamEvent] | None, history: Sequence[v1.Turn]
) -> None:
    if replayed is not None and list(replayed) != events:
        raise GuaranteeBroken("Replayable", "the replay differs from the live stream")
    for turn in history:
        fold = TurnFold()
        fold.add(event for event in events if turn.first_seq <= event.seq <= turn.last_seq)
        if not turn.truncated and fold.turn() != turn:
            raise GuaranteeBroken("Replayable", f"the history of {turn.turn_id} is not its events")


def _paired(prompt: ModelRequest) -> None:
    messages = list(prompt.messages)
    answered = 0
    for position, message in enumerate(messages, 1):
        if isinstance(message, AssistantMessage) and message.calls:
            following = takewhile(lambda item: isinstance(item, ToolResult), messages[position:])
            results = [item.call_id for item in following if isinstance(item, ToolResult)]
            if results != [call.id for call in message.calls]:
                raise GuaranteeBroken(
                    "Paired", f"message {position} lacks one result for each call"
                )
            answered += len(results)
    if answered != sum(isinstance(message, ToolResult) for message in messages):
        raise GuaranteeBroken("Paired", "the model was sent a result that answers no call")
