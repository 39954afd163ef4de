"""Carries one running turn from its queue into batches, and from there to its readers."""

from collections.abc import Callable

from turnwire.events.frames import Frame
from turnwire.events.pending import Pending
from turnwire.events.queue import EventQueue
from turnwire.store.batch import Batch
from turnwire.store.log import SessionLog
from turnwire.store.rows import JournalEntry, TurnRow, now_us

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
        """`on_stored` is called when the turn's end is durable."""
        self.log = log
        self.row = row
        self.queue = queue
        self.in_journal = False
        self._on_stored = on_stored
        self._saved = False
        self._last_seq = queue.last_seq
        self._frames: list[Frame] = []
        self._record = b""
        self._size = 0

    def stage(self, batch: Batch, *, pack: bool) -> Pending:
        """Moves what the queue holds into the batch."""
        queue, session = self.queue, self.log.row
        pending = queue.take()
        record = b"".join(pending.record)
        size = len(record)
        for frame in pending.frames:
            size += len(frame.data)
            self._last_seq = frame.last_seq
        batch.size += size
        self._size += size
        self._frames += pending.frames
        self._record += record
        if pending.effects:
            batch.apply(session.key, pending.effects)
        if queue.closed or not self._saved:
            if queue.closed:
                self.row.last_seq = session.last_seq = queue.last_seq
            self.row.content_bytes = queue.content_bytes
            session.active_us = now_us()
            batch.save(session, self.row)
            self._saved = True
        if pack or queue.closed or self._size >= _CHUNK_BYTES:
            batch.pack(session.key, self._frames, self._record, self._last_seq)
            self._frames, self._record, self._size = [], b"", 0
        elif size:
            entry = JournalEntry(session.key, self.row.first_seq, pending.frames, record)
            batch.entries.append(entry)
        self.in_journal = self._size > 0
        return pending

    def publish(self, pending: Pending) -> None:
        """Hands on what `stage` took, now that it is durable."""
        self.log.publish(pending.frames, packed=not self.in_journal)
        for waiter in pending.waiters:
            if not waiter.done():
                waiter.set_result(None)
        if self.row.last_seq is not None:
            # The queue refers back to this writer, which would leave both to the cycle collector.
            del self.queue.on_pending
            self._on_stored(self.log)
