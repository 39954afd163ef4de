"""The private record: what the model has been sent and has said, as JSON lines.

These are stored as they are declared here: add fields with defaults, and rename none.
"""

import msgspec
from msgspec import Struct

from turnwire.events.order import Unfinished
from turnwire.events.queue import EventQueue
from turnwire.models.messages import Message


class ModelCallBegan(Struct, frozen=True, omit_defaults=True, tag="began"):
    """Lets a call that had written nothing be closed after a crash."""

    stream_id: str
    model: str
    parent_id: str = ""


class Carried(Struct, frozen=True, tag="carried"):
    """The calls that a turn took over from the one before, so that a crash can close them."""

    calls: list[Unfinished]


class TakenOver(Struct, frozen=True, tag="taken over"):
    """Another server went on with the turn from here."""


class Memo(Struct, frozen=True, tag="memo"):
    """Something that an agent keeps about the session, such as the last route."""

    name: str
    value: str


class Compacted(Struct, frozen=True, tag="compacted"):
    """Stands for the whole record before it."""

    messages: list[Message]
    position: int
    memos: dict[str, str]
    gaps: list[int]


class Withdrawn(Struct, frozen=True, tag="withdrawn"):
    """Takes a message out of later prompts. Its position stays, as a gap."""

    position: int


class Restored(Struct, frozen=True, tag="restored"):
    """Puts a withdrawn message back in its gap."""

    position: int
    message: Message


Note = Message | ModelCallBegan | Carried | TakenOver | Memo | Compacted | Withdrawn | Restored

_encode = msgspec.json.Encoder().encode
_decoder: msgspec.json.Decoder[Note] = msgspec.json.Decoder(Note)


def write_note(queue: EventQueue, note: Note) -> None:
    """Write it after the event that it belongs to, so that pacing cannot part the two."""
    queue.put_record(_encode(note) + b"\n")


def read_notes(record: bytes) -> list[Note]:
    return _decoder.decode_lines(record)
