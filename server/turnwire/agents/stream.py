"""Turns one model call's reply into events, and keeps what the model really said."""

from collections.abc import Awaitable, Callable

import msgspec

from turnwire import v1
from turnwire.events import kinds
from turnwire.events.ids import new_id
from turnwire.events.kinds import Kind
from turnwire.events.queue import Block, EventQueue
from turnwire.models.base import Usage
from turnwire.models.messages import ToolCall
from turnwire.scrubbing import REDACTED, Secrets

BlockKinds = tuple[Kind, Kind, Kind]

_TEXT = (kinds.TEXT_START, kinds.TEXT_DELTA, kinds.TEXT_END)
_THINKING = (kinds.THINKING_START, kinds.THINKING_DELTA, kinds.THINKING_END)
_CALL = (kinds.TOOL_CALL_START, kinds.TOOL_CALL_DELTA, kinds.TOOL_CALL_END)
_LONGEST_TOOL_NAME = 256
_HARMLESS_PREFIX = 3

_NOWHERE = EventQueue("", "", 0)
_NOWHERE.closed = True


def mend(text: str) -> str:
    """Joins the halves of surrogate pairs, and replaces any half that is left alone."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class _BlockWriter:
    __slots__ = ("_half", "_kept", "_queue", "_redactor", "block", "kinds")

    def __init__(
        self,
        queue: EventQueue,
        secrets: Secrets,
        block_kinds: BlockKinds,
        block: Block,
        kept: bytearray | None,
    ) -> None:
        self.kinds = block_kinds
        self.block = block
        self._queue = queue
        self._redactor = secrets.redactor()
        self._kept = kept
        self._half = ""

    def write(self, piece: str) -> None:
        if self._half or not piece.isascii():
            piece, self._half = self._half + piece, ""
            if "\ud800" <= piece[-1] <= "\udbff":
                piece, self._half = piece[:-1], piece[-1]
            piece = mend(piece)
        if self._kept is not None:
            self._kept += piece.encode()
        if self._redactor is not None:
            piece = self._redactor.feed(piece)
        if piece:
            self._queue.put_delta(self.block, piece)

    def end(self, *, whole: bool) -> None:
        if self._half:
            self._half = ""
            self.write("\ufffd")
        rest = self._redactor.flush() if self._redactor is not None else ""
        # What was held back begins like a credential. If the block was cut off, it may be one.
        if rest and (whole or len(rest) <= _HARMLESS_PREFIX or rest == REDACTED):
            self._queue.put_delta(self.block, rest)
        block = self.block
        self._queue.put(self.kinds[2], stream_id=block.stream_id, index=block.position, id=block.id)


class ModelStream:
    """The `Reply` that an adapter writes to."""

    def __init__(
        self,
        queue: EventQueue,
        secrets: Secrets,
        drain: Callable[[], Awaitable[None]],
        *,
        shown: bool,
    ) -> None:
        self.id = new_id("stream")
        self.model = ""
        self.usage: Usage | None = None
        self.shown = shown
        """Whether its blocks become events. A summary's do not."""
        self.blocks = 0
        self._drain = drain
        self._queue = queue if shown else _NOWHERE
        self._secrets = secrets
        self._text = bytearray()
        self._prose: _BlockWriter | None = None
        self._calls: list[tuple[ToolCall, bytearray, _BlockWriter]] = []

    def text(self, piece: str) -> None:
        if piece:
            writer = self._prose
            if writer is None or writer.kinds is not _TEXT:
                writer = self._prose = self._begin(_TEXT, self._text)
            writer.write(piece)

    def thinking(self, piece: str) -> None:
        if piece:
            writer = self._prose
            if writer is None or writer.kinds is not _THINKING:
                writer = self._prose = self._begin(_THINKING, None)
            writer.write(piece)

    def open_call(self, name: str, provider_id: str = "") -> int:
        call = ToolCall(new_id("call"), mend(name), "", mend(provider_id))
        arguments = bytearray()
        writer = self._begin(_CALL, arguments, call.id, self.shown_name(call))
        self._calls.append((call, arguments, writer))
        return len(self._calls) - 1

    def arguments(self, call: int, piece: str) -> None:
        if piece:
            self._calls[call][2].write(piece)

    async def drain(self) -> None:
        await self._drain()

    def shown_name(self, call: ToolCall) -> str:
        return self._secrets.redact(call.name)[:_LONGEST_TOOL_NAME]

    def end_blocks(self, *, whole: bool) -> None:
        """Call it once, when the adapter is done, before `said` and `calls`."""
        for _, _, writer in self._calls:
            writer.end(whole=whole)
        if self._prose is not None:
            self._prose.end(whole=whole)

    def said(self) -> str:
        return self._text.decode()

    def calls(self) -> list[ToolCall]:
        """The calls, with their arguments as the model wrote them."""
        return [
            msgspec.structs.replace(call, arguments=arguments.decode())
            for call, arguments, _ in self._calls
        ]

    def usage_message(self) -> v1.Usage | None:
        counts = msgspec.structs.asdict(self.usage) if self.usage else {}
        known = {name: n for name, n in counts.items() if n is not None and 0 <= n < 2**32}
        return v1.Usage(**known) if known else None

    def _begin(
        self, block_kinds: BlockKinds, kept: bytearray | None, call_id: str = "", tool: str = ""
    ) -> _BlockWriter:
        if self._prose is not None:
            self._prose.end(whole=True)
            self._prose = None
        block = Block(block_kinds[1], self.id, self.blocks, call_id)
        self._queue.put(block_kinds[0], stream_id=self.id, index=self.blocks, id=call_id, tool=tool)
        if self.blocks == 0:
            # Somebody is waiting for the first token.
            self._queue.hurry()
        self.blocks += 1
        return _BlockWriter(self._queue, self._secrets, block_kinds, block, kept)
