"""The one queue that all of a turn's producers write to."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from turnwire.events import kinds
from turnwire.events.frames import FRAME_BYTES, Frame, merge
from turnwire.events.kinds import Kind
from turnwire.events.order import TurnOrder
from turnwire.v1 import ChatResponse

# Producers wait in `room` while this much is uncommitted.
_CAPACITY = 256 * 1024
# At four bytes a character, a delta still fits a frame.
_DELTA_CHARS = FRAME_BYTES // 5


class Block(Struct, frozen=True, gc=False):
    """Where deltas go."""

    delta_kind: Kind
    stream_id: str
    position: int
    id: str = ""


class Pending(Struct):
    """What one commit takes from a queue. It is stored whole or not at all."""

    frames: list[Frame]
    record: bytes
    credentials: list[str]
    waiters: list[asyncio.Future[None]]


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
        self._frames: list[Frame] = []
        self._record: list[bytes] = []
        self._credentials: list[str] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._size = 0
        # The last event is kept open while it is a delta, so that the next can join it.
        self._block: Block | None = None
        self._pieces: list[str] = []

    def put(self, kind: Kind, **fields: Any) -> None:
        if self.closed:
            return
        if self._block is not None:
            self._seal_delta(self._block)
        seq = self.last_seq + 1
        seconds, microseconds = divmod(time.time_ns() // 1000, 1_000_000)
        frame = ChatResponse()
        event = frame.events.add(
            kind=kind,
            seq=seq,
            session_id=self.session_id,
            turn_id=self.turn_id,
            time={"seconds": seconds, "nanos": microseconds * 1000},
            **fields,
        )
        self.order.accept(event)
        data = frame.SerializeToString()
        self._frames.append(Frame(seq, seq, data))
        self.last_seq = seq
        self._size += len(data)
        self.content_bytes += len(data)
        self.closed = kind == kinds.TURN_END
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
            self.on_pending(False)
        self._pieces.append(piece)
        size = len(piece) if piece.isascii() else len(piece.encode())
        self._size += size
        self.content_bytes += size

    def put_record(self, line: bytes) -> None:
        """Adds to the private record, which is committed with the events and never served."""
        if not self.closed:
            self._record.append(line)
            self._size += len(line)
            self.on_pending(False)

    def put_credentials(self, credentials: list[str]) -> None:
        """Has the session remember credentials, so that later turns can redact them."""
        if credentials and not self.closed:
            self._credentials += credentials
            self.on_pending(False)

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
            self._waiters.append(waiter)
            self.on_pending(True)
        return waiter

    async def room(self) -> None:
        """Waits while the queue is full. Producers call it between puts."""
        if self._size > _CAPACITY:
            await self.committed()

    def take(self) -> Pending:
        if self._block is not None:
            self._seal_delta(self._block)
        frames = self._frames if len(self._frames) == 1 else list(merge(self._frames))
        pending = Pending(frames, b"".join(self._record), self._credentials, self._waiters)
        self._frames, self._record, self._credentials, self._waiters = [], [], [], []
        self._size = 0
        return pending

    def _seal_delta(self, block: Block) -> None:
        text = "".join(self._pieces)
        self._block, self._pieces = None, []
        for start in range(0, len(text), _DELTA_CHARS):
            self.last_seq = seq = self.last_seq + 1
            frame = ChatResponse()
            frame.events.add(
                kind=block.delta_kind,
                delta=text[start : start + _DELTA_CHARS],
                index=block.position,
                id=block.id,
                stream_id=block.stream_id,
                turn_id=self.turn_id,
                session_id=self.session_id,
                seq=seq,
            )
            self._frames.append(Frame(seq, seq, frame.SerializeToString()))
