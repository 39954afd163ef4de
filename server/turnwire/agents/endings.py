"""How an agent's work in a turn can end, or be broken off."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.events.order import Unfinished

T = TypeVar("T")


class Question(Struct, frozen=True):
    """An input request, with the ids of its event."""

    request: v1.InputRequest
    parent_id: str
    stream_id: str = ""
    call_id: str = ""


class Paused(Struct, frozen=True):
    questions: list[Question]
    state: bytes
    """All that the agent needs to go on, in a form of its own, which later versions must read."""
    takes_message: bool = True
    """Whether it can read a message that comes with the answers."""


class AgentChangedError(Exception):
    def __init__(self) -> None:
        super().__init__(
            "The agent has changed since it asked for these answers, so it cannot go on with them."
        )


def read_state(state: bytes, form: type[T]) -> T:
    """The state of a pause, which another kind of agent may have written before a restart."""
    try:
        return msgspec.msgpack.decode(state, type=form)
    except msgspec.ValidationError:
        raise AgentChangedError from None


class Ending(Struct, frozen=True):
    reason: v1.TurnEndReason.ValueType = v1.TURN_END_REASON_COMPLETED
    text: str = ""
    """The last thing that it said."""
    output_json: str = ""
    error: v1.TurnError | None = None


class Interruption(Struct, frozen=True):
    """Where a turn stood when its server stopped."""

    calls: list[Unfinished]
    """The agent's own that had not ended."""
    arguments: dict[str, str]
    """Theirs, as their events show them."""
    rounds: int
