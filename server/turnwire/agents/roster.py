"""The agents that one server runs, with their models resolved."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import cache
from typing import Any

from turnwire.agents.agent import Agent
from turnwire.agents.output import OutputSchema
from turnwire.agents.tools import Tool
from turnwire.errors import SetupError
from turnwire.events.ids import CLIENT_ID
from turnwire.models.base import Model, ModelRequest, Thinking, UnsupportedError
from turnwire.models.messages import Message
from turnwire.models.specs import keys_in_environment, resolve_model
from turnwire.scrubbing import SummaryPolicy


class ServedAgent:
    def __init__(self, name: str, agent: Agent, models: list[Model]) -> None:
        self.name = name
        self.agent = agent
        self.models = models
        self.tools = {item.spec.name: item for item in agent.tools if isinstance(item, Tool)}
        self.specs = tuple(item.spec for item in self.tools.values())
        self.output = OutputSchema.of_type(agent.output_type) if agent.output_type else None

    def check(
        self, message: Message | None, thinking: Thinking | None, output: OutputSchema | None
    ) -> None:
        """Raises `UnsupportedError` if the model cannot do what a request asks."""
        self.models[0].check(
            ModelRequest(
                messages=[message] if message else [],
                tools=self.specs,
                thinking=thinking,
                output_schema=output.schema if output else None,
            )
        )

    def summary_policy(self, tool: Tool[..., Any]) -> SummaryPolicy:
        has_own = tool.summary_fields is not None or tool.summarizer is not None
        source = tool if has_own else self.agent
        return SummaryPolicy(source.summary_fields, source.summarizer, tool.reveal_secrets)


class Roster:
    def __init__(self, agents: Agent | Mapping[str, Agent]) -> None:
        if not isinstance(agents, Mapping):
            agents = {"agent": agents}
        if not agents:
            raise SetupError("there is no agent to serve")
        resolve = cache(resolve_model)
        self.agents: dict[str, ServedAgent] = {}
        for name, agent in agents.items():
            if not (isinstance(name, str) and CLIENT_ID.fullmatch(name)):
                raise SetupError(f"an agent's name must match {CLIENT_ID.pattern}, not {name!r}")
            if not isinstance(agent, Agent):
                raise SetupError(f"{name} must be an Agent, not {type(agent).__name__}")
            specs = (agent.model, *agent.fallback_models)
            models = [resolve(spec) if isinstance(spec, str) else spec for spec in specs]
            self.agents[name] = ServedAgent(name, agent, models)
        self.default = next(iter(self.agents.values()))
        self.own_keys: tuple[str, ...] = ()

    async def start(self, cleanup: AsyncExitStack) -> None:
        """Starts each model once, and has `cleanup` close it."""
        models = {id(model): model for served in self.agents.values() for model in served.models}
        for model in models.values():
            await model.start()
            cleanup.push_async_callback(model.aclose)
        for served in self.agents.values():
            try:
                served.check(None, served.agent.thinking, served.output)
            except UnsupportedError as error:
                raise SetupError(f"the agent {served.name} cannot run: {error}") from None
        held = (key for model in models.values() for key in model.keys)
        self.own_keys = tuple({*held, *keys_in_environment()})
