"""Puts the parts together, and starts and stops them in order."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Mapping
from contextlib import AsyncExitStack
from os import PathLike
from pathlib import Path
from typing import Self

from turnwire.agents.agent import Agent
from turnwire.agents.roster import Roster
from turnwire.errors import SetupError
from turnwire.limits import Limits
from turnwire.store.rows import StoreError
from turnwire.store.store import Store
from turnwire.transports.grpc.listener import Listener, check_address
from turnwire.turns.recovery import close_crashed_turn
from turnwire.turns.service import Service

logger = logging.getLogger("turnwire")


class Server:
    """Serves agents for as long as its `async with` block lasts. Leaving the block drains it.

    Entering raises `SetupError` if it cannot start.
    """

    address: str
    """Where it listens, with the port that it was given if it asked for port 0."""

    def __init__(
        self,
        agents: Agent | Mapping[str, Agent],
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
        # What is quick to find wrong is checked before a model is loaded.
        check_address(self._listen)
        async with AsyncExitStack() as self._cleanup:
            store = await self._open_store()
            await self._roster.start(self._cleanup)
            self._service = Service(store, self._roster, self._limits)
            listener = Listener(self._service, self._listen)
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
        self._service.runner.interrupt_all()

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

    async def _open_store(self) -> Store:
        if "://" in str(self._store_path) or str(self._store_path) in ("", ":memory:"):
            raise SetupError("the store must be the path of a file")
        try:
            store = Store(Path(self._store_path))
            self._cleanup.push_async_callback(store.aclose)
            if closed := await store.recover(close_crashed_turn):
                logger.warning("closed %d turns that were running at the last stop", closed)
        except StoreError as error:
            raise SetupError(f"cannot open the store {self._store_path}: {error}") from None
        return store
