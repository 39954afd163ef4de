"""Reads what is left of a turn that its server left open."""

import time
from typing import Self

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.agents.endings import Interruption
from turnwire.agents.record import Carried, Memo, ModelCallBegan, TakenOver, read_notes
from turnwire.caller import Caller
from turnwire.events import kinds
from turnwire.events.order import TurnOrder
from turnwire.store.log import SessionLog
from turnwire.store.rows import TurnRow

MOST_TAKEOVERS = 3
SETTINGS = "settings"

_WHOLE_REPLIES = (v1.FINISH_REASON_STOP, v1.FINISH_REASON_TOOL_CALLS)


class Settings(Struct, omit_defaults=True):
    """What a running turn needs that its log must not hold. Add fields, and rename none."""

    caller: Caller = Caller()
    request: bytes = b""
    """A `ChatRequest` with its context, client tools, thinking, schema and answers."""
    state: bytes | None = None
    """The agent's, from the pause that the answers end."""

    @classmethod
    def load(cls, log: SessionLog) -> Self:
        stored = log.states.get(SETTINGS)
        return msgspec.msgpack.decode(stored, type=cls) if stored else cls()


class Remains:
    """What the log says of an open turn."""

    def __init__(self, row: TurnRow, record: bytes) -> None:
        notes = read_notes(record)
        self.row = row
        self.order = TurnOrder(c for note in notes if isinstance(note, Carried) for c in note.calls)
        self.takeovers = sum(isinstance(note, TakenOver) for note in notes)
        self.memos = {note.name: note.value for note in notes if isinstance(note, Memo)}
        self.usages: dict[str, v1.Usage] = {}
        self.content_bytes = 0
        self._began = {note.stream_id: note for note in notes if isinstance(note, ModelCallBegan)}
        self._started_at = 0.0
        self._said: dict[str, list[str]] = {}
        self._arguments: dict[str, list[str]] = {}
        self._finishes: list[v1.FinishReason.ValueType] = []
        self._previous_stream = ""
        self._progressed = False

    @classmethod
    async def read(cls, log: SessionLog, row: TurnRow, record: bytes) -> Self:
        remains, seq = cls(row, record), row.first_seq - 1
        while seq < log.last_seq:
            frame = await log.read(seq)
            for event in frame.events():
                remains._add(event)
            seq = frame.last_seq
        for stream_id, note in remains._began.items():
            if stream_id not in remains.usages:
                remains.order.open_model_call(stream_id, note.parent_id)
        return remains

    @property
    def age(self) -> float:
        return time.time() - self._started_at

    @property
    def models(self) -> dict[str, str]:
        return {stream_id: note.model for stream_id, note in self._began.items()}

    @property
    def was_ending(self) -> bool:
        """Its last reply was cut off, refused or failed, and pacing held back the turn's end."""
        return bool(self._finishes) and self._finishes[-1] not in _WHOLE_REPLIES

    def unfinished_text(self) -> list[str]:
        cut = {subject.stream_id for _, subject in self.order.closing() if not subject.id}
        return ["".join(pieces) for stream, pieces in self._said.items() if stream in cut]

    def interruption(self) -> Interruption | None:
        """None if the agent had done nothing yet. Ask once the open streams are discarded."""
        if not self._progressed:
            return None
        calls = [call for call in self.order.open_calls() if not call.parent_id]
        arguments = {call.id: "".join(self._arguments.get(call.id, ())) for call in calls}
        return Interruption(calls, arguments, self._finishes.count(v1.FINISH_REASON_TOOL_CALLS))

    def _add(self, event: v1.StreamEvent) -> None:
        self.order.accept(event)
        kind = event.kind
        if kind == kinds.TURN_START:
            self._started_at = event.time.ToMicroseconds() / 1e6
        elif kind != kinds.USER_MESSAGE:
            self._progressed = True
            self.content_bytes += len(event.delta) if event.delta else event.ByteSize()
        if kind == kinds.MODEL_CALL_END:
            self.usages[event.stream_id] = event.model_call.usage
        if event.parent_id:
            return
        if kind == kinds.TEXT_DELTA:
            self._said.setdefault(event.stream_id, []).append(event.delta)
        elif kind == kinds.TOOL_CALL_DELTA:
            self._arguments.setdefault(event.id, []).append(event.delta)
        # A call with no blocks, such as a router's, is made again if it matters.
        elif (
            kind == kinds.MODEL_CALL_END
            and event.stream_id == self._previous_stream
            and not event.model_call.discarded
        ):
            self._finishes.append(event.model_call.finish_reason)
        self._previous_stream = event.stream_id
