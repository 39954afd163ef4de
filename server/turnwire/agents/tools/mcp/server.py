"""An MCP server, as an agent's author declares it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING, TypedDict, Unpack

from turnwire.agents.tools.base import BaseTool, Toolset
from turnwire.agents.tools.mcp.logs import ServerLog
from turnwire.agents.tools.mcp.target import Endpoint, Program, endpoint, program
from turnwire.agents.tools.options import Summarizer, ToolOptions
from turnwire.errors import SetupError

if TYPE_CHECKING:
    from mcp import types

    from turnwire.agents.tools.mcp.link import Link


class SharedOptions(TypedDict, total=False):
    """The `ToolOptions` that can apply to all of a server's tools."""

    timeout: float
    approval: bool | Callable[..., bool | Awaitable[bool]]
    summary_fields: Sequence[str]
    summarizer: Summarizer
    reveal_secrets: bool


class MCPServer(Toolset):
    """Goes in an agent's `tools`. It starts and stops with the server, and all turns share it.

    Args:
        command: The program to run and its arguments, for a server on stdio.
        env: Its variables. It inherits only HOME, LOGNAME, PATH, SHELL, TERM and USER.
        cwd: Its working directory.
        url: The endpoint, for a server on streamable HTTP.
        headers: Sent with each request to it.
        tools: The only tools to offer, by the server's names for them. All by default.
        prefix: Put before each tool's name.
        tool_options: Options for single tools, by the server's names for them.
        keys: Credentials to hide that neither their name nor their form gives away.
        start_timeout: Seconds in which it must start and list its tools.
        options: As on `@tool`, for all of its tools.
    """

    def __init__(
        self,
        *,
        command: Sequence[str | PathLike[str]] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        tools: Sequence[str] | None = None,
        prefix: str = "",
        tool_options: Mapping[str, ToolOptions] | None = None,
        keys: Sequence[str] = (),
        start_timeout: float = 30.0,
        **options: Unpack[SharedOptions],
    ) -> None:
        if find_spec("mcp") is None:
            raise SetupError("MCPServer needs the mcp extra: pip install 'turnwire[mcp]'")
        self._target: Program | Endpoint
        if command is not None and url is None and headers is None:
            self._target = program(command, env or {}, cwd)
        elif url is not None and command is None and env is None and cwd is None:
            self._target = endpoint(url, headers or {})
        else:
            raise SetupError(
                "an MCP server takes either a command (with env and cwd) or a url (with headers)"
            )
        if unknown := options.keys() - SharedOptions.__optional_keys__:
            raise SetupError(f"an MCP server has an unknown option: {', '.join(sorted(unknown))}")
        for name, texts in (("tools", tools or ()), ("keys", keys)):
            if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
                raise SetupError(f"an MCP server's {name} must be a list of strings")
        if not start_timeout > 0:
            raise SetupError("an MCP server's start_timeout must be more than 0")
        self._keys = tuple({*keys, *self._target.credentials()})
        self._log = ServerLog(self._target.describe(), self._keys)
        self._allowed = tools
        self._prefix = prefix
        self._options = options
        self._tool_options = tool_options or {}
        self._start_timeout = start_timeout
        self._tools: list[BaseTool] = []
        self._link: Link | None = None

    @property
    def keys(self) -> Sequence[str]:
        return self._keys

    async def start(self) -> None:
        # The SDK is slow to import, and may be absent.
        from turnwire.agents.tools.mcp.link import Link

        if self._link is not None:
            raise SetupError(f"{self._log.name} is in use by another Server: give each its own")
        self._link = link = Link(self._target, self._log, self._start_timeout)
        try:
            self._tools = self._choose(link, await link.tools())
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            await link.aclose()

    def tools(self) -> Sequence[BaseTool]:
        return self._tools

    def _choose(self, link: "Link", listed: "list[types.Tool]") -> list[BaseTool]:
        from turnwire.agents.tools.mcp.tool import MCPTool

        server, clean = self._log.name, self._log.clean
        names = [item.name for item in listed]
        # A misspelt name would otherwise drop an approval without a word.
        for name in (*(self._allowed or ()), *self._tool_options):
            if name not in names:
                has = clean(", ".join(names)) or "none"
                raise SetupError(f"{server} has no tool named {name!r}. Its tools are: {has}")
        tools: list[BaseTool] = []
        origins: dict[str, str] = {}
        for item in listed:
            if self._allowed is None or item.name in self._allowed:
                tool = MCPTool(link, item, self._prefix, self._options_for(item.name))
                if (other := origins.setdefault(tool.spec.name, item.name)) != item.name:
                    raise SetupError(
                        f"the tools {other!r} and {item.name!r} of {server} would both be named "
                        f"{tool.spec.name}: leave one out of `tools`, or give it a name in "
                        "`tool_options`"
                    )
                tools.append(tool)
        return tools

    def _options_for(self, name: str) -> ToolOptions:
        own = self._tool_options.get(name, {})
        shared = self._options.copy()
        if own.keys() & {"summary_fields", "summarizer"}:
            shared.pop("summary_fields", None)
            shared.pop("summarizer", None)
        return {**shared, **own}
