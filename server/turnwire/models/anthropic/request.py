"""Writes a Messages request."""

import re
from base64 import b64encode
from collections.abc import Mapping
from typing import Any
from zlib import crc32

import msgspec

from turnwire.models.anthropic.versions import traits_of
from turnwire.models.base import ModelRequest, Thinking
from turnwire.models.messages import (
    AssistantMessage,
    Attachment,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
)
from turnwire.models.replay import Author, CallIds, is_pdf, portable_name
from turnwire.models.schemas import closed_schema
from turnwire.models.wire.codec import Json, encode

THOUGHTS = ("thinking", "redacted_thinking")
MIN_BUDGET = 1024

_BUDGETS: Mapping[Thinking, int] = {"low": 2048, "medium": 8192, "high": 24_576}
_LEGAL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def request_body(
    request: ModelRequest, author: Author, extra_body: Mapping[str, Any]
) -> tuple[Json, "Transcript"]:
    traits = traits_of(author.model)
    wanted = extra_body.get("cache_control", {})
    cache = None if wanted is None else {"type": "ephemeral", **wanted}
    body: Json = {"model": author.model, "stream": True, "cache_control": cache}
    body["max_tokens"] = extra_body.get("max_tokens") or traits.max_tokens
    output_config: Json = {}
    if request.output_schema and traits.output_format:
        native = closed_schema(request.output_schema, optional_properties=True, recursion=False)
        if native:
            output_config["format"] = {"type": "json_schema", "schema": native}
    instructions = request.instructions
    if instructions.strip():
        # A second cache mark here lets every session share the tools and the instructions.
        mark = {"cache_control": cache} if cache else {}
        body["system"] = [{"type": "text", "text": instructions, **mark}]
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
    transcript = Transcript(author, [instructions, request.tools, extra_body.get("tools")])
    for message in request.messages:
        transcript.add(message)
    body["messages"] = transcript.messages

    if request.thinking == "off":
        body["thinking"] = {"type": "disabled"}
    elif request.thinking and traits.adaptive_thinking:
        body["thinking"] = {"type": "adaptive", "display": "summarized"}
        output_config["effort"] = request.thinking
    elif request.thinking and transcript.can_think_on_a_budget():
        budget = min(_BUDGETS[request.thinking], body["max_tokens"] * 4 // 5)
        body["thinking"] = {
            "type": "enabled",
            "budget_tokens": max(budget, MIN_BUDGET),
            "display": "summarized",
        }
    if output_config:
        body["output_config"] = output_config
    return body, transcript


class Transcript:
    """A conversation as alternating messages of blocks."""

    def __init__(self, author: Author, preamble: Any) -> None:
        self.messages: list[Json] = []
        self.fingerprint = crc32(encode(preamble))
        """Of all that has been added. It tells whether a thinking block's prefix has changed."""
        self._author = author
        self._ids = CallIds()

    def add(self, message: Message) -> None:
        if isinstance(message, UserMessage):
            blocks = [*map(_attachment, message.attachments), *_text(message.text)]
            self._append("user", blocks or _text("(empty message)"))
        elif isinstance(message, ToolResult):
            result: Json = {"type": "tool_result", "tool_use_id": self._ids[message.call_id]}
            result["content"] = message.content if message.content.strip() else "(no output)"
            self._append("user", [{**result, "is_error": True} if message.is_error else result])
        elif blocks := self._assistant(message):
            if not self.messages:
                self._append("user", _text("(start of the conversation)"))
            self._append("assistant", blocks)
        self.fingerprint = crc32(encode(message), self.fingerprint)

    def continued_by(self, blocks: list[Json]) -> list[Json]:
        return (
            [*self.messages, {"role": "assistant", "content": blocks}] if blocks else self.messages
        )

    def can_think_on_a_budget(self) -> bool:
        """Not inside a tool loop that began without thinking, as when another model began it."""
        began_with_thinking = True
        for message in reversed(self.messages):
            first = message["content"][0]["type"]
            if message["role"] == "assistant":
                began_with_thinking = first in THOUGHTS
            elif first != "tool_result":
                break
        return began_with_thinking

    def _append(self, role: str, blocks: list[Json]) -> None:
        if self.messages and self.messages[-1]["role"] == role:
            self.messages[-1]["content"] += blocks
        else:
            self.messages.append({"role": role, "content": blocks})

    def _assistant(self, message: AssistantMessage) -> list[Json]:
        state = self._author.state_in(message)
        if state is None:
            return _text(message.text) + [self._tool_use(call, None) for call in message.calls]
        # New instructions, new tools or a summary would have bound thinking refused for ever.
        keeps_thinking = state["bound_to"] in (None, self.fingerprint)
        calls = iter(message.calls)
        blocks = []
        for block in state["blocks"]:
            if block["type"] == "tool_use":
                if call := next(calls, None):
                    blocks.append(block | self._tool_use(call, _LEGAL_ID))
            elif keeps_thinking or block["type"] not in THOUGHTS:
                blocks.append(block)
        while blocks and blocks[-1]["type"] in THOUGHTS:
            blocks.pop()
        return blocks

    def _tool_use(self, call: ToolCall, keep: re.Pattern[str] | None) -> Json:
        return {
            "type": "tool_use",
            "id": self._ids.assign(call, keep),
            "name": portable_name(call),
            "input": msgspec.Raw(call.arguments),
        }


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _attachment(file: Attachment) -> Json:
    source = {"type": "url", "url": file.url}
    if not file.url:
        data = b64encode(file.data).decode()
        source = {"type": "base64", "media_type": file.media_type, "data": data}
    if not is_pdf(file):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, **({"title": file.name} if file.name else {})}
