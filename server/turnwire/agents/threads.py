"""Runs blocking code beside the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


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
