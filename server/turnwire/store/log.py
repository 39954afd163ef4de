"""A session's log while it is being written or read."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter

from turnwire.events.frames import Frame, merge
from turnwire.events.pending import Effect, Remember, SetState
from turnwire.store.backend import Backend
from turnwire.store.errors import ErasedError, FencedError, StoreError
from turnwire.store.rows import SessionRow

# A crowd of watchers gets fewer, fuller frames, and so leaves the event loop to the turns.
_WATCHERS_AT_ONCE = 8
_WATCHER_GAP = 0.004

_last_seq = attrgetter("last_seq")


class SessionLog:
    """Gives committed events by position. A reader costs it nothing but a place in `waiters`."""

    def __init__(self, row: SessionRow, last_seq: int, backend: Backend) -> None:
        self.row = row
        self.last_seq = last_seq
        """The last event that is durable."""
        self.exists = last_seq > 0
        self.erased = False
        self.lost = False
        """This replica was fenced while it held the session, so what is in memory is wrong."""
        self.version = 0
        """It grows when turns or requests may have changed other than in this server's memory."""
        self.waiters: set[asyncio.Future[None]] = set()
        self.watchers: dict[asyncio.Future[None], None] = {}
        """Waiters that can be many, and are woken a few at a time."""
        self._due_watchers: list[asyncio.Future[None]] = []
        self.hold: int | None = None
        """The token by which this server is the session's one writer."""
        # Known only while it is held.
        self.states: dict[str, bytes] = {}
        self.credentials: list[str] = []
        self._backend = backend
        # All that is not in a chunk yet, and a little that is.
        self._recent: list[Frame] = []

    def apply(self, effects: Iterable[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Remember):
                self.credentials += effect.credentials
            elif isinstance(effect, SetState) and effect.value is not None:
                self.states[effect.name] = effect.value
            elif isinstance(effect, SetState):
                self.states.pop(effect.name, None)

    def publish(self, frames: list[Frame], *, packed: bool) -> None:
        """Shows frames to readers. `packed` says that the backend can give them and all before."""
        if packed:
            # A reader that keeps up may still be sending one of the last two.
            del self._recent[:-2]
        if frames:
            self._recent += frames
            self.last_seq = frames[-1].last_seq
            self.wake()

    def catch_up(self, active_us: int, last_seq: int, frame: Frame | None = None) -> None:
        """Takes in what another replica has stored. News that is already old changes nothing."""
        if active_us > self.row.active_us:
            self.row.active_us = active_us
            self.version += 1
        if frame is not None and frame.first_seq == self.last_seq + 1:
            self.publish([frame], packed=True)
        if last_seq > self.last_seq:
            self._recent.clear()
            self.last_seq = last_seq
        self.wake()

    def wake(self) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)
        self.waiters.clear()
        if self.watchers:
            idle = not self._due_watchers
            self._due_watchers.extend(self.watchers)
            self.watchers.clear()
            if idle:
                self._wake_some_watchers()

    def forget(self, waiter: asyncio.Future[None]) -> None:
        self.waiters.discard(waiter)
        self.watchers.pop(waiter, None)

    def _wake_some_watchers(self) -> None:
        due = self._due_watchers
        for watcher in due[:_WATCHERS_AT_ONCE]:
            if not watcher.done():
                watcher.set_result(None)
        del due[:_WATCHERS_AT_ONCE]
        if due:
            asyncio.get_running_loop().call_later(_WATCHER_GAP, self._wake_some_watchers)

    def check_present(self) -> None:
        if self.erased:
            raise ErasedError(self.row.id)
        if self.lost:
            raise FencedError

    async def read(self, after_seq: int, last_seq: int | None = None) -> Frame:
        """The next frame of the events after `after_seq`, of which there is at least one."""
        self.check_present()
        recent = self._recent
        if recent and recent[-1].first_seq == after_seq + 1:
            frame = recent[-1]
        elif recent and recent[0].first_seq <= after_seq + 1:
            frame = next(merge(recent[bisect_right(recent, after_seq, key=_last_seq) :]))
        else:
            # The backend can see a commit before it is published here.
            last_seq = min(last_seq or self.last_seq, self.last_seq)
            found = await self._backend.frame_after(self.row.key, after_seq, last_seq)
            self.check_present()
            if found is None or found.first_seq > after_seq + 1:
                # Another replica can erase the session before this one hears of it.
                stored = await self._backend.session(self.row.owner, self.row.id)
                if stored is None or stored[0].key != self.row.key:
                    raise ErasedError(self.row.id)
                raise StoreError(f"event {after_seq + 1} is missing")
            frame = found
        return frame.between(after_seq, last_seq)
