"""Group commit: one transaction and one fsync for all the turns that have something to store."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple, Protocol

from turnwire.store.backend import Backend
from turnwire.store.batch import Batch
from turnwire.store.cadence import Cadence
from turnwire.store.errors import FencedError, StoreError
from turnwire.store.log import SessionLog
from turnwire.store.writer import TurnWriter

logger = logging.getLogger("turnwire")

# An erasure can cost work for each running turn, so on a busy server erasures wait for company.
_ERASURE_GAP_PER_TURN = 0.002
_RETRY_SECONDS = 0.25


class Job(NamedTuple):
    """Writes that belong to no running turn."""

    log: SessionLog
    stage: Callable[[Batch], None]
    on_stored: Callable[[], None]
    """Also called if the log turns out to be lost."""


class CommitEvents(Protocol):
    def writable(self, failure: str | None) -> None: ...

    def committed(self, seconds: float) -> None: ...


class Committer:
    """Commits what is urgent at once, and all else in groups, a few milliseconds apart.

    A batch that fails is repeated until it is stored, so nothing is ever skipped or reordered.
    """

    def __init__(self, backend: Backend, events: CommitEvents) -> None:
        self._backend = backend
        self._events = events
        self._loop = asyncio.get_running_loop()
        self.writers: dict[int, TurnWriter] = {}
        """Those of all running turns, by session."""
        # With the time since which each has waited, longest first.
        self._pending: dict[TurnWriter, float] = {}
        self._urgent: dict[TurnWriter, None] = {}
        self._lazy: dict[TurnWriter, None] = {}
        self._jobs: list[Job] = []
        self._erasures: list[Job] = []
        self._cadence = Cadence()
        self._next_erasure = 0.0
        self._wake = asyncio.Event()
        self._task = self._loop.create_task(self._run())
        self._task.add_done_callback(self._report_fault)

    def schedule(self, writer: TurnWriter, urgent: bool) -> None:
        if writer not in self._pending:
            if not self._pending:
                self._wake.set()
            self._pending[writer] = self._loop.time()
        if urgent:
            self._urgent[writer] = None
            self._wake.set()

    def schedule_lazily(self, writer: TurnWriter) -> None:
        if not self._lazy:
            self._cadence.lazy_began(self._loop.time())
            self._wake.set()
        self._lazy[writer] = None

    def write(self, job: Job) -> None:
        """Adds to the next batch, ahead of what the turns add to it."""
        self._jobs.append(job)
        self._wake.set()

    def erase(self, job: Job) -> None:
        self._erasures.append(job)
        self._wake.set()

    async def aclose(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def _report_fault(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            logger.error("commits have stopped", exc_info=task.exception())
            self._events.writable("a fault in the server, which must be restarted")

    async def _run(self) -> None:
        cadence = self._cadence
        while True:
            self._wake.clear()
            now = self._loop.time()
            erasing = bool(self._erasures) and now >= self._next_erasure
            next_lazy = max(cadence.next_lazy, cadence.next_group) if self._lazy else math.inf
            next_group = cadence.next_group if self._pending or self._jobs else next_lazy
            next_urgent = cadence.next_urgent if self._urgent or self._jobs else math.inf
            if erasing:
                self._next_erasure = now + len(self.writers) * _ERASURE_GAP_PER_TURN
                self._jobs, self._erasures = self._jobs + self._erasures, []
            if now >= next_group:
                writers = self._urgent | self._waited_since(now - cadence.wait)
                if now >= next_lazy:
                    writers |= self._lazy
                cadence.group_began(now, len(writers), len(self.writers))
            elif erasing or now >= next_urgent:
                writers = self._urgent.copy()
                cadence.urgent_began(now)
            else:
                next_erasure = self._next_erasure if self._erasures else math.inf
                await self._sleep(now, min(next_group, next_urgent, next_erasure))
                continue
            if writers or self._jobs:
                await self._store(writers, erasing)

    def _waited_since(self, moment: float) -> dict[TurnWriter, None]:
        pending = self._pending
        return dict.fromkeys(takewhile(lambda writer: pending[writer] <= moment, pending))

    async def _sleep(self, now: float, due: float) -> None:
        if due == math.inf:
            await self._wake.wait()
            return
        # Timers count whole milliseconds.
        timer = self._loop.call_later(max(due - now, 0.001), self._wake.set)
        await self._wake.wait()
        timer.cancel()

    async def _store(self, writers: dict[TurnWriter, None], erasing: bool) -> None:
        batch = Batch()
        jobs, self._jobs = self._jobs, []
        for job in jobs:
            if not job.log.lost:
                job.stage(batch)
        overdue = {self.writers[session] for session in self._backend.must_pack(erasing=erasing)}
        writers |= dict.fromkeys(overdue)
        staged = []
        for writer in writers:
            if not writer.log.lost:
                staged.append((writer, writer.stage(batch, pack=writer in overdue)))
            # Only now, because staging has a turn put what it was keeping for the last moment.
            self._pending.pop(writer, None)
            self._urgent.pop(writer, None)
            self._lazy.pop(writer, None)
        # A replica that is fenced has been told so, and has marked these logs as lost.
        with suppress(FencedError):
            await self._commit_until_stored(batch)
        for job in jobs:
            job.on_stored()
        for writer, pending in staged:
            if not writer.log.lost:
                if writer.finished:
                    del self.writers[writer.log.row.key]
                writer.publish(pending)

    async def _commit_until_stored(self, batch: Batch) -> None:
        failed = False
        try:
            while True:
                try:
                    began = time.perf_counter()
                    await self._backend.commit(batch)
                    self._events.committed(time.perf_counter() - began)
                    return
                except FencedError:
                    raise
                except StoreError as error:
                    failed = True
                    self._events.writable(str(error))
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            if failed and not self._task.cancelling():
                self._events.writable(None)
