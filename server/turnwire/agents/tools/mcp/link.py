"""Calls an MCP server's tools, over a new connection whenever the last one is lost."""

import asyncio
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from turnwire.agents.context import ToolError
from turnwire.agents.tools.mcp.connection import Connection
from turnwire.agents.tools.mcp.logs import ServerLog, logger
from turnwire.agents.tools.mcp.target import Endpoint, Program
from turnwire.errors import SetupError

# Clients read these, so they leave out the server's address and command.
_DOWN = "Not run: the tool's MCP server is not available."
_BROKEN = "The connection to the tool's MCP server broke, so the outcome is unknown."
_GARBLED = "The tool's MCP server sent a result that is not valid, so the outcome is unknown."


class Link:
    def __init__(self, target: Program | Endpoint, log: ServerLog, start_timeout: float) -> None:
        self._target = target
        self._log = log
        self._start_timeout = start_timeout
        self._open: set[Connection] = set()
        self._closed = False
        self._current = self._connect()

    async def tools(self) -> list[types.Tool]:
        await self._current.ready()
        return self._current.tools

    async def call(
        self, name: str, arguments: dict[str, Any], on_progress: ProgressFnT
    ) -> types.CallToolResult:
        """Sends a call again only if the server has said that it did not take it."""
        try:
            try:
                return await self._send(name, arguments, on_progress)
            except SessionNotFoundError:
                return await self._send(name, arguments, on_progress)
        except SetupError as error:
            logger.warning("%s", error)
            raise ToolError(_DOWN) from None
        except ConnectionClosedError as error:
            logger.warning("a call to %s failed: %s", self._log.name, self._log.clean(str(error)))
            unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise ToolError(_DOWN if unsent else _BROKEN) from None
        except MCPError as error:
            if error.code == types.PARSE_ERROR:
                raise ToolError(_GARBLED) from None
            raise ToolError(f"The tool's MCP server answered with an error: {error}") from None
        except ValidationError:
            raise ToolError(_GARBLED) from None

    async def aclose(self) -> None:
        self._closed = True
        for connection in self._open:
            connection.close()
        if self._open:
            await asyncio.wait([connection.task for connection in self._open])

    async def _send(
        self, name: str, arguments: dict[str, Any], on_progress: ProgressFnT
    ) -> types.CallToolResult:
        if self._closed:
            raise ToolError(_DOWN)
        if self._current.lost:
            self._current.retire()
            self._current = self._connect()
        connection = self._current
        with connection.in_use():
            client = await connection.ready()
            try:
                return await client.call_tool(name, arguments, progress_callback=on_progress)
            except ConnectionClosedError:
                # Over HTTP each call has a stream of its own, and the session outlasts it.
                if isinstance(self._target, Program):
                    connection.retire()
                raise

    def _connect(self) -> Connection:
        connection = Connection(self._target, self._log, self._start_timeout)
        self._open.add(connection)
        connection.task.add_done_callback(lambda _: self._open.discard(connection))
        return connection
