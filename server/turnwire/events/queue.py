"""The one queue that all of a turn's producers write to."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from turnwire.events import kinds
from turnwire.events.frames import FRAME_BYTES, Frame, merge
from turnwire.events.kinds import Kind
from turnwire.events.order import TurnOrder
from turnwire.events.pacing import Pacer, split_words
from turnwire.events.pending import Effect, Pending
from turnwire.v1 import ChatResponse, StreamEvent

# Producers wait in `room` while this much is uncommitted.
_CAPACITY = 256 * 1024
# At four bytes a character, a delta still fits a frame.
_DELTA_CHARS = FRAME_BYTES // 5
# A message keeps every string that it has held, so a form is replaced after this much.
_FORM_BYTES = 1024


class Block(Struct, frozen=True, gc=False):
    """Where deltas go."""

    delta_kind: Kind
    stream_id: str
    position: int
    id: str = ""
    parent_id: str = ""
    lazy: bool = False
    """Its deltas may wait for company much longer than other events do."""


class _Form(NamedTuple):
    """A frame of one delta, which is filled in again for each of its block's."""

    block: Block
    frame: ChatResponse
    event: StreamEvent


class EventQueue:
    """Stamps events, checks their order, and holds them until a commit takes them.

    Putting never blocks, so what a producer puts between two awaits is committed together. After
    TURN_END, all that is put is dropped: a producer that outlives its turn can do no harm.
    """

    def __init__(self, session_id: str, turn_id: str, last_seq: int) -> None:
        self.session_id = session_id
        self.turn_id = turn_id
        self.last_seq = last_seq
        self.order = TurnOrder()
        self.closed = False
        self.content_bytes = 0
        """The size of all that was put, however its deltas happened to be merged."""
        self.on_pending: Callable[[bool], None] = lambda urgent: None
        """Told that there is something to commit, and whether it is urgent."""
        self.on_lazy: Callable[[], None] = lambda: None
        """Told that there are deltas of a lazy block."""
        self.at_end: list[Effect] = []
        """To be committed with TURN_END."""
        self.pacer: Pacer | None = None
        self._pending = Pending()
        self._late_puts: list[Callable[[], None]] = []
        self._size = 0
        # The last event is kept open while it is a delta, so that the next can join it.
        self._block: Block | None = None
        self._pieces: list[str] = []
        self._form: _Form | None = None
        self._form_size = 0

    def put(self, kind: Kind, **fields: Any) -> None:
        if self.closed:
            return
        if self._block is not None:
            self._seal_delta(self._block)
        seq = self.last_seq + 1
        frame = ChatResponse()
        event = frame.events.add(**fields)
        event.kind, event.seq = kind, seq
        event.session_id, event.turn_id = self.session_id, self.turn_id
        stamp, now = event.time, time.time_ns()
        stamp.seconds, stamp.nanos = divmod(now - now % 1000, 1_000_000_000)
        self.order.accept(event)
        data = frame.SerializeToString()
        self._append(kind, Frame(seq, seq, data))
        self.last_seq = seq
        self._size += len(data)
        self.content_bytes += len(data)
        if kind == kinds.TURN_END:
            self._pending.effects += self.at_end
            self.closed = True
        self.on_pending(self.closed)

    def put_delta(self, block: Block, piece: str) -> None:
        """Adds text, which is not empty and holds no surrogate, to an open block."""
        if block is not self._block:
            if self.closed:
                return
            if self._block is not None:
                self._seal_delta(self._block)
            self.order.accept_delta(block.delta_kind, block.stream_id, block.position)
            self._block = block
            if block.lazy:
                self.on_lazy()
            else:
                self.on_pending(False)
        self._pieces.append(piece)
        size = len(piece) if piece.isascii() else len(piece.encode())
        self._size += size
        self.content_bytes += size

    def put_later(self, put: Callable[[], None]) -> None:
        """Calls `put` just before the next commit takes what is here."""
        if not self.closed:
            self._late_puts.append(put)
            self.on_pending(False)

    def put_record(self, line: bytes) -> None:
        """Adds to the private record, which is committed with the events and never served."""
        if not self.closed:
            self._pending.record.append(line)
            self._size += len(line)
            self.on_pending(False)

    def put_effect(self, effect: Effect) -> None:
        if not self.closed:
            self._pending.effects.append(effect)
            self.on_pending(False)

    def pace(self, gaps: Mapping[Kind, float]) -> None:
        """From now on, keeps events of these kinds at least so many seconds apart."""
        if self.pacer is None:
            self.pacer = Pacer(self.hurry)
        self.pacer.gaps.update(gaps)

    def abandon(self) -> None:
        """Closes the queue with the turn left open, for another server to go on with."""
        if not self.closed:
            self.closed = True
            self.on_pending(True)

    def hurry(self) -> None:
        """Asks for a commit now, instead of with the next group."""
        if not self.closed:
            self.on_pending(True)

    def committed(self) -> asyncio.Future[None]:
        """Resolves once all that was put so far is durable. Cancelled if the turn is over."""
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self.closed:
            waiter.cancel()
        else:
            if self._block is not None and self.pacer is not None:
                self._seal_delta(self._block)
            self._pending.waiters.append(waiter)
            self.on_pending(True)
        return waiter

    @property
    def full(self) -> bool:
        return self._size > _CAPACITY or (self.pacer is not None and self.pacer.full)

    async def room(self) -> None:
        """Waits while the queue is full. Producers call it between puts."""
        if self.full:
            await self.committed()

    def take(self) -> Pending:
        while self._late_puts:
            self._late_puts.pop()()
        if self._block is not None:
            self._seal_delta(self._block)
        pending, self._pending = self._pending, Pending()
        if self.pacer is not None:
            self.pacer.hold(pending, None)
            pending = self.pacer.release(everything=self.closed)
        if len(pending.frames) > 1:
            pending.frames = list(merge(pending.frames))
        self._size = 0
        return pending

    def _append(self, kind: Kind, frame: Frame) -> None:
        if self.pacer is not None and kind in self.pacer.gaps:
            self.pacer.hold(self._pending, kind)
            self._pending = Pending()
        self._pending.frames.append(frame)

    def _seal_delta(self, block: Block) -> None:
        text = "".join(self._pieces)
        self._block, self._pieces = None, []
        if self.pacer is not None and block.delta_kind in self.pacer.gaps:
            deltas = split_words(text)
        elif len(text) > _DELTA_CHARS:
            deltas = [text[at : at + _DELTA_CHARS] for at in range(0, len(text), _DELTA_CHARS)]
        else:
            deltas = [text]
        if self._form is None or self._form.block is not block or self._form_size > _FORM_BYTES:
            self._form, self._form_size = self._form_for(block), 0
        _, frame, event = self._form
        self._form_size += len(text) + 8
        for delta in deltas:
            event.delta = delta
            self.last_seq = event.seq = seq = self.last_seq + 1
            self._append(block.delta_kind, Frame(seq, seq, frame.SerializeToString()))

    def _form_for(self, block: Block) -> _Form:
        frame = ChatResponse()
        event = frame.events.add(
            kind=block.delta_kind,
            index=block.position,
            id=block.id,
            stream_id=block.stream_id,
            parent_id=block.parent_id,
            turn_id=self.turn_id,
            session_id=self.session_id,
        )
        return _Form(block, frame, event)
