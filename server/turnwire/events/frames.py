"""Runs of events in their wire form.

An event is serialized once. Serialized frames concatenate, so the same bytes are merged, stored
and sent without being parsed again.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from turnwire.v1 import ChatResponse, StreamEvent

# Frames are filled up to this size. Only a frame of one event can be larger.
FRAME_BYTES = 512 * 1024


class Frame(Struct, frozen=True, gc=False, array_like=True):
    first_seq: int
    last_seq: int
    data: bytes
    """A serialized `ChatResponse`, which is also a valid `WatchResponse`."""

    def events(self) -> Sequence[StreamEvent]:
        return ChatResponse.FromString(self.data).events

    def between(self, after_seq: int, last_seq: int | None) -> "Frame":
        """The events after `after_seq` and up to `last_seq`. There must be at least one."""
        first = max(self.first_seq, after_seq + 1)
        last = self.last_seq if last_seq is None else min(self.last_seq, last_seq)
        if first == self.first_seq and last == self.last_seq:
            return self
        kept = self.events()[first - self.first_seq : last - self.first_seq + 1]
        return Frame(first, last, ChatResponse(events=kept).SerializeToString())


def merge(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Joins consecutive frames into as few as `FRAME_BYTES` allows."""
    run: list[Frame] = []
    size = 0
    for frame in frames:
        size += len(frame.data)
        if run and size > FRAME_BYTES:
            yield _join(run)
            run, size = [], len(frame.data)
        run.append(frame)
    if run:
        yield _join(run)


def _join(run: list[Frame]) -> Frame:
    return Frame(run[0].first_seq, run[-1].last_seq, b"".join([frame.data for frame in run]))
