"""Measures how late the event loop is, and says what blocks it."""

import asyncio
import inspect
import logging
import sys
import threading
import traceback
from collections.abc import Callable

from turnwire.agents.places import TASK_PLACES

logger = logging.getLogger(__name__)

PERIOD = 0.1
BLOCKED_SECONDS = 0.25


class Pulse:
    """A timer on the loop, and a thread that notices when the timer has stopped."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[float, float], None]] = []
        """Each is given the lag, and the time that the timer was set for."""
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._stopped = threading.Event()

    def start(self) -> None:
        self._schedule()
        threading.Thread(target=self._watch, name="turnwire-pulse", daemon=True).start()

    def stop(self) -> None:
        self._timer.cancel()
        self._stopped.set()

    def _schedule(self) -> None:
        self._due = self._loop.time() + PERIOD
        self._timer = self._loop.call_later(PERIOD, self._beat)

    def _beat(self) -> None:
        lag = max(self._loop.time() - self._due, 0.0)
        self._schedule()
        for listener in self.listeners:
            listener(lag, PERIOD)

    def _watch(self) -> None:
        # A loop that is only busy misses beats too, but goes from task to task meanwhile.
        before = reported = None
        while not self._stopped.wait(BLOCKED_SECONDS):
            task = asyncio.current_task(self._loop)
            now = (self._due, id(task))
            if task is not None and now == before != reported:
                reported = now
                self._report(task)
            before = now

    def _report(self, task: asyncio.Task[object]) -> None:
        # A blocking call is made by the innermost coroutine, however deep it then goes.
        frames = traceback.walk_stack(sys._current_frames()[self._loop_thread])
        for frame, line in frames:
            code, place = frame.f_code, TASK_PLACES.get(task)
            if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
                logger.warning(
                    "%s is blocking the event loop, and so every turn, in %s (%s:%s)",
                    f"the tool {place.tool}" if place and place.tool else "a task",
                    *(code.co_qualname, code.co_filename, line),
                    extra=place.ids() if place else None,
                )
                return
