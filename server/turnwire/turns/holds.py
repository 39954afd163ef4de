"""Gives one task at a time the right to change a session, and adopts the sessions of the dead."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from turnwire.store.errors import HeldElsewhereError, StoreError
from turnwire.store.log import SessionLog
from turnwire.store.store import Store
from turnwire.turns.refusals import Refusal, shutting_down
from turnwire.turns.runner import Runner

logger = logging.getLogger("turnwire")

_ADOPTED_AT_ONCE = 32


class Holds:
    def __init__(self, store: Store, runner: Runner) -> None:
        self._store = store
        self._runner = runner
        self._in_use: dict[tuple[str, str], asyncio.Event] = {}
        # Sessions that the database may count as ours, although acquiring them failed.
        self._in_doubt: set[tuple[str, str]] = set()
        self._orphans = asyncio.Event()

    @asynccontextmanager
    async def hold(
        self, owner: str, session_id: str, is_new: bool = False
    ) -> AsyncIterator[SessionLog]:
        """The session need not exist, and cannot if `is_new`. Raises `HeldElsewhereError`."""
        name, runner = (owner, session_id), self._runner
        while other := self._in_use.get(name):
            await other.wait()
        done = self._in_use[name] = asyncio.Event()
        log = None
        try:
            log = self._store.held(owner, session_id) or await self._acquire(name, is_new)
            runner.in_use.add(log)
            yield log
        finally:
            del self._in_use[name]
            done.set()
            if log is not None:
                runner.in_use.discard(log)
                runner.settle(log)

    def look_for_orphans(self) -> None:
        self._orphans.set()

    async def keep_adopting(self) -> None:
        while await self._orphans.wait():
            self._orphans.clear()
            with suppress(StoreError):
                await self.adopt()

    async def adopt(self) -> None:
        names = [*self._in_doubt, *await self._store.backend.orphans()]
        self._in_doubt.clear()
        # A lone server takes all that it finds, since no other will.
        while (
            names and not self._runner.draining and (self._runner.room > 0 or not self._store.peers)
        ):
            await asyncio.gather(*map(self._adopt, names[:_ADOPTED_AT_ONCE]))
            del names[:_ADOPTED_AT_ONCE]

    async def _adopt(self, name: tuple[str, str]) -> None:
        try:
            async with self.hold(*name):
                pass
        except (HeldElsewhereError, Refusal):
            pass
        except Exception as error:
            # One session that cannot be read must not keep the others waiting.
            logger.error("the session %s could not be taken over: %r", name[1], error)

    async def _acquire(self, name: tuple[str, str], is_new: bool) -> SessionLog:
        if self._runner.draining:
            raise shutting_down()
        log = None
        try:
            log = await self._store.acquire(*name, is_new)
            if log.exists:
                await self._runner.take_up(log)
            return log
        except HeldElsewhereError:
            raise
        except BaseException:
            if log is not None:
                self._store.release(log, work_left=True)
            elif self._store.peers:
                self._in_doubt.add(name)
            raise
