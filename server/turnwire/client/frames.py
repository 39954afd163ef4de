"""Parses a frame, and leaves out the events whose kind is newer than this client."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from turnwire import v1

Events = Sequence[v1.StreamEvent]

_KNOWN_KINDS = frozenset(v1.StreamKind.values()) - {v1.STREAM_KIND_UNSPECIFIED}


def _kinds_only() -> Any:
    """A view of a frame that lists its known kinds in C, far faster than asking each event.

    Protobuf merges the repeats of a singular message, and a proto2 enum drops unknown values.
    """
    file = FileDescriptorProto(name="kinds.proto", syntax="proto2")
    kind = file.enum_type.add(name="Kind")
    for number in _KNOWN_KINDS:
        kind.value.add(name=v1.StreamKind.Name(number), number=number)
    file.message_type.add(name="Event").field.add(
        name="kinds",
        number=v1.StreamEvent.KIND_FIELD_NUMBER,
        label=Field.LABEL_REPEATED,
        type_name="Kind",
    )
    file.message_type.add(name="Frame").field.add(
        name="merged", number=v1.ChatResponse.EVENTS_FIELD_NUMBER, type_name="Event"
    )
    pool = DescriptorPool()
    pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName("Frame"))


_parse_kinds = _kinds_only().FromString


class Frame(NamedTuple):
    events: Events
    known: Events


def parse_frame(data: bytes) -> Frame:
    """Takes a `ChatResponse` or a `WatchResponse`, which are alike on the wire."""
    # Counted first, so that the events take the memory which the count has freed.
    known = len(_parse_kinds(data).merged.kinds)
    events = v1.ChatResponse.FromString(data).events
    if known == len(events):
        return Frame(events, events)
    return Frame(events, [event for event in events if event.kind in _KNOWN_KINDS])
