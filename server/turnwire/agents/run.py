"""The state that all of a turn's agents share, and the one way in which the turn ends."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from turnwire import v1
from turnwire.agents.context import TurnContext
from turnwire.agents.conversation import Conversation
from turnwire.agents.endings import Ending
from turnwire.agents.observing import TurnObserver
from turnwire.agents.places import PLACE, TASK_PLACES, Place
from turnwire.agents.producers import Producers
from turnwire.agents.resources import Resources
from turnwire.events import kinds
from turnwire.events.closing import close_open, total_usage, why_for
from turnwire.events.pending import Remember
from turnwire.events.queue import EventQueue
from turnwire.limits import Limits
from turnwire.models.base import ModelError
from turnwire.models.messages import UserMessage
from turnwire.scrubbing import Secrets, present_error

if TYPE_CHECKING:
    from turnwire.agents.tools.execution import Execution

logger = logging.getLogger("turnwire")


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Run:
    queue: EventQueue
    conversation: Conversation
    producers: Producers
    secrets: Secrets
    limits: Limits
    context: TurnContext
    agent_name: str
    labels: Mapping[str, str]
    resources: Resources
    admitted: asyncio.Future[None]
    """Resolves when the user's message is durable."""
    take_steer: Callable[[], UserMessage | None]
    """Puts the USER_MESSAGE of the next message that waits to join the turn, and gives it."""
    answers: Mapping[str, v1.Answer] = field(default_factory=dict)
    """To the input requests of the turn before, by id."""
    usages: list[v1.Usage] = field(default_factory=list)
    free_bytes: int = 0
    """The part of the queue's content that the agent did not write."""
    observers: list[TurnObserver] = field(default_factory=list)
    observed_tools: dict["Execution", None] = field(default_factory=dict)
    """Those that the observers have seen begin, and not yet end."""

    def __post_init__(self) -> None:
        for observer in self.resources.observers:
            self.observers.append(observer.turn_began(self))
        self.producers.prepare_first_task(self.enter)

    def enter(self, task: asyncio.Task[None], tool: str = "", call_id: str = "") -> None:
        """Tells logs and spans what the task is doing. It must be called in the task's context."""
        place = TASK_PLACES[task] = Place(self.context.session_id, self.context.turn_id, tool)
        PLACE.set(place)
        for observer in self.observers:
            observer.enter(call_id)

    def observe_tool_end(self, execution: "Execution") -> None:
        if execution in self.observed_tools:
            del self.observed_tools[execution]
            for observer in self.observers:
                observer.tool_ended(execution)

    @property
    def wrote_too_much(self) -> bool:
        return self.queue.content_bytes - self.free_bytes > self.limits.max_output_bytes

    def check_output_limit(self) -> None:
        if self.wrote_too_much:
            message = f"The turn wrote more than {self.limits.max_output_bytes} bytes."
            self.fail(self.error(v1.TURN_ERROR_REASON_OUTPUT_LIMIT, message))

    async def room(self) -> None:
        """Waits until the queue can take more."""
        self.check_output_limit()
        if self.queue.closed:
            raise asyncio.CancelledError
        await self.queue.room()

    def save_credentials(self) -> None:
        if learned := self.secrets.take_learned():
            self.queue.put_effect(Remember(learned))

    def error(
        self, reason: v1.TurnErrorReason.ValueType, message: str, *, retryable: bool = False
    ) -> v1.TurnError:
        shown = present_error(message, self.secrets, self.limits.max_tool_result_chars).summary
        return v1.TurnError(reason=reason, message=shown or "", retryable=retryable)

    def model_error(self, error: ModelError) -> v1.TurnError:
        reason = v1.TurnErrorReason.Value(f"TURN_ERROR_REASON_{error.reason.upper()}")
        return self.error(reason, str(error), retryable=error.retryable)

    def agent_failure(self, message: str) -> Ending:
        error = self.error(v1.TURN_ERROR_REASON_AGENT, message)
        return Ending(v1.TURN_END_REASON_ERROR, error=error)

    def log_exception(self, what: str, error: BaseException) -> None:
        details = self.secrets.scrub("".join(traceback.format_exception(error)).rstrip())
        queue = self.queue
        ids = {"session_id": queue.session_id, "turn_id": queue.turn_id}
        logger.error(
            "%s in %s of %s:\n%s", what, queue.turn_id, queue.session_id, details, extra=ids
        )

    def abandon(self) -> None:
        """Stops the turn's work and leaves the turn open, for another server to go on with."""
        self.queue.abandon()
        self.producers.stop()
        self._observe_end(v1.Outcome())

    def fail(self, error: v1.TurnError) -> None:
        self.end(v1.TURN_END_REASON_ERROR, error=error)

    def end(
        self,
        reason: v1.TurnEndReason.ValueType,
        *,
        error: v1.TurnError | None = None,
        output_json: str = "",
    ) -> None:
        """Closes all that is open, without waiting for a producer. Only the first call counts."""
        if self.queue.closed:
            return
        self.producers.stop(error if reason == v1.TURN_END_REASON_ERROR else None)
        if reason != v1.TURN_END_REASON_INPUT_REQUIRED:
            self.conversation.add_failures(close_open(self.queue, why_for(reason)))
        self.save_credentials()
        usage = total_usage(self.usages)
        outcome = v1.Outcome(reason=reason, error=error, usage=usage, output_json=output_json)
        self.queue.put(kinds.TURN_END, outcome=outcome)
        self._observe_end(outcome)

    def _observe_end(self, outcome: v1.Outcome) -> None:
        while self.observed_tools:
            self.observe_tool_end(next(reversed(self.observed_tools)))
        while self.observers:
            self.observers.pop().turn_ended(outcome)
