"""What the agent loop asks of a model, and what a model gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from turnwire.models.messages import Message, ProviderState

Thinking = Literal["off", "low", "medium", "high"]
Finish = Literal["stop", "length", "refused"]
FailureReason = Literal["key", "quota", "rate", "overload", "context", "bad_request", "connection"]


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: Mapping[str, Any]


class ModelRequest(Struct, frozen=True, kw_only=True):
    messages: Sequence[Message]
    """Each call in them is directly followed by its one result, in the order of the calls."""
    instructions: str = ""
    tools: Sequence[ToolSpec] = ()
    thinking: Thinking | None = None
    output_schema: Mapping[str, Any] | None = None
    """Asks for a final answer that is JSON of this schema. The caller validates it."""
    must_answer: bool = False
    """An answer missed the schema. Where a provider cannot have both, it outranks the tools."""
    silence_timeout: float = 300.0


class Usage(Struct, frozen=True, kw_only=True):
    """Input includes cached tokens, and output includes reasoning. Unknown is None."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_write_tokens: int | None = None


class Completion(Struct, frozen=True):
    """How a reply ended. Whether tools are wanted follows from its calls, not from `finish`."""

    finish: Finish = "stop"
    state: ProviderState | None = None


class Reply(Protocol):
    """Takes a reply as it arrives. Pieces may be empty, or hold half of a surrogate pair."""

    usage: Usage | None
    """Set it whenever more is known, so that a cancelled call still reports it."""

    def text(self, piece: str) -> None: ...

    def thinking(self, piece: str) -> None: ...

    def open_call(self, name: str, provider_id: str = "") -> int:
        """Starts a tool call, and gives its position among this reply's calls."""

    def arguments(self, call: int, piece: str) -> None: ...

    @property
    def full(self) -> bool:
        """Whether `drain` has anything to do."""

    async def drain(self) -> None:
        """Waits until there is room for more. Await it after each read from the network."""

    def when_wanted(self, write: Callable[[], None]) -> None:
        """Calls `write`, which must not raise, as late as it can without delaying what it writes.

        An adapter that leaves its input unread until then handles many tokens at a time.
        """


class ModelError(Exception):
    """A call failed. The caller scrubs the message, and decides whether to call again."""

    def __init__(
        self,
        reason: FailureReason,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.reason: FailureReason = reason
        self.retryable = retryable
        self.retry_after = retry_after

    @property
    def blames_request(self) -> bool:
        """Whether the fault is in what was sent, so that sending it again cannot help."""
        return self.reason in ("bad_request", "context")


class UnsupportedError(ModelError):
    """The provider cannot do what the named field of a `ChatRequest` asks."""

    def __init__(
        self, field: Literal["attachments", "thinking", "output_schema_json"], message: str
    ) -> None:
        super().__init__("bad_request", message)
        self.field = field
        self.model = ""
        """Filled in by whoever asked."""


class Model(ABC):
    """One model at one provider. Many turns call it at once."""

    name: str
    """What events call it, such as `openrouter:vendor/name`."""

    @property
    def keys(self) -> Sequence[str]:
        """The credentials that it holds, which the server keeps out of all that it writes."""
        return ()

    async def start(self) -> None:  # noqa: B027
        """Gets ready, before the server listens. Raises `SetupError` if it cannot."""

    async def aclose(self) -> None:  # noqa: B027
        """Releases what `start` took."""

    def check(self, request: ModelRequest) -> None:  # noqa: B027
        """Raises `UnsupportedError`, with no I/O, if the provider cannot do what is asked."""

    @abstractmethod
    async def stream(self, request: ModelRequest, reply: Reply) -> Completion:
        """Makes one attempt. Raises `ModelError` if it fails, and hangs up at once if cancelled."""
