"""Puts the parts together, and starts and stops them in order."""

import asyncio
import signal
from collections.abc import Awaitable, Mapping
from contextlib import AsyncExitStack
from os import PathLike
from typing import Self

from turnwire.agents.adopt import AnyAgent
from turnwire.agents.roster import Roster
from turnwire.limits import Limits
from turnwire.store.opening import open_store
from turnwire.transports.grpc.listener import Listener, check_address
from turnwire.turns.service import Service


class Server:
    """Serves agents for as long as its `async with` block lasts. Leaving the block drains it.

    Entering raises `SetupError` if it cannot start.
    """

    address: str
    """Where it listens, with the port that it was given if it asked for port 0."""

    def __init__(
        self,
        agents: AnyAgent | Mapping[str, AnyAgent],
        *,
        listen: str = "127.0.0.1:50051",
        store: str | PathLike[str] = "turnwire.db",
        limits: Limits | None = None,
    ) -> None:
        self._roster = Roster(agents)
        self._listen = listen
        self._store_path = store
        self._limits = limits or Limits()

    async def __aenter__(self) -> Self:
        # The store comes last, so that a start that fails leaves no file behind.
        check_address(self._listen)
        async with AsyncExitStack() as self._cleanup:
            self._cleanup.push_async_callback(self._roster.resources.aclose)
            await self._roster.resources.start()
            store = await open_store(self._store_path)
            self._cleanup.push_async_callback(store.aclose)
            self._service = Service(store, self._roster, self._limits)
            listener = Listener(self._service, self._listen)
            await self._service.start()
            await listener.start()
            self._cleanup.push_async_callback(listener.stop)
            self._cleanup.push_async_callback(self._service.drain)
            self._cleanup.push_async_callback(listener.report_not_serving)
            self._cleanup = self._cleanup.pop_all()
        self.address = listener.address
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._cleanup.aclose()

    def interrupt_turns(self) -> None:
        """Ends all running turns now, as INTERRUPTED."""
        self._service.interrupt_turns()

    def wait_for_signal(self) -> Awaitable[object]:
        """Handles SIGTERM and SIGINT from now on, and waits for one. A second ends the grace."""
        loop = asyncio.get_running_loop()
        signalled: asyncio.Future[None] = loop.create_future()

        def on_signal() -> None:
            if signalled.done():
                self.interrupt_turns()
            else:
                signalled.set_result(None)

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, on_signal)
        return signalled
