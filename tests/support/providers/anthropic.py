"""A Messages server. A model with `-5-5` in its name binds thinking to all that came before it."""

import json
import re

from tests.support.providers.chat import TOOL_NAME
from tests.support.providers.provider import Provider, objects_in, opaque, require

_FIELDS = {
    *("model", "max_tokens", "messages", "stream", "system", "tools", "thinking"),
    *("output_config", "cache_control", "temperature"),
}
_UNSUPPORTED_KEYWORDS = {"minimum", "maximum", "minLength", "maxLength", "maxItems", "oneOf"}
_ERRORS = {
    "key": ("authentication_error", None),
    "quota": ("rate_limit_error", "This request would exceed your account's monthly spend limit."),
    "rate": ("rate_limit_error", None),
    "overload": ("overloaded_error", None),
    "context": ("invalid_request_error", "prompt is too long: 201000 tokens > 200000 maximum"),
    "bad_request": ("invalid_request_error", None),
}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def message_start(**usage):
    return {"type": "message_start", "message": {"role": "assistant", "usage": usage}}


def message_end(stop_reason, **usage):
    return [
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def _prefix(body, messages):
    return json.dumps([body.get("system"), body.get("tools"), messages])


class AnthropicProvider(Provider):
    preset = "anthropic"
    path = "/v1/messages"
    model_name = "claude-opus-5-5"

    def __init__(self, *replies, **options):
        super().__init__(*replies, **options)
        self.prefixes = {}

    def key_in(self, headers):
        return headers.get("x-api-key")

    def error_body(self, fail):
        kind, message = _ERRORS[fail.reason]
        return {"type": "error", "error": {"type": kind, "message": message or fail.message}}

    def writer(self, body):
        return _Writer(self, body)

    def check(self, body, headers):
        require(headers.get("anthropic-version"), "anthropic-version is required")
        require(body.keys() <= _FIELDS, f"unknown fields: {body.keys() - _FIELDS}")
        require(body["max_tokens"] > 0, "max_tokens is required")
        require(json.dumps(body).count('"cache_control"') <= 4, "too many cache marks")
        for tool in body.get("tools", ()):
            require(TOOL_NAME.fullmatch(tool["name"]), "bad tool name")
            require("type" in tool or tool["input_schema"]["type"] == "object", "bad input_schema")
        for node in objects_in(body.get("output_config", {}).get("format", {})):
            require(node.get("additionalProperties") is False, "additionalProperties must be false")
            for child in node.get("properties", {}).values():
                require(not child.keys() & _UNSUPPORTED_KEYWORDS, f"unsupported in {child}")
        for part in body.get("system", ()):
            require(part["text"].strip(), "a text block is blank")
        self._check_order(body["messages"])
        self._check_thinking_setting(body)
        for position, message in enumerate(body["messages"]):
            for part in message["content"]:
                if part["type"] == "thinking":
                    require(part in self.issued, "invalid signature in a thinking block")
                    prefix = _prefix(body, body["messages"][:position])
                    unchanged = self.prefixes[part["signature"]] == prefix
                    require(unchanged or "-5-5" not in body["model"], "the prefix has changed")

    def _check_order(self, messages):
        require(messages[0]["role"] == "user", "the first message must be the user's")
        paused = any(part["type"] == "server_tool_use" for part in messages[-1]["content"])
        require(messages[-1]["role"] == "user" or paused, "this model takes no prefill")
        waiting, used = [], set()
        for message in messages:
            parts = message["content"]
            require(parts, "a message is empty")
            require("thinking" not in parts[-1]["type"], "a message cannot end with thinking")
            results = [part["tool_use_id"] for part in parts if part["type"] == "tool_result"]
            require(sorted(results) == sorted(waiting), "calls and results do not pair up")
            require(all(p["type"] == "tool_result" for p in parts[: len(results)]), "results first")
            waiting = []
            for part in parts:
                require(part["type"] != "text" or part["text"].strip(), "a text block is blank")
                require(not part.get("is_error") or part["content"], "an error result is empty")
                if part["type"] == "tool_use":
                    require(re.fullmatch(r"[A-Za-z0-9_-]+", part["id"]), f"bad id {part['id']}")
                    require(part["id"] not in used, "a call id is repeated")
                    require(TOOL_NAME.fullmatch(part["name"]), "bad name in a call")
                    require(isinstance(part["input"], dict), "input must be an object")
                    waiting.append(part["id"])
                    used.add(part["id"])
        require(not waiting, "a call has no result")

    def _check_thinking_setting(self, body):
        kind = body.get("thinking", {}).get("type")
        is_older = "-4-5" in body["model"]
        if kind == "adaptive":
            require(not is_older, "this model has no adaptive thinking")
        if kind == "enabled":
            require(is_older, "this model takes no thinking budget")
            require(1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"], "bad budget")
            firsts = [message["content"][0]["type"] for message in body["messages"]]
            if firsts[-1] == "tool_result":
                asked = max(
                    at
                    for at, message in enumerate(body["messages"])
                    if message["role"] == "user" and firsts[at] != "tool_result"
                )
                require("thinking" in firsts[asked + 1], "the tool loop must begin with thinking")


class _Writer:
    def __init__(self, provider, body):
        self.provider = provider
        self.body = body
        self.index = -1
        self.stop = "end_turn"

    def _block(self, start, deltas):
        self.index += 1
        return block(self.index, start, *deltas)

    def start(self):
        return [message_start(input_tokens=1, output_tokens=1), {"type": "ping"}]

    def text(self, pieces):
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
        return self._block({"type": "text", "text": ""}, deltas)

    def thinking(self, pieces, signed):
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces]
        if signed:
            signature = opaque()
            deltas.append({"type": "signature_delta", "signature": signature})
            whole = {"type": "thinking", "thinking": "".join(pieces), "signature": signature}
            self.provider.issue(whole)
            self.provider.prefixes[signature] = _prefix(self.body, self.body["messages"])
        return self._block({"type": "thinking", "thinking": "", "signature": ""}, deltas)

    def call(self, name, pieces):
        self.stop = "tool_use"
        start = {
            "type": "tool_use",
            "id": self.provider.new_id("toolu_"),
            "name": name,
            "input": {},
        }
        return self._block(start, [{"type": "input_json_delta", "partial_json": p} for p in pieces])

    def error(self, body):
        return [body]

    def end(self, finish, usage):
        read, written = usage.cached_input_tokens, usage.cache_write_tokens
        return message_end(
            {"stop": self.stop, "length": "max_tokens", "refused": "refusal"}[finish],
            input_tokens=usage.input_tokens - (read or 0) - (written or 0),
            cache_read_input_tokens=read,
            cache_creation_input_tokens=written,
            output_tokens=usage.output_tokens,
            output_tokens_details={"thinking_tokens": usage.reasoning_tokens},
        )
