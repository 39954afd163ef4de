"""Group commit: one transaction and one fsync for all the turns that have something to store."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from turnwire.store.batch import Batch
from turnwire.store.writer import TurnWriter

logger = logging.getLogger("turnwire")

# Sending a frame costs far more than adding a token to one. So the more turns there are in a
# commit, the longer the wait for the next, which puts more tokens in each frame.
_WINDOW_PER_TURN = 0.000125
_SHORTEST_WINDOW = 0.005
_LONGEST_WINDOW = 0.035

# A turn that has been quiet for this much of the journal is packed, so that the journal can shrink.
_JOURNAL_BYTES = 32 * 1024 * 1024
# A thread waits for the GIL after every statement, so only larger batches are written in one.
_INLINE_BYTES = 1024 * 1024
_RETRY_SECONDS = 0.25


class Committer:
    """Commits what is urgent at once, and all else when the window since the last group is over.

    A batch that fails is repeated until it is stored, so nothing is ever skipped or reordered.
    """

    def __init__(self, db: sqlite3.Connection, on_failure: Callable[[], None]) -> None:
        self.failure: str | None = None
        """Why commits are failing, while they are."""
        self.on_commit: Callable[[float], None] = lambda seconds: None
        self._db = db
        self._on_failure = on_failure
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "turnwire-commit")
        self._pending: dict[TurnWriter, None] = {}
        self._urgent: dict[TurnWriter, None] = {}
        self._erasures: list[tuple[int, int, asyncio.Future[None]]] = []
        self._jobs: list[tuple[Callable[[Batch], None], Callable[[], None]]] = []
        # Each turn with entries in the journal, and the position of its first. Oldest first.
        self._in_journal: dict[TurnWriter, int] = {}
        self._journal_start = self._journal_end = 1
        self._next_group = 0.0
        self._wake = asyncio.Event()
        self._task = self._loop.create_task(self._run())
        self._task.add_done_callback(self._report_fault)

    def schedule(self, writer: TurnWriter, urgent: bool) -> None:
        if urgent:
            self._urgent[writer] = None
            self._wake.set()
        elif not self._pending:
            self._wake.set()
        self._pending[writer] = None

    def write(self, stage: Callable[[Batch], None], on_stored: Callable[[], None]) -> None:
        """Adds to the next batch, ahead of what the turns add to it."""
        self._jobs.append((stage, on_stored))
        self._wake.set()

    def erase(self, session: int, last_journal_position: int) -> asyncio.Future[None]:
        """Erases a session that runs no turn, from the tables, the journal and SQLite's log."""
        erased: asyncio.Future[None] = self._loop.create_future()
        self._erasures.append((session, last_journal_position, erased))
        self._wake.set()
        return erased

    async def commit(self, batch: Batch) -> None:
        """Makes one attempt to store a batch."""
        try:
            if batch.size > _INLINE_BYTES or batch.erased:
                await self._loop.run_in_executor(self._thread, batch.write, self._db)
            else:
                batch.write(self._db)
            await self._loop.run_in_executor(self._thread, self._db.commit)
        except sqlite3.Error:
            self._db.rollback()
            raise

    async def aclose(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self._thread.shutdown()

    def _report_fault(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            logger.error("commits have stopped", exc_info=task.exception())
            self.failure = "a fault in the server, which must be restarted"
            self._on_failure()

    async def _run(self) -> None:
        while True:
            self._wake.clear()
            now = self._loop.time()
            if self._pending and now >= self._next_group:
                writers, self._pending, self._urgent = self._pending, {}, {}
                window = max(_SHORTEST_WINDOW, len(writers) * _WINDOW_PER_TURN)
                self._next_group = now + min(window, _LONGEST_WINDOW)
                await self._store(writers)
            elif self._urgent or self._jobs or self._erasures:
                writers, self._urgent = self._urgent, {}
                for writer in writers:
                    del self._pending[writer]
                await self._store(writers)
            elif self._pending:
                # Timers count whole milliseconds.
                timer = self._loop.call_later(max(self._next_group - now, 0.001), self._wake.set)
                await self._wake.wait()
                timer.cancel()
            else:
                await self._wake.wait()

    async def _store(self, writers: dict[TurnWriter, None]) -> None:
        batch = Batch(self._journal_end)
        jobs, self._jobs = self._jobs, []
        for stage, _ in jobs:
            stage(batch)
        erasures, self._erasures = self._erasures, []
        batch.erased = [session for session, _, _ in erasures]
        # A journal row is shared, so erasing from one means packing the turns that still need it.
        pack_through = max([self._journal_end - _JOURNAL_BYTES, *(end for _, end, _ in erasures)])
        overdue = set()
        for writer, position in self._in_journal.items():
            if position > pack_through:
                break
            overdue.add(writer)
            writers[writer] = None
            self._pending.pop(writer, None)
            self._urgent.pop(writer, None)
        staged = [(writer, writer.stage(batch, pack=writer in overdue)) for writer in writers]
        self._advance_journal(batch, writers)
        await self._commit_until_stored(batch)
        for _, on_stored in jobs:
            on_stored()
        for writer, pending in staged:
            writer.publish(pending)
        if erasures:
            await self._empty_write_ahead_log([erased for _, _, erased in erasures])

    def _advance_journal(self, batch: Batch, writers: dict[TurnWriter, None]) -> None:
        for writer in writers:
            if writer.in_journal:
                self._in_journal.setdefault(writer, batch.journal_position)
            else:
                self._in_journal.pop(writer, None)
        self._journal_end += batch.size + 1
        start = next(iter(self._in_journal.values()), self._journal_end)
        if start > self._journal_start:
            batch.drop_journal_before = self._journal_start = start

    async def _commit_until_stored(self, batch: Batch) -> None:
        while True:
            try:
                began = time.perf_counter()
                await self.commit(batch)
                self.on_commit(time.perf_counter() - began)
                break
            except sqlite3.Error as error:
                first, self.failure = self.failure is None, _cause(error)
                if first:
                    logger.error("the store cannot be written, and calls fail: %s", self.failure)
                    self._on_failure()
                await asyncio.sleep(_RETRY_SECONDS)
        if self.failure is not None:
            self.failure = None
            logger.warning("the store can be written again")

    async def _empty_write_ahead_log(self, waiters: list[asyncio.Future[None]]) -> None:
        def checkpoint() -> sqlite3.Error | None:
            try:
                [(busy, _, _)] = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            except sqlite3.Error as error:
                return error
            return sqlite3.OperationalError("another program is reading it") if busy else None

        if error := await self._loop.run_in_executor(self._thread, checkpoint):
            logger.warning("a deleted session stays in the write-ahead log for now: %s", error)
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)


def _cause(error: sqlite3.Error) -> str:
    # SQLite says that a disk is full only for ENOSPC.
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_IOERR_WRITE:
        return f"{error} (a quota may be full, or the file at its size limit)"
    return str(error)
