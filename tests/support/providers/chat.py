"""A Chat Completions server, in the dialect of the preset that it is given."""

import json
import re

from tests.support.providers.provider import Provider, check_openai_schema, opaque, require

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

_COMMON = {"model", "messages", "stream", "tools", "response_format", "temperature"}
_EFFORT = {"stream_options", "reasoning_effort", "max_tokens"}
_FIELDS = {
    "openai-chat": {"stream_options", "reasoning_effort", "max_completion_tokens"},
    "openrouter": {"stream_options", "reasoning", "max_tokens"},
    "deepseek": {*_EFFORT, "thinking"},
    "groq": _EFFORT,
    "mistral": {"reasoning_effort", "max_tokens"},
    "xai": _EFFORT,
    "gemini": {*_EFFORT, "extra_body"},
    "ollama": _EFFORT,
    "llamacpp": {*_EFFORT, "chat_template_kwargs"},
}
_PARTS = {
    "openai-chat": {"file"},
    "openrouter": {"file"},
    "mistral": {"document_url", "thinking"},
}
_REASONING_FIELD = {
    "openrouter": "reasoning_details",
    "groq": None,
    "ollama": None,
    "mistral": None,
    "gemini": None,
}
_ERRORS = {
    "key": ("invalid_request_error", "invalid_api_key"),
    "quota": ("insufficient_quota", "insufficient_quota"),
    "rate": ("requests", "rate_limit_exceeded"),
    "overload": ("server_error", None),
    "context": ("invalid_request_error", "context_length_exceeded"),
    "bad_request": ("invalid_request_error", None),
}


def openai_error(fail):
    kind, code = _ERRORS[fail.reason]
    return {"error": {"message": fail.message, "type": kind, "code": code, "param": None}}


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


