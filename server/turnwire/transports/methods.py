"""The methods of `ChatService`, as its descriptor lists them."""

import re
from dataclasses import dataclass

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from turnwire.v1 import chat_pb2

_SERVICE = chat_pb2.DESCRIPTOR.services_by_name["ChatService"]
SERVICE_NAME: str = _SERVICE.full_name


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    request_type: type[Message]
    streams: bool
    attribute: str
    """The method of `Service` that answers it."""


METHODS = {
    method.name: Method(
        method.name,
        GetMessageClass(method.input_type),
        method.server_streaming,
        re.sub(r"\B(?=[A-Z])", "_", method.name).lower(),
    )
    for method in _SERVICE.methods
}
