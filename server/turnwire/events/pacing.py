"""Spaces events out in time, for a typewriter feel."""

import asyncio
import re
from collections import deque
from collections.abc import Callable

from turnwire.events.kinds import Kind
from turnwire.events.pending import Pending

_MOST_HELD = 256
split_words = re.compile(r"\s{0,16}\S{1,12}|\s{1,16}").findall


class Pacer:
    """Holds what a queue has stamped until it is due, in runs that begin with a paced event."""

    def __init__(self, on_due: Callable[[], None]) -> None:
        self.gaps: dict[Kind, float] = {}
        self._on_due = on_due
        self._runs: deque[tuple[Kind | None, Pending]] = deque()
        self._next_begins: Kind | None = None
        self._due: dict[Kind, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    @property
    def full(self) -> bool:
        return len(self._runs) > _MOST_HELD

    def hold(self, run: Pending, next_begins: Kind | None) -> None:
        if run.frames or run.record or run.effects or run.waiters:
            self._runs.append((self._next_begins, run))
        self._next_begins = next_begins

    def release(self, *, everything: bool) -> Pending:
        loop = asyncio.get_running_loop()
        if self._timer is not None:
            self._timer.cancel()
        now, due = loop.time(), Pending()
        while self._runs:
            kind, run = self._runs[0]
            if kind is not None and not everything:
                if (wait := self._due.get(kind, now) - now) > 0:
                    self._timer = loop.call_later(max(wait, 0.001), self._on_due)
                    break
                self._due[kind] = now + self.gaps[kind]
            self._runs.popleft()
            due.frames += run.frames
            due.record += run.record
            due.effects += run.effects
            due.waiters += run.waiters
        return due
