"""Tools from a Model Context Protocol server."""

from turnwire.agents.tools.mcp.server import MCPServer

__all__ = ["MCPServer"]
