"""Writes a Chat Completions request."""

import re
from itertools import groupby

from turnwire.models.base import ModelRequest
from turnwire.models.messages import AssistantMessage, Attachment, UserMessage
from turnwire.models.presets import Preset
from turnwire.models.replay import Author, CallIds, as_url, is_pdf, pdf_name, portable_name
from turnwire.models.schemas import openai_format
from turnwire.models.wire.codec import Json

_SHORT_ID = re.compile(r".{1,40}")
_ANY_ID = re.compile(r".+")


def request_body(request: ModelRequest, author: Author, preset: Preset) -> Json:
    body: Json = {"model": author.model, "stream": True}
    if preset.ask_for_usage:
        body["stream_options"] = {"include_usage": True}
    if request.thinking:
        body |= preset.thinking[request.thinking]
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                },
            }
            for tool in request.tools
        ]
    may_constrain = preset.format_with_tools or request.must_answer or not request.tools
    if may_constrain and request.output_schema and (native := openai_format(request.output_schema)):
        body["response_format"] = {"type": preset.response_format}
        if preset.response_format == "json_schema":
            body["response_format"]["json_schema"] = native
        if not preset.format_with_tools:
            body.pop("tools", None)
    body["messages"] = _messages(request, author, preset)
    return body


def _messages(request: ModelRequest, author: Author, preset: Preset) -> list[Json]:
    instructions = request.instructions
    messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
    ids = CallIds()
    role, repeats = "", False
    for message in request.messages:
        if isinstance(message, UserMessage):
            if role == "tool" and not preset.user_may_follow_tool:
                messages.append({"role": "assistant", "content": "(no reply)"})
            content = _with_attachments(message, preset) if message.attachments else message.text
            written: Json = {"role": "user", "content": content}
        elif isinstance(message, AssistantMessage):
            if message.calls or (message.state and message.text.strip()):
                written = _assistant(message, author, preset, ids)
            elif message.text.strip():
                written = {"role": "assistant", "content": message.text}
            else:
                continue
        else:
            call_id = ids[message.call_id]
            written = {"role": "tool", "tool_call_id": call_id, "content": message.content}
        messages.append(written)
        repeats = repeats or role == written["role"] != "tool"
        role = written["role"]
    if not repeats:
        return messages
    runs = groupby(messages, lambda message: (message["role"], message.get("tool_call_id")))
    return [_merged(list(run)) for _, run in runs]


def _merged(run: list[Json]) -> Json:
    """Joins neighbours of one role, since many chat templates insist that roles alternate."""
    if len(run) == 1:
        return run[0]
    merged = {name: value for message in run for name, value in message.items()}
    contents = [message["content"] for message in run if message["content"]]
    if any(isinstance(content, list) for content in contents):
        return {**merged, "content": [part for content in contents for part in _parts(content)]}
    return {**merged, "content": "\n\n".join(contents)}


def _parts(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _with_attachments(message: UserMessage, preset: Preset) -> list[Json]:
    return [_attachment(file, preset) for file in message.attachments] + _parts(message.text)


def _attachment(file: Attachment, preset: Preset) -> Json:
    url = as_url(file)
    if not is_pdf(file) or preset.pdf_part == "image_url":
        return {"type": "image_url", "image_url": {"url": url}}
    if preset.pdf_part == "document_url":
        return {"type": "document_url", "document_url": url, "document_name": pdf_name(file)}
    return {"type": "file", "file": {"filename": pdf_name(file), "file_data": url}}


def _assistant(message: AssistantMessage, author: Author, preset: Preset, ids: CallIds) -> Json:
    """A server gets its reasoning back in the fields that it sent it in."""
    state = author.state_in(message)
    own: Json = state or {}
    written: Json = {"role": "assistant", "content": message.text or None}
    if thinking := own.get("thinking_part"):
        written["content"] = [{"type": "thinking", "thinking": _parts(thinking)}]
        written["content"] += _parts(message.text)
    fields = own.get("fields", {})
    if message.calls:
        # `reasoning_details` can name a call, whose id must then stay however long it is.
        keep = None if state is None else _ANY_ID if "reasoning_details" in fields else _SHORT_ID
        calls: list[Json] = [
            {
                "id": ids.assign(call, keep),
                "type": "function",
                "function": {"name": portable_name(call), "arguments": call.arguments},
            }
            for call in message.calls
        ]
        calls[0] |= preset.first_call_defaults
        for call, extra in zip(calls, own.get("extra_content", ()), strict=False):
            if extra:
                call["extra_content"] = extra
        written |= {**preset.calling_message_defaults, "tool_calls": calls}
    written.update(fields)
    return written
