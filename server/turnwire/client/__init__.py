"""A client that gives each event once, however often its connection drops."""

from turnwire.client.client import ChatOptions, Client
from turnwire.client.errors import TurnFailed, TurnwireError
from turnwire.client.streams import EventStream, TurnStream
from turnwire.client.text import TextChange

__all__ = [
    "ChatOptions",
    "Client",
    "EventStream",
    "TextChange",
    "TurnFailed",
    "TurnStream",
    "TurnwireError",
]
