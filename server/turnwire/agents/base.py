"""What every kind of agent has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

from turnwire.agents.endings import AgentChangedError, Ending, Paused
from turnwire.agents.guardrails import Guardrails, TextGuardrail, ToolGuardrail
from turnwire.agents.output import OutputSchema
from turnwire.agents.resources import Resources
from turnwire.agents.scope import Scope
from turnwire.agents.tools.options import Summarizer, summary_policy
from turnwire.errors import SetupError
from turnwire.events import kinds
from turnwire.events.order import RULES
from turnwire.models.base import Thinking, ToolSpec
from turnwire.models.messages import UserMessage

_KINDS = {kinds.name_of(kind).lower(): kind for kind in RULES}


@dataclass(frozen=True, kw_only=True, eq=False)
class BaseAgent(ABC):
    """An agent as its author declares it."""

    description: str = ""
    """What it is for, as `ListAgents` gives it and as a router reads it."""
    summary_fields: Sequence[str] | None = None
    """As on a tool, for the tools that set neither this nor `summarizer`."""
    summarizer: Summarizer | None = None
    input_guardrails: Sequence[TextGuardrail] = ()
    tool_guardrails: Sequence[ToolGuardrail] = ()
    output_guardrails: Sequence[TextGuardrail] = ()
    pacing: Mapping[str, float] = field(default_factory=dict)
    """The least seconds between two events of a kind, such as `{"text_delta": 0.03}`."""

    def __post_init__(self) -> None:
        summary_policy(self.summary_fields, self.summarizer)
        for name in ("input_guardrails", "tool_guardrails", "output_guardrails"):
            guardrails = getattr(self, name)
            if not (isinstance(guardrails, list | tuple) and all(map(callable, guardrails))):
                raise SetupError(f"an agent's {name} must be a list of functions")
        for kind, gap in self.pacing.items():
            if kind not in _KINDS or not 0 <= gap < math.inf:
                raise SetupError(f"pacing must give seconds for some of: {', '.join(_KINDS)}")

    @abstractmethod
    def serve(self, resources: Resources) -> "ServedAgent":
        """Resolves what it needs, which `resources.start` then starts."""


class ServedAgent(ABC):
    """An agent that is ready to run. Many turns run it at once."""

    def __init__(self, agent: BaseAgent) -> None:
        self.agent = agent
        self.description = agent.description
        self.specs: Sequence[ToolSpec] = ()
        """Its own tools, as far as they are known before it runs."""
        self.routes: Mapping[str, ServedAgent] = {}
        """The agents that it may pass a whole turn to."""
        self._summaries = summary_policy(agent.summary_fields, agent.summarizer)
        self._gaps = {_KINDS[kind]: gap for kind, gap in agent.pacing.items() if gap}

    @abstractmethod
    async def work(self, scope: Scope, state: bytes | None) -> Ending | Paused:
        """Does its part of a turn. With the `state` of an earlier pause, it goes on from there."""

    def check(  # noqa: B027
        self, message: UserMessage | None, thinking: Thinking | None, output: OutputSchema | None
    ) -> None:
        """Raises `UnsupportedError`, with no I/O, if it cannot do what a request asks."""

    def repeatable_tools(self, memos: Mapping[str, str], turn_id: str) -> Container[str] | None:
        """The tools that may run again if another server goes on with a turn. None if none can."""
        return None

    def takes_client_tools(self) -> bool:
        return not self.routes or any(route.takes_client_tools() for route in self.routes.values())

    def tools(self) -> dict[str, ToolSpec]:
        """Its own tools and those of its routes, by name."""
        tools = {spec.name: spec for spec in self.specs}
        for route in self.routes.values():
            tools |= route.tools()
        return tools

    def guards_input(self) -> bool:
        return bool(self.agent.input_guardrails) or any(
            route.guards_input() for route in self.routes.values()
        )

    async def run(self, scope: Scope, state: bytes | None = None) -> Ending | Paused:
        """`work`, under the agent's guardrails, summaries and pacing."""
        agent, conversation = self.agent, scope.conversation
        if agent.input_guardrails or agent.tool_guardrails or agent.output_guardrails:
            outer = scope.guardrails
            guardrails = Guardrails(
                (*outer.input, *agent.input_guardrails),
                (*outer.tool, *agent.tool_guardrails),
                (*outer.output, *agent.output_guardrails),
            )
            scope = replace(scope, guardrails=guardrails)
        if self._summaries is not None:
            scope = replace(scope, summaries=self._summaries)
        if self._gaps:
            scope.run.queue.pace(self._gaps)
        conversation.offer_again()
        if agent.input_guardrails and conversation.incoming:
            conversation.unconfirm()
            for message in conversation.incoming:
                if isinstance(message, UserMessage):
                    await scope.guard(agent.input_guardrails, message.text)
        if not self.routes:
            conversation.confirm()
        try:
            return await self.work(scope, state)
        except AgentChangedError as changed:
            return scope.run.agent_failure(str(changed))
