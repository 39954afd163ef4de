"""The HTTP carriers: JSON calls, Server-Sent Events, WebSocket, and the inspector."""

from turnwire.transports.http.listener import HttpListener

__all__ = ["HttpListener"]
