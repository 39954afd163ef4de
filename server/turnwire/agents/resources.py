"""What a server's agents share: models and toolsets, each started once."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import cache
from typing import Protocol

from turnwire.agents.observing import Observer
from turnwire.agents.tools.threads import ToolThreads
from turnwire.models.base import Model
from turnwire.models.specs import keys_in_environment, resolve_model


class Resource(Protocol):
    @property
    def keys(self) -> Sequence[str]: ...

    async def start(self) -> None: ...

    async def aclose(self) -> None: ...


class SessionKeeper(Protocol):
    """Keeps something of sessions outside the store, as a graph's checkpointer does."""

    async def forget(self, owner: str, session_id: str) -> None: ...

    async def fork(
        self, owner: str, session_id: str, new_session_id: str, memos: Mapping[str, str]
    ) -> None:
        """Copies a session as of the point at which its conversation had these memos."""


class Resources:
    def __init__(self) -> None:
        self.own_keys = tuple(keys_in_environment())
        self.keepers: dict[Hashable, SessionKeeper] = {}
        """Complete once it has `started`: one found later would be unknown after a restart."""
        self.started = False
        self.observers: list[Observer] = []
        self.tool_threads = ToolThreads()
        self._resolve = cache(resolve_model)
        self._starts: dict[int, asyncio.Task[None]] = {}
        self._wanted: list[Resource] = []
        self._after_start: list[Callable[[], None]] = []
        self._cleanup = AsyncExitStack()

    def model(self, model: str | Model) -> Model:
        resolved = self._resolve(model) if isinstance(model, str) else model
        self.add(resolved)
        return resolved

    def add(self, resource: Resource) -> None:
        self._wanted.append(resource)

    def add_keys(self, keys: Iterable[str]) -> None:
        self.own_keys = tuple({*self.own_keys, *keys})

    def after_start(self, finish_setup: Callable[[], None]) -> None:
        self._after_start.append(finish_setup)

    async def start(self) -> None:
        """Starts all that has been added since the last call, or raises `SetupError`."""
        wanted, self._wanted = self._wanted, []
        after_start, self._after_start = self._after_start, []
        for resource in wanted:
            # Turns share a start, so that one which is cancelled does not stop it for the others.
            if id(resource) not in self._starts:
                self._starts[id(resource)] = asyncio.create_task(self._start(resource))
            await asyncio.shield(self._starts[id(resource)])
        for finish_setup in after_start:
            finish_setup()
        self.started = True

    async def aclose(self) -> None:
        for start in self._starts.values():
            start.cancel()
        await asyncio.gather(*self._starts.values(), return_exceptions=True)
        await self._cleanup.aclose()

    async def _start(self, resource: Resource) -> None:
        try:
            await resource.start()
        except Exception:
            del self._starts[id(resource)]
            raise
        self._cleanup.push_async_callback(resource.aclose)
        self.add_keys(resource.keys)
