"""Takes anything that can be an agent."""

import inspect
import sys
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

from turnwire.agents.base import BaseAgent
from turnwire.errors import SetupError

AnyAgent = BaseAgent | Callable[[Any], Awaitable[str | None]] | Any
"""An agent of any kind, an async function or a compiled LangGraph graph."""


def is_graph(value: object) -> bool:
    # Nothing is a graph unless its author has imported LangGraph.
    pregel = sys.modules.get("langgraph.pregel")
    return pregel is not None and isinstance(value, pregel.Pregel)


def as_agent(value: AnyAgent, name: str = "an agent") -> BaseAgent:
    # These kinds run other agents, so they import this module.
    agent: BaseAgent
    if isinstance(value, BaseAgent):
        agent = value
    elif inspect.iscoroutinefunction(value):
        agent = import_module("turnwire.agents.function").FunctionAgent(value)
    elif is_graph(value):
        agent = import_module("turnwire.agents.graph").GraphAgent(value)
    else:
        raise SetupError(
            f"{name} must be an Agent, a Router, an async function or a compiled graph,"
            f" not {type(value).__name__}"
        )
    return agent
