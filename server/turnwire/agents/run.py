"""The state that a turn's producers share, and the one way in which the turn ends."""

import asyncio
import logging
import traceback
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from turnwire import v1
from turnwire.agents.context import TurnContext
from turnwire.agents.output import OutputSchema
from turnwire.agents.record import Conversation, ModelCallBegan, write_note
from turnwire.agents.roster import ServedAgent
from turnwire.agents.stream import ModelStream
from turnwire.events import kinds
from turnwire.events.closing import close_turn, total_usage
from turnwire.events.queue import EventQueue
from turnwire.limits import Limits
from turnwire.models.base import Thinking
from turnwire.models.messages import AssistantMessage
from turnwire.scrubbing import Secrets, present_error

logger = logging.getLogger("turnwire")


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Run:
    served: ServedAgent
    queue: EventQueue
    conversation: Conversation
    secrets: Secrets
    limits: Limits
    context: TurnContext
    thinking: Thinking | None
    output: OutputSchema | None
    admitted: asyncio.Future[None]
    """Resolves when the user's message is durable."""
    server_tasks: set[asyncio.Task[None]]
    model_position: int = 0
    """Which of the agent's models is in use."""
    _tasks: list[asyncio.Task[None]] = field(default_factory=list)
    _usages: list[v1.Usage] = field(default_factory=list)
    _stream: ModelStream | None = None
    _blocks_ended: bool = False
    _request_bytes: int = 0

    def __post_init__(self) -> None:
        self._request_bytes = self.queue.content_bytes

    def spawn(self, producer: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts a producer, which is cancelled when the turn ends."""
        task = asyncio.create_task(producer)
        self._tasks.append(task)
        self.server_tasks.add(task)
        task.add_done_callback(self.server_tasks.discard)
        return task

    def check_output_limit(self) -> None:
        if self.queue.content_bytes - self._request_bytes > self.limits.max_output_bytes:
            message = f"The turn wrote more than {self.limits.max_output_bytes} bytes."
            self.fail(self.error(v1.TURN_ERROR_REASON_OUTPUT_LIMIT, message))

    async def room(self) -> None:
        """Waits until the queue can take more."""
        self.check_output_limit()
        if self.queue.closed:
            raise asyncio.CancelledError
        await self.queue.room()

    def begin_stream(self, model: str, *, shown: bool) -> ModelStream:
        """Opens a stream, or goes on with one whose last attempt failed before it wrote."""
        if self._stream is None:
            self._stream = ModelStream(self.queue, self.secrets, self.room, shown=shown)
            self._blocks_ended = False
            self.queue.order.open_stream(self._stream.id)
        if self._stream.model != model:
            self._stream.model = model
            write_note(self.queue, ModelCallBegan(self._stream.id, model))
        return self._stream

    def has_said(self) -> bool:
        """Whether the open stream has shown the user any text."""
        return self._stream is not None and self._stream.shown and bool(self._stream.said())

    def end_blocks(self, *, whole: bool) -> None:
        if self._stream is not None and not self._blocks_ended:
            self._blocks_ended = True
            self._stream.end_blocks(whole=whole)

    def end_stream(
        self,
        finish: v1.FinishReason.ValueType,
        error: v1.TurnError | None = None,
        *,
        discarded: bool = False,
    ) -> None:
        if (stream := self._stream) is None:
            return
        self.end_blocks(whole=False)
        self._stream = None
        if (usage := stream.usage_message()) is not None:
            self._usages.append(usage)
        call = v1.ModelCall(
            model=stream.model, finish_reason=finish, usage=usage, discarded=discarded, error=error
        )
        self.queue.put(kinds.MODEL_CALL_END, stream_id=stream.id, model_call=call)

    def save_credentials(self) -> None:
        self.queue.put_credentials(self.secrets.take_learned())

    def error(
        self, reason: v1.TurnErrorReason.ValueType, message: str, *, retryable: bool = False
    ) -> v1.TurnError:
        shown = present_error(message, self.secrets, self.limits.max_tool_result_chars).summary
        return v1.TurnError(reason=reason, message=shown or "", retryable=retryable)

    def log_exception(self, what: str, error: BaseException) -> None:
        details = self.secrets.scrub("".join(traceback.format_exception(error)).rstrip())
        queue = self.queue
        logger.error("%s in %s of %s:\n%s", what, queue.turn_id, queue.session_id, details)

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
        if (stream := self._stream) is not None:
            self.end_stream(v1.FINISH_REASON_ERROR if error else v1.FINISH_REASON_CANCELLED, error)
            if stream.shown and (text := stream.said()):
                self.conversation.add(AssistantMessage(text))
        self.save_credentials()
        usage = total_usage(self._usages)
        outcome = v1.Outcome(reason=reason, error=error, usage=usage, output_json=output_json)
        close_turn(self.queue, outcome)
        for task in self._tasks:
            task.cancel()
        self._tasks.clear()
