"""Sorts tool-call fragments into calls, however a server numbers and names them."""

from dataclasses import dataclass, field
from typing import Any

from turnwire.models.chat_completions.chunks import CallDelta, FunctionDelta
from turnwire.models.output import Output
from turnwire.models.wire.codec import decode_leniently, encode

_NO_FUNCTION = FunctionDelta()


@dataclass(slots=True)
class Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    position: int | None = None
    """Its place in the reply, once it has a name to be opened with."""
    extra_content: Any = None

    def is_whole(self) -> bool:
        if not (self.pieces and self.pieces[-1].rstrip().endswith("}")):
            return False
        return decode_leniently("".join(self.pieces)) is not None


class Calls:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._all: list[Call] = []
        self._latest: dict[int | None, Call] = {}
        """By index. None is for fragments that have no index, and holds the newest call."""
        self._by_id: dict[tuple[int | None, str], Call] = {}

    def add(self, delta: CallDelta) -> None:
        function = delta.function or _NO_FUNCTION
        piece = function.arguments
        if not isinstance(piece, str):
            piece = "" if piece is None else encode(piece).decode()
        call = self._latest.get(delta.index)
        call_id = "" if delta.id is None else str(delta.id)
        if call is None or call_id or function.name:
            if not (call_id or function.name or piece):
                return
            call = self._identify(delta.index, call_id, function.name or "", piece)
        if delta.extra_content:
            call.extra_content = delta.extra_content
        if piece:
            call.pieces.append(piece)
        if call.position is not None:
            self._output.add(call.position, piece)
        elif call.name:
            self._open(call)

    def close(self) -> list[Call]:
        """Gives every call, in the reply's order."""
        for call in self._all:
            if call.position is None:
                self._open(call)
        return sorted(self._all, key=lambda call: call.position or 0)

    def _identify(self, index: int | None, call_id: str, name: str, piece: str) -> Call:
        call = self._latest.get(index)
        if call and call_id and call.id not in ("", call_id):
            call = self._by_id.get((index, call_id))
        if call and name and call.name:
            # No new id marks a new call here, so the name and the arguments must.
            if name != call.name:
                another = index is None or not call.pieces or call.is_whole()
            else:
                another = not call_id and piece.startswith("{") and call.is_whole()
            if another:
                call = None
        if call is None:
            call = Call()
            self._all.append(call)
        call.id = call.id or call_id
        call.name = call.name or name
        self._latest[index] = self._latest[None] = call
        self._by_id[index, call.id] = self._by_id[None, call.id] = call
        return call

    def _open(self, call: Call) -> None:
        call.position = self._output.open_call(call.name, call.id)
        self._output.add(call.position, "".join(call.pieces))
