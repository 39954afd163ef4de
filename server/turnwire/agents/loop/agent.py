"""The built-in agent, as its author declares it and as it is served."""

from collections import Counter
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

from turnwire.agents.base import BaseAgent, ServedAgent
from turnwire.agents.calling import MAX_RETRIES, RETRY_DELAY, ModelCaller
from turnwire.agents.context import TurnContext
from turnwire.agents.endings import Ending, Paused
from turnwire.agents.loop.rounds import Loop
from turnwire.agents.output import OutputSchema
from turnwire.agents.resources import Resources
from turnwire.agents.scope import Scope
from turnwire.agents.tools.base import BaseTool, Toolset
from turnwire.agents.tools.function import Tool
from turnwire.errors import SetupError
from turnwire.models.base import Model, ModelRequest, Thinking, UnsupportedError
from turnwire.models.messages import UserMessage


@dataclass(frozen=True, eq=False)
class Agent(BaseAgent):
    model: str | Model
    """A spec such as `anthropic:NAME`, or a model."""
    _: KW_ONLY
    instructions: str | Callable[[TurnContext], str | Awaitable[str]] = ""
    """The system prompt, or a function that is called for it once in each turn."""
    tools: Sequence[Callable[..., Any] | BaseTool | Toolset] = ()
    max_rounds: int = 25
    """The most rounds of tool calls in one turn."""
    fallback_models: Sequence[str | Model] = ()
    """Take over in order, for the rest of a turn, when the model before them stays down."""
    max_retries: int = MAX_RETRIES
    """How often a failed model call is made again, for each model."""
    retry_delay: float = RETRY_DELAY
    """Seconds before the first retry. Each further one waits twice as long."""
    thinking: Thinking | None = None
    """How much the model should reason, unless the request says."""
    output_type: Any = None
    """A type that pydantic can validate. The answer is given as `output_json`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("tools", "fallback_models"):
            if not isinstance(getattr(self, name), list | tuple):
                raise SetupError(f"an agent's {name} must be a list")
        for model in (self.model, *self.fallback_models):
            if not isinstance(model, str | Model):
                raise SetupError(f"a model must be a spec or a Model, not {type(model).__name__}")
        if not (isinstance(self.instructions, str) or callable(self.instructions)):
            raise SetupError("an agent's instructions must be text or a function")
        for name, least in (("max_rounds", 1), ("max_retries", 0), ("retry_delay", 0)):
            if not getattr(self, name) >= least:
                raise SetupError(f"an agent's {name} must be at least {least}")
        if self.thinking not in (None, *get_args(Thinking)):
            raise SetupError(f"thinking must be one of {', '.join(get_args(Thinking))}")
        if any(isinstance(item, BaseAgent) for item in self.tools):
            raise SetupError("to make an agent a tool, give it a name: SubAgent(agent, name=...)")
        tools = [
            item if isinstance(item, BaseTool | Toolset) else Tool(item) for item in self.tools
        ]
        _by_name(item for item in tools if isinstance(item, BaseTool))
        object.__setattr__(self, "tools", tuple(tools))

    def serve(self, resources: Resources) -> ServedAgent:
        return _ServedLoop(self, resources)


class _ServedLoop(ServedAgent):
    agent: Agent

    def __init__(self, agent: Agent, resources: Resources) -> None:
        super().__init__(agent)
        self._models = [resources.model(model) for model in (agent.model, *agent.fallback_models)]
        self._output = OutputSchema.of_type(agent.output_type) if agent.output_type else None
        own = [item.serve(resources) for item in agent.tools if isinstance(item, BaseTool)]
        self._tools = _by_name(own)
        self._toolsets = [item for item in agent.tools if isinstance(item, Toolset)]
        for toolset in self._toolsets:
            resources.add(toolset)
        resources.after_start(self._finish_setup)

    def check(
        self, message: UserMessage | None, thinking: Thinking | None, output: OutputSchema | None
    ) -> None:
        output = output or self._output
        request = ModelRequest(
            messages=[message] if message else [],
            tools=self.specs,
            thinking=thinking or self.agent.thinking,
            output_schema=output.schema if output else None,
        )
        try:
            self._models[0].check(request)
        except UnsupportedError as error:
            error.model = self._models[0].name
            raise

    def repeatable_tools(self, memos: Mapping[str, str], turn_id: str) -> Container[str]:
        return {name for name, tool in self._tools.items() if tool.idempotent}

    async def work(self, scope: Scope, state: bytes | None) -> Ending | Paused:
        agent = self.agent
        return await Loop(
            scope=scope,
            caller=ModelCaller(scope, self._models, agent.max_retries, agent.retry_delay),
            tools=self._tools,
            specs=self.specs,
            max_rounds=agent.max_rounds,
            thinking=scope.thinking or agent.thinking,
            output=scope.output or self._output,
        ).run(agent.instructions, state)

    def _finish_setup(self) -> None:
        found = (item for toolset in self._toolsets for item in toolset.tools())
        self._tools = _by_name([*self._tools.values(), *found])
        self.specs = tuple(item.spec for item in self._tools.values())
        try:
            self.check(None, None, None)
        except UnsupportedError as error:
            raise SetupError(f"an agent asks what {error.model} cannot do: {error}") from None


def _by_name(tools: Iterable[BaseTool]) -> dict[str, BaseTool]:
    tools = list(tools)
    for name, count in Counter(item.spec.name for item in tools).items():
        if count > 1:
            hint = "rename one, or give an MCPServer a prefix or a list of `tools`"
            raise SetupError(f"an agent has {count} tools named {name}: {hint}")
    return {item.spec.name: item for item in tools}
