"""Which turn, and which of its tools, the running code belongs to. Logs say so."""

import asyncio
from contextvars import ContextVar
from weakref import WeakKeyDictionary

from msgspec import Struct


class Place(Struct, frozen=True):
    session_id: str
    turn_id: str
    tool: str = ""

    def ids(self) -> dict[str, str]:
        ids = {"session_id": self.session_id, "turn_id": self.turn_id}
        return ids | {"tool": self.tool} if self.tool else ids


PLACE: ContextVar[Place | None] = ContextVar("turnwire.place", default=None)

# For another thread to read. Before Python 3.12, a task does not give out its context.
TASK_PLACES: WeakKeyDictionary[asyncio.Task[object], Place] = WeakKeyDictionary()
