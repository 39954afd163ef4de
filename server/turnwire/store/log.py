"""A session's log while it is being written or read."""

import asyncio
from bisect import bisect_right
from operator import attrgetter

from turnwire.events.frames import Frame, merge
from turnwire.store.queries import Queries
from turnwire.store.rows import ErasedError, SessionRow, StoreError

_last_seq = attrgetter("last_seq")


class SessionLog:
    """Gives committed events by position. A reader costs it nothing but a place in `waiters`."""

    def __init__(self, row: SessionRow, queries: Queries) -> None:
        self.row = row
        self.last_seq = row.last_seq
        """The last event that is durable."""
        self.erased = False
        self.waiters: set[asyncio.Future[None]] = set()
        self._queries = queries
        # All that is not in a chunk yet, and a little that is.
        self._recent: list[Frame] = []

    def publish(self, frames: list[Frame], *, packed: bool) -> None:
        """Shows frames to readers. `packed` says that they, and all before them, are in chunks."""
        if packed:
            # A reader that keeps up may still be sending one of the last two.
            del self._recent[:-2]
        if frames:
            self._recent += frames
            self.last_seq = frames[-1].last_seq
            self.wake()

    def wake(self) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)
        self.waiters.clear()

    def check_present(self) -> None:
        if self.erased:
            raise ErasedError(self.row.id)

    async def read(self, after_seq: int, last_seq: int | None = None) -> Frame:
        """The next frame of the events after `after_seq`, of which there is at least one."""
        self.check_present()
        recent = self._recent
        if recent and recent[-1].first_seq == after_seq + 1:
            frame = recent[-1]
        elif recent and recent[0].first_seq <= after_seq + 1:
            frame = next(merge(recent[bisect_right(recent, after_seq, key=_last_seq) :]))
        else:
            # The thread can see a commit before it is published here.
            last_seq = min(last_seq or self.last_seq, self.last_seq)
            found = await self._queries.frame_after(self.row.key, after_seq, last_seq)
            self.check_present()
            if found is None or found.first_seq > after_seq + 1:
                raise StoreError(f"event {after_seq + 1} is missing")
            frame = found
        return frame.between(after_seq, last_seq)
