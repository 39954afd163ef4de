"""The legal order of a turn's events.

Each event moves one subject (the turn, a stream, a block or a tool call) from one state to
another. The queue obeys this table, the checker judges by it, and a turn that is cut short is
closed by following it to the end.
"""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from msgspec import Struct

from turnwire.events import kinds
from turnwire.events.kinds import Kind
from turnwire.v1 import StreamEvent

Subject = Literal["turn", "stream", "block", "call"]


class Rule(NamedTuple):
    subject: Subject
    before: str
    after: str


RULES: dict[Kind, Rule] = {
    kinds.TURN_START: Rule("turn", "new", "started"),
    kinds.USER_MESSAGE: Rule("turn", "started", "running"),
    kinds.TURN_END: Rule("turn", "running", "ended"),
    kinds.TEXT_START: Rule("block", "new", "text"),
    kinds.TEXT_DELTA: Rule("block", "text", "text"),
    kinds.TEXT_END: Rule("block", "text", "ended"),
    kinds.THINKING_START: Rule("block", "new", "thinking"),
    kinds.THINKING_DELTA: Rule("block", "thinking", "thinking"),
    kinds.THINKING_END: Rule("block", "thinking", "ended"),
    kinds.TOOL_CALL_START: Rule("block", "new", "arguments"),
    kinds.TOOL_CALL_DELTA: Rule("block", "arguments", "arguments"),
    kinds.TOOL_CALL_END: Rule("block", "arguments", "ended"),
    # A stream has no start event: its first block opens it, or else its end does.
    kinds.MODEL_CALL_END: Rule("stream", "streaming", "ended"),
    # A call is "asked" once its stream has ended without being discarded.
    kinds.TOOL_EXECUTION_START: Rule("call", "asked", "executing"),
    kinds.TOOL_EXECUTION_UPDATE: Rule("call", "executing", "executing"),
    kinds.CARD: Rule("call", "executing", "executing"),
    kinds.TOOL_EXECUTION_END: Rule("call", "executing", "ended"),
}

_WAY_OUT = {rule.before: kind for kind, rule in RULES.items() if rule.after != rule.before}
_INNERMOST_FIRST = {"block": 0, "stream": 1, "call": 2, "turn": 3}
_TURN = ()


class OrderError(Exception):
    """An event came where the table does not allow it."""


class Unfinished(Struct, gc=False):
    """A subject that has begun and not ended, with the fields that its events carry."""

    state: str
    stream_id: str = ""
    position: int = 0
    """A block's index, or the number of blocks that a stream has had."""
    id: str = ""
    tool: str = ""


class TurnOrder:
    """Follows one turn through the table."""

    __slots__ = ("_calls", "_ended", "_open")

    def __init__(self) -> None:
        self._open: dict[Hashable, Unfinished] = {}
        self._ended: set[Hashable] = set()
        self._calls: dict[str, Unfinished] = {}

    @property
    def ended(self) -> bool:
        return _TURN in self._ended

    def accept(self, event: StreamEvent) -> None:
        """Takes the next event, or raises `OrderError`."""
        kind = event.kind
        subject, before, after = RULES[kind]
        key: Hashable = _TURN
        if subject != "turn":
            self._expect(kind, "turn", _TURN, "running")
            if subject == "block":
                key = (event.stream_id, event.index)
            elif subject == "call":
                key = (event.stream_id, event.id)
            else:
                key = event.stream_id
                self.open_stream(event.stream_id)
        self._expect(kind, subject, key, before)
        if before == "new":
            self._open[key] = self._begin_block(event, after) if key else Unfinished(after)
        elif after != "ended":
            self._open[key].state = after
        else:
            if subject == "stream":
                self._end_stream(event.stream_id, event.model_call.discarded)
            elif subject == "turn" and len(self._open) > 1:
                raise OrderError(f"TURN_END came before {kinds.name_of(self.closing()[0][0])}")
            del self._open[key]
            self._ended.add(key)

    def accept_delta(self, kind: Kind, stream_id: str, index: int) -> None:
        """`accept` for a delta that is not an event yet."""
        self._expect(kind, "block", (stream_id, index), RULES[kind].before)

    def open_stream(self, stream_id: str) -> Unfinished:
        """Notes that a model call has begun, so that it is closed even if it writes nothing."""
        if not stream_id or stream_id in self._ended:
            raise OrderError(f"stream {stream_id!r} is not open")
        return self._open.setdefault(stream_id, Unfinished("streaming", stream_id))

    def closing(self) -> list[tuple[Kind, Unfinished]]:
        """The events that would end the turn from here, in order, and what each is about."""
        uncalled = [call for call in self._calls.values() if call.state == "new"]
        steps = []
        for subject in (*self._open.values(), *uncalled):
            state = "asked" if subject.state == "new" else subject.state
            while state != "ended":
                steps.append((_WAY_OUT[state], subject))
                state = RULES[_WAY_OUT[state]].after
        return sorted(steps, key=lambda step: _INNERMOST_FIRST[RULES[step[0]].subject])

    def _expect(self, kind: Kind, subject: Subject, key: Hashable, state: str) -> None:
        found = self._open.get(key)
        actual = found.state if found else "ended" if key in self._ended else "new"
        if actual != state:
            raise OrderError(f"{kinds.name_of(kind)} came while its {subject} was {actual!r}")

    def _begin_block(self, event: StreamEvent, state: str) -> Unfinished:
        stream = self.open_stream(event.stream_id)
        if event.index != stream.position:
            raise OrderError(f"block {event.index} began where {stream.position} was due")
        if state == "arguments":
            if not event.id or event.id in self._calls:
                raise OrderError(f"the call id {event.id!r} is not new")
            self._calls[event.id] = Unfinished("new", stream.stream_id, 0, event.id, event.tool)
        stream.position += 1
        return Unfinished(state, stream.stream_id, event.index, event.id)

    def _end_stream(self, stream_id: str, discarded: bool) -> None:
        for index in range(self._open[stream_id].position):
            self._expect(kinds.MODEL_CALL_END, "block", (stream_id, index), "ended")
        for call in self._calls.values():
            if call.stream_id == stream_id:
                call.state = "ended" if discarded else "asked"
                if not discarded:
                    self._open[stream_id, call.id] = call
