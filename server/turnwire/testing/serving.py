"""A real server for one test."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from turnwire.agents.adopt import AnyAgent
from turnwire.server import Server


@asynccontextmanager
async def serve(
    agents: AnyAgent | Mapping[str, AnyAgent],
    *,
    store: str | PathLike[str] | None = None,
    **options: Any,
) -> AsyncIterator[str]:
    """Serves on a free loopback port, and gives the address. The store is temporary by default.

    `options` go to `Server`. Turns that are still running at the end are interrupted at once.
    """
    with TemporaryDirectory(prefix="turnwire-") as folder:
        store = store or Path(folder, "turnwire.db")
        async with Server(agents, listen="127.0.0.1:0", store=store, **options) as server:
            try:
                yield server.address
            finally:
                server.interrupt_turns()
