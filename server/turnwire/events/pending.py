"""What a turn gives one commit: events, and all that must be stored with them or not at all."""

import asyncio

from msgspec import Struct

from turnwire.events.frames import Frame

# The one state that a session can have while no server has work to do for it.
PAUSE = "pause"


class Remember(Struct, frozen=True):
    """Has the session keep credentials, so that its later turns can redact them."""

    credentials: list[str]


class SetState(Struct, frozen=True):
    """Sets one of the session's private values. None erases it."""

    name: str
    value: bytes | None


class SaveRequest(Struct, frozen=True):
    """Lets a repeat of a request find what became of it."""

    key: bytes
    fingerprint: bytes
    turn_id: str
    first_seq: int
    """Where its stream begins, or 0 while it waits."""


Effect = Remember | SetState | SaveRequest


class Pending(Struct):
    frames: list[Frame] = []
    record: list[bytes] = []
    effects: list[Effect] = []
    waiters: list[asyncio.Future[None]] = []
