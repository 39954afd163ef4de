"""Measures how late the event loop is, and says what blocks it."""

import asyncio
import logging
import sys
import threading
import traceback
from collections.abc import Callable

from turnwire.agents.places import place_of

logger = logging.getLogger(__name__)

PERIOD = 0.1
BLOCKED_SECONDS = 0.25
_FRAMES_SHOWN = 3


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
        place, frame = place_of(task), sys._current_frames().get(self._loop_thread)
        if place is None or frame is None:
            return
        stack = traceback.extract_stack(frame, _FRAMES_SHOWN)
        logger.warning(
            "%s is blocking the event loop, and so every turn, in %s",
            f"the tool {place.tool}" if place.tool else f"the agent {place.agent}",
            ", called from ".join(f"{at.name} ({at.filename}:{at.lineno})" for at in stack[::-1]),
            extra=place.ids(),
        )
