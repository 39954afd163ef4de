"""A compiled LangGraph graph as an agent."""

from importlib.util import find_spec

from turnwire.errors import SetupError

if find_spec("langgraph") is None:
    raise SetupError("GraphAgent needs an extra: pip install 'turnwire[langgraph]'")

from turnwire.agents.graph.agent import GraphAgent

__all__ = ["GraphAgent"]
