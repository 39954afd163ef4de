"""A compiled LangGraph graph as an agent."""

from turnwire.agents.graph.agent import GraphAgent

__all__ = ["GraphAgent"]
