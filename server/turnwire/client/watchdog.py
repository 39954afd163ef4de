"""Notices that a call has gone silent, without the cost of a timer for every frame."""

import asyncio
from typing import Any


class Watchdog:
    def __init__(self, call: Any, silence: float) -> None:
        self.silence = silence
        """The seconds that one read may take. Set it before the first."""
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._deadline: float | None = None
        self._expired = False

    async def read(self) -> Any:
        """The call's next frame. Raises `TimeoutError` if it is too long in coming."""
        self._deadline = self._loop.time() + self.silence
        self._timer = self._timer or self._loop.call_at(self._deadline, self._check)
        try:
            return await self._call.read()
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if self._expired and not (task and task.cancelling()):
                raise TimeoutError from None
            raise
        finally:
            self._deadline = None

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _check(self) -> None:
        self._timer = None
        if self._deadline is None:
            return
        if self._loop.time() < self._deadline:
            self._timer = self._loop.call_at(self._deadline, self._check)
        else:
            self._expired = True
            self._call.cancel()
