"""One tool call, from its TOOL_EXECUTION_START to its TOOL_EXECUTION_END."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import partial
from typing import Any, Literal

from turnwire import v1
from turnwire.agents.context import ToolContext, ToolError
from turnwire.agents.conversation import Conversation
from turnwire.agents.endings import Paused
from turnwire.agents.scope import Scope
from turnwire.agents.stream import shown_name
from turnwire.agents.tools.threads import in_spare_thread, is_small
from turnwire.events import kinds
from turnwire.events.closing import Why, close_open
from turnwire.events.kinds import Kind
from turnwire.models.messages import ToolCall, ToolResult
from turnwire.scrubbing import Presented, SummaryPolicy, present_error, present_result

_SUB_AGENT_STOPPED = Why(
    "Not run: its agent was stopped first.", "Its agent was stopped, so the outcome is unknown."
)

ToolOutcome = Literal["done", "error", "timeout", "cancelled", "paused"]


class _Later:
    """An awaitable that does no harm if it is never awaited."""

    def __init__(self, wait: Callable[[], Coroutine[Any, Any, None]] | None) -> None:
        self._wait = wait

    def __await__(self) -> Generator[Any, None, None]:
        if self._wait is not None:
            yield from self._wait().__await__()


class Execution:
    """Only the first `succeed` or `fail` counts, and all that is reported after it is dropped."""

    def __init__(
        self, scope: Scope, stream_id: str, call: ToolCall, state: bytes | None = None
    ) -> None:
        """With a `state`, the call began in an earlier turn and paused with it."""
        scope.check_running()
        self.scope = scope
        self.stream_id = stream_id
        self.call = call
        self.state = state
        self.name = shown_name(scope, call)
        self.ends_turn = False
        self.began = time.monotonic()
        self.outcome: ToolOutcome = "cancelled"
        """How it ended. A call that is closed from outside is never told, hence this default."""
        self.summary: str | None = None
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._child: Scope | None = None
        self._task: asyncio.Task[None] | None = None
        self.result: asyncio.Future[ToolResult | Paused] = self._loop.create_future()
        if state is None:
            self._put(kinds.TOOL_EXECUTION_START, phase=v1.TOOL_PHASE_RUNNING)
        for observer in scope.run.observers:
            scope.run.observed_tools[self] = None
            observer.tool_began(self)

    @property
    def started(self) -> bool:
        return self._task is not None

    @property
    def over(self) -> bool:
        return self.result.done() or self.scope.producers.stopped

    def context(self) -> ToolContext:
        turn = self.scope.run.context
        fields = (getattr(turn, name) for name in turn.__match_args__)
        return ToolContext(*fields, call_id=self.call.id, _reporter=self)  # type: ignore[misc]

    def start(
        self, invoke: Callable[[], Awaitable[object]], timeout: float | None, policy: SummaryPolicy
    ) -> None:
        """Runs the tool in a task. One that ignores its timeout cannot delay the `result`."""
        self._task = self.scope.producers.spawn(self._execute(invoke, timeout, policy))

    def abandon(
        self,
        why: str = "The call was cancelled, so its outcome is unknown.",
        outcome: ToolOutcome = "cancelled",
    ) -> None:
        """Fails the call and cancels its tool, unless it is over."""
        if not self.over:
            self.fail(why, outcome)
            if self._task is not None:
                self.scope.producers.cancel(self._task)

    async def succeed(self, value: object, policy: SummaryPolicy) -> None:
        if not self.over:
            run = self.scope.run
            limit = run.limits.max_tool_result_chars
            present = partial(present_result, value, run.secrets, policy, limit)
            self._finish(present() if is_small(value) else await in_spare_thread(present), "done")

    def fail(self, error: BaseException | str, outcome: ToolOutcome = "error") -> None:
        """Text and a `ToolError` are quoted to the client. Any other error is logged."""
        if self.over:
            return
        run = self.scope.run
        if not isinstance(error, ToolError | str):
            run.log_exception(f"the tool {self.name} failed", error)
        limit, deliberate = run.limits.max_tool_result_chars, isinstance(error, ToolError)
        self._finish(present_error(error, run.secrets, limit, deliberate=deliberate), outcome)

    def open_child(self, conversation: Conversation) -> Scope:
        """The scope for a sub-agent, whose events lie inside this execution."""
        self._child = self.scope.child(self.call.id, conversation)
        return self._child

    def close_child(self, why: Why) -> None:
        if self._child is not None:
            self._child.producers.stop()
            self._child = None
        close_open(self.scope.run.queue, why, within=self.call.id)

    def progress(self, text: str) -> Awaitable[None]:
        scope = self.scope
        text = scope.within_limit("A progress message", str(text))
        text = scope.within_limit("A progress message", scope.run.secrets.scrub(text))
        return self._report(kinds.TOOL_EXECUTION_UPDATE, phase=v1.TOOL_PHASE_RUNNING, delta=text)

    def card(self, name: str, data: object, reveal_secrets: bool) -> Awaitable[None]:
        card = self.scope.make_card(name, data, reveal_secrets=reveal_secrets)
        return self._report(kinds.CARD, card=card)

    def end_turn(self) -> None:
        if not self.over:
            self.ends_turn = True

    async def _execute(
        self, invoke: Callable[[], Awaitable[object]], timeout: float | None, policy: SummaryPolicy
    ) -> None:
        run, timer = self.scope.run, None
        assert self._task is not None
        run.enter(self._task, self.name, self.call.id)
        if timeout is not None:
            why = f"The tool timed out after {timeout:g} s, so its outcome is unknown."
            timer = self._loop.call_later(timeout, self.abandon, why, "timeout")
        try:
            try:
                value = await invoke()
            finally:
                if timer is not None:
                    timer.cancel()
            if not isinstance(value, Paused):
                await self.succeed(value, policy)
            elif not self.over:
                if self._child is not None:
                    self._child.producers.stop()
                self.outcome = "paused"
                self.result.set_result(value)
        # Nothing that a tool raises may stop the server, SystemExit included.
        except BaseException as error:
            self.fail(error)
        run.observe_tool_end(self)

    def _finish(self, presented: Presented, outcome: ToolOutcome) -> None:
        if self.over:
            return
        self.outcome, self.summary, failed = outcome, presented.summary, outcome != "done"
        if self._child is not None or self.state is not None:
            self.close_child(_SUB_AGENT_STOPPED)
        end = kinds.TOOL_EXECUTION_END
        if failed:
            self._put(end, phase=v1.TOOL_PHASE_ERROR, error_summary=presented.summary)
        else:
            self._put(end, phase=v1.TOOL_PHASE_DONE, result_summary=presented.summary)
        result = ToolResult(self.call.id, presented.for_model, failed)
        self.scope.conversation.add(result)
        self.result.set_result(result)
        self.scope.run.observe_tool_end(self)

    def _report(self, kind: Kind, **fields: Any) -> Awaitable[None]:
        def put() -> None:
            if not self.over:
                self._put(kind, **fields)
                self.scope.run.check_output_limit()

        async def put_and_wait() -> None:
            put()
            await self._wait_for_room()

        if threading.get_ident() == self._loop_thread:
            put()
            return _Later(self._wait_for_room)
        if not self.over:
            asyncio.run_coroutine_threadsafe(put_and_wait(), self._loop).result()
        return _Later(None)

    async def _wait_for_room(self) -> None:
        if self.over:
            # A tool that goes on reporting in a loop must not keep the event loop to itself.
            await asyncio.sleep(0)
        else:
            await self.scope.run.queue.room()

    def _put(self, kind: Kind, **fields: Any) -> None:
        self.scope.run.queue.put(
            kind,
            stream_id=self.stream_id,
            parent_id=self.scope.parent_id,
            id=self.call.id,
            tool="" if kind == kinds.CARD else self.name,
            **fields,
        )
        self.scope.run.save_credentials()
