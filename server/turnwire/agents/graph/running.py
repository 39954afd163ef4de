"""One run of a graph, from its input or its answers to an ending or a pause."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_STREAM,
)
from langgraph.errors import GraphRecursionError
from langgraph.pregel._tools import _tool_call_writer
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt
from msgspec import Struct

from turnwire import v1
from turnwire.agents.context import ToolError, TurnContext
from turnwire.agents.endings import AgentChangedError, Ending, Paused, Question, read_state
from turnwire.agents.graph import tool_nodes
from turnwire.agents.graph.callbacks import BlockingToolError, Handler
from turnwire.agents.graph.calls import Calls, OpenCall, SavedCall
from turnwire.agents.graph.memory import HistoryMemory, ThreadMemory
from turnwire.agents.graph.messages import STRUCTURED, messages_in
from turnwire.agents.graph.observer import Observer, Place
from turnwire.agents.graph.parts import Graph
from turnwire.agents.graph.threads import Threads
from turnwire.agents.output import OutputSchema
from turnwire.agents.scope import Scope
from turnwire.agents.structured import judge_answer
from turnwire.events.ids import new_id
from turnwire.models.messages import AssistantMessage, Message, UserMessage
from turnwire.scrubbing.serializing import to_json

# With a stream above it, a graph and its subgraphs use the writer that they are given.
_OUTER_STREAM = StreamProtocol(lambda chunk: None, set())
_ANY_JSON = OutputSchema({}, str)
_REJECTIONS = (v1.TURN_ERROR_REASON_BAD_REQUEST, v1.TURN_ERROR_REASON_CONTEXT)
_THREAD_LOST = "The graph's checkpointer no longer has the run that these answers are for."


@dataclass(frozen=True, slots=True)
class Setup:
    """What all runs of one served graph share."""

    graph: Graph
    threads: Threads | None
    thinking_nodes: Collection[str]
    hidden_nodes: Collection[str]
    answer_tools: Collection[str]
    max_steps: int
    batch_tokens: bool
    input: Callable[[list[BaseMessage], TurnContext], object]
    output: Callable[[Any], object] | None


class _State(Struct):
    """Stored with a pause: add fields, and rename none."""

    calls: list[SavedCall] = []
    known: set[str] = set()
    questions: dict[str, tuple[str, str]] = {}
    """By request id: the interrupt's id, none for a breakpoint, and the key of its tool run."""
    objects: tuple[str, bytes] | None = None
    """What only LangGraph's serializer can hold: checkpoints, and tools' results and answers."""
    memo: str = ""
    """Which thread paused."""
    notes: list[Message] = []
    """Messages that came with answers. A graph can take them only once its run has ended."""


