"""Checks a request's fields, and gives them in the forms that agents take."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from turnwire import v1
from turnwire.agents.output import OutputSchema
from turnwire.agents.tools.client import ClientTool
from turnwire.agents.tools.options import TOOL_NAME
from turnwire.events.ids import CLIENT_ID
from turnwire.limits import Limits
from turnwire.models.base import Thinking, ToolSpec
from turnwire.models.messages import AssistantMessage, Attachment, Message, UserMessage
from turnwire.turns.refusals import invalid, too_large

MAX_LABELS = 64
MAX_LABEL_BYTES = 256
MAX_ATTACHMENTS = 100
MAX_NAME_BYTES = 255
MAX_CLIENT_TOOLS = 128
MAX_SCHEMA_BYTES = 64 * 1024
MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")

_NO_PARAMETERS = '{"type": "object", "properties": {}}'
_WEB_URL = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)
_ON_DISCONNECT = frozenset(v1.OnDisconnect.values())
_ON_BUSY = frozenset(v1.OnBusy.values())
_THINKING: dict[int, Thinking | None] = {
    v1.THINKING_UNSPECIFIED: None,
    v1.THINKING_OFF: "off",
    v1.THINKING_LOW: "low",
    v1.THINKING_MEDIUM: "medium",
    v1.THINKING_HIGH: "high",
}


class Ask(Struct):
    """What a valid `ChatRequest` asks of an agent."""

    message: UserMessage | None
    history: list[Message]
    thinking: Thinking | None
    output: OutputSchema | None
    client_tools: dict[str, ClientTool]


def check_id(field: str, value: str, *, required: bool = False) -> None:
    if not value:
        if required:
            raise invalid(field, "is required")
    elif not CLIENT_ID.fullmatch(value):
        raise invalid(field, f"must match {CLIENT_ID.pattern}")


def check_labels(labels: Mapping[str, str]) -> None:
    if len(labels) > MAX_LABELS:
        raise too_large("labels", len(labels), MAX_LABELS, "entries")
    for name, value in labels.items():
        if not name:
            raise invalid("labels", "has an empty name")
        size = max(len(name.encode()), len(value.encode()))
        if size > MAX_LABEL_BYTES:
            raise too_large("labels", size, MAX_LABEL_BYTES, "bytes in one name or value")


def check_chat(request: v1.ChatRequest, limits: Limits) -> Ask:
    check_id("session_id", request.session_id)
    check_id("request_id", request.request_id)
    check_id("agent", request.agent)
    text = request.message
    _check_size("message", text, limits.max_message_bytes)
    has_message = bool(text.strip() or request.attachments)
    if not (has_message or request.answers):
        raise invalid("message", "is empty")
    if request.after_seq and not request.request_id:
        raise invalid("after_seq", "needs the request_id of the turn to attach to")
    if request.on_disconnect not in _ON_DISCONNECT:
        raise invalid("on_disconnect", f"has the unknown value {request.on_disconnect}")
    if request.on_busy not in _ON_BUSY:
        raise invalid("on_busy", f"has the unknown value {request.on_busy}")
    if request.thinking not in _THINKING:
        raise invalid("thinking", f"has the unknown value {request.thinking}")
    if request.labels:
        check_labels(request.labels)
    attachments = _attachments(request.attachments) if request.attachments else ()
    ask = read_settings(request)
    ask.message = UserMessage(text, attachments) if has_message else None
    if request.history:
        ask.history = [_history_message(at, item) for at, item in enumerate(request.history)]
    return ask


def read_settings(request: v1.ChatRequest) -> Ask:
    return Ask(
        None,
        [],
        _THINKING[request.thinking],
        _schema("output_schema_json", schema) if (schema := request.output_schema_json) else None,
        _client_tools(request.client_tools) if request.client_tools else {},
    )


def _check_size(field: str, text: str, limit: int) -> None:
    if (size := len(text.encode())) > limit:
        raise too_large(field, size, limit)


def _history_message(position: int, item: v1.HistoryMessage) -> Message:
    if item.role not in (v1.ROLE_USER, v1.ROLE_ASSISTANT):
        raise invalid(f"history[{position}].role", "must be ROLE_USER or ROLE_ASSISTANT")
    if not item.text.strip():
        raise invalid(f"history[{position}].text", "is empty")
    return UserMessage(item.text) if item.role == v1.ROLE_USER else AssistantMessage(item.text)


def _attachments(items: Sequence[v1.Attachment]) -> tuple[Attachment, ...]:
    if len(items) > MAX_ATTACHMENTS:
        raise too_large("attachments", len(items), MAX_ATTACHMENTS, "entries")
    return tuple(_attachment(at, item) for at, item in enumerate(items))


def _attachment(position: int, item: v1.Attachment) -> Attachment:
    field = f"attachments[{position}]"
    attachment = Attachment(item.media_type, item.name, item.data, item.url)
    if attachment.media_type not in MEDIA_TYPES:
        raise invalid(f"{field}.media_type", f"must be one of {', '.join(MEDIA_TYPES)}")
    _check_size(f"{field}.name", attachment.name, MAX_NAME_BYTES)
    if not (attachment.data or attachment.url):
        raise invalid(field, "needs data or a url")
    if attachment.url and not _WEB_URL.fullmatch(attachment.url):
        raise invalid(f"{field}.url", "must be an http or https address")
    return attachment


def _schema(field: str, schema_json: str) -> OutputSchema:
    _check_size(field, schema_json, MAX_SCHEMA_BYTES)
    try:
        return OutputSchema.of_json(schema_json)
    except ValueError as error:
        raise invalid(field, f"is not a usable JSON Schema: {str(error)[:300]}") from None


def _client_tools(items: Sequence[v1.ClientTool]) -> dict[str, ClientTool]:
    if len(items) > MAX_CLIENT_TOOLS:
        raise too_large("client_tools", len(items), MAX_CLIENT_TOOLS, "entries")
    tools: dict[str, ClientTool] = {}
    for position, item in enumerate(items):
        field = f"client_tools[{position}]"
        if not TOOL_NAME.fullmatch(item.name):
            raise invalid(f"{field}.name", f"must match {TOOL_NAME.pattern}")
        if item.name in tools:
            raise invalid(f"{field}.name", f"repeats {item.name}")
        parameters = _schema(f"{field}.parameters_json", item.parameters_json or _NO_PARAMETERS)
        if parameters.schema.get("type") != "object":
            raise invalid(f"{field}.parameters_json", 'must have the type "object"')
        spec = ToolSpec(item.name, item.description, parameters.schema)
        tools[item.name] = ClientTool(spec, parameters)
    return tools
