"""The legal order of a turn's events.

Each event moves one subject (the turn, a stream, a block or a tool call) from one state to
another. The queue obeys this table, the checker judges by it, and a turn that is cut short is
closed by following it to the end.
"""

from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from turnwire import v1
from turnwire.events import kinds
from turnwire.events.ids import is_model_call
from turnwire.events.kinds import Kind

Subject = Literal["turn", "stream", "block", "call"]


class Rule(NamedTuple):
    subject: Subject
    before: str
    after: str


RULES: dict[Kind, Rule] = {
    kinds.TURN_START: Rule("turn", "new", "running"),
    kinds.USER_MESSAGE: Rule("turn", "running", "running"),
    kinds.INPUT_REQUEST: Rule("turn", "running", "running"),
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
    # A model call has no start event: its first block opens it, or else its end does.
    kinds.MODEL_CALL_END: Rule("stream", "streaming", "ended"),
    # A call is "asked" once its model call has ended without being discarded.
    kinds.TOOL_EXECUTION_START: Rule("call", "asked", "executing"),
    kinds.TOOL_EXECUTION_UPDATE: Rule("call", "executing", "executing"),
    kinds.CARD: Rule("call", "executing", "executing"),
    kinds.TOOL_EXECUTION_END: Rule("call", "executing", "ended"),
}
_CARD_OF_NO_CALL = Rule("turn", "running", "running")

_WAY_OUT = {rule.before: kind for kind, rule in RULES.items() if rule.after != rule.before}
_INNERMOST_FIRST = {"block": 0, "stream": 1, "call": 2}
_TURN = ()


class OrderError(Exception):
    """An event came where the table does not allow it."""


class Unfinished(Struct, gc=False, omit_defaults=True):
    """A subject that has begun and not ended, with the fields that its events carry.

    The calls that a turn leaves waiting are stored as this: add fields, and rename none.
    """

    state: str
    stream_id: str = ""
    parent_id: str = ""
    id: str = ""
    tool: str = ""
    position: int = 0
    """A block's index."""
    has_sub_agent: bool = False


