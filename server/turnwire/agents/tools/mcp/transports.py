"""The SDK's two transports, set up for a server that runs for a long time."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from turnwire.agents.tools.mcp.logs import ServerLog
from turnwire.agents.tools.mcp.target import Endpoint, Program
from turnwire.limits import MIB
from turnwire.proxies import proxy_for

_GUARD = Path(__file__).with_name("guard.py")
_CONNECT_TIMEOUT = 10.0
_LAST_WORDS_TIMEOUT = 1.0
# The SDK's 1 MiB would fail a screenshot, or a long result that only needs cutting.
_LARGEST_EVENT = 64 * MIB


class Transport:
    """`on_lost` is called when the server is known to have ended the connection."""

    def __init__(self, log: ServerLog, on_lost: Callable[[], None]) -> None:
        self.refusal = ""
        """The status of the last POST, if it failed. The SDK's errors leave it out."""
        self._log = log
        self._on_lost = on_lost

    def open(self, target: Program | Endpoint) -> AbstractAsyncContextManager[Any]:
        return self._stdio(target) if isinstance(target, Program) else self._http(target)

    @asynccontextmanager
    async def _stdio(self, program: Program) -> AsyncIterator[Any]:
        parameters = StdioServerParameters(
            command=sys.executable,
            args=["-I", "-S", str(_GUARD), str(os.getpid()), *program.command],
            env=dict(program.env),
            cwd=Path(program.cwd) if program.cwd else None,
        )
        read_end, write_end = os.pipe()
        with os.fdopen(read_end, "rb") as ours, os.fdopen(write_end, "w") as theirs:
            stderr = asyncio.StreamReader()
            pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(stderr), ours
            )
            relay = asyncio.create_task(self._log.relay(stderr))
            # The guard holds stderr open for as long as the server lives.
            relay.add_done_callback(lambda _: self._on_lost())
            try:
                async with stdio_client(parameters, errlog=theirs) as streams:
                    theirs.close()
                    yield streams
            finally:
                theirs.close()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([relay], timeout=_LAST_WORDS_TIMEOUT)
                    pipe.close()
                    await relay

    @asynccontextmanager
    async def _http(self, endpoint: Endpoint) -> AsyncIterator[Any]:
        proxy = proxy_for(endpoint.url)
        async with (
            httpx2.AsyncClient(
                headers=endpoint.headers,
                # Calls are already limited, in time and in number.
                timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
                proxy=str(proxy) if proxy else None,
                trust_env=False,
                event_hooks={"response": [self._note]},
            ) as client,
            streamable_http_client(
                str(endpoint.url),
                http_client=client,
                max_sse_event_size=_LARGEST_EVENT,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            status = response.status_code
            self.refusal = f"HTTP {status} {response.reason_phrase}" if response.is_error else ""
            # The specification says 404 for a forgotten session, and many servers say 400.
            if status in (400, 404) and "mcp-session-id" in response.request.headers:
                self._on_lost()
