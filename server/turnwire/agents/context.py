"""What an agent's own code is given, and the error that it raises on purpose."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from turnwire.caller import Caller


class ToolError(Exception):
    """A failure that the user may read: its text becomes the call's `error_summary`."""


@dataclass(frozen=True, slots=True)
class TurnContext:
    """Given to instructions that are a function, to guardrails and to approval predicates."""

    caller: Caller
    """Who sent the request, as the server verified it. `context` cannot forge this."""
    session_id: str
    turn_id: str
    context: Mapping[str, str] = field(repr=False)
    """The request's `context`. It is never served."""


class Reporter(Protocol):
    def progress(self, text: str) -> Awaitable[None]: ...

    def card(self, name: str, data: object, reveal_secrets: bool) -> Awaitable[None]: ...

    def end_turn(self) -> None: ...


@dataclass(frozen=True, slots=True)
class ToolContext(TurnContext):
    """Given to a tool that has a parameter of this type. The model does not see the parameter.

    An async tool awaits `progress` and `card`; a sync tool only calls them.
    """

    call_id: str
    """The `id` of the call's events. It is never used again, so it suits an idempotency key."""
    _reporter: Reporter = field(repr=False)

    def progress(self, text: str) -> Awaitable[None]:
        """Tells the client how the work is going."""
        return self._reporter.progress(text)

    def card(self, name: str, data: object, *, reveal_secrets: bool = False) -> Awaitable[None]:
        """Sends the client data to draw. The model does not see it."""
        return self._reporter.card(name, data, reveal_secrets)

    def end_turn(self) -> None:
        """Ends the turn once this round's tools have finished, with no further model call."""
        self._reporter.end_turn()
