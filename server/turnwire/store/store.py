"""The store as the rest of the server sees it."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from weakref import WeakValueDictionary

from turnwire.events.frames import Frame
from turnwire.events.order import Unfinished
from turnwire.events.pending import Effect
from turnwire.events.queue import EventQueue
from turnwire.store.batch import Batch
from turnwire.store.committer import Committer
from turnwire.store.database import Database
from turnwire.store.log import SessionLog
from turnwire.store.queries import Queries
from turnwire.store.rows import Chunk, JournalEntry, SessionRow, StoreError, TurnRow, now_us
from turnwire.store.writer import TurnWriter

CloseTurn = Callable[[EventQueue, list[Frame], bytes], None]
"""Puts a crashed turn's last events in a queue, given its stored frames and record."""


class Store:
    def __init__(self, path: Path) -> None:
        self.on_failure: Callable[[], None] = lambda: None
        """Called when commits begin to fail."""
        self._database = Database(path)
        self.queries = Queries(self._database)
        self._committer = Committer(self._database.writer, self._fail)
        self._session_keys = count(self.queries.last_session_key() + 1)
        # A log stays in memory for as long as a turn or a reader holds it.
        self._logs: WeakValueDictionary[tuple[str, str], SessionLog] = WeakValueDictionary()

    async def aclose(self) -> None:
        await self._committer.aclose()
        self.queries.close()
        self._database.close()

    def observe_commits(self, on_commit: Callable[[float], None]) -> None:
        """Has a function called with the seconds that each commit took."""
        self._committer.on_commit = on_commit

    def check_writable(self) -> None:
        if self._committer.failure is not None:
            raise StoreError(self._committer.failure)

    def log(self, owner: str, session_id: str) -> SessionLog | None:
        log = self._logs.get((owner, session_id))
        if log is None and (row := self.queries.session(owner, session_id)):
            log = self._logs[owner, session_id] = SessionLog(row, self.queries)
        return log

    def new_log(self, owner: str, session_id: str) -> SessionLog:
        """Makes a session, which is stored with its first turn."""
        now = now_us()
        row = SessionRow(next(self._session_keys), owner, session_id, "", {}, now, now)
        log = self._logs[owner, session_id] = SessionLog(row, self.queries)
        return log

    def begin_turn(
        self,
        log: SessionLog,
        row: TurnRow,
        carried: list[Unfinished],
        on_stored: Callable[[SessionLog], None],
    ) -> EventQueue:
        """Gives the queue whose contents are committed to the log, up to its TURN_END."""
        queue = EventQueue(log.row.id, row.id, log.last_seq, carried)
        writer = TurnWriter(log, row, queue, on_stored)
        queue.on_pending = partial(self._committer.schedule, writer)
        return queue

    def write(
        self,
        log: SessionLog,
        effects: list[Effect],
        on_stored: Callable[[], None],
        turns: Sequence[TurnRow] = (),
        chunks: Sequence[Chunk] = (),
    ) -> None:
        """Stores a session's row, and more that belongs to no running turn, in one commit."""

        def stage(batch: Batch) -> None:
            batch.save(log.row, *turns)
            batch.apply(log.row.key, effects)
            batch.copy(log.row.key, chunks)

        self._committer.write(stage, on_stored)

    def drop(self, log: SessionLog) -> None:
        """Forgets a session that is not in the store."""
        del self._logs[log.row.owner, log.row.id]

    async def erase(self, log: SessionLog) -> None:
        _, journal_position = self.queries.last_packed(log.row.key)
        await self._committer.erase(log.row.key, journal_position)
        self.drop(log)

    def wake_readers(self) -> None:
        for log in self._logs.values():
            log.wake()

    async def recover(self, close_turn: CloseTurn) -> int:
        """Closes the turns that a crash left open, in one transaction, and says how many."""
        entries: dict[tuple[int, int], list[tuple[int, JournalEntry]]] = {}
        for position, entry in self.queries.journal():
            entries.setdefault((entry.session, entry.turn_first_seq), []).append((position, entry))
        batch = Batch(journal_position=0)
        batch.drop_journal_before = 2**63 - 1
        open_turns = self.queries.open_turns()
        for session, turn in open_turns:
            packed_seq, packed_position = self.queries.last_packed(session.key)
            unpacked = [
                entry
                for position, entry in entries.get((session.key, turn.first_seq), ())
                if packed_seq < turn.first_seq or position > packed_position
            ]
            frames = [frame for entry in unpacked for frame in entry.frames]
            record = b"".join(entry.record for entry in unpacked)
            all_frames = [frame async for frame in self._packed(turn, packed_seq)] + frames
            packed_record = await self.queries.record(session.key, turn.first_seq, packed_seq)
            queue = EventQueue(session.id, turn.id, all_frames[-1].last_seq)
            close_turn(queue, all_frames, packed_record + record)
            closing = queue.take()
            turn.last_seq = session.last_seq = queue.last_seq
            turn.content_bytes = sum(len(frame.data) for frame in all_frames + closing.frames)
            batch.save(session, turn)
            batch.pack(
                session.key,
                frames + closing.frames,
                record + b"".join(closing.record),
                turn.last_seq,
            )
        try:
            await self._committer.commit(batch)
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error
        return len(open_turns)

    async def _packed(self, turn: TurnRow, last_seq: int) -> AsyncIterator[Frame]:
        seq = turn.first_seq - 1
        while frame := await self.queries.frame_after(turn.session, seq, last_seq):
            yield frame
            seq = frame.last_seq

    def _fail(self) -> None:
        self.on_failure()
        self.wake_readers()
