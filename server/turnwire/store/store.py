"""The store as the rest of the server sees it, whichever database is behind it."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol
from weakref import WeakValueDictionary

from turnwire.events.frames import Frame
from turnwire.events.pending import Effect
from turnwire.events.queue import EventQueue
from turnwire.store.backend import Backend
from turnwire.store.batch import Batch
from turnwire.store.committer import Committer, Job
from turnwire.store.errors import FencedError, StoreError
from turnwire.store.following import Following
from turnwire.store.log import SessionLog
from turnwire.store.peers import Peers
from turnwire.store.rows import Chunk, SessionRow, TurnRow, now_us
from turnwire.store.writer import TurnWriter

logger = logging.getLogger("turnwire")


class StoreEvents(Protocol):
    def health_changed(self, healthy: bool) -> None: ...

    def holds_lost(self) -> None: ...

    def orphaned(self) -> None: ...

    def mail(self, sender: int, body: bytes) -> None: ...


class Store:
    """Anyone may read a session. Only the server that holds it may write it."""

    _events: StoreEvents

    def __init__(self, backend: Backend, peers: Peers | None = None) -> None:
        self.backend = backend
        self.peers = peers
        self.committed: Callable[[float], None] = lambda seconds: None
        self._loop = asyncio.get_running_loop()
        self._committer = Committer(backend, self)
        self._following = Following(peers) if peers else None
        # A log stays in memory for as long as it is held or read.
        self._logs: WeakValueDictionary[tuple[str, str], SessionLog] = WeakValueDictionary()
        self._held: set[SessionLog] = set()
        self._failures: dict[str, str] = {}
        self._fencings = 0

    def listen(self, events: StoreEvents) -> None:
        self._events = events
        if self.peers:
            self.peers.listen(self)

    async def aclose(self) -> None:
        await self._committer.aclose()
        await self.backend.aclose()

    def observe_commits(self, on_commit: Callable[[float], None]) -> None:
        """Has a function called with the seconds that each commit took."""
        self.committed = on_commit

    def check_writable(self) -> None:
        if self._failures:
            raise StoreError(next(iter(self._failures.values())))

    def held(self, owner: str, session_id: str) -> SessionLog | None:
        log = self._logs.get((owner, session_id))
        return log if log is not None and log.hold is not None else None

    async def log(self, owner: str, session_id: str) -> SessionLog | None:
        """A session as it stands now, or None if there is none."""
        while True:
            log = self._logs.get((owner, session_id))
            if log is None or (self.peers and log.hold is None):
                version = log and log.version
                found = await self.backend.session(owner, session_id)
                if log is not self._logs.get((owner, session_id)) or version != (
                    log and log.version
                ):
                    continue
                log = self._reconcile(log, found)
            return log if log is not None and log.exists and not log.erased else None

    async def acquire(self, owner: str, session_id: str, is_new: bool = False) -> SessionLog:
        """Holds a session, which need not exist. Raises `HeldElsewhereError`.

        The caller lets only one task at a time acquire the same session.
        """
        fencings = self._fencings
        token = await self.peers.acquire(owner, session_id) if self.peers else 0
        found = None if is_new else await self.backend.session(owner, session_id)
        private = await self.backend.private(found[0].key) if found else ({}, [])
        key = 0 if found else await self.backend.new_session_key()
        if fencings != self._fencings:
            raise FencedError
        log = self._reconcile(self._logs.get((owner, session_id)), found)
        if log is None:
            now = now_us()
            row = SessionRow(key, owner, session_id, "", {}, now, now)
            log = self._logs[owner, session_id] = SessionLog(row, 0, self.backend)
        log.hold, (log.states, log.credentials) = token, private
        self._held.add(log)
        if self._following:
            self._following.remove(log)
        log.version += 1
        log.wake()
        return log

    def release(self, log: SessionLog, *, work_left: bool = False) -> None:
        """Lets go of a session that has no write under way."""
        if (token := log.hold) is None:
            return
        owner, session_id = log.row.owner, log.row.id
        log.hold, log.states, log.credentials = None, {}, []
        self._held.discard(log)
        if log.erased or not log.exists:
            del self._logs[owner, session_id]
        log.version += 1
        log.wake()
        if self.peers:
            released = (owner, session_id, token, work_left)
            self._committer.write(Job(log, lambda batch: batch.released.append(released), _nothing))

    def next_change(self, log: SessionLog, watching: bool) -> asyncio.Future[None]:
        if log.lost:
            raise FencedError
        # A shared database is expected to come back, and its turns to go on.
        if self._following is None:
            if self._failures:
                self.check_writable()
        elif log.hold is None:
            self._following.add(log, self._loop.time())
        waiter: asyncio.Future[None] = self._loop.create_future()
        if watching:
            log.watchers[waiter] = None
        else:
            log.waiters.add(waiter)
        return waiter

    def attach(
        self,
        log: SessionLog,
        row: TurnRow,
        queue: EventQueue,
        on_stored: Callable[[SessionLog], None],
    ) -> None:
        """Has all that is put in a turn's queue committed to its held log."""
        writer = self._committer.writers[log.row.key] = TurnWriter(log, row, queue, on_stored)
        queue.on_pending = partial(self._committer.schedule, writer)
        queue.on_lazy = partial(self._committer.schedule_lazily, writer)
        log.exists = True

    def write(
        self,
        log: SessionLog,
        effects: list[Effect],
        on_stored: Callable[[], None],
        turns: Sequence[TurnRow] = (),
        chunks: Sequence[Chunk] = (),
    ) -> None:
        """Stores a held session's row, and more that belongs to no running turn, in one commit."""

        def stage(batch: Batch) -> None:
            log.row.touch()
            batch.save(log.row, *turns)
            batch.apply(log.row.key, effects)
            batch.copy(log.row.key, chunks)
            log.apply(effects)

        self._committer.write(Job(log, stage, on_stored))

    async def erase(self, log: SessionLog) -> None:
        """Erases a held session that runs no turn."""
        done = asyncio.Event()
        self._committer.erase(Job(log, lambda batch: batch.erased.append(log.row.key), done.set))
        await done.wait()
        if log.lost:
            raise FencedError

    def wake_readers(self) -> None:
        for log in self._logs.values():
            log.wake()

    # What the committer and the peers report.

    def fenced(self) -> None:
        self._fencings += 1
        if self._held:
            logger.error("this replica lost its lease, and others take over its turns")
        for log in self._held:
            log.lost, log.hold = True, None
            del self._logs[log.row.owner, log.row.id]
            log.wake()
        self._held.clear()
        self._committer.writers.clear()
        self._events.holds_lost()

    def writable(self, failure: str | None) -> None:
        self._set_failure("commits", failure)

    def reachable(self, failure: str | None) -> None:
        self._set_failure("lease", failure)

    def orphaned(self) -> None:
        self._events.orphaned()

    def mail(self, sender: int, body: bytes) -> None:
        self._events.mail(sender, body)

    def followed(self) -> dict[int, int]:
        return self._following.positions(self._loop.time()) if self._following else {}

    def advanced(self, session: int, head: tuple[int, int] | None, frame: Frame | None) -> None:
        if self._following:
            self._following.advance(session, head, frame)

    def _set_failure(self, source: str, failure: str | None) -> None:
        was_failing = bool(self._failures)
        self._failures.pop(source, None)
        if failure is not None:
            self._failures[source] = failure
        if was_failing == bool(self._failures):
            return
        if failure is not None:
            logger.error("the store cannot be written, and calls fail: %s", failure)
        else:
            logger.warning("the store can be written again")
        self._events.health_changed(failure is None)
        self.wake_readers()

    def _reconcile(
        self, log: SessionLog | None, found: tuple[SessionRow, int] | None
    ) -> SessionLog | None:
        """Brings a log that is not held into line with what the backend has."""
        if log is not None and (found is None or found[0].key != log.row.key):
            del self._logs[log.row.owner, log.row.id]
            log.erased = True
            log.wake()
            log = None
        if found is None:
            return None
        row, last_seq = found
        if log is None:
            log = self._logs[row.owner, row.id] = SessionLog(row, last_seq, self.backend)
        elif self.peers:
            log.catch_up(row.active_us, last_seq)
            if row.active_us == log.row.active_us:
                log.row = row
        return log


def _nothing() -> None:
    return None
