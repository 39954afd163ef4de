"""A stream's frames as ProtoJSON events.

Most live frames are one short delta that differs from the one before only in its text and `seq`.
Such a frame is recognised by its bytes, and written into the JSON that the last one left.
"""

import re

from turnwire import v1
from turnwire.transports.http.protojson import dump, to_dict

# The tag and length of an event, its `kind`, and the length of a `delta` of up to 127 bytes.
_HEAD = re.compile(rb"\x0a[\x80-\xff]?[\x00-\x7f]\x08([\x00-\x7f])\x12([\x01-\x7f])")
_SEQ = v1.StreamEvent.DESCRIPTOR.fields_by_name["seq"]


class EventEncoder:
    def __init__(self) -> None:
        self._kind = b""
        self._seq = 0
        # All that lies between `delta` and the value of `seq`, on the wire.
        self._ids = b""
        self._template = b""

    def encode(self, frame: bytes) -> list[tuple[int, bytes]]:
        """Each event's `seq` and JSON."""
        if head := _HEAD.match(frame):
            start = head.end()
            end, seq = start + frame[start - 1], self._seq + 1
            if head[1] == self._kind and frame[end:] == self._ids + _varint(seq):
                self._seq = seq
                return [(seq, self._template % (dump(frame[start:end].decode()), seq))]
        events = v1.ChatResponse.FromString(frame).events
        if head and len(events) == 1 and events[0].ListFields()[-1][0] is _SEQ:
            self._kind, self._seq = head[1], events[0].seq
            self._ids = frame[end:].removesuffix(_varint(self._seq))
            self._template = _template(events[0])
        elif events:
            # The block may go on after a frame of several deltas.
            self._seq = events[-1].seq
        return [(event.seq, dump(to_dict(event))) for event in events]


def _template(event: v1.StreamEvent) -> bytes:
    """Its JSON, with places for its `delta`, which is second, and its `seq`, which is last."""
    members = to_dict(event) | {"delta": "", "seq": 0}
    text = dump(members).replace(b"%", b"%%")
    return text.replace(b'"delta":""', b'"delta":%b', 1).removesuffix(b"0}") + b"%d}"


def _varint(number: int) -> bytes:
    data = b""
    while number > 127:
        data += bytes((number & 127 | 128,))
        number >>= 7
    return data + bytes((number,))
