"""A Responses server that stores nothing."""

import json

from tests.support.providers.chat import TOOL_NAME, openai_error
from tests.support.providers.provider import Provider, check_openai_schema, opaque, require

_FIELDS = {
    *("model", "input", "instructions", "stream", "store", "include", "tools", "text"),
    *("reasoning", "max_output_tokens", "temperature"),
}
_PARTS = {"user": {"input_text", "input_image", "input_file"}, "assistant": {"output_text"}}


def event(name, **fields):
    return {"type": f"response.{name}", **fields}


class ResponsesProvider(Provider):
    preset = "openai"
    path = "/v1/responses"

    def __init__(self, *replies, **options):
        super().__init__(*replies, **options)
        self.followers = {}
        """The id of the item that came after each reasoning item."""

    def error_body(self, fail):
        return openai_error(fail)

    def writer(self, body):
        return _Writer(self, body)

    def check(self, body, headers):
        require(body.keys() <= _FIELDS, f"unknown fields: {body.keys() - _FIELDS}")
        require(body.get("store") is False, "this mock cannot store")
        for tool in body.get("tools", ()):
            if tool["type"] == "function":
                require(TOOL_NAME.fullmatch(tool["name"]), "bad tool name")
                require(tool.get("strict") is False, "an ordinary schema is not strict")
        if "text" in body:
            check_openai_schema(body["text"]["format"])
        items = body["input"]
        self._check_pairs(items)
        for item, following in zip(items, [*items[1:], {}], strict=True):
            if item["type"] == "message":
                kinds = {part["type"] for part in item["content"]}
                require(kinds and kinds <= _PARTS[item["role"]], f"bad parts: {kinds}")
            if item["type"] == "reasoning":
                require(item in self.issued, "the encrypted content could not be verified")
                require(self.followers[item["id"]] == following.get("id"), "no following item")
        sent = {item.get("id") for item in items}
        for reasoning, follower in self.followers.items():
            require(follower not in sent or reasoning in sent, "an item lacks its reasoning")

    def _check_pairs(self, items):
        waiting, used = set(), set()
        for item in items:
            if item["type"] == "function_call":
                require(0 < len(item["call_id"]) <= 64, "bad call id")
                require(item["call_id"] not in used, "a call id is repeated")
                require(TOOL_NAME.fullmatch(item["name"]), "bad name in a call")
                require(isinstance(json.loads(item["arguments"]), dict), "bad arguments")
                waiting.add(item["call_id"])
                used.add(item["call_id"])
            elif item["type"] == "function_call_output":
                require(item["call_id"] in waiting, "a result has no call")
                waiting.remove(item["call_id"])
            elif item.get("role") == "user":
                require(not waiting, "a call has no result")
        require(not waiting, "a call has no result")


class _Writer:
    def __init__(self, provider, body):
        self.provider = provider
        self.encrypts = "reasoning.encrypted_content" in body.get("include", ())
        self.items = []

    def _item(self, added, content, pieces, done):
        place = {"output_index": len(self.items), "item_id": added["id"]}
        if self.items and self.items[-1]["type"] == "reasoning":
            self.provider.followers[self.items[-1]["id"]] = added["id"]
        self.items.append(done or added)
        return [
            event("output_item.added", output_index=place["output_index"], item=added),
            *(event(f"{content}.delta", delta=piece, **place) for piece in pieces),
            *(
                [event("output_item.done", output_index=place["output_index"], item=done)]
                * bool(done)
            ),
        ]

    def start(self):
        return [event("created", response={"status": "in_progress", "output": []})]

    def text(self, pieces):
        added = {"type": "message", "id": self.provider.new_id("msg_"), "role": "assistant"}
        part = {"type": "output_text", "text": "".join(pieces), "annotations": []}
        done = {**added, "status": "completed", "phase": "final_answer", "content": [part]}
        return self._item({**added, "content": []}, "output_text", pieces, done)

    def thinking(self, pieces, signed):
        added = {"type": "reasoning", "id": self.provider.new_id("rs_"), "summary": []}
        done = {**added, "summary": [{"type": "summary_text", "text": "".join(pieces)}]}
        if self.encrypts:
            added["encrypted_content"], done["encrypted_content"] = "partial", opaque()
        if self.encrypts and signed:
            self.provider.issue(done)
        return self._item(added, "reasoning_summary_text", pieces, done if signed else None)

    def call(self, name, pieces):
        added = {"type": "function_call", "id": self.provider.new_id("fc_"), "name": name}
        added["call_id"] = self.provider.new_id("call_")
        done = {**added, "status": "completed", "arguments": "".join(pieces)}
        return self._item({**added, "arguments": ""}, "function_call_arguments", pieces, done)

    def error(self, body):
        return [{"type": "error", **body}, event("failed", response={"status": "failed", **body})]

    def end(self, finish, usage):
        status = "completed" if finish == "stop" else "incomplete"
        reason = {"length": "max_output_tokens", "refused": "content_filter"}.get(finish)
        response = {
            "status": status,
            "output": self.items,
            "incomplete_details": reason and {"reason": reason},
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_input_tokens},
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            },
        }
        return [event(status, response=response)]
