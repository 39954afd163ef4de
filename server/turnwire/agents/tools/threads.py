"""Runs blocking code beside the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from turnwire.agents.context import ToolError

T = TypeVar("T")

_SMALL_RESULT_CHARS = 32 * 1024


class _Share:
    """The threads of one tool. A thread keeps its place until it ends, however its call does."""

    def __init__(self, limit: int) -> None:
        self.free = asyncio.Semaphore(limit)
        self.users = 0
        self.abandoned: set[object] = set()


class ToolThreads:
    """Limits the threads of each tool apart, so one that hangs can use up only its own."""

    def __init__(self) -> None:
        self._shares: dict[Hashable, _Share] = {}

    async def run(self, tool: Hashable, limit: int, function: Callable[[], T]) -> T:
        """Unlike in a pool, a call that hangs holds up neither other tools nor the exit."""
        share = self._shares.get(tool) or self._shares.setdefault(tool, _Share(limit))
        if len(share.abandoned) >= limit:
            raise ToolError(f"Not run: {limit} earlier calls of this tool have not returned.")
        loop, thread = asyncio.get_running_loop(), object()
        running = False

        def leave() -> None:
            share.users -= 1
            if not share.users:
                del self._shares[tool]

        def release() -> None:
            nonlocal running
            running = False
            share.abandoned.discard(thread)
            share.free.release()
            leave()

        def on_done(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(release)

        share.users += 1
        try:
            await share.free.acquire()
        except asyncio.CancelledError:
            leave()
            raise
        running = True
        done = _start_thread(function)
        done.add_done_callback(on_done)
        try:
            return await _outcome(done)
        except asyncio.CancelledError:
            if running:
                share.abandoned.add(thread)
            raise


async def in_spare_thread(function: Callable[[], T]) -> T:
    """For the server's own work, which always ends."""
    return await _outcome(_start_thread(function))


def _start_thread(function: Callable[[], T]) -> Future[list[T] | BaseException]:
    # Errors travel as values, because a future cannot carry StopIteration or CancelledError.
    done: Future[list[T] | BaseException] = Future()

    def work() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result([function()])
            except BaseException as error:
                done.set_result(error)

    try:
        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    except RuntimeError as error:  # The system has no thread left.
        done.set_result(error)
    return done


async def _outcome(done: Future[list[T] | BaseException]) -> T:
    outcome = await asyncio.wrap_future(done)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome[0]


def is_small(result: object) -> bool:
    """Whether a result can be scrubbed on the event loop without holding up other turns."""
    budget, unseen = _SMALL_RESULT_CHARS, [result]
    while unseen:
        item = unseen.pop()
        if isinstance(item, str | bytes):
            budget -= len(item)
        elif isinstance(item, dict | list | tuple | set):
            budget -= 16 * len(item)
            if budget > 0:
                unseen += item.values() if isinstance(item, dict) else item
        elif isinstance(fields := getattr(item, "__dict__", None), dict):
            unseen.append(fields)
        if budget <= 0:
            return False
    return True
