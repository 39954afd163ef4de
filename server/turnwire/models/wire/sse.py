"""Turns the bytes of an event stream into typed events, a whole network read at a time."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

import msgspec

from turnwire.models.base import ModelError
from turnwire.models.wire.codec import Json, decode_leniently
from turnwire.models.wire.failures import MAX_ERROR_BYTES

Event = TypeVar("Event")

# The last event of a Responses stream repeats the whole reply.
MAX_EVENT_BYTES = 32 * 1024 * 1024

# Every format names an event's type in its JSON, so `event:` lines are read only for errors.
_data_lines = re.compile(rb"\ndata:(.*)").findall
# The same, but an event with several of them gives a text that is not JSON.
_sole_data_lines = re.compile(rb"\ndata:(.*(?:(?:\n.+)*?\ndata:)?)").findall
# An error outside the format: a named event, llama.cpp's own field, a bare body, or Google's list.
_find_error = re.compile(
    rb'\n(?:event: ?error\s+data:|error:|(?:data: ?(?=\[))?(?=(?:\[\s*)?\{\s*"error"))'
).search
_DONE = b"[DONE]"
_NOT_PLAIN = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class EventParser(Generic[Event]):
    __slots__ = ("_after_cr", "_decoder", "_held", "_mark", "_mend", "done", "error", "stray")

    def __init__(
        self, decoder: msgspec.json.Decoder[Event], mend: Callable[[Json], Json] = dict
    ) -> None:
        self._decoder = decoder
        self._mend = mend
        self._held = bytearray()
        self._after_cr = False
        self._mark = BOM_UTF8
        self.done = False
        """Whether `[DONE]` has come."""
        self.error: Any = None
        """The first error that came outside the format. `[DONE]` can follow one."""
        self.stray = b""
        """Text that was no event, such as a web page or a bare JSON error."""

    def feed(self, data: bytes) -> Iterable[Event]:
        """Gives the events that `data` completes."""
        if self._after_cr or b"\r" in data:
            data = self._with_line_feeds(data)
        held = self._held
        if not held and data.endswith(b"\n\n"):
            return self._parse(data)
        searched = max(len(held) - 1, 0)
        held += data
        end = held.rfind(b"\n\n", searched)
        if end >= 0:
            whole = bytes(held[:end])
            del held[: end + 2]
            return self._parse(whole)
        if len(held) > MAX_EVENT_BYTES:
            raise ModelError("connection", f"sent an event of over {MAX_EVENT_BYTES} bytes")
        return ()

    def close(self) -> Iterable[Event]:
        """Gives a last event that lacks its blank line, unless it lacks more."""
        try:
            return list(self._parse(bytes(self._held)))
        except ModelError:
            return ()

    def _with_line_feeds(self, data: bytes) -> bytes:
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _parse(self, text: bytes) -> Iterable[Event]:
        text = b"\n" + text.removeprefix(self._mark)
        self._mark = b""
        if b"error" in text and self.error is None and (found := _find_error(text)):
            error = text[found.end() :].partition(b"\n\n")[0][:MAX_ERROR_BYTES]
            self.error = decode_leniently(error) or error.decode(errors="replace")
        lines = _sole_data_lines(text)
        if not lines:
            self._keep_stray(text)
            return ()
        ends = lines[-1].strip() == _DONE
        if ends:
            lines.pop()
        try:
            events = list(map(self._decoder.decode, lines))
        except _NOT_PLAIN:
            return self._parse_one_by_one(text)
        self.done = ends
        return events

    def _parse_one_by_one(self, text: bytes) -> Iterator[Event]:
        for block in text.split(b"\n\n"):
            data = b"\n".join(_data_lines(b"\n" + block)).strip()
            if data == _DONE:
                self.done = True
                return
            if data.startswith(b"{"):
                yield self._decode(data)
            else:
                self._keep_stray(data)

    def _decode(self, data: bytes) -> Event:
        with suppress(*_NOT_PLAIN):
            return self._decoder.decode(data)
        fields = decode_leniently(data)
        mended = fields and self._mend(fields)
        try:
            return cast(Event, msgspec.convert(mended, self._decoder.type, strict=False))
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            # To skip it would be to lose a piece of the reply unnoticed.
            message = "sent an event that is cut short or malformed"
            raise ModelError("connection", message, retryable=True) from error

    def _keep_stray(self, text: bytes) -> None:
        text = text.strip()
        if len(self.stray) < MAX_ERROR_BYTES and not text.startswith((b":", b"event:")):
            self.stray += text[:MAX_ERROR_BYTES]
