"""What the loop needs of a tool that runs in the server."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from turnwire.agents.base import ServedAgent
from turnwire.agents.context import TurnContext
from turnwire.agents.resources import Resources
from turnwire.agents.tools.execution import Execution
from turnwire.agents.tools.options import TOOL_NAME, ToolOptions, summary_policy
from turnwire.errors import SetupError
from turnwire.models.base import ToolSpec
from turnwire.models.messages import ToolCall
from turnwire.scrubbing import SummaryPolicy


def arguments_of(call: ToolCall) -> str:
    """Models write nothing at all for a tool that takes no arguments."""
    return call.arguments.strip() or "{}"


class BaseTool(ABC):
    sub_agent: ServedAgent | None = None

    def __init__(self, spec: ToolSpec, options: ToolOptions) -> None:
        name = spec.name
        if not TOOL_NAME.fullmatch(name):
            raise SetupError(f"a tool's name must match {TOOL_NAME.pattern}, and {name!r} does not")
        if unknown := options.keys() - ToolOptions.__optional_keys__:
            raise SetupError(f"the tool {name} has an unknown option: {', '.join(unknown)}")
        self.spec = spec
        self.timeout = options.get("timeout")
        if self.timeout is not None and not self.timeout > 0:
            raise SetupError(f"the timeout of the tool {name} must be more than 0")
        self._summaries = summary_policy(options.get("summary_fields"), options.get("summarizer"))
        self._reveal_secrets = options.get("reveal_secrets", False)
        self.idempotent = options.get("idempotent", False)
        self.approval = options.get("approval", False)
        if callable(self.approval):
            for parameter in inspect.signature(self.approval).parameters.values():
                known = parameter.name in ("ctx", *spec.parameters.get("properties", ()))
                if not (known or parameter.kind is parameter.VAR_KEYWORD):
                    raise SetupError(f"{name} has no parameter {parameter.name} for its approval")

    def serve(self, resources: Resources) -> "BaseTool":
        """The tool, ready to run once the resources have started."""
        return self

    @abstractmethod
    def parse(self, arguments_json: str) -> dict[str, Any]:
        """Validates a call's arguments, or raises `ToolError`."""

    @abstractmethod
    async def invoke(self, arguments: dict[str, Any], execution: Execution) -> object:
        """Runs a call, and gives its result."""

    async def needs_approval(self, call: ToolCall, context: TurnContext) -> bool:
        """Raises `ToolError` for arguments that could not run anyway."""
        arguments = self.parse(arguments_of(call))
        if not callable(self.approval):
            return bool(self.approval)
        wanted: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.approval).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                wanted = arguments | wanted
            else:
                wanted[name] = arguments.get(name, context if name == "ctx" else None)
        verdict = self.approval(**wanted)
        return bool(await verdict if inspect.isawaitable(verdict) else verdict)

    def summaries(self, agents_policy: SummaryPolicy) -> SummaryPolicy:
        policy = self._summaries or agents_policy
        return replace(policy, reveal_secrets=True) if self._reveal_secrets else policy

    def start(self, execution: Execution) -> None:
        """Runs a call whose TOOL_EXECUTION_START is committed.

        A sub-agent's model calls and tools have limits of their own, so it has none by default.
        """
        execution.start(
            lambda: self.invoke(self.parse(arguments_of(execution.call)), execution),
            self.timeout or (None if self.sub_agent else execution.scope.run.limits.tool_timeout),
            self.summaries(execution.scope.summaries),
        )


class Toolset(ABC):
    """Tools that are known only once something has started, such as those of an MCP server."""

    @property
    def keys(self) -> Sequence[str]:
        """The credentials that it holds, which the server keeps out of all that it writes."""
        return ()

    @abstractmethod
    async def start(self) -> None:
        """Raises `SetupError` if it cannot."""

    @abstractmethod
    async def aclose(self) -> None: ...

    @abstractmethod
    def tools(self) -> Sequence[BaseTool]: ...
