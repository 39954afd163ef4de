"""What the store keeps."""

import time
from hashlib import sha256

import msgspec
import zstandard
from msgspec import Struct

from turnwire.events.frames import Frame
from turnwire.store.errors import StoreError


class SessionRow(Struct):
    key: int
    owner: str
    id: str
    agent: str
    labels: dict[str, str]
    created_us: int
    active_us: int
    """It grows with every change to the session's turns or requests, so it is also its version."""
    record_from: int = 0
    """The record in chunks before this `seq` has been summarised."""

    def touch(self) -> None:
        self.active_us = max(now_us(), self.active_us + 1)

    def label_rows(self) -> list[tuple[int, int, bytes, int]]:
        """A label is never removed, so its place in the dict identifies it."""
        return [
            (self.key, place, digest(self.owner, *label), self.active_us)
            for place, label in enumerate(self.labels.items())
        ]


class TurnRow(Struct, gc=False):
    """Its fields are its table's columns, in order."""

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


class Entry(Struct, array_like=True, gc=False):
    """What one running turn added in one commit. Its frame can be empty."""

    session: int
    frame: Frame
    record: bytes


def decompress(data: bytes) -> bytes:
    """Takes any number of compressed pieces, joined."""
    try:
        return _decompressor.decompressobj(read_across_frames=True).decompress(data)
    except zstandard.ZstdError as error:
        raise StoreError(f"a chunk is damaged: {error}") from error


def digest(*parts: str) -> bytes:
    return sha256(msgspec.msgpack.encode(parts)).digest()[:16]


def now_us() -> int:
    return time.time_ns() // 1000


# Used on the event loop only.
_decompressor = zstandard.ZstdDecompressor()
