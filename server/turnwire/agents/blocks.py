"""Writes one block's pieces as events: mended, redacted, and held back if a guardrail must pass."""

from itertools import takewhile
from operator import eq
from typing import Any

from turnwire.events import kinds
from turnwire.events.kinds import Kind
from turnwire.events.queue import Block, EventQueue
from turnwire.scrubbing import REDACTED, Redactor, Secrets, well_formed

BlockKinds = tuple[Kind, Kind, Kind]

TEXT = (kinds.TEXT_START, kinds.TEXT_DELTA, kinds.TEXT_END)
THINKING = (kinds.THINKING_START, kinds.THINKING_DELTA, kinds.THINKING_END)
CALL = (kinds.TOOL_CALL_START, kinds.TOOL_CALL_DELTA, kinds.TOOL_CALL_END)

_HARMLESS_PREFIX = 3


class HeldEvents:
    """Stands in for the queue. What it holds counts as the turn's output, but is not stored."""

    def __init__(self, queue: EventQueue) -> None:
        self._queue = queue
        self._held: list[tuple[Kind, dict[str, Any]] | tuple[Block, bytearray]] = []
        self._size = 0

    def put(self, kind: Kind, **fields: Any) -> None:
        self._held.append((kind, fields))

    def put_delta(self, block: Block, piece: str) -> None:
        last, content = self._held[-1]
        if last is not block or not isinstance(content, bytearray):
            self._held.append((block, content := bytearray()))
        content += (encoded := piece.encode())
        self._size += len(encoded)
        self._queue.content_bytes += len(encoded)

    def release(self) -> None:
        self._queue.content_bytes -= self._size
        for item in self._held:
            match item:
                case (Block() as block, bytearray() as content):
                    self._queue.put_delta(block, content.decode())
                case (kind, dict() as fields):
                    self._queue.put(kind, **fields)
        self._held.clear()


class BlockWriter:
    __slots__ = ("_half", "_kept", "_redactor", "_shown", "_sink", "block", "kinds")

    def __init__(
        self,
        sink: EventQueue | HeldEvents,
        secrets: Secrets,
        block_kinds: BlockKinds,
        block: Block,
        kept: bytearray | None,
        before: "BlockWriter | None" = None,
    ) -> None:
        """`kept` collects the real content, which events may show redacted.

        A client joins a stream's blocks of one kind, so a credential can go on from `before`.
        """
        self.kinds = block_kinds
        self.block = block
        self._sink = sink
        self._redactor: Redactor | None = before._redactor if before else secrets.redactor()
        # What the redactor still holds, although it has been shown.
        self._shown: str = before._shown if before else ""
        self._kept = kept
        self._half = ""

    def put_boundary(self, kind: Kind, tool: str = "") -> None:
        block = self.block
        self._sink.put(
            kind,
            stream_id=block.stream_id,
            parent_id=block.parent_id,
            index=block.position,
            id=block.id,
            tool=tool,
        )

    def write(self, piece: str) -> None:
        if self._half or not piece.isascii():
            piece, self._half = self._half + piece, ""
            if "\ud800" <= piece[-1] <= "\udbff":
                piece, self._half = piece[:-1], piece[-1]
            piece = well_formed(piece)
        if self._kept is not None:
            self._kept += piece.encode()
        if self._redactor is not None:
            piece = self._redactor.feed(piece)
            if self._shown and piece:
                piece = self._unshown(piece)
        if piece:
            self._sink.put_delta(self.block, piece)

    def end(self, *, whole: bool) -> bool:
        """Says whether it has kept something back. If `whole`, no more of its kind can follow."""
        if self._half:
            self._half = ""
            self.write("\ufffd")
        held = rest = self._redactor.flush() if self._redactor is not None else ""
        if self._redactor is not None and held:
            # It begins like a credential, and may yet be one.
            rest = self._unshown(held)
            if whole or len(held) <= _HARMLESS_PREFIX or REDACTED in held:
                if rest:
                    self._sink.put_delta(self.block, rest)
                self._shown, rest = held, ""
            else:
                self._shown = held.removesuffix(rest)
            if REDACTED in held or self._redactor.feed(held):
                self._shown = ""
        self.put_boundary(self.kinds[2])
        return bool(rest)

    def _unshown(self, piece: str) -> str:
        common = sum(takewhile(bool, map(eq, self._shown, piece)))
        self._shown = self._shown[common:] if common == len(piece) else ""
        return piece[common:]
