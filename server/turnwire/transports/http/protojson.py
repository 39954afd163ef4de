"""ProtoJSON, in and out.

`json_format` takes longer to print a delta than the rest of the server takes to make it, so the
output is made here, from a table that is read off the descriptors once.
"""

import asyncio
import base64
import string
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from turnwire.turns.refusals import invalid

M = TypeVar("M", bound=Message)
Convert = Callable[[Any], object]

# Larger messages are converted in a thread, so that running turns are not held up.
LARGE_BYTES = 64 * 1024
_PROBLEM_CHARS = 400
_BASE64 = (string.ascii_letters + string.digits + "+/-_" + string.whitespace).encode()
_AS_THEY_ARE = {
    FieldDescriptor.TYPE_STRING,
    FieldDescriptor.TYPE_BOOL,
    FieldDescriptor.TYPE_INT32,
    FieldDescriptor.TYPE_UINT32,
}

dump = msgspec.json.Encoder().encode


def to_dict(message: Message) -> dict[str, object]:
    """Equal to `json_format.MessageToDict`."""
    members = {}
    for field, value in message.ListFields():
        name, convert = _FIELDS[field]
        members[name] = value if convert is None else convert(value)
    return members


async def encode(message: Message) -> bytes:
    large = message.ByteSize() > LARGE_BYTES
    return dump(await asyncio.to_thread(to_dict, message) if large else to_dict(message))


async def decode(message_type: type[M], text: bytes) -> M:
    """Raises a `Refusal` that names what is wrong. No text at all is the empty message."""
    if len(text) > LARGE_BYTES:
        return await asyncio.to_thread(_decode, message_type, text)
    return _decode(message_type, text)


def from_dict(message_type: type[M], members: dict[str, Any]) -> M:
    try:
        message = json_format.ParseDict(members, message_type())
    except json_format.ParseError as error:
        problem = " ".join(str(error)[:_PROBLEM_CHARS].split())
        raise invalid("request", f"is not a {message_type.__name__}: {problem}") from None
    # The parser skips what is not base64, and so would turn a `data:` URL into a broken file.
    for index, attachment in enumerate(members.get("attachments") or ()):
        data = attachment.get("data") if isinstance(attachment, dict) else None
        if isinstance(data, str) and data.encode().rstrip(b"= \r\n").translate(None, _BASE64):
            raise invalid(f"attachments[{index}].data", "must be base64, with no `data:` prefix")
    return message


def _decode(message_type: type[M], text: bytes) -> M:
    try:
        members = msgspec.json.decode(text.removeprefix(b"\xef\xbb\xbf") or b"{}", type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise invalid("request", f"is not a JSON object in UTF-8: {error}") from None
    return from_dict(message_type, members)


class _Fields(dict[FieldDescriptor, tuple[str, Convert | None]]):
    """Each field's JSON name, and what its value needs, if anything."""

    def __missing__(self, field: FieldDescriptor) -> tuple[str, Convert | None]:
        if field.message_type and field.message_type.GetOptions().map_entry:
            convert: Convert | None = dict  # The contract's maps all hold strings.
        elif field.is_repeated:
            convert = partial(_convert_each, _converter(field) or (lambda value: value))
        else:
            convert = _converter(field)
        self[field] = field.json_name, convert
        return self[field]


_FIELDS = _Fields()


def _converter(field: FieldDescriptor) -> Convert | None:
    if field.type in _AS_THEY_ARE:
        return None
    if field.type == field.TYPE_BYTES:
        return lambda data: base64.b64encode(data).decode()
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number, number)
    if field.message_type:
        return Timestamp.ToJsonString if field.message_type is Timestamp.DESCRIPTOR else to_dict
    raise TypeError(f"{field.full_name} has a type that has no JSON form here")


def _convert_each(convert: Convert, values: Any) -> list[object]:
    return [convert(value) for value in values]
