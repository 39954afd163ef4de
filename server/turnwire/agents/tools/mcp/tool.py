"""One tool of an MCP server."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from mcp import types

from turnwire.agents.context import ToolError
from turnwire.agents.output import InvalidOutputError, OutputSchema
from turnwire.agents.tools.base import BaseTool, arguments_of
from turnwire.agents.tools.execution import Execution
from turnwire.agents.tools.mcp.link import Link
from turnwire.agents.tools.mcp.results import value_of
from turnwire.agents.tools.options import ToolOptions
from turnwire.models.base import ToolSpec

_LONGEST_NAME = 64


class MCPTool(BaseTool):
    def __init__(self, link: Link, listed: types.Tool, prefix: str, options: ToolOptions) -> None:
        self._link = link
        self._remote_name = listed.name
        name = options.get("name", _portable(prefix + listed.name))
        description = options.get("description", listed.description or listed.title or "")
        # OpenAI refuses an object that has no `properties`.
        schema = {"type": "object", "properties": {}} | listed.input_schema
        super().__init__(ToolSpec(name, description, schema), options)

    def parse(self, arguments_json: str) -> dict[str, Any]:
        """With the defaults that the server will apply, for an approval predicate to see."""
        try:
            arguments = msgspec.json.decode(self._schema.validate_json(arguments_json))
        except InvalidOutputError as error:
            raise ToolError(f"Invalid arguments: {error}") from None
        defaults = {
            name: schema["default"]
            for name, schema in self.spec.parameters["properties"].items()
            if isinstance(schema, Mapping) and "default" in schema
        }
        return defaults | dict(arguments)

    async def invoke(self, arguments: dict[str, Any], execution: Execution) -> object:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:.15g}" if total is None else f"{progress:.15g}/{total:.15g}"
            # The SDK starts a task for each report, so to wait for room would hold nothing back.
            execution.progress(f"{message} ({count})" if message and total else message or count)

        as_written = msgspec.json.decode(arguments_of(execution.call))
        return value_of(await self._link.call(self._remote_name, as_written, report))

    @cached_property
    def _schema(self) -> OutputSchema:
        """As much of the schema as can be checked here in linear time. The server has the rest."""
        for schema in (self.spec.parameters, _without_patterns(self.spec.parameters)):
            with suppress(ValueError):
                return OutputSchema.of_json(json.dumps(schema))
        return OutputSchema.of_json('{"type": "object"}')


def _portable(name: str) -> str:
    """A name that every provider accepts, and that is the same after a restart."""
    safe = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-]|$)", "_", name)
    if len(safe) <= _LONGEST_NAME:
        return safe
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{safe[: _LONGEST_NAME - len(digest) - 1]}_{digest}"


def _without_patterns(node: Any) -> Any:
    if isinstance(node, Mapping):
        return {
            key: _without_patterns(value)
            for key, value in node.items()
            if not (key == "pattern" and isinstance(value, str))
        }
    return [*map(_without_patterns, node)] if isinstance(node, list) else node
