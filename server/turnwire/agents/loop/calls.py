"""Runs the tool calls of one reply side by side, except those that must wait for the client."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.agents.context import ToolError
from turnwire.agents.endings import Interruption, Paused, Question
from turnwire.agents.output import InvalidOutputError
from turnwire.agents.scope import Scope
from turnwire.agents.stream import shown_name
from turnwire.agents.tools.base import BaseTool, arguments_of
from turnwire.agents.tools.execution import Execution
from turnwire.models.messages import ToolCall

_ENDED_BY_TOOL = "ended by a tool"
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Waiting(Struct, omit_defaults=True):
    """A call that a later turn finishes. It is stored: add fields, and rename none."""

    stream_id: str
    call: ToolCall
    on: Literal["approval", "client", "sub-agent"]
    state: bytes | None = None


class Asked(Struct, frozen=True):
    """A call, with its arguments if they are a JSON object."""

    call: ToolCall
    arguments: dict[str, Any] | None

    @classmethod
    def of(cls, call: ToolCall) -> Self:
        return cls(call, parse_arguments(call))

    def sendable(self) -> ToolCall:
        """Providers refuse a history in which a call's arguments are not a JSON object."""
        if self.arguments is None:
            return msgspec.structs.replace(self.call, arguments="{}")
        return self.call


class Round:
    def __init__(self, scope: Scope, tools: Mapping[str, BaseTool]) -> None:
        self.waiting: list[Waiting] = []
        self.questions: list[Question] = []
        self.results: list[str] = []
        self.ends_turn = False
        self._scope = scope
        self._tools = tools

    async def run(
        self, stream_id: str, calls: list[Asked], begun: Sequence[Execution] = ()
    ) -> None:
        scope = self._scope
        for asked in calls if scope.guardrails.tool else ():
            await scope.guard(scope.guardrails.tool, asked.call.name, asked.arguments or {})
        ready: list[tuple[ToolCall, Exception | None]] = []
        for asked in calls:
            try:
                if not await self._must_wait(stream_id, asked):
                    ready.append((asked.call, None))
            except Exception as error:
                ready.append((asked.call, error))
        executions = [Execution(scope, stream_id, call) for call, _ in ready]
        for execution, (_, problem) in zip(executions, ready, strict=True):
            if problem is not None:
                execution.fail(problem)
        await self._execute([*begun, *executions])

    async def take_over(self, cut: Interruption, recorded: Mapping[str, ToolCall]) -> None:
        """Finishes a round that another server began."""
        scope = self._scope
        self.ends_turn = scope.conversation.memos.get(_ENDED_BY_TOOL) == scope.run.context.turn_id
        stream_id, begun, not_begun = "", [], []
        for unfinished in cut.calls:
            stream_id, call = unfinished.stream_id, recorded[unfinished.id]
            if call.arguments == "{}":
                # The record has that in place of arguments that were not valid.
                call = msgspec.structs.replace(call, arguments=cut.arguments[call.id])
            if unfinished.state != "executing":
                not_begun.append(Asked.of(call))
                continue
            begun.append(execution := Execution(self._scope, stream_id, call, b""))
            if not ((tool := self._tools.get(call.name)) and tool.idempotent):
                execution.fail("The call was interrupted, so its outcome is unknown.")
        await self.run(stream_id, not_begun, begun)

    async def resume(self, waiting: list[Waiting]) -> None:
        scope = self._scope
        executions = [Execution(scope, item.stream_id, item.call, item.state) for item in waiting]
        for execution, item in zip(executions, waiting, strict=True):
            if item.on == "sub-agent":
                continue
            answer = scope.run.answers[item.call.id]
            if answer.HasField("result_json"):
                await execution.succeed(msgspec.json.decode(answer.result_json), scope.summaries)
            elif item.on == "client":
                execution.fail(answer.error.strip() or "The client's tool failed.")
            elif not answer.approved:
                execution.fail(f"Not run: the user declined. {answer.error}".strip())
        await self._execute(executions)

    async def _execute(self, executions: list[Execution]) -> None:
        try:
            await self._start_and_collect(executions)
        except asyncio.CancelledError:
            # A function can give up on the agent that it handed off to, while the turn goes on.
            for execution in executions:
                execution.abandon()
            raise

    async def _start_and_collect(self, executions: list[Execution]) -> None:
        if to_start := [execution for execution in executions if not execution.over]:
            await self._scope.run.queue.committed()
        for execution in to_start:
            if tool := self._tools.get(execution.call.name):
                tool.start(execution)
                if len(to_start) > 1:
                    execution.result.add_done_callback(partial(self._note_end_of_turn, execution))
            else:
                names = ", ".join([*self._tools, *self._scope.client_tools]) or "none"
                execution.fail(
                    f"There is no tool named {execution.name!r}. The tools are: {names}."
                )
        for execution in executions:
            result = await asyncio.shield(execution.result)
            self.ends_turn |= execution.ends_turn
            if isinstance(result, Paused):
                waiting = Waiting(execution.stream_id, execution.call, "sub-agent", result.state)
                self.waiting.append(waiting)
                self.questions += result.questions
            else:
                self.results.append(result.content)

    def _note_end_of_turn(self, execution: Execution, result: object) -> None:
        """For a server that takes the turn over while the round's other tools run."""
        if execution.ends_turn:
            self._scope.conversation.remember(_ENDED_BY_TOOL, self._scope.run.context.turn_id)

    async def _must_wait(self, stream_id: str, asked: Asked) -> bool:
        """Makes the call's input request if it needs one. Raises if the call cannot go on."""
        scope, run, call = self._scope, self._scope.run, asked.call
        tool, client_tool = self._tools.get(call.name), scope.client_tools.get(call.name)
        arguments = arguments_of(call)
        on: Literal["approval", "client"]
        if tool is not None and call.arguments.strip() and asked.arguments is None:
            # The tool's own validator may be more lenient than what the guardrails were shown.
            tool.parse(arguments)
            raise ToolError("Invalid arguments: they are not a JSON object.")
        if client_tool is not None:
            on, kind = "client", v1.INPUT_KIND_CLIENT_TOOL
            try:
                client_tool.parameters.validate_json(arguments)
            except InvalidOutputError as error:
                raise ToolError(f"Invalid arguments: {error}") from None
        elif tool is not None and tool.approval and await tool.needs_approval(call, run.context):
            on, kind = "approval", v1.INPUT_KIND_APPROVAL
        else:
            return False
        shown = scope.within_limit("An input request", run.secrets.redact_json(arguments))
        if on == "client" and shown != arguments:
            raise ToolError("Not sent: the arguments hold a credential that clients may not see.")
        name = shown_name(scope, call)
        request = v1.InputRequest(id=call.id, kind=kind, tool=name, arguments_json=shown)
        self.questions.append(Question(request, scope.parent_id, stream_id, call.id))
        self.waiting.append(Waiting(stream_id, call, on))
        return True


def parse_arguments(call: ToolCall) -> dict[str, Any] | None:
    try:
        return _decode_object(call.arguments)
    except (ValueError, RecursionError):
        return None
