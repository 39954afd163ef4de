"""Runs LLM agents and serves each turn as a typed, durable event stream over gRPC."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnwire.agents.context import ToolContext, ToolError, TurnContext
    from turnwire.agents.function import FunctionAgent
    from turnwire.agents.graph import GraphAgent as GraphAgent
    from turnwire.agents.handle import HandOffEnded, Turn
    from turnwire.agents.loop.agent import Agent
    from turnwire.agents.router import Router
    from turnwire.agents.tools.function import Tool, tool
    from turnwire.agents.tools.mcp import MCPServer
    from turnwire.agents.tools.sub_agent import SubAgent
    from turnwire.auth.settings import Auth, Tls
    from turnwire.caller import Caller
    from turnwire.errors import SetupError
    from turnwire.limits import Limits
    from turnwire.models.base import ModelError
    from turnwire.server import Server

# GraphAgent is public too, but `import *` would then fail without the langgraph extra.
__all__ = [
    "Agent",
    "Auth",
    "Caller",
    "FunctionAgent",
    "HandOffEnded",
    "Limits",
    "MCPServer",
    "ModelError",
    "Router",
    "Server",
    "SetupError",
    "SubAgent",
    "Tls",
    "Tool",
    "ToolContext",
    "ToolError",
    "Turn",
    "TurnContext",
    "tool",
]

# Imported on first use, so that the client and `turnwire --help` do not load the server.
_HOMES = {
    "Agent": "agents.loop.agent",
    "Auth": "auth.settings",
    "Caller": "caller",
    "FunctionAgent": "agents.function",
    "GraphAgent": "agents.graph",
    "HandOffEnded": "agents.handle",
    "Limits": "limits",
    "MCPServer": "agents.tools.mcp",
    "ModelError": "models.base",
    "Router": "agents.router",
    "Server": "server",
    "SetupError": "errors",
    "SubAgent": "agents.tools.sub_agent",
    "Tls": "auth.settings",
    "Tool": "agents.tools.function",
    "ToolContext": "agents.context",
    "ToolError": "agents.context",
    "Turn": "agents.handle",
    "TurnContext": "agents.context",
    "tool": "agents.tools.function",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'turnwire' has no attribute {name!r}")
        return getattr(import_module(f"turnwire.{_HOMES[name]}"), name)
