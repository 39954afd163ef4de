"""Runs blocking code beside the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_SMALL_RESULT_CHARS = 32 * 1024


async def in_own_thread(function: Callable[[], T]) -> T:
    """Unlike in a pool, a call that hangs holds up neither other calls nor the process's exit."""
    # Errors travel as values, because a future cannot carry StopIteration or CancelledError.
    done: Future[list[T] | BaseException] = Future()

    def work() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result([function()])
            except BaseException as error:
                done.set_result(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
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
