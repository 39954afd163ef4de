"""Converts between LangChain's messages and ours."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langgraph.types import Command, Overwrite

from turnwire.agents.loop.calls import parse_arguments
from turnwire.events.ids import new_id
from turnwire.models.messages import AssistantMessage, Attachment, Message, UserMessage

MESSAGES = "messages"
STRUCTURED = "structured_response"
_OURS = "message"

AUTHORED: WeakValueDictionary[int, BaseMessage] = WeakValueDictionary()
"""By `id()`, the message objects that a graph's own code made, and may return again and again.

LangGraph writes an id into such an object, so only identity tells it from a copy of an old message.
"""


def to_langchain(messages: Iterable[Message]) -> list[BaseMessage]:
    converted: list[BaseMessage] = []
    names: dict[str, str] = {}
    for message in messages:
        if isinstance(message, UserMessage):
            converted.append(HumanMessage(_content(message), id=new_id(_OURS)))
        elif isinstance(message, AssistantMessage):
            names.update((call.id, call.name) for call in message.calls)
            calls = [
                {"id": call.id, "name": call.name, "args": parse_arguments(call) or {}}
                for call in message.calls
            ]
            converted.append(AIMessage(message.text, tool_calls=calls, id=new_id(_OURS)))
        else:
            name = names[message.call_id]
            converted.append(tool_message(message.call_id, name, message.content, message.is_error))
    return converted


def is_ours(message: BaseMessage) -> bool:
    """Whether `to_langchain` made it."""
    return (message.id or "").startswith(f"{_OURS}_")


def tool_message(call_id: str, name: str, content: str, failed: bool) -> ToolMessage:
    status = "error" if failed else "success"
    return ToolMessage(content, tool_call_id=call_id, name=name, status=status, id=new_id(_OURS))


def calls_in(messages: Iterable[object]) -> list[tuple[str, str]]:
    """The id and the name of each tool call, whether or not its arguments could be parsed."""
    return [
        (call["id"] or "", call["name"] or "")
        for reply in messages
        if isinstance(reply, AIMessage)
        for call in (*reply.tool_calls, *reply.invalid_tool_calls)
    ]


def value_of(message: ToolMessage) -> object:
    content = message.content
    is_text = all(isinstance(block, dict) and block.get("type") == "text" for block in content)
    return str(message.text) if content and isinstance(content, list) and is_text else content


def messages_in(update: object) -> list[Any]:
    """What a state, or a node's update of it, has under `messages`, in whatever form."""
    update = _unwrapped(update)
    if isinstance(update, list | tuple):
        return [
            message
            for part in update
            for message in ([part] if isinstance(part, BaseMessage) else messages_in(part))
        ]
    value = _field(update, MESSAGES)
    if isinstance(value, tuple) and value and not isinstance(value[0], str):
        return list(value)
    return value if isinstance(value, list) else [] if value is None else [value]


def as_message(item: Any) -> BaseMessage | None:
    """What `add_messages` makes of an item of `messages`."""
    if isinstance(item, BaseMessage):
        return item
    try:
        return convert_to_messages([item])[0]
    except (ValueError, KeyError, NotImplementedError):
        return None


def structured_in(update: object) -> list[object]:
    """What a node's update has under `structured_response`."""
    update = _unwrapped(update)
    if isinstance(update, list | tuple):
        return [value for part in update for value in structured_in(part)]
    return [] if (value := _field(update, STRUCTURED)) is None else [value]


def _unwrapped(update: object) -> object:
    if isinstance(update, Command):
        return dict(update.update) if isinstance(update.update, list | tuple) else update.update
    return update


def _field(update: object, name: str) -> Any:
    value = update.get(name) if isinstance(update, Mapping) else getattr(update, name, None)
    return value.value if isinstance(value, Overwrite) else value


def pieces(message: BaseMessage) -> Iterator[tuple[bool, str]]:
    """Its prose in order, each piece with whether it is reasoning."""
    if extra := message.additional_kwargs:
        thought = extra.get("reasoning_content") or extra.get("reasoning")
        if isinstance(thought, str):
            yield True, thought
    content = message.content
    for block in [content] if isinstance(content, str) else content:
        match block:
            case str(text) | {"type": "text", "text": str(text)}:
                yield False, text
            case (
                {"type": "thinking", "thinking": str(text)}
                | {"type": "reasoning", "reasoning": str(text)}
                | {"type": "reasoning_content", "reasoning_content": {"text": str(text)}}
            ):
                yield True, text
            case {"type": "reasoning", "summary": list(parts)}:
                yield True, "".join(part.get("text", "") for part in parts)


def _content(message: UserMessage) -> str | list[str | dict[str, Any]]:
    if not message.attachments:
        return message.text
    text = [{"type": "text", "text": message.text}] if message.text else []
    return [*text, *map(_block, message.attachments)]


def _block(attachment: Attachment) -> dict[str, Any]:
    is_image = attachment.media_type.startswith("image/")
    block = {"type": "image" if is_image else "file", "mime_type": attachment.media_type}
    if attachment.name and not is_image:
        block["filename"] = attachment.name
    if attachment.url:
        return block | {"url": attachment.url}
    return block | {"base64": b64encode(attachment.data).decode()}