class ChatProvider(Provider):
    preset = "openai-chat"
    path = "/v1/chat/completions"

    def error_body(self, fail):
        return openai_error(fail)

    def writer(self, body):
        return _Writer(self, body)

    def check(self, body, headers):
        unknown = body.keys() - _COMMON - _FIELDS[self.preset]
        require(not unknown, f"unknown fields: {unknown}")
        require(None not in body.values(), "a field is null")
        require(body.get("tools") != [], "tools is empty")
        require(not {"reasoning_effort", "extra_body"} <= body.keys(), "two thinking settings")
        for tool in body.get("tools", ()):
            require(TOOL_NAME.fullmatch(tool["function"]["name"]), "bad tool name")
        self._check_format(body)
        self._check_order(body["messages"])
        for message in body["messages"]:
            self._check_content(message)
            if message["role"] == "assistant":
                self._check_reasoning(message)

    def _check_format(self, body):
        if not (form := body.get("response_format")):
            return
        if self.preset in ("groq", "gemini", "mistral", "ollama", "llamacpp"):
            require("tools" not in body, "response_format cannot be combined with tools")
        if form["type"] == "json_object":
            require("json" in str(body["messages"]).lower(), "the prompt must mention JSON")
        else:
            require(self.preset not in ("deepseek", "groq"), "json_schema is unavailable")
            check_openai_schema(form["json_schema"])

    def _check_order(self, messages):
        legal_id = r"[A-Za-z0-9]{9}" if self.preset == "mistral" else r".{1,40}"
        waiting, used, before = set(), set(), None
        for message in messages:
            role = message["role"]
            require(role in ("user", "assistant", "tool") or before is None, f"misplaced {role}")
            if role == "tool":
                require(message["tool_call_id"] in waiting, "a result has no call")
                waiting.remove(message["tool_call_id"])
            else:
                require(not waiting, "a call has no result")
                require(role != before, "roles must alternate")
            if self.preset == "mistral":
                require((before, role) != ("tool", "user"), "user cannot follow tool")
            for call in message.get("tool_calls", ()):
                require(re.fullmatch(legal_id, call["id"]), f"bad call id {call['id']}")
                require(call["id"] not in used, "a call id is repeated")
                require(TOOL_NAME.fullmatch(call["function"]["name"]), "bad name in a call")
                require(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments")
                waiting.add(call["id"])
                used.add(call["id"])
            before = role
        require(not waiting, "a call has no result")
        require(before in ("user", "tool"), "the last message must be the user's or a tool's")

    def _check_content(self, message):
        content = message["content"]
        if message["role"] == "assistant":
            require(content or message.get("tool_calls"), "an assistant message is empty")
        if isinstance(content, list):
            kinds = {part["type"] for part in content}
            require(message["role"] != "tool", "a tool's message is text")
            require(kinds != {"text"}, "text alone must be a string")
            require(self.preset != "deepseek", "only text is taken")
            require(kinds <= {"text", "image_url", *_PARTS.get(self.preset, ())}, "unknown part")
            for part in content:
                if part["type"] == "image_url" and self.preset == "ollama":
                    require(part["image_url"]["url"].startswith("data:"), "only base64 images")
                if part["type"] == "file" and self.preset != "openrouter":
                    require(part["file"]["file_data"].startswith("data:"), "only base64 files")

    def _check_reasoning(self, message):
        field = _REASONING_FIELD.get(self.preset, "reasoning_content")
        unknown = message.keys() - {"role", "content", "tool_calls", field}
        require(not unknown, f"unknown fields in a message: {unknown}")
        for entry in message.get("reasoning_details", ()):
            require(entry in self.issued, "invalid signature in a thinking block")
        if text := message.get("reasoning_content"):
            require(text in self.issued, "that reasoning_content is not this provider's")
        calls = message.get("tool_calls", [])
        if calls and self.preset == "deepseek":
            require("reasoning_content" in message, "reasoning_content must be passed back")
        if calls and self.preset == "gemini":
            signature = calls[0]["extra_content"]["google"]["thought_signature"]
            require(signature in [*self.issued, "skip_thought_signature_validator"], "signature")
        else:
            require(not any("extra_content" in call for call in calls), "unknown extra_content")


class _Writer:
    def __init__(self, provider, body):
        self.provider = provider
        self.preset = provider.preset
        self.with_usage = "stream_options" in body or self.preset in ("mistral", "openrouter")
        self.calls = 0

    def start(self):
        return [chunk(role="assistant", content="")]

    def text(self, pieces):
        return [chunk(content=piece) for piece in pieces]

    def thinking(self, pieces, signed):
        if self.preset == "openrouter":
            entry = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
            chunks = [chunk(reasoning=p, reasoning_details=[{**entry, "text": p}]) for p in pieces]
            if signed:
                entry["signature"] = opaque()
                self.provider.issue({**entry, "text": "".join(pieces)})
                chunks.append(chunk(reasoning_details=[entry]))
            return chunks
        if self.preset == "mistral":
            parts = [
                {"type": "thinking", "thinking": [{"type": "text", "text": p}]} for p in pieces
            ]
            return [chunk(content=[part]) for part in parts]
        if self.preset == "gemini":
            marked = {"extra_content": {"google": {"thought": True}}}
            thoughts = [chunk(content=piece, **marked) for piece in ("<thought>", *pieces)]
            return [*thoughts, chunk(content="</thought>")]
        if self.preset in ("groq", "ollama"):
            return [chunk(reasoning=piece) for piece in pieces]
        self.provider.issue("".join(pieces))
        return [chunk(reasoning_content=piece) for piece in pieces]

    def call(self, name, pieces):
        index, self.calls = self.calls, self.calls + 1
        call = {"id": self.provider.new_id("mockid"), "type": "function"}
        if self.preset == "gemini":
            if index == 0:
                self.provider.issue(opaque())
                call["extra_content"] = {"google": {"thought_signature": self.provider.issued[-1]}}
            function = {"name": name, "arguments": "".join(pieces)}
            return [chunk(tool_calls=[{**call, "function": function}])]
        deltas = [{**call, "function": {"name": name, "arguments": ""}}]
        deltas += [{"function": {"arguments": piece}} for piece in pieces]
        return [chunk(tool_calls=[{"index": index, **delta}]) for delta in deltas]

    def error(self, body):
        return [body]

    def end(self, finish, usage):
        stop = "tool_calls" if self.calls and self.preset != "gemini" else "stop"
        last = chunk({"stop": stop, "length": "length", "refused": "content_filter"}[finish])
        if not self.with_usage:
            return [last, "[DONE]"]
        counts = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_input_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        if self.preset in ("xai", "gemini"):
            counts["completion_tokens"] -= usage.reasoning_tokens or 0
        if self.preset == "gemini":
            del counts["completion_tokens_details"]
        return [last, {"choices": [], "usage": counts}, "[DONE]"]
