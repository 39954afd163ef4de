"""One connection to an MCP server, from its start to its end."""

import asyncio
import contextvars
import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import anyio
from mcp import Client, types
from pydantic import ValidationError

from turnwire.agents.tools.mcp.logs import ServerLog, logger
from turnwire.agents.tools.mcp.target import Endpoint, Program
from turnwire.agents.tools.mcp.transports import Transport
from turnwire.errors import SetupError


class Connection:
    """It has a task of its own, because the SDK's client must be entered and left in one."""

    def __init__(self, target: Program | Endpoint, log: ServerLog, start_timeout: float) -> None:
        self.tools: list[types.Tool] = []
        self.lost = False
        """It takes no new calls, and closes after those that it has."""
        self._log = log
        self._calls = 0
        self._client: Client | None = None
        self._failure = "it was stopped"
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + start_timeout)
        # It outlives the call that made it, so it must not keep that call's span.
        self.task = asyncio.create_task(
            self._live(target, start_timeout), context=contextvars.Context()
        )

    async def ready(self) -> Client:
        """Raises `SetupError` if it could not be made."""
        await self._settled.wait()
        if self._client is None:
            lines = "".join(f"\n  {line}" for line in self._log.last_lines)
            said = lines and f". Its last lines on stderr:{lines}"
            raise SetupError(f"{self._log.name} did not start: {self._failure}{said}")
        return self._client

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            if self.lost:
                self.retire()

    def retire(self) -> None:
        self.lost = True
        if self._client is not None and not self._calls:
            self.close()

    def close(self) -> None:
        """`task` ends when it has closed."""
        self.lost = True
        self._scope.cancel()

    async def _live(self, target: Program | Endpoint, start_timeout: float) -> None:
        transport = Transport(self._log, self._on_lost)
        client = Client(
            transport.open(target),
            client_info=types.Implementation(name="turnwire", version=version("turnwire")),
            # A tool that has run must not be reported as failed over the shape of its result.
            validate_tool_results=False,
            cache=None,
        )
        try:
            with self._log.scrubbing_sdk_logs(), self._scope:
                async with client:
                    self.tools = await _list_tools(client)
                    self._scope.deadline = math.inf
                    self._client = client
                    self._settled.set()
                    await anyio.sleep_forever()
            self._failure = f"it did not list its tools within {start_timeout:g} s"
        except Exception as error:
            self._failure = self._log.clean(transport.refusal or _cause(error))
            if self._client is not None:
                logger.warning("%s broke its connection: %s", self._log.name, self._failure)
        finally:
            self.lost = True
            self._settled.set()

    def _on_lost(self) -> None:
        if self._client is not None and not self._scope.cancel_called:
            logger.warning("%s has gone, and the next call will connect again", self._log.name)
        self.retire()


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursors: set[str] = set()
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools if not _needs_tasks(tool)}
        if not (cursor := page.next_cursor):
            return list(tools.values())
        if cursor in cursors:
            raise ValueError("the pages of its tool list go round in a circle")
        cursors.add(cursor)


def _needs_tasks(tool: types.Tool) -> bool:
    """Such a tool refuses every ordinary call."""
    return tool.execution is not None and tool.execution.task_support == "required"


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ValidationError):
        return "what it sent is not valid MCP"
    return str(error.__cause__ or "") or str(error) or type(error).__name__
