"""Folds a turn's events into its history."""

import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from msgspec import Struct

from turnwire import v1
from turnwire.events import kinds

_DELTAS = frozenset({kinds.TEXT_DELTA, kinds.THINKING_DELTA, kinds.TOOL_CALL_DELTA})
_PARTS = frozenset(
    {kinds.USER_MESSAGE, kinds.TEXT_START, kinds.THINKING_START, kinds.TOOL_CALL_START, kinds.CARD}
)


class _Part(Struct, gc=False):
    start: v1.StreamEvent
    content: bytearray = bytearray()


class TurnFold:
    """Takes one turn's events in order, and gives the turn as it stands after them."""

    def __init__(self) -> None:
        self._head = v1.Turn()
        self._parts: list[_Part] = []
        self._blocks: dict[tuple[str, int], bytearray] = {}
        self._executions: dict[str, v1.StreamEvent] = {}
        self._discarded: set[str] = set()
        self._asked: set[str] = set()

    def add(self, events: Iterable[v1.StreamEvent]) -> None:
        head = self._head
        event = None
        for event in events:
            kind = event.kind
            if kind in _DELTAS:
                self._blocks[event.stream_id, event.index].extend(event.delta.encode())
            elif kind in _PARTS:
                part = _Part(event)
                self._parts.append(part)
                if kind == kinds.TOOL_CALL_START:
                    self._asked.add(event.id)
                if kind != kinds.CARD:
                    self._blocks[event.stream_id, event.index] = part.content
            elif event.phase:
                self._executions[event.id] = event
            elif kind == kinds.MODEL_CALL_END and event.model_call.discarded:
                self._discarded.add(event.stream_id)
            elif kind == kinds.INPUT_REQUEST:
                head.pending.append(event.input_request)
            elif kind == kinds.TURN_START:
                head.turn_id, head.session_id = event.turn_id, event.session_id
                head.state, head.first_seq = v1.TURN_STATE_RUNNING, event.seq
                head.start_time.CopyFrom(event.time)
            elif kind == kinds.TURN_END:
                head.state = v1.TURN_STATE_ENDED
                head.outcome.CopyFrom(event.outcome)
                head.end_time.CopyFrom(event.time)
        if event is not None:
            head.last_seq = event.seq

    def turn(self) -> v1.Turn:
        turn = v1.Turn()
        for _ in self.fill(turn, sys.maxsize):
            pass
        return turn

    def fill(self, turn: v1.Turn, limit: int) -> Iterator[None]:
        """Writes the turn, cut to `limit` bytes, in steps between which the caller can pause."""
        turn.CopyFrom(self._head)
        said: dict[str, bytearray] = {}
        thought: dict[str, bytearray] = {}
        # What is certain to be cut is not copied, so that no step handles much more than `limit`.
        card_bytes = call_bytes = prose_bytes = 0
        carried = [_Part(e) for e in self._executions.values() if e.id not in self._asked]
        for part in chain(self._parts[:1], carried, self._parts[1:]):
            yield
            start, content = part.start, part.content
            add_part = partial(turn.parts.add, parent_id=start.parent_id)
            if start.stream_id in self._discarded:
                continue
            if start.kind == kinds.USER_MESSAGE:
                add_part(user_message_index=len(turn.user_messages))
                turn.user_messages.append(start.user_message)
            elif start.kind == kinds.CARD:
                if card_bytes <= limit:
                    add_part(card_index=len(turn.cards))
                    turn.cards.append(start.card)
                    card_bytes += start.card.ByteSize()
            elif start.id:
                if call_bytes <= limit:
                    add_part(tool_call_index=len(turn.tool_calls))
                    arguments = (content.decode() or "{}") if start.id in self._asked else ""
                    turn.tool_calls.append(call := self._tool_call(start, arguments))
                    call_bytes += call.ByteSize()
            elif content:
                is_text = start.kind == kinds.TEXT_START
                prose_bytes += len(content)
                if prose_bytes <= limit:
                    add_part(**{"text" if is_text else "thinking": content.decode()})
                if not start.parent_id:
                    streams = said if is_text else thought
                    streams.setdefault(start.stream_id, bytearray()).extend(content[:limit])
        turn.text = _prefix(b"\n\n".join(said.values()), limit)
        yield
        turn.thinking = _prefix(b"\n\n".join(thought.values()), limit)
        yield
        if prose_bytes > limit or turn.ByteSize() > limit:
            yield from _fit(turn, limit)

    def _tool_call(self, start: v1.StreamEvent, arguments: str) -> v1.ToolCall:
        call = v1.ToolCall(
            id=start.id, tool=start.tool, arguments_json=arguments, parent_id=start.parent_id
        )
        if (last := self._executions.get(start.id)) is not None:
            call.phase = last.phase
            if last.HasField("result_summary"):
                call.result_summary = last.result_summary
            if last.HasField("error_summary"):
                call.error_summary = last.error_summary
        return call


def _fit(turn: v1.Turn, limit: int) -> Iterator[None]:
    """Cuts a turn down to `limit` bytes, giving up what callers need least first."""
    turn.truncated = True
    turn.ClearField("parts")
    yield
    turn.thinking = _shorten(turn.thinking, turn.ByteSize() - limit)
    for items in (turn.cards, turn.tool_calls):
        yield
        excess = turn.ByteSize() - limit
        while items and excess > 0:
            excess -= items.pop().ByteSize()
            yield
    for message in turn.user_messages:
        yield
        message.text = _shorten(message.text, turn.ByteSize() - limit)
    yield
    turn.text = _shorten(turn.text, turn.ByteSize() - limit)
    while turn.pending and turn.ByteSize() > limit:
        turn.pending.pop()
        yield


def _shorten(text: str, excess: int) -> str:
    return _prefix(text.encode(), -excess) if excess > 0 else text


def _prefix(text: bytes, end: int) -> str:
    return text[:end].decode(errors="ignore")
