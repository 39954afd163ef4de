"""Follows a running graph's nodes, models and tools, and turns what they do into events."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any, Literal
from uuid import UUID

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    ToolMessage,
)
from langgraph.constants import TAG_HIDDEN, TAG_NOSTREAM
from langgraph.errors import GraphInterrupt, ParentCommand

from turnwire import v1
from turnwire.agents.calling import FINISH_REASONS
from turnwire.agents.endings import Ending
from turnwire.agents.graph.calls import Calls, OpenCall
from turnwire.agents.graph.edits import Edits, Given, replace_result
from turnwire.agents.graph.messages import (
    AUTHORED,
    as_message,
    calls_in,
    messages_in,
    structured_in,
)
from turnwire.agents.graph.replies import ReplyWriter, as_model_error, finish_of
from turnwire.agents.loop.calls import Asked
from turnwire.agents.scope import Scope
from turnwire.agents.stream import Stream
from turnwire.events.ids import is_model_call
from turnwire.models.base import Finish
from turnwire.models.messages import AssistantMessage, UserMessage
from turnwire.scrubbing import well_formed
from turnwire.scrubbing.serializing import to_json

# No node says this, so its mark can stand for the node's having asked for input.
_INTERRUPTED = "\0"
_REASONS = {
    "stop": v1.TURN_END_REASON_COMPLETED,
    "length": v1.TURN_END_REASON_TRUNCATED,
    "refused": v1.TURN_END_REASON_REFUSED,
}


@dataclass(frozen=True, slots=True)
class Place:
    """Where in the graph something runs."""

    shown_as: Literal["text", "thinking", "nothing"] = "text"
    tasks: tuple[str, ...] = ("",)
    """The runs of nodes that it is inside, outermost first. They keep their names over a pause."""
    call: OpenCall | None = None


@dataclass(slots=True)
class _NodeRun:
    given: Given
    position: int
    """That of its conversation when it began."""


@dataclass(slots=True)
class _ModelCall:
    writer: ReplyWriter
    scope: Scope
    place: Place
    shown: bool
    is_structured: bool


class Observer:
    """It runs in the event loop. LangChain's ids for runs tie each start to its end."""

    def __init__(
        self,
        scope: Scope,
        calls: Calls,
        known: set[str],
        thinking_nodes: Collection[str],
        hidden_nodes: Collection[str],
        answer_tools: Collection[str],
        batch_tokens: bool,
        stop: Callable[[Ending], None],
    ) -> None:
        self.scope = scope
        self.calls = calls
        self.known = known
        """The ids of the messages that were dealt with, and marks of what each node has said."""
        self.ending = Ending()
        self.output: object = None
        self.interrupted: dict[int, OpenCall] = {}
        """The call that each interrupt came from, by the interrupt's `id()`."""
        self.model_errors: dict[int, v1.TurnError] = {}
        """By the exception's `id()`."""
        self._thinking_nodes = thinking_nodes
        self._hidden_nodes = hidden_nodes
        self._answer_tools = answer_tools
        self._batch_tokens = batch_tokens
        self._stop = stop
        self._root: UUID | None = None
        self._places: dict[UUID | None, Place] = {}
        self._nodes: dict[UUID, _NodeRun] = {}
        self._models: dict[UUID, _ModelCall] = {}
        self._broken: dict[str, tuple[Stream, v1.TurnError]] = {}
        self._tools: dict[UUID, OpenCall | None] = {}
        self._given: set[str] = set()
        self._edits = Edits()
        self._inherited: list[object] = []
        self._passed: set[str] = set()
        # Holds the objects too, so that no `id()` is reused while it is listed.
        self._met: dict[int, object] = {}

    def place_of(self, run_id: UUID | None) -> Place:
        return self._places.get(run_id) or Place()

    def scope_at(self, place: Place) -> Scope:
        call = place.call
        return call.inside() if call and not call.begin().over else self.scope

    def node_place(self, place: Place, node: str, task: str) -> Place:
        shown_as = place.shown_as
        if node in self._hidden_nodes:
            shown_as = "nothing"
        elif node in self._thinking_nodes and shown_as == "text":
            shown_as = "thinking"
        return Place(shown_as, (*place.tasks, task), place.call)

    def chain_started(
        self,
        run_id: UUID,
        parent: UUID | None,
        name: str | None,
        tags: list[str],
        metadata: dict[str, Any],
        state: object,
    ) -> None:
        self._root = self._root or run_id
        place = self.place_of(parent)
        if name and name == metadata.get("langgraph_node"):
            place = self.node_place(place, name, metadata.get("langgraph_checkpoint_ns", ""))
            if TAG_NOSTREAM in tags:
                place = replace(place, shown_as="nothing")
            if TAG_HIDDEN not in tags:
                messages, position = messages_in(state), self.scope_at(place).conversation.position
                self._nodes[run_id] = _NodeRun(self._edits.given(messages), position)
                for message in messages:
                    self._met[id(message)] = message
                    if message_id := getattr(message, "id", None):
                        self._given.add(message_id)
                if len(place.tasks) == 2:
                    self._inherited = structured_in(state)
        self._places[run_id] = place

    async def chain_ended(self, run_id: UUID, output: object) -> None:
        if run_id == self._root:
            # A message that came with answers begins a second run.
            self.output, self._root = output, None
        elif node := self._nodes.pop(run_id, None):
            place = self._places[run_id]
            if broken := self._broken.pop(place.tasks[-1], None):
                broken[0].cut(broken[1])
            # Its update is checkpointed once this returns. A top-level one's can be the answer.
            is_top_level = len(place.tasks) == 2
            if self.scope.guardrails.output and (is_top_level or place.shown_as != "nothing"):
                for value in structured_in(output):
                    await self.guard_value(value)
            await self.returned(place, output, node)

    async def chain_failed(self, run_id: UUID, error: BaseException) -> None:
        if isinstance(error, ParentCommand):
            await self.chain_ended(run_id, error.args[0])
        elif isinstance(error, GraphInterrupt) and run_id in self._nodes:
            self.known.add(_mark(self._places[run_id].tasks[-1], _INTERRUPTED))

    def is_inherited(self, structured: object) -> bool:
        """Whether a node, such as a subgraph, only passes on the answer that it was given."""
        # Equal small numbers are one object.
        return not isinstance(structured, int) and any(structured is v for v in self._inherited)

    async def returned(self, place: Place, update: object, node: _NodeRun | None = None) -> None:
        """Shows the messages in a node's update that nothing has shown yet, and records edits."""
        # What a hidden node runs may be a side agent, whose copy of the messages is thrown away.
        is_aside = place.shown_as == "nothing" and len(place.tasks) > 2
        items = messages_in(update)
        for at, item in enumerate(items):
            if (message := as_message(item)) is None:
                continue
            if node and not is_aside:
                self._edits.carry(self.scope_at(place), message, node.given)
            is_old = message.id in self._given or message.id in self.known
            if id(item) in self._met or (is_old and id(item) not in AUTHORED):
                continue
            self._met[id(item)] = item
            self._meet(message)
            if message is item:
                AUTHORED[id(message)] = message
            if isinstance(message, AIMessage):
                await self.say(place, message)
            elif isinstance(message, ToolMessage):
                call = self.calls.find(message.tool_call_id, None, None)
                await self._take_result(place, call, message)
            elif isinstance(message, HumanMessage) and node:
                is_replied_to = any(isinstance(later, AIMessage) for later in items[at:])
                self._take_answer(place, message, node.position if is_replied_to else None)

    async def guard_value(self, value: object) -> None:
        """Has the output guardrails judge a structured answer, once."""
        scope = self.scope
        if scope.guardrails.output and (text := to_json(value)) not in self._passed:
            await scope.guard(scope.guardrails.output, text)
            self._passed.add(text)

    async def say(self, place: Place, message: AIMessage) -> None:
        """Shows a whole message, less what its node has shown under another id."""
        task, scope = place.tasks[-1], self.scope_at(place)
        is_new = bool(message.content) and _mark(task, message.text) not in self.known
        ids = [call_id for call_id, _ in calls_in([message])]
        repeated = [call_id for call_id in ids if _mark(task, call_id) in self.known]
        self._note(place, message)
        if is_new or len(repeated) < len(ids):
            shown = place.shown_as != "nothing"
            stream = Stream(scope, None, shown=shown)
            writer = ReplyWriter(stream, as_thinking=place.shown_as == "thinking")
            writer.add_whole(message, prose=is_new, but=repeated)
            await self._end_reply(_ModelCall(writer, scope, place, shown, False), "stop")

    def model_started(
        self, run_id: UUID, parent: UUID | None, model: str, tags: list[str], is_structured: bool
    ) -> None:
        place = self._places[run_id] = self.place_of(parent)
        if broken := self._broken.pop(place.tasks[-1], None):
            broken[0].end(v1.FINISH_REASON_ERROR, broken[1], discarded=True)
        shown = not (place.shown_as == "nothing" or TAG_NOSTREAM in tags or is_structured)
        scope = self.scope_at(place)
        stream = Stream(
            scope, scope.run.secrets.redact(model), shown=shown, lazy=self._batch_tokens
        )
        writer = ReplyWriter(stream, as_thinking=place.shown_as == "thinking")
        self._models[run_id] = _ModelCall(writer, scope, place, shown, is_structured)

    def model_wrote(self, run_id: UUID, chunk: object) -> None:
        message = getattr(chunk, "message", None)
        if (call := self._models.get(run_id)) and isinstance(message, AIMessageChunk):
            call.writer.add_chunk(message)

    async def model_ended(self, run_id: UUID, message: object) -> None:
        if (call := self._models.pop(run_id, None)) is None or call.writer.stream.ended:
            return
        reply = message if isinstance(message, AIMessage) else AIMessage("")
        call.writer.add_whole(reply)
        # A reply that was only kept from streaming is shown if its node returns it.
        if call.shown or call.place.shown_as == "nothing":
            self._meet(reply)
            self._note(call.place, reply)
        await self._end_reply(call, finish_of(reply))

    def model_failed(self, run_id: UUID, error: BaseException) -> None:
        """Its stream stays open until it is known whether the node tries again."""
        if (call := self._models.pop(run_id, None)) is None:
            return
        run, stream, task = self.scope.run, call.writer.stream, call.place.tasks[-1]
        if not isinstance(error, Exception):
            stream.cut(None)
            return
        if model_error := as_model_error(error):
            self._meet(error)
            failure = self.model_errors[id(error)] = run.model_error(model_error)
        else:
            message = f"The model raised {type(error).__name__}."
            failure = run.error(v1.TURN_ERROR_REASON_AGENT, message)
        if broken := self._broken.get(task):
            broken[0].cut(broken[1])
        self._broken[task] = stream, failure

    async def tool_started(
        self,
        run_id: UUID,
        parent: UUID | None,
        name: str,
        arguments: dict[str, Any],
        provider_id: str | None,
        tags: list[str],
    ) -> None:
        """Returns once the tool may run."""
        place = self.place_of(parent)
        await self.calls.guard(name, arguments)
        call = self.calls.find(provider_id, name, arguments)
        if call is None and place.shown_as != "nothing" and TAG_NOSTREAM not in tags:
            call = await self.calls.announce(self.scope_at(place), name, arguments)
        self._tools[run_id] = call
        if call is None:
            self._places[run_id] = replace(place, shown_as="nothing")
        else:
            self._places[run_id] = replace(place, call=call)
            call.running = True
            call.begin()
            await self.scope.run.queue.committed()
        self.scope.check_running()

    def skip_tool(self, run_id: UUID, parent: UUID | None) -> None:
        self._tools[run_id] = None
        self._places[run_id] = self.place_of(parent)

    async def tool_ended(self, run_id: UUID, output: object) -> None:
        if run_id in self._tools:
            await self._take_result(self.place_of(run_id), self._tools.pop(run_id), output)

    async def tool_failed(self, run_id: UUID, error: BaseException) -> None:
        if isinstance(error, ParentCommand):
            await self.tool_ended(run_id, error.args[0])
        elif not isinstance(error, GraphInterrupt):
            self.calls.fail(self._tools.pop(run_id, None), error)
        elif call := self._tools.pop(run_id, None):
            call.running = False
            for interrupt in error.args[0]:
                self._meet(interrupt)
                self.interrupted.setdefault(id(interrupt), call)

    def end_streams(self) -> None:
        for stream, failure in self._broken.values():
            stream.cut(failure)
        for call in self._models.values():
            call.writer.stream.cut(None)

    async def _take_result(self, place: Place, call: OpenCall | None, output: object) -> None:
        await self.calls.finish(call, output)
        self._meet(output)
        was_asked_for = call is not None and call.call.provider_id
        if isinstance(output, ToolMessage) and not was_asked_for and place.shown_as != "nothing":
            # It is a retry's result, or what the graph has made of a failure.
            replace_result(call.scope if call else self.scope_at(place), output)

    def _take_answer(self, place: Place, message: HumanMessage, position: int | None) -> None:
        """A node that asked for input has it from the user. Others write their own prompts.

        With a `position`, it goes before what has been said since.
        """
        marks = [_mark(task, _INTERRUPTED + message.text) for task in place.tasks]
        has_asked = _mark(place.tasks[-1], _INTERRUPTED) in self.known
        if has_asked and message.text and marks[-1] not in self.known:
            self.known.update(marks)
            conversation = self.scope_at(place).conversation
            replies = [] if position is None else conversation.since(position)
            conversation.add(UserMessage(well_formed(str(message.text)), is_answer=True))
            conversation.move_to_end(replies)

    async def _end_reply(self, call: _ModelCall, finish: Finish) -> None:
        stream, scope = call.writer.stream, call.scope
        if scope.guardrails.output and call.shown:
            for asked in map(Asked.of, stream.calls()):
                if asked.call.name in self._answer_tools:
                    await self.guard_value(asked.arguments or asked.call.arguments)
        await stream.complete(whole=finish == "stop")
        text, calls = stream.said(), stream.calls()
        wants_tools = bool(calls) and not call.is_structured
        is_whole = finish == "stop"
        stream.end(v1.FINISH_REASON_TOOL_CALLS if calls and is_whole else FINISH_REASONS[finish])
        if call.shown:
            self.calls.expect(scope, stream)
            if calls or (text and is_model_call(stream.id)):
                sendable = tuple(Asked.of(call).sendable() for call in calls)
                scope.conversation.add(AssistantMessage(text, sendable))
            elif text:
                scope.conversation.add_remark(text)
            if scope is self.scope and call.place.shown_as == "text":
                self.ending = Ending(_REASONS[finish], text or self.ending.text)
        if wants_tools and not is_whole:
            # LangChain completes arguments that were cut off, and would run the tool on them.
            self._stop(Ending(_REASONS[finish], self.ending.text))
            raise asyncio.CancelledError
        if wants_tools:
            await self.calls.guard_ahead(calls)

    def _meet(self, message: object) -> None:
        self._met[id(message)] = message
        if isinstance(message, BaseMessage):
            self._edits.note(message)
        if isinstance(message_id := getattr(message, "id", None), str):
            self.known.add(message_id)

    def _note(self, place: Place, message: AIMessage) -> None:
        ids = [call_id for call_id, _ in calls_in([message])]
        said = (message.text, *ids)
        self.known.update(_mark(task, item) for task in place.tasks for item in said)


def _mark(task: str, said: str) -> str:
    return blake2b(f"{task}\n{said.strip()}".encode(errors="replace"), digest_size=8).hexdigest()
