"""One thread that makes a connection's slow calls, in order.

`run_in_executor` chains two futures through several locks, which every commit would pay for.
"""

import asyncio
import time
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")

_OVERDUE = 0.002
# Long enough for a thread to wake.
_ASIDE = 0.0001


class Worker:
    def __init__(self, name: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]
        self._calls = SimpleQueue()
        self._unmade: set[asyncio.Future[Any]] = set()
        self._thread = Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def run(self, call: Callable[[], T]) -> asyncio.Future[T]:
        result: asyncio.Future[T] = self._loop.create_future()
        self._unmade.add(result)
        self._calls.put((call, result))
        timer = self._loop.call_later(_OVERDUE, self._stand_aside, result, _OVERDUE)
        result.add_done_callback(lambda _: timer.cancel())
        return result

    def close(self) -> None:
        """Waits for the calls that somebody still wants."""
        self._calls.put(None)
        self._thread.join()

    def _stand_aside(self, result: asyncio.Future[Any], waited: float) -> None:
        """A busy loop drops the GIL so often and so briefly that a thread can miss it for 100 ms.

        Python forces a switch only on a thread that keeps it for a whole interval.
        """
        if result in self._unmade:
            time.sleep(_ASIDE)
            self._loop.call_later(waited, self._stand_aside, result, 2 * waited)

    def _work(self) -> None:
        while job := self._calls.get():
            self._make(*job)
            self._unmade.remove(job[1])
            # Its result may be large, and the next call far off.
            del job

    def _make(self, call: Callable[[], Any], result: asyncio.Future[Any]) -> None:
        if not result.cancelled():
            try:
                self._loop.call_soon_threadsafe(_settle, result, result.set_result, call())
            except Exception as error:
                self._loop.call_soon_threadsafe(_settle, result, result.set_exception, error)


def _settle(result: asyncio.Future[Any], settle: Callable[[Any], None], value: object) -> None:
    if not result.cancelled():
        settle(value)
