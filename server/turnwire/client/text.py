"""The text-only view of a turn."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from turnwire import v1


class TextChange(NamedTuple):
    """A change to the end of the answer: `answer.removesuffix(withdrawn) + text`."""

    text: str = ""
    withdrawn: str = ""


@dataclass(eq=False)
class _Stream:
    pieces: list[str] = field(default_factory=list)
    is_open: bool = True
    is_shown: bool = False


class AnswerText:
    """Joins the top-level agent's streams. One that overlaps an earlier one waits for it."""

    def __init__(self) -> None:
        self._streams: dict[str, _Stream] = {}
        self._shown: list[_Stream] = []
        self._held: deque[_Stream] = deque()

    def apply(self, event: v1.StreamEvent) -> TextChange | None:
        stream, text, withdrawn = self._streams.get(event.stream_id), "", ""
        if event.kind == v1.STREAM_KIND_TEXT_DELTA and event.delta and not event.parent_id:
            if stream is None:
                stream = self._streams[event.stream_id] = _Stream()
                self._held.append(stream)
            elif stream.is_shown:
                text, withdrawn = event.delta, self._hold_all_after(stream)
            stream.is_open = True
            stream.pieces.append(event.delta)
        elif stream is None:
            return None
        elif event.kind == v1.STREAM_KIND_TEXT_END:
            stream.is_open = False
        elif event.model_call.discarded:
            if stream.is_shown:
                later = self._hold_all_after(stream)
                withdrawn = self._hold_last() + later
            self._held.remove(stream)
        while self._held and not (self._shown and self._shown[-1].is_open):
            stream = self._held.popleft()
            stream.is_shown = True
            text += self._joined(stream)
            self._shown.append(stream)
        return TextChange(text, withdrawn) if text or withdrawn else None

    def _hold_all_after(self, stream: _Stream) -> str:
        withdrawn = ""
        while self._shown[-1] is not stream:
            withdrawn = self._hold_last() + withdrawn
        return withdrawn

    def _hold_last(self) -> str:
        stream = self._shown.pop()
        stream.is_shown = False
        self._held.appendleft(stream)
        return self._joined(stream)

    def _joined(self, stream: _Stream) -> str:
        return ("\n\n" if self._shown else "") + "".join(stream.pieces)
