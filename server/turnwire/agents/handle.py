"""The handle through which a function agent reads its turn and acts in it."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.agents.adopt import AnyAgent, as_agent
from turnwire.agents.calling import ModelCaller
from turnwire.agents.context import ToolError, TurnContext
from turnwire.agents.endings import Ending, Paused
from turnwire.agents.scope import Scope
from turnwire.agents.steps import Steps
from turnwire.agents.stream import Stream
from turnwire.agents.tools.base import BaseTool
from turnwire.agents.tools.execution import Execution
from turnwire.agents.tools.sub_agent import SubAgent
from turnwire.errors import SetupError
from turnwire.models.base import Model, ModelRequest
from turnwire.models.messages import AssistantMessage, Attachment, ToolCall, UserMessage
from turnwire.scrubbing import well_formed

T = TypeVar("T")
_StoredEnding = tuple[int, str, str, bytes | None]


class HandOffEnded(Exception):
    """The agent that had the turn did not complete it. Uncaught, this ends the turn as it did."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(v1.TurnEndReason.Name(ending.reason))
        self.ending = ending


class _PausedCall(Struct):
    stream_id: str
    call: ToolCall
    inner: bytes


class Turn:
    """Each task that writes to it has its own stream, so producers do not mix their words."""

    def __init__(self, scope: Scope, steps: Steps) -> None:
        self.message: str = steps.message.text
        self.attachments: tuple[Attachment, ...] = steps.message.attachments
        self.info: TurnContext = scope.run.context
        """The session's id and owner, and the turn's id."""
        self.context: Mapping[str, str] = self.info.context
        self.output_schema = scope.output.schema if scope.output else None
        """If the request has one, the last thing said must be JSON that matches it."""
        self.ending = Ending(text=steps.last_said)
        self._scope = scope
        self._steps = steps
        self._streams: dict[object, Stream] = {}
        self._closed = False
        self._handed_off = False

    @property
    def history(self) -> list[UserMessage | AssistantMessage]:
        """What was said before the message."""
        prompt = self._scope.conversation.prompt()
        said = [item for item in prompt if isinstance(item, UserMessage | AssistantMessage)]
        ours = [at for at, item in enumerate(said) if item == self._steps.message]
        # A graph may have edited it.
        ours = ours or [at for at, m in enumerate(said) if m is self._scope.conversation.request]
        return [item for item in said[: ours[-1] if ours else None] if item.text]

    async def say(self, text: str) -> None:
        """Adds to the answer."""
        if self._steps.is_new(text):
            self._stream().text(text)
            await self._scope.run.room()

    async def think(self, text: str) -> None:
        """Adds to the reasoning that the client is shown."""
        if self._steps.is_new(text):
            self._stream().thinking(text)
            await self._scope.run.room()

    async def card(self, name: str, data: object, *, reveal_secrets: bool = False) -> None:
        """Sends the client data to draw."""
        card = self._scope.make_card(name, data, reveal_secrets=reveal_secrets)
        if self._steps.is_new(name + card.data_json):
            await self._flush()
            self._scope.put_card(card)
            await self._scope.run.room()

    async def ask(self, model: str | Model, prompt: str, *, instructions: str = "") -> str:
        """Calls a model and gives its text, which the client is not shown. Raises `ModelError`."""
        run = self._scope.run

        async def step(state: bytes | None) -> str:
            resolved = run.resources.model(model)
            await self._start_resources()
            request = ModelRequest(
                messages=[UserMessage(well_formed(prompt))],
                instructions=well_formed(instructions),
                silence_timeout=run.limits.model_timeout,
            )
            return await ModelCaller(self._scope, [resolved]).ask(request)

        self._check_open()
        return await self._steps.once(
            f"ask {getattr(model, 'name', model)}", instructions + prompt, step
        )

    async def call(self, agent: AnyAgent, task: str, *, name: str = "agent") -> str:
        """Runs a sub-agent, as a tool call of that name. Raises `ToolError` if it fails."""
        scope = self._scope

        async def step(state: bytes | None) -> str | Paused:
            tool = SubAgent(agent, name=name).serve(scope.run.resources)
            await self._start_resources()
            if state is None:
                execution = await self._begin_call(name, task)
            else:
                paused = msgspec.msgpack.decode(state, type=_PausedCall)
                execution = Execution(scope, paused.stream_id, paused.call, paused.inner)
            try:
                await scope.run.queue.committed()
                tool.start(execution)
                result = await asyncio.shield(execution.result)
            finally:
                execution.abandon()
            if isinstance(result, Paused):
                paused = _PausedCall(execution.stream_id, execution.call, result.state)
                return Paused(result.questions, msgspec.msgpack.encode(paused))
            if result.is_error:
                raise ToolError(result.content)
            return result.content

        await self._flush()
        return await self._steps.once(f"call {name} {_identity(agent)}", task, step)

    async def hand_off(self, agent: AnyAgent) -> str:
        """Lets another agent answer the user, with the whole conversation, and gives its text."""

        async def step(state: bytes | None) -> str | Paused:
            served = as_agent(agent).serve(self._scope.run.resources)
            await self._start_resources()
            ending = await served.run(self._scope, state)
            if isinstance(ending, Paused):
                return ending
            error = ending.error.SerializeToString() if ending.error else None
            return msgspec.json.encode(
                (ending.reason, ending.text, ending.output_json, error)
            ).decode()

        await self._flush()
        if self._handed_off:
            raise SetupError("agents cannot share the turn: run them side by side with turn.call")
        self._handed_off = True
        try:
            stored = await self._steps.once(f"hand off {_identity(agent)}", "", step)
        finally:
            self._handed_off = False
        reason, text, output_json, error = msgspec.json.decode(stored, type=_StoredEnding)
        failure = None if error is None else v1.TurnError.FromString(error)
        ending = Ending(v1.TurnEndReason.ValueType(reason), text, output_json, failure)
        if reason != v1.TURN_END_REASON_COMPLETED:
            raise HandOffEnded(ending)
        self.ending = ending
        return text

    async def gather(self, *producers: Coroutine[Any, Any, T]) -> list[T]:
        """Runs coroutines side by side. If one fails, the rest are cancelled."""

        place = self._steps.next_place()

        async def produce(position: int, producer: Coroutine[Any, Any, T]) -> T:
            self._steps.enter(f"{place}.{position}")
            try:
                result = await producer
            except BaseException:
                # At a pause, what it has said is still to be passed and kept.
                if not self._closed and (stream := self._streams.pop(asyncio.current_task(), None)):
                    stream.cut(None)
                raise
            await self._flush()
            return result

        await self._flush()
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(produce(*item)) for item in enumerate(producers)]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [task.result() for task in tasks]

    def close(self) -> None:
        self._closed = True

    async def flush_all(self) -> None:
        while self._streams:
            await self._finish(self._streams.pop(next(iter(self._streams))))

    def _check_open(self) -> None:
        if self._closed:
            raise asyncio.CancelledError
        self._scope.check_running()

    def _stream(self) -> Stream:
        self._check_open()
        task = asyncio.current_task()
        if task not in self._streams:
            self._streams[task] = Stream(self._scope, None)
        return self._streams[task]

    async def _flush(self) -> None:
        self._check_open()
        if stream := self._streams.pop(asyncio.current_task(), None):
            await self._finish(stream)

    async def _finish(self, stream: Stream) -> None:
        await stream.complete()
        stream.end()
        if text := stream.said():
            self._scope.conversation.add_remark(text)
            self.ending = Ending(text=text)

    async def _begin_call(self, name: str, task: str) -> Execution:
        scope, arguments = self._scope, {"task": well_formed(task)}
        await scope.guard(scope.guardrails.tool, name, arguments)
        stream = Stream(scope, None)
        stream.arguments(stream.open_call(name), msgspec.json.encode(arguments).decode())
        await stream.complete()
        stream.end()
        return Execution(scope, stream.id, stream.calls()[0])

    async def _start_resources(self) -> None:
        run = self._scope.run
        await run.resources.start()
        run.secrets.add_own_keys(run.resources.own_keys)


def _identity(agent: AnyAgent) -> str:
    """Enough to tell agents apart, and the same in every process."""
    agent = as_agent(agent)
    tools = [item.spec.name for item in getattr(agent, "tools", ()) if isinstance(item, BaseTool)]
    function = getattr(getattr(agent, "function", None), "__qualname__", "")
    return f"{type(agent).__name__} {function} {tools} {list(getattr(agent, 'routes', ()))}"
