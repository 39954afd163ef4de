"""Matches the tools that a graph runs with the calls that its models made."""

from dataclasses import dataclass
from typing import Any

import msgspec
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException
from langgraph.types import Command
from msgspec import Struct

from turnwire.agents.context import ToolError
from turnwire.agents.conversation import Conversation
from turnwire.agents.graph.messages import messages_in, value_of
from turnwire.agents.loop.calls import parse_arguments
from turnwire.agents.scope import Scope
from turnwire.agents.stream import Stream
from turnwire.agents.tools.execution import Execution
from turnwire.models.messages import ToolCall
from turnwire.scrubbing.json_text import is_json
from turnwire.scrubbing.serializing import to_json


class SavedCall(Struct):
    """Stored with a pause: add fields, and rename none."""

    stream_id: str
    call: ToolCall
    parent_id: str
    started: bool


@dataclass(slots=True, eq=False)
class OpenCall:
    """A call that the client has been shown, and that has not ended."""

    scope: Scope
    stream_id: str
    call: ToolCall
    execution: Execution | None = None
    running: bool = False
    _inside: Scope | None = None

    def begin(self) -> Execution:
        if self.execution is None:
            self.execution = Execution(self.scope, self.stream_id, self.call)
        return self.execution

    def inside(self) -> Scope:
        """Where the models and tools that its tool calls are shown."""
        if self._inside is None:
            self._inside = self.begin().open_child(Conversation(None))
        return self._inside


class Calls:
    def __init__(self, scope: Scope, saved: list[SavedCall]) -> None:
        self._scope = scope
        self._open: dict[str, OpenCall] = {}
        self._passed: list[tuple[str, dict[str, Any]]] = []
        for item in saved:
            parent = self._open.get(item.parent_id)
            call = OpenCall(parent.inside() if parent else scope, item.stream_id, item.call)
            if item.started:
                call.execution = Execution(call.scope, item.stream_id, item.call, b"")
            self._open[item.call.id] = call

    def save(self) -> list[SavedCall]:
        return [
            SavedCall(c.stream_id, c.call, c.scope.parent_id, c.execution is not None)
            for c in self._live()
        ]

    def expect(self, scope: Scope, stream: Stream) -> list[OpenCall]:
        """Takes the calls of a stream that has ended."""
        calls = [OpenCall(scope, stream.id, call) for call in stream.calls()]
        self._open.update((call.call.id, call) for call in calls)
        return calls

    async def guard_ahead(self, calls: list[ToolCall]) -> None:
        """A node may run a call as a plain function, which nothing could stop by then."""
        if guardrails := self._scope.guardrails.tool:
            for call in calls:
                arguments = parse_arguments(call) or {}
                await self._scope.guard(guardrails, call.name, arguments)
                self._passed.append((call.name, arguments))

    async def guard(self, name: str, arguments: dict[str, Any]) -> None:
        """Judges a tool's real arguments, unless they are those that have passed already."""
        if (name, arguments) in self._passed:
            self._passed.remove((name, arguments))
        elif guardrails := self._scope.guardrails.tool:
            await self._scope.guard(guardrails, name, arguments)

    def find(self, provider_id: str | None, name: str | None, arguments: object) -> OpenCall | None:
        """Ids may repeat, and a node may run a call's tool without passing its id on."""
        idle = [c for c in self._live() if not c.running and name in (None, c.call.name)]
        found = [c for c in idle if not provider_id or c.call.provider_id == provider_id]
        if provider_id and len(found) == 1:
            return found[0]
        alike = (c for c in found or idle if (parse_arguments(c.call) or {}) == arguments)
        return next(alike, found[0] if provider_id and found else None)

    async def announce(self, scope: Scope, name: str, arguments: object) -> OpenCall:
        """Shows a call that a node's own code makes."""
        stream = Stream(scope, None)
        stream.arguments(stream.open_call(name), to_json(arguments))
        await stream.complete()
        stream.end()
        return self.expect(scope, stream)[0]

    async def finish(self, call: OpenCall | None, output: object) -> None:
        """Takes what a tool returned. With no `call`, only its credentials are noted."""
        secrets = self._scope.run.secrets
        message = output if isinstance(output, ToolMessage) else _message_in(output, call)
        if message is not None:
            if isinstance(message.content, str):
                message.content = secrets.hide_own_keys(message.content)
            output = value_of(message)
        elif isinstance(output, Command):
            output = None
        if call is None:
            secrets.scrub(output if isinstance(output, str) else to_json(output))
            self._scope.run.save_credentials()
            return
        execution, policy = call.begin(), self._scope.summaries
        if message is not None and message.status == "error":
            execution.fail(message.text)
        else:
            # LangChain has made JSON of the value, and a summarizer is written for the value.
            if policy.summarizer and message and isinstance(output, str) and is_json(output):
                output = msgspec.json.decode(output)
            await execution.succeed(output, policy)
        self._open.pop(call.call.id, None)

    def fail(self, call: OpenCall | None, error: BaseException) -> None:
        if call is None:
            self._scope.run.secrets.scrub(str(error))
            self._scope.run.save_credentials()
        else:
            call.begin().fail(ToolError(str(error)) if isinstance(error, ToolException) else error)
            self._open.pop(call.call.id, None)

    def close(self) -> bool:
        """Fails the calls that a graph which has ended left open, and tells if there were any."""
        left = self._live()
        for call in reversed(left):
            ran = call.execution is not None
            call.begin().fail(
                "The graph ended first, so the outcome is unknown."
                if ran
                else "Not run: the graph ended first."
            )
        return bool(left)

    def _live(self) -> list[OpenCall]:
        # The end of a call closes those inside it.
        return [call for call in self._open.values() if not call.scope.producers.stopped]


def _message_in(output: object, call: OpenCall | None) -> ToolMessage | None:
    """The result that a tool has put in a `Command`."""
    if not any(
        isinstance(item, Command) for item in (output if type(output) is list else [output])
    ):
        return None
    results = [item for item in messages_in(output) if isinstance(item, ToolMessage)]
    own = [item for item in results if call and item.tool_call_id == call.call.provider_id]
    return (own or results)[-1] if results else None
