"""What one agent has going at a moment, so that all of it can be stopped at once."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any, Protocol

from turnwire import v1


class OpenStream(Protocol):
    def cut(self, error: v1.TurnError | None) -> None: ...


class Producers:
    __slots__ = ("_children", "_first", "_server_tasks", "_tasks", "stopped", "streams")

    def __init__(self, server_tasks: set[asyncio.Task[None]]) -> None:
        self.stopped = False
        self.streams: list[OpenStream] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._children: list[Producers] = []
        self._server_tasks = server_tasks
        self._first: tuple[asyncio.Task[None], Context] | None = None

    def spawn(self, producer: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        context = copy_context()
        task = asyncio.create_task(producer, context=context)
        if not self._tasks:
            self._first = task, context
        self._tasks.append(task)
        self._server_tasks.add(task)
        task.add_done_callback(self._server_tasks.discard)
        return task

    def prepare_first_task(self, prepare: Callable[[asyncio.Task[None]], None]) -> None:
        """Sets context variables for the first task that was spawned, before it starts."""
        if self._first is not None:
            task, context = self._first
            context.run(prepare, task)

    def cancel(self, task: asyncio.Task[None]) -> None:
        """Cancels it once: a second cancel, at the turn's end, would break off its cleanup."""
        self._tasks.remove(task)
        task.cancel()

    def child(self) -> "Producers":
        """For a sub-agent, which stops when this does."""
        self._children.append(child := Producers(self._server_tasks))
        return child

    def stop(self, error: v1.TurnError | None = None) -> None:
        """Ends the streams and cancels the tasks, without waiting for them."""
        self.stopped = True
        self._first = None
        while self._children:
            self._children.pop().stop(error)
        for stream in list(self.streams):
            stream.cut(error)
        while self._tasks:
            self._tasks.pop().cancel()