class TurnOrder:
    """Follows one turn through the table."""

    __slots__ = ("_blocks", "_calls", "_ended", "_open", "_previous")

    def __init__(self, carried: Iterable[Unfinished] = ()) -> None:
        """`carried` has the calls that the turn before left open."""
        self._calls = {call.id: structs.replace(call) for call in carried}
        self._open: dict[Hashable, Unfinished] = {
            (call.stream_id, call.id): call for call in self._calls.values()
        }
        self._ended: set[Hashable] = set()
        self._blocks: dict[str, int] = {}
        self._previous: Kind | None = None

    @property
    def ended(self) -> bool:
        return _TURN in self._ended

    def open_calls(self) -> list[Unfinished]:
        return [call for call in self._calls.values() if call.state != "ended"]

    def accept(self, event: v1.StreamEvent) -> None:
        """Takes the next event, or raises `OrderError`."""
        kind = event.kind
        rule = _CARD_OF_NO_CALL if kind == kinds.CARD and not event.id else RULES[kind]
        subject, before, after = rule
        if self._previous == kinds.TURN_START and kind != kinds.USER_MESSAGE:
            raise OrderError(f"{kinds.name_of(kind)} came before USER_MESSAGE")
        if event.parent_id:
            self._check_parent(event)
        key: Hashable = _TURN
        if subject != "turn":
            self._expect(kind, "turn", _TURN, "running")
            if subject == "block":
                key = (event.stream_id, event.index)
            elif subject == "call":
                key = (event.stream_id, event.id)
            else:
                key = event.stream_id
                self.open_model_call(event.stream_id, event.parent_id)
        self._expect(kind, subject, key, before)
        if before == "new":
            self._open[key] = self._begin_block(event, after) if key else Unfinished(after)
        elif after != "ended":
            self._open[key].state = after
        else:
            self._end(event, self._open[key])
            self._open.pop(key).state = "ended"
            self._ended.add(key)
        self._previous = kind

    def accept_delta(self, kind: Kind, stream_id: str, index: int) -> None:
        """`accept` for a delta that is not an event yet."""
        self._expect(kind, "block", (stream_id, index), RULES[kind].before)

    def open_model_call(self, stream_id: str, parent_id: str) -> None:
        """Notes that a model call has begun, so that it is closed even if it writes nothing."""
        if stream_id not in self._open:
            if not stream_id or stream_id in self._ended or not is_model_call(stream_id):
                raise OrderError(f"{stream_id!r} is not an open model call")
            self._open[stream_id] = Unfinished("streaming", stream_id, parent_id)
            if parent_id:
                self._calls[parent_id].has_sub_agent = True

    def closing(self, within: str = "") -> list[tuple[Kind, Unfinished]]:
        """The events that would end all that is open, in order, and what each is about.

        With `within`, only those inside that call's execution. TURN_END is not among them.
        """
        subjects = [subject for key, subject in self._open.items() if key != _TURN]
        subjects += [call for call in self._calls.values() if call.state == "new"]
        steps = []
        for subject in subjects:
            ancestors = self._ancestors(subject)
            if within and within not in ancestors:
                continue
            state = "asked" if subject.state == "new" else subject.state
            while state != "ended":
                rule = RULES[kind := _WAY_OUT[state]]
                steps.append(((-len(ancestors), _INNERMOST_FIRST[rule.subject]), kind, subject))
                state = rule.after
        return [step[1:] for step in sorted(steps, key=lambda step: step[0])]

    def _ancestors(self, subject: Unfinished) -> list[str]:
        ancestors = []
        while subject.parent_id:
            subject = self._calls[subject.parent_id]
            ancestors.append(subject.id)
        return ancestors

    def _expect(self, kind: Kind, subject: Subject, key: Hashable, state: str) -> None:
        found = self._open.get(key)
        actual = found.state if found else "ended" if key in self._ended else "new"
        if actual != state:
            raise OrderError(f"{kinds.name_of(kind)} came while its {subject} was {actual!r}")

    def _check_parent(self, event: v1.StreamEvent) -> None:
        parent = self._calls.get(event.parent_id)
        if event.kind in (kinds.TURN_START, kinds.USER_MESSAGE, kinds.TURN_END):
            raise OrderError(f"a sub-agent has no {kinds.name_of(event.kind)}")
        if parent is None or parent.state != "executing":
            raise OrderError(f"{kinds.name_of(event.kind)} came outside its parent's execution")
        parent.has_sub_agent = True

    def _begin_block(self, event: v1.StreamEvent, state: str) -> Unfinished:
        stream_id, parent_id = event.stream_id, event.parent_id
        if is_model_call(stream_id):
            self.open_model_call(stream_id, parent_id)
        due = self._blocks.get(stream_id, 0)
        if event.index != due:
            raise OrderError(f"block {event.index} began where {due} was due")
        if state == "arguments":
            if not event.id or event.id in self._calls:
                raise OrderError(f"the call id {event.id!r} is not new")
            self._calls[event.id] = Unfinished("new", stream_id, parent_id, event.id, event.tool)
        self._blocks[stream_id] = due + 1
        return Unfinished(state, stream_id, parent_id, event.id, position=due)

    def _end(self, event: v1.StreamEvent, subject: Unfinished) -> None:
        """Checks that nothing is open inside a subject, and lets the calls that it made run."""
        kind, stream_id = event.kind, subject.stream_id
        inside = []
        if kind == kinds.MODEL_CALL_END:
            for index in range(self._blocks.get(stream_id, 0)):
                self._expect(kind, "block", (stream_id, index), "ended")
            for call in self._calls.values():
                if call.stream_id == stream_id:
                    self._settle(call, discarded=event.model_call.discarded)
        elif kind == kinds.TOOL_CALL_END and not is_model_call(stream_id):
            self._settle(self._calls[subject.id], discarded=False)
        elif kind == kinds.TOOL_EXECUTION_END and subject.has_sub_agent:
            inside = self.closing(subject.id)
        elif kind == kinds.TURN_END:
            pauses = event.outcome.reason == v1.TURN_END_REASON_INPUT_REQUIRED
            if pauses != (self._previous == kinds.INPUT_REQUEST):
                raise OrderError("INPUT_REQUIRED must follow an INPUT_REQUEST, and only it may")
            if len(self._open) > 1:
                inside = [s for s in self.closing() if not pauses or RULES[s[0]].subject != "call"]
        if inside:
            raise OrderError(f"{kinds.name_of(kind)} came before {kinds.name_of(inside[0][0])}")

    def _settle(self, call: Unfinished, *, discarded: bool) -> None:
        call.state = "ended" if discarded else "asked"
        if not discarded:
            self._open[call.stream_id, call.id] = call
