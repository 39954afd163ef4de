"""Reads a Responses stream."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from turnwire.models.base import Completion, Finish, ModelError, Usage
from turnwire.models.output import TEXT, THINKING, Output
from turnwire.models.replay import Author
from turnwire.models.wire.codec import Json
from turnwire.models.wire.failures import stream_failure

# An item's type, and its `output_index` or, where a server such as llama.cpp sends none, its id.
_Key = tuple[str, int | str | None]

# The events that carry content, less their `.delta` or `.done`, and the sort of item they fill.
_CONTENT = {
    "response.output_text": "message",
    "response.refusal": "message",
    "response.reasoning_summary_text": "reasoning",
    "response.reasoning_text": "reasoning",
    "response.reasoning": "reasoning",
    "response.function_call_arguments": "function_call",
}
_DELTAS = {f"{name}.delta": kind for name, kind in _CONTENT.items()}
_DONES = {f"{name}.done": kind for name, kind in _CONTENT.items()}
_ENDS = ("response.completed", "response.incomplete", "response.failed")
_ITEM_EVENTS = ("response.output_item.added", "response.output_item.done")
_EVENTS = (*_DELTAS, *_DONES, *_ENDS, *_ITEM_EVENTS, "error")
_TARGETS = {"message": TEXT, "reasoning": THINKING}


class TokenDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class ResponseUsage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None


class Response(Struct):
    status: str | None = None
    output: list[Json] | None = None
    usage: ResponseUsage | None = None
    incomplete_details: Json | None = None
    error: Any = None


class Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    output_index: int | None = None
    item_id: str | None = None
    item: Json | None = None
    response: Response | None = None
    # The whole value, on a `.done` event.
    text: Any = None
    refusal: Any = None
    arguments: Any = None
    # An error has these at the top by the schema, and under `error` in practice.
    error: Any = None
    code: Any = None
    message: Any = None


@dataclass(slots=True)
class _Item:
    fields: Json
    target: int | None
    """Where its pieces go. None for what the provider runs by itself."""
    pieces: list[str] = field(default_factory=list)
    pieces_in_done_parts: int = 0
    done: bool = False


class ResponseReader:
    decoder = msgspec.json.Decoder(Event)
    done_suffices = False

    def __init__(self, output: Output, *, structured: bool) -> None:
        self.whole = False
        self.over = False
        self._output = output
        self._structured = structured
        self._finish: Finish = "stop"
        self._items: list[_Item] = []
        self._latest: dict[_Key, _Item] = {}

    def read(self, events: Iterable[Event]) -> None:
        add = self._output.add
        try:
            for event in events:
                if kind := _DELTAS.get(event.type):
                    key = kind, event.item_id if event.output_index is None else event.output_index
                    item = self._latest.get(key) or self._unannounced(key)
                    if item.target is not None and isinstance(piece := event.delta, str) and piece:
                        item.pieces.append(piece)
                        add(item.target, piece)
                else:
                    self._read_other(event)
        finally:
            self._output.flush()

    def mend(self, event: Json) -> Json:
        kind = event.get("type")
        return event if kind in _EVENTS else {"type": kind or "", "error": event.get("error")}

    def completion(self, author: Author) -> Completion:
        self._output.settle()
        items = self._items
        if all(item.target == TEXT and not item.fields.get("phase") for item in items):
            return Completion(self._finish)
        kept = [(item, fields) for item in items if (fields := _to_send_back(item))]
        if len(kept) == len(items):
            return Completion(self._finish, author.state([fields for _, fields in kept]))
        # An item's id ties it to its neighbours, which the provider would then miss.
        loose = [
            {name: value for name, value in fields.items() if name != "id"}
            for item, fields in kept
            if fields["type"] in ("message", "function_call")
        ]
        return Completion(self._finish, author.state(loose))

    def _read_other(self, event: Event) -> None:
        if event.type in _ITEM_EVENTS and event.item:
            item = self._item(event.output_index, event.item)
            if event.type == "response.output_item.done":
                self._close(item, event.item)
        elif kind := _DONES.get(event.type):
            if event.refusal:
                self._finish = "refused"
            key = kind, event.item_id if event.output_index is None else event.output_index
            item = self._latest.get(key) or self._unannounced(key)
            if len(item.pieces) == item.pieces_in_done_parts:
                self._fill(item, event.text or event.refusal or event.arguments)
            item.pieces_in_done_parts = len(item.pieces)
        elif event.type in _ENDS:
            self._end(event.type.removeprefix("response."), event.response or Response())
        elif event.type == "error" or (event.error and not event.type.startswith("response.")):
            raise stream_failure(event.error or {"code": event.code, "message": event.message})

    def _item(self, index: int | None, fields: Json) -> _Item:
        own_id = fields.get("id") or fields.get("call_id")
        key = str(fields.get("type")), str(own_id) if index is None else index
        item = self._latest.get(key)
        # Some gateways give every item the same index.
        if item is None or (item.done and item.fields.get("id") != fields.get("id")):
            return self._open(key, fields)
        return item

    def _open(self, key: _Key, fields: Json) -> _Item:
        kind = fields["type"] = key[0]
        target = _TARGETS.get(kind)
        if self._structured and fields.get("phase") == "commentary":
            # As text it would run into the answer, which would then not be JSON.
            target = THINKING
        elif kind == "function_call":
            name, call_id = fields.get("name") or "", fields.get("call_id") or ""
            target = self._output.open_call(str(name), str(call_id))
        item = self._latest[key] = _Item(fields, target)
        self._items.append(item)
        return item

    def _unannounced(self, key: _Key) -> _Item:
        if key[0] == "function_call":
            # With no name yet it cannot be opened. Its `output_item.done` has all of it.
            return _Item({}, None)
        return self._open(key, {})

    def _close(self, item: _Item, fields: Json) -> None:
        item.fields, item.done = {**item.fields, **fields}, True
        if item.target is None:
            return
        content = fields.get("summary") or fields.get("content")
        parts = [p for p in content if isinstance(p, dict)] if isinstance(content, list) else []
        if any(part.get("refusal") for part in parts):
            self._finish = "refused"
        elif fields.get("status") == "incomplete":
            self._finish = "length"
        if not item.pieces:
            text = "".join(str(part.get("text") or part.get("refusal") or "") for part in parts)
            self._fill(item, text or fields.get("arguments"))

    def _fill(self, item: _Item, whole: Any) -> None:
        """For a value that came without deltas."""
        if item.target is not None and whole and isinstance(whole, str):
            item.pieces.append(whole)
            self._output.add(item.target, whole)

    def _end(self, ending: str, response: Response) -> None:
        if usage := response.usage:
            prompt = usage.input_tokens_details or TokenDetails()
            self._output.reply.usage = Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cached_input_tokens=prompt.cached_tokens,
                reasoning_tokens=(usage.output_tokens_details or TokenDetails()).reasoning_tokens,
                cache_write_tokens=prompt.cache_write_tokens,
            )
        if "failed" in (ending, response.status):
            raise stream_failure(response.error)
        if response.status == "cancelled":
            raise ModelError("overload", "cancelled its reply", retryable=True)
        if not self._items:
            for index, fields in enumerate(response.output or ()):
                self._close(self._item(index, fields), fields)
        if "incomplete" in (ending, response.status):
            filtered = (response.incomplete_details or {}).get("reason") == "content_filter"
            self._finish = "refused" if filtered else "length"
        self.whole = self.over = True


def _to_send_back(item: _Item) -> Json | None:
    fields = item.fields
    if fields["type"] == "reasoning":
        # With neither, it only refers to something that the provider did not store.
        has_content = fields.get("encrypted_content") or fields.get("content")
        return fields if item.done and has_content else None
    if item.target is None:
        return fields if item.done else None
    if fields["type"] == "function_call":
        # The conversation holds a call's arguments, so they are not kept here too.
        return {**fields, "arguments": ""}
    if not item.pieces:
        return None
    if item.done and fields.get("content"):
        return fields
    text = {"type": "output_text", "text": "".join(item.pieces), "annotations": []}
    return {**fields, "role": "assistant", "status": "completed", "content": [text]}
