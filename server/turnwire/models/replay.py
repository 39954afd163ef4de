"""Helps to send a conversation to a provider, whoever wrote its earlier replies."""

import re
import string
from base64 import b64encode
from hashlib import blake2b
from typing import Any

import msgspec

from turnwire.models.messages import AssistantMessage, Attachment, ProviderState, ToolCall
from turnwire.models.wire.codec import encode

_ALPHABET = string.ascii_letters + string.digits
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Author(msgspec.Struct, frozen=True):
    """One model at one address. It gets back the state that it made, and no other."""

    provider: str
    model: str

    def state(self, value: Any) -> ProviderState:
        return ProviderState(self.provider, self.model, encode(value))

    def state_in(self, message: AssistantMessage) -> Any:
        """The value that was given to `state`, or None if the message is not this author's."""
        state = message.state
        # The model counts too: behind one gateway, two models can be two vendors.
        if state and state.provider == self.provider and state.model == self.model:
            return msgspec.json.decode(state.data)
        return None


class CallIds(dict[str, str]):
    """Maps our call ids to ones that a provider accepts, the same way in every request."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def assign(self, call: ToolCall, keep: re.Pattern[str] | None) -> str:
        """Keeps the provider's id if it matches `keep`, since signed state can refer to it."""
        sent = call.provider_id
        if not (keep and keep.fullmatch(sent)):
            sent = _portable_id(call.id)
        while sent in self._taken:
            sent = _portable_id(call.id + sent)
        self._taken.add(sent)
        self[call.id] = sent
        return sent


def _portable_id(seed: str) -> str:
    """Nine letters or digits, which Mistral demands and every other provider accepts."""
    digest = blake2b(seed.encode(errors="replace"), digest_size=9).digest()
    return "".join([_ALPHABET[byte % len(_ALPHABET)] for byte in digest])


def portable_name(call: ToolCall) -> str:
    """A model can call a tool by a name that no provider would take back."""
    return _NOT_IN_A_NAME.sub("_", call.name[:64]) or "unnamed"


def is_pdf(file: Attachment) -> bool:
    return file.media_type == "application/pdf"


def pdf_name(file: Attachment) -> str:
    return file.name or "document.pdf"


def as_url(file: Attachment) -> str:
    return file.url or f"data:{file.media_type};base64,{b64encode(file.data).decode()}"
