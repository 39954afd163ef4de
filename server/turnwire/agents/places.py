"""Which turn, and which of its tools, the running code belongs to. Logs say so."""

import asyncio
from contextvars import Context, ContextVar
from weakref import WeakKeyDictionary

from msgspec import Struct


class Place(Struct, frozen=True):
    session_id: str
    turn_id: str
    agent: str
    tool: str = ""

    def ids(self) -> dict[str, str]:
        """As the `extra` of a log record."""
        ids = {"session_id": self.session_id, "turn_id": self.turn_id}
        return ids | {"tool": self.tool} if self.tool else ids


PLACE: ContextVar[Place | None] = ContextVar("turnwire.place", default=None)

# Before Python 3.12, a task does not tell its context.
_contexts: WeakKeyDictionary[asyncio.Task[object], Context] = WeakKeyDictionary()


def place_of(task: asyncio.Task[object]) -> Place | None:
    context = _contexts.get(task)
    return context.get(PLACE) if context else None
