"""A conversation in no provider's format.

These are stored as they are declared here: add fields with defaults, and rename none.
"""

from msgspec import Struct


class Attachment(Struct, frozen=True, omit_defaults=True):
    """An image or a PDF. It has either `data` or `url`."""

    media_type: str
    name: str = ""
    data: bytes = b""
    url: str = ""


class UserMessage(Struct, frozen=True, omit_defaults=True, tag="user"):
    text: str
    attachments: tuple[Attachment, ...] = ()
    is_answer: bool = False
    """A graph made it of the answer to an interrupt, so it begins no run."""


class ToolCall(Struct, frozen=True, omit_defaults=True):
    id: str
    """Ours: `call_` and 24 hex digits, never reused."""
    name: str
    """As the model wrote it, so possibly no tool's name."""
    arguments: str
    """In a conversation it is a JSON object's text: `{}` stands in for anything else."""
    provider_id: str = ""
    """The provider's own id, which can be empty, repeated, or illegal at other providers."""


class ProviderState(Struct, frozen=True):
    """What a provider wants back with its message, such as signed reasoning."""

    provider: str
    """Who made it. It goes back to them and to nobody else."""
    model: str
    data: bytes
    """Read only by the adapter that wrote it."""


class AssistantMessage(Struct, frozen=True, omit_defaults=True, tag="assistant"):
    """One reply. A reply that was cut off keeps its text, and has no calls and no state."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    state: ProviderState | None = None


class ToolResult(Struct, frozen=True, omit_defaults=True, tag="result"):
    call_id: str
    """The `id` of its `ToolCall`."""
    content: str
    is_error: bool = False


Message = UserMessage | AssistantMessage | ToolResult