class GraphRun:
    def __init__(self, setup: Setup, scope: Scope, state: bytes | None) -> None:
        self._setup = setup
        self._scope = scope
        self._state = saved = read_state(state, _State) if state else _State()
        if state and not saved.questions:
            raise AgentChangedError
        self._calls = Calls(scope, saved.calls)
        self._observer = Observer(
            scope,
            self._calls,
            saved.known,
            setup.thinking_nodes,
            setup.hidden_nodes,
            setup.answer_tools,
            setup.batch_tokens,
            self._stop,
        )
        self._handler = Handler(self._observer)
        self._ended: asyncio.Future[Ending | Paused | BaseException]
        self._ended = asyncio.get_running_loop().create_future()
        self._interrupts: list[Interrupt] | None = None
        self._structured: object = None

    async def run(self, context: object) -> Ending | Paused:
        # The graph has a task of its own, so that nothing it ignores can delay an ending.
        async def run_graph() -> None:
            try:
                self._stop(await self._run(context))
            except BaseException as error:
                self._stop(error)

        task = self._scope.producers.spawn(run_graph())
        try:
            ending = await self._ended
        finally:
            self._handler.closed = True
            # A second cancel would stop LangGraph from cancelling its nodes.
            if not task.cancelling():
                task.cancel()
        self._observer.end_streams()
        if isinstance(ending, BaseException):
            return self._failed(ending)
        return ending

    def _stop(self, ending: Ending | Paused | BaseException) -> None:
        self._handler.closed = True
        if not self._ended.done():
            self._ended.set_result(ending)

    async def _run(self, context: object) -> Ending | Paused:
        setup, scope, saved = self._setup, self._scope, self._state
        memory: HistoryMemory | ThreadMemory = HistoryMemory(scope, {})
        if setup.threads and not scope.parent_id:
            handler = self._handler
            memory = await ThreadMemory.open(scope, setup.threads, lambda: handler.over)
            if setup.output and scope.guardrails.output:
                memory.hold()
        # The checkpointer's own serializer may encrypt, or know more types.
        serde = (setup.graph._apply_checkpointer_allowlist(memory.saver) or memory.saver).serde
        checkpoints, *kept = serde.loads_typed(saved.objects) if saved.objects else ({}, {}, {})
        memory.restore(checkpoints, saved.memo)
        tool_runs = tool_nodes.ToolRuns(*kept)

        if saved.questions and not memory.can_resume(saved.memo):
            return scope.run.agent_failure(_THREAD_LOST)
        resume = self._answers(tool_runs)
        notes = [*saved.notes, *scope.conversation.incoming] if resume else []
        if resume.get("") is False:
            self._calls.close()
            if not notes:
                return Ending()
            memory.checkpoints.clear()
            resume, notes = {}, []
        if resume:
            await memory.resume()
            command: Command[Any] | None = None if "" in resume else Command(resume=resume)
            await self._stream(command, context, memory, tool_runs)
        else:
            graph_input = setup.input(await memory.begin(setup.graph), scope.run.context)
            await self._stream(graph_input, context, memory, tool_runs)
        if notes and self._interrupts is None:
            await self._conclude()
            graph_input, notes = setup.input(await memory.follow_up(notes), scope.run.context), []
            await self._stream(graph_input, context, memory, tool_runs)

        if self._interrupts is not None:
            try:
                objects = serde.dumps_typed(
                    [memory.checkpoints, tool_runs.results_to_keep(), tool_runs.answers]
                )
            except TypeError as error:
                return scope.run.agent_failure(f"The graph cannot pause with this state: {error}")
            state = _State(
                self._calls.save(), self._observer.known, {}, objects, memory.memo, notes
            )
            return await self._pause(memory, tool_runs, state)
        left_calls_open = self._calls.close()
        ending = await self._conclude()
        await memory.release()
        if not left_calls_open:
            memory.finish()
        return ending

    def _answers(self, tool_runs: tool_nodes.ToolRuns) -> dict[str, object]:
        resume = {}
        for request_id, (interrupt_id, key) in self._state.questions.items():
            answer = self._scope.run.answers[request_id]
            is_json = answer.HasField("result_json")
            value = msgspec.json.decode(answer.result_json) if is_json else answer.approved
            resume[interrupt_id] = value
            if key:
                tool_runs.answers.setdefault(key, []).append(value)
        return resume

    def _config(self, memory: HistoryMemory | ThreadMemory) -> RunnableConfig:
        where = {"thread_id": memory.thread_id, CONFIG_KEY_CHECKPOINTER: memory.saver}
        return {"configurable": where}

    async def _stream(
        self,
        graph_input: object,
        context: object,
        memory: HistoryMemory | ThreadMemory,
        tool_runs: tool_nodes.ToolRuns,
    ) -> None:
        graph, run, handler = self._setup.graph, self._scope.run, self._handler
        config = self._config(memory)
        config["configurable"] |= {
            # An object, because LangGraph stores the strings here with each checkpoint.
            "turnwire": run.context,
            tool_nodes.CONFIG_KEY: tool_runs,
            CONFIG_KEY_STREAM: _OUTER_STREAM,
            CONFIG_KEY_RUNTIME: Runtime(store=graph.store, stream_writer=handler.write),
        }
        config["callbacks"] = [handler]
        config["metadata"] = {"labels": dict(run.labels), **memory.metadata}
        config["recursion_limit"] = self._setup.max_steps
        _tool_call_writer.set(handler.write)
        updates: Any = graph.astream(
            graph_input,
            config,
            context=context,
            stream_mode="updates",
            durability=memory.durability,
        )
        try:
            async with aclosing(updates):
                async for update in updates:
                    await self._take(update)
        except Exception as error:
            failure = self._observer.model_errors.get(id(error))
            if failure and failure.reason in _REJECTIONS:
                await self._withdraw_rejected(memory)
            raise
        await handler.catch_up()

    async def _withdraw_rejected(self, memory: HistoryMemory | ThreadMemory) -> None:
        """A message that the provider will not take would make every later turn fail too."""
        conversation = self._scope.conversation
        self._observer.end_streams()
        if any(isinstance(item, UserMessage) for item in conversation.unanswered()):
            await memory.undo(self._setup.graph)
            conversation.withdraw_unanswered()

    async def _take(self, update: dict[str, Any]) -> None:
        # A node whose result is in a cache makes no callback. Nor does one that ran before a pause.
        is_cached = update.pop("__metadata__", {}).get("cached") and not self._state.questions
        for node, value in update.items():
            if node == "__interrupt__":
                self._interrupts = [*(self._interrupts or ()), *value]
                continue
            if is_cached:
                await self._observer.returned(self._observer.node_place(Place(), node, node), value)
            is_answer = isinstance(value, dict) and STRUCTURED in value
            if is_answer and not self._observer.is_inherited(value[STRUCTURED]):
                self._structured = value[STRUCTURED]

    async def _conclude(self) -> Ending:
        observer, scope = self._observer, self._scope
        if self._setup.output is not None:
            answer = self._setup.output(observer.output)
            if isinstance(answer, str) and answer.strip() != observer.ending.text.strip():
                await observer.say(Place(tasks=("output",)), AIMessage(answer))
            elif not isinstance(answer, str):
                self._structured = answer
        elif scope.parent_id and (direct := self._direct_result()):
            observer.ending = msgspec.structs.replace(observer.ending, text=direct)
        if self._structured is None:
            return observer.ending
        await observer.guard_value(self._structured)
        if observer.ending.reason != v1.TURN_END_REASON_COMPLETED:
            return observer.ending
        output_json = to_json(self._structured)
        if isinstance(scope.conversation.last, UserMessage):
            # Or the message would count as unanswered.
            scope.conversation.add(AssistantMessage(output_json))
        return judge_answer(scope.run, _ANY_JSON, output_json)

    def _direct_result(self) -> str:
        """That of a tool that ended the run, as one with `return_direct` does."""
        last = messages_in(self._observer.output)[-1:]
        return str(last[0].text) if last and isinstance(last[0], ToolMessage) else ""

    async def _pause(
        self,
        memory: HistoryMemory | ThreadMemory,
        tool_runs: tool_nodes.ToolRuns,
        saved: _State,
    ) -> Paused:
        in_tools = {interrupt.id for interrupt, _ in tool_runs.interrupts}
        others = {item.id: item for item in self._interrupts or () if item.id not in in_tools}
        # An interrupt passes through each tool that it is inside, the innermost first.
        once = {id(item): (item, key) for item, key in reversed(tool_runs.interrupts)}
        asked = [*reversed(once.values()), *((item, "") for item in others.values())]
        questions = []
        for interrupt, key in asked:
            call = self._observer.interrupted.get(id(interrupt))
            questions.append(question := self._question(interrupt.value, call))
            saved.questions[question.request.id] = interrupt.id, key
        if not asked:
            snapshot = await self._setup.graph.aget_state(self._config(memory))
            questions.append(question := self._question({"next": snapshot.next}, None))
            saved.questions[question.request.id] = "", ""
        return Paused(questions, msgspec.msgpack.encode(saved))

    def _question(self, value: object, call: OpenCall | None) -> Question:
        scope = self._scope
        value_json = scope.within_limit("An input request", scope.run.secrets.scrub_json(value))
        request = v1.InputRequest(
            id=new_id("input"), kind=v1.INPUT_KIND_INTERRUPT, value_json=value_json
        )
        if call is None or call.begin().over:
            return Question(request, scope.parent_id)
        return Question(request, call.scope.parent_id, call.stream_id, call.call.id)

    def _failed(self, error: BaseException) -> Ending:
        if isinstance(error, GraphRecursionError):
            return Ending(v1.TURN_END_REASON_MAX_ROUNDS, self._observer.ending.text)
        if isinstance(error, ToolError | BlockingToolError):
            return self._scope.run.agent_failure(str(error))
        if failure := self._observer.model_errors.get(id(error)):
            self._scope.run.log_exception("a graph's model failed", error)
            return Ending(v1.TURN_END_REASON_ERROR, error=failure)
        raise error
