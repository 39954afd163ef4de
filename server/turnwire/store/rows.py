"""What the store keeps. The fields of the two rows are their tables' columns, in order."""

import time

from msgspec import Struct

from turnwire.events.frames import Frame


class StoreError(Exception):
    """The store cannot be read or written. The message is the cause."""


class ErasedError(Exception):
    """The session was deleted while it was being read. The message is its id."""


class SessionRow(Struct):
    key: int
    owner: str
    id: str
    agent: str
    labels: dict[str, str]
    created_us: int
    active_us: int
    last_seq: int = 0
    record_from: int = 0


class TurnRow(Struct, gc=False):
    session: int
    first_seq: int
    id: str
    last_seq: int | None = None
    content_bytes: int = 0


class Chunk(Struct, frozen=True, gc=False):
    """A run of one turn's events, and the record that came with them, each compressed."""

    first_seq: int
    last_seq: int
    record: bytes | None
    events: bytes | None


class JournalEntry(Struct, array_like=True, gc=False):
    """What one turn added in one commit."""

    session: int
    turn_first_seq: int
    frames: list[Frame]
    record: bytes


def now_us() -> int:
    return time.time_ns() // 1000
