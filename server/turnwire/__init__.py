"""Runs LLM agents and serves each turn as a typed, durable event stream over gRPC."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnwire.agents.agent import Agent
    from turnwire.agents.context import ToolContext, ToolError, TurnContext
    from turnwire.agents.tools import Tool, tool
    from turnwire.errors import SetupError
    from turnwire.limits import Limits
    from turnwire.server import Server

__all__ = [
    "Agent",
    "Limits",
    "Server",
    "SetupError",
    "Tool",
    "ToolContext",
    "ToolError",
    "TurnContext",
    "tool",
]

# Imported on first use, so that the client and `turnwire --help` do not load the server.
_HOMES = {
    "Agent": "agents.agent",
    "Limits": "limits",
    "Server": "server",
    "SetupError": "errors",
    "Tool": "agents.tools",
    "ToolContext": "agents.context",
    "ToolError": "agents.context",
    "TurnContext": "agents.context",
    "tool": "agents.tools",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'turnwire' has no attribute {name!r}")
        return getattr(import_module(f"turnwire.{_HOMES[name]}"), name)
