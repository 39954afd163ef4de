"""Runs the tool calls of one reply, side by side."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import partial
from typing import Any

from turnwire import v1
from turnwire.agents.context import ToolContext, ToolError
from turnwire.agents.run import Run
from turnwire.agents.stream import ModelStream
from turnwire.agents.threads import in_own_thread
from turnwire.agents.tools import Tool
from turnwire.events import kinds
from turnwire.events.ids import CLIENT_ID
from turnwire.events.kinds import Kind
from turnwire.models.messages import ToolCall, ToolResult
from turnwire.scrubbing import Presented, present_error, present_result

_SMALL_RESULT_CHARS = 32 * 1024


async def run_tools(run: Run, stream: ModelStream, calls: list[ToolCall]) -> list["Execution"]:
    """Returns when each call has ended, which a tool that ignores its timeout cannot delay."""
    executions = [Execution(run, stream, call) for call in calls]
    await run.queue.committed()
    for execution in executions:
        execution.start()
    for execution in executions:
        await execution.result
    return executions


def _is_small(result: object) -> bool:
    """Whether a result can be scrubbed without holding up other turns."""
    budget, unseen = _SMALL_RESULT_CHARS, [result]
    while unseen:
        item = unseen.pop()
        if isinstance(item, str | bytes):
            budget -= len(item)
        elif isinstance(item, dict | list | tuple | set):
            budget -= 16 * len(item)
            if budget > 0:
                unseen += item.values() if isinstance(item, dict) else item
        elif isinstance(fields := getattr(item, "__dict__", None), dict):
            unseen.append(fields)
        if budget <= 0:
            return False
    return True


class _Later:
    """An awaitable that does no harm if it is never awaited."""

    def __init__(self, wait: Callable[[], Coroutine[Any, Any, None]] | None) -> None:
        self._wait = wait

    def __await__(self) -> Generator[Any, None, None]:
        if self._wait is not None:
            yield from self._wait().__await__()


class Execution:
    """One call, from its TOOL_EXECUTION_START to its _END. Output after that is dropped."""

    def __init__(self, run: Run, stream: ModelStream, call: ToolCall) -> None:
        self.call = call
        self.ends_turn = False
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self.result: asyncio.Future[ToolResult] = self._loop.create_future()
        self._run = run
        self._stream_id = stream.id
        self._name = stream.shown_name(call)
        self._tool = run.served.tools.get(call.name)
        self._put(kinds.TOOL_EXECUTION_START, phase=v1.TOOL_PHASE_RUNNING)

    def start(self) -> None:
        if self._tool is None:
            names = ", ".join(self._run.served.tools) or "none"
            self._fail(f"There is no tool named {self._name!r}. The tools are: {names}.")
        else:
            self._run.spawn(self._execute(self._tool))

    def progress(self, text: str) -> Awaitable[None]:
        text = self._within_limit("A progress message", str(text))
        text = self._within_limit("A progress message", self._run.secrets.scrub(text))
        return self._report(kinds.TOOL_EXECUTION_UPDATE, phase=v1.TOOL_PHASE_RUNNING, delta=text)

    def card(self, name: str, data: object, reveal_secrets: bool) -> Awaitable[None]:
        if not CLIENT_ID.fullmatch(name):
            raise ValueError(f"a card's name must match {CLIENT_ID.pattern}")
        secrets = self._run.secrets
        data_json = self._within_limit("A card", secrets.scrub_json(data, reveal=reveal_secrets))
        return self._report(kinds.CARD, card=v1.Card(name=secrets.scrub(name), data_json=data_json))

    def end_turn(self) -> None:
        if not self.result.done():
            self.ends_turn = True

    async def _execute(self, tool: Tool[..., Any]) -> None:
        run = self._run
        timeout = tool.timeout or run.limits.tool_timeout
        timer = self._loop.call_later(timeout, self._time_out, timeout, asyncio.current_task())
        try:
            value = await self._call(tool)
            timer.cancel()
            if not (self.result.done() or run.queue.closed):
                policy, limit = run.served.summary_policy(tool), run.limits.max_tool_result_chars
                present = partial(present_result, value, run.secrets, policy, limit)
                presented = present() if _is_small(value) else await in_own_thread(present)
                self._finish(presented, failed=False)
        # Nothing that a tool raises may stop the server, SystemExit included.
        except BaseException as error:
            if not (self.result.done() or run.queue.closed):
                if not isinstance(error, ToolError):
                    run.log_exception(f"the tool {self._name} failed", error)
                self._fail(error)
        finally:
            timer.cancel()

    async def _call(self, tool: Tool[..., Any]) -> object:
        turn = self._run.context
        context = ToolContext(turn.session_id, turn.turn_id, turn.context, self.call.id, self)
        arguments = tool.signature.bind(self.call.arguments.strip() or "{}", context)
        call = partial(tool.function, **arguments)
        value = call() if tool.is_async else await in_own_thread(call)
        return await value if inspect.isawaitable(value) else value

    def _time_out(self, timeout: float, task: asyncio.Task[None] | None) -> None:
        self._fail(f"The tool timed out after {timeout:g} s, so its outcome is unknown.")
        if task is not None:
            task.cancel()

    def _fail(self, error: BaseException | str) -> None:
        secrets, limit = self._run.secrets, self._run.limits.max_tool_result_chars
        deliberate = isinstance(error, ToolError)
        self._finish(present_error(error, secrets, limit, deliberate=deliberate), failed=True)

    def _finish(self, presented: Presented, *, failed: bool) -> None:
        if self.result.done():
            return
        result = ToolResult(self.call.id, presented.for_model, failed)
        self._run.conversation.add(result)
        end = kinds.TOOL_EXECUTION_END
        if failed:
            self._put(end, phase=v1.TOOL_PHASE_ERROR, error_summary=presented.summary)
        else:
            self._put(end, phase=v1.TOOL_PHASE_DONE, result_summary=presented.summary)
        self.result.set_result(result)

    def _within_limit(self, what: str, text: str) -> str:
        limit = self._run.limits.max_card_bytes
        if len(text) > limit or len(text.encode(errors="replace")) > limit:
            raise ToolError(f"{what} was larger than the limit of {limit} bytes.")
        return text

    def _report(self, kind: Kind, **fields: Any) -> Awaitable[None]:
        def put() -> None:
            if not self.result.done():
                self._put(kind, **fields)
                self._run.check_output_limit()

        async def put_and_wait() -> None:
            put()
            await self._wait_for_room()

        if threading.get_ident() == self._loop_thread:
            put()
            return _Later(self._wait_for_room)
        if not self.result.done():
            asyncio.run_coroutine_threadsafe(put_and_wait(), self._loop).result()
        return _Later(None)

    async def _wait_for_room(self) -> None:
        if self.result.done() or self._run.queue.closed:
            # A tool that goes on reporting in a loop must not keep the event loop to itself.
            await asyncio.sleep(0)
        else:
            await self._run.queue.room()

    def _put(self, kind: Kind, **fields: Any) -> None:
        self._run.save_credentials()
        tool = "" if kind == kinds.CARD else self._name
        self._run.queue.put(kind, stream_id=self._stream_id, id=self.call.id, tool=tool, **fields)
