"""Reads a Messages stream, or several in a row when the provider pauses."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from turnwire.models.anthropic.versions import traits_of
from turnwire.models.base import Completion, Finish, ModelError, Usage
from turnwire.models.output import TEXT, THINKING, Output
from turnwire.models.replay import Author
from turnwire.models.wire.codec import Json, decode_leniently, encode
from turnwire.models.wire.failures import stream_failure

_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refused",
}
# The blocks that make sense without the rest of their reply.
_SELF_CONTAINED = ("text", "thinking", "redacted_thinking", "tool_use")
_EVENTS = ("message_start", "message_delta", "content_block_start", "content_block_delta", "error")


class Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    content: Any = None
    citation: Any = None
    stop_reason: str | None = None


class Start(Struct, gc=False):
    model: str | None = None
    usage: Json | None = None
    # A call made by code that the provider runs arrives whole, in these two.
    content: list[Json] | None = None
    stop_reason: str | None = None


class Event(Struct, gc=False):
    type: str = ""
    index: int | None = None
    delta: Delta | None = None
    content_block: Json | None = None
    message: Start | str | None = None
    usage: Json | None = None
    error: Any = None


@dataclass(slots=True)
class _Block:
    fields: Json
    target: int | None
    """Where its pieces go. None for what the provider runs by itself."""
    pieces: list[str] = field(default_factory=list)


class MessageReader:
    decoder = msgspec.json.Decoder(Event)
    done_suffices = False

    def __init__(self, output: Output) -> None:
        self.whole = False
        self.over = False
        self.blocks: list[Json] = []
        """The blocks of the streams that have ended, as the provider wants them back."""
        self._output = output
        self._open: dict[int | None, _Block] = {}
        self._started: list[_Block] = []
        self._stop_reason = ""
        self._served_model = ""
        self._tokens: dict[str, int] = {}
        self._earlier_tokens: Counter[str] = Counter()

    def read(self, events: Iterable[Event]) -> None:
        add = self._output.add
        try:
            for event in events:
                if event.type != "content_block_delta":
                    self._read_other(event)
                elif (delta := event.delta) and (block := self._open.get(event.index)):
                    if piece := delta.text or delta.partial_json or delta.thinking:
                        block.pieces.append(piece)
                        if block.target is not None:
                            add(block.target, piece)
                    else:
                        _amend(block.fields, delta)
                else:
                    raise ModelError("connection", "sent a delta of no block", retryable=True)
        finally:
            self._output.flush()

    def mend(self, event: Json) -> Json:
        kind = event.get("type")
        return event if kind in _EVENTS or event.get("error") else {"type": kind or ""}

    def resume(self) -> bool:
        """Ends one stream. True if the provider paused, and the next stream goes on with it."""
        self.blocks += filter(None, map(self._close, self._started))
        self._started.clear()
        self._open.clear()
        self._earlier_tokens.update(self._tokens)
        self._tokens = {}
        self.whole = self.over = False
        return self._stop_reason == "pause_turn"

    def completion(self, author: Author, fingerprint: int) -> Completion:
        self._output.settle()
        finish = _FINISHES.get(self._stop_reason, "stop")
        blocks = [b for b in self.blocks if finish == "stop" or b["type"] in _SELF_CONTAINED]
        if all(block["type"] == "text" for block in blocks):
            return Completion(finish)
        # A gateway's name for a model may not show which one it is.
        bound = any(traits_of(name).bound_thinking for name in (author.model, self._served_model))
        state = {"blocks": blocks, "bound_to": fingerprint if bound else None}
        return Completion(finish, author.state(state))

    def _read_other(self, event: Event) -> None:
        if event.type == "content_block_start":
            self._start(event.index, event.content_block or {})
        elif event.type == "message_start" and isinstance(event.message, Start):
            self._stop_reason = event.message.stop_reason or ""
            self._served_model = event.message.model or ""
            self._count(event.message.usage)
            for fields in event.message.content or ():
                self._start(None, fields)
        elif event.type == "message_delta":
            self._count(event.usage)
            if event.delta and event.delta.stop_reason:
                self._stop_reason = event.delta.stop_reason
                self.whole = True
        elif event.type == "message_stop":
            self.whole = self.over = True
        elif event.type == "error" or event.error:
            raise stream_failure(event.error or event.message)

    def _start(self, index: int | None, fields: Json) -> None:
        kind = fields.setdefault("type", "")
        block = self._open[index] = _Block(fields, None)
        self._started.append(block)
        if kind == "tool_use":
            name, call_id = fields.get("name") or "", fields.get("id") or ""
            block.target = self._output.open_call(str(name), str(call_id))
        elif kind in ("text", "thinking"):
            block.target = TEXT if kind == "text" else THINKING
            if piece := fields.get(kind):
                block.pieces.append(str(piece))
                self._output.add(block.target, str(piece))

    def _close(self, block: _Block) -> Json | None:
        fields, joined = block.fields, "".join(block.pieces)
        if block.target == TEXT:
            return {**fields, "text": joined} if joined.strip() else None
        if block.target == THINKING:
            return {**fields, "thinking": joined} if fields.get("signature") else None
        if block.target is None:
            return {**fields, "input": decode_leniently(joined) or {}} if joined else fields
        # The conversation holds a call's input, so it is not kept here too.
        given_whole = fields.pop("input", None)
        if given_whole and not joined:
            self._output.add(block.target, encode(given_whole).decode())
        return fields

    def _count(self, usage: Json | None) -> None:
        """A later figure replaces an earlier one of the same stream."""
        if not usage:
            return
        details = usage.get("output_tokens_details")
        figures = {**usage, **details} if isinstance(details, dict) else usage
        self._tokens |= {name: n for name, n in figures.items() if isinstance(n, int)}
        tokens = self._earlier_tokens.copy()
        tokens.update(self._tokens)
        cached = tokens["cache_read_input_tokens"] + tokens["cache_creation_input_tokens"]
        self._output.reply.usage = Usage(
            input_tokens=tokens["input_tokens"] + cached if "input_tokens" in tokens else None,
            output_tokens=tokens.get("output_tokens"),
            cached_input_tokens=tokens.get("cache_read_input_tokens"),
            reasoning_tokens=tokens.get("thinking_tokens"),
            cache_write_tokens=tokens.get("cache_creation_input_tokens"),
        )


def _amend(fields: Json, delta: Delta) -> None:
    if delta.signature:
        fields["signature"] = f"{fields.get('signature') or ''}{delta.signature}"
    elif delta.citation:
        if not isinstance(fields.get("citations"), list):
            fields["citations"] = []
        fields["citations"].append(delta.citation)
    elif delta.content:
        fields["content"] = delta.content
