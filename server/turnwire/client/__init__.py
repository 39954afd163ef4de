"""A client that gives each event once, however often its connection drops."""

from turnwire.client.client import ChatOptions, Client
from turnwire.client.errors import InputRequired, TurnFailed, TurnwireError
from turnwire.client.handlers import Tool
from turnwire.client.streams import EventStream, TurnStream
from turnwire.client.text import TextChange

__all__ = [
    "ChatOptions",
    "Client",
    "EventStream",
    "InputRequired",
    "TextChange",
    "Tool",
    "TurnFailed",
    "TurnStream",
    "TurnwireError",
]
