"""What telemetry is told about a turn. With none set up, nothing here is called."""

from typing import TYPE_CHECKING, Protocol

from turnwire import v1

if TYPE_CHECKING:
    from turnwire.agents.run import Run
    from turnwire.agents.stream import Stream
    from turnwire.agents.tools.execution import Execution


class TurnObserver(Protocol):
    """Its methods run on the event loop, and must neither raise nor change the turn."""

    def enter(self, call_id: str) -> None:
        """Runs in the context of a tool's task or, with no `call_id`, of the turn's."""

    def stream_ended(self, stream: "Stream", call: v1.ModelCall | None) -> None:
        """There is no `call` if an agent's own code wrote the stream."""

    def tool_began(self, execution: "Execution") -> None: ...

    def tool_ended(self, execution: "Execution") -> None:
        """It comes once for each call that began, and before `turn_ended`."""

    def turn_ended(self, outcome: v1.Outcome) -> None:
        """The outcome is empty if the turn was left open, for another server to go on with."""


class Observer(Protocol):
    def turn_began(self, run: "Run") -> TurnObserver: ...
