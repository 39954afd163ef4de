"""Carries one running turn from its queue into batches, and from there to its readers."""

from collections.abc import Callable

from turnwire.events.frames import Frame
from turnwire.events.pending import Pending
from turnwire.events.queue import EventQueue
from turnwire.store.batch import Batch
from turnwire.store.log import SessionLog
from turnwire.store.rows import Entry, TurnRow

# Enough to compress well, and little enough to hold in memory for each running turn.
_CHUNK_BYTES = 32 * 1024


class TurnWriter:
    def __init__(
        self,
        log: SessionLog,
        row: TurnRow,
        queue: EventQueue,
        on_stored: Callable[[SessionLog], None],
    ) -> None:
        """`on_stored` is called when the queue has closed and all that it held is durable."""
        self.log = log
        self.finished = False
        self._row = row
        self._queue = queue
        self._on_stored = on_stored
        self._saved = False
        self._last_seq = queue.last_seq
        self._unpacked: list[Entry] = []
        self._size = 0

    def stage(self, batch: Batch, *, pack: bool) -> Pending:
        """Moves what the queue holds into the batch."""
        queue, session = self._queue, self.log.row
        pending = queue.take()
        self.finished = queue.closed
        record = b"".join(pending.record)
        entry = None
        for frame in pending.frames or [Frame(self._last_seq + 1, self._last_seq, b"")]:
            if size := len(frame.data) + len(record):
                self._unpacked.append(entry := Entry(session.key, frame, record))
                self._last_seq, record = frame.last_seq, b""
                self._size += size
                batch.size += size
        if pending.effects or self.finished or not self._saved:
            batch.apply(session.key, pending.effects)
            self.log.apply(pending.effects)
            if queue.order.ended:
                self._row.last_seq = queue.last_seq
            self._row.content_bytes = queue.content_bytes
            session.touch()
            batch.save(session, self._row)
            self._saved = True
        # More than one frame is more than a chunk's worth.
        if self._unpacked and (pack or self.finished or self._size >= _CHUNK_BYTES):
            batch.pack(self._unpacked)
            self._unpacked, self._size = [], 0
        elif entry is not None:
            batch.entries.append(entry)
        return pending

    def publish(self, pending: Pending) -> None:
        """Hands on what `stage` took, now that it is durable."""
        self.log.publish(pending.frames, packed=not self._unpacked)
        for waiter in pending.waiters:
            if not waiter.done():
                waiter.set_result(None)
        if self.finished:
            # The queue refers back to this writer, which would leave both to the cycle collector.
            del self._queue.on_pending, self._queue.on_lazy
            self._on_stored(self.log)
