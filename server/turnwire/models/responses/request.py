"""Writes a Responses request."""

import re

from turnwire.models.base import ModelRequest
from turnwire.models.messages import AssistantMessage, Attachment, ToolCall, ToolResult, UserMessage
from turnwire.models.presets import Preset
from turnwire.models.replay import Author, CallIds, as_url, is_pdf, pdf_name, portable_name
from turnwire.models.schemas import openai_format
from turnwire.models.wire.codec import Json

_LEGAL_ID = re.compile(r".{1,64}")


def request_body(request: ModelRequest, author: Author, preset: Preset) -> Json:
    body: Json = {
        "model": author.model,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    if request.thinking:
        body |= preset.thinking[request.thinking]
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                # Left out, it can turn itself on and make every optional parameter required.
                "strict": False,
            }
            for tool in request.tools
        ]
    if request.output_schema and (native := openai_format(request.output_schema)):
        body["text"] = {"format": {"type": "json_schema", **native}}
    if request.instructions:
        body["instructions"] = request.instructions
    body["input"] = items = []
    ids = CallIds()
    for message in request.messages:
        if isinstance(message, UserMessage):
            items.append(_user(message))
        elif isinstance(message, ToolResult):
            call_id = ids[message.call_id]
            items.append(
                {"type": "function_call_output", "call_id": call_id, "output": message.content}
            )
        else:
            items += _assistant(message, author, ids)
    return body


def _user(message: UserMessage) -> Json:
    parts = [_attachment(file) for file in message.attachments]
    if message.text or not parts:
        parts.append({"type": "input_text", "text": message.text})
    return {"type": "message", "role": "user", "content": parts}


def _attachment(file: Attachment) -> Json:
    if not is_pdf(file):
        return {"type": "input_image", "image_url": as_url(file), "detail": "auto"}
    if file.url:
        return {"type": "input_file", "file_url": file.url}
    return {"type": "input_file", "filename": pdf_name(file), "file_data": as_url(file)}


def _assistant(message: AssistantMessage, author: Author, ids: CallIds) -> list[Json]:
    state = author.state_in(message)
    items: list[Json] = []
    if state is None:
        if message.text.strip():
            text = {"type": "output_text", "text": message.text, "annotations": []}
            items.append({"type": "message", "role": "assistant", "content": [text]})
        return items + [_function_call(call, ids, None) for call in message.calls]
    calls = iter(message.calls)
    for item in state:
        if item["type"] != "function_call":
            items.append(item)
        elif call := next(calls, None):
            items.append(item | _function_call(call, ids, _LEGAL_ID))
    # Reasoning is refused without the item that followed it.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return items


def _function_call(call: ToolCall, ids: CallIds, keep: re.Pattern[str] | None) -> Json:
    return {
        "type": "function_call",
        "call_id": ids.assign(call, keep),
        "name": portable_name(call),
        "arguments": call.arguments,
    }
