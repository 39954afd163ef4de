"""What a graph knows of its session when a run begins, and what it has yet to be told."""

import asyncio
from collections.abc import Callable
from itertools import takewhile
from typing import Any, Final, Literal, Self

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph.checkpoint.base import CheckpointTuple

from turnwire.agents.conversation import GO_ON, Conversation
from turnwire.agents.graph.holding import HoldingSaver
from turnwire.agents.graph.messages import (
    calls_in,
    is_ours,
    messages_in,
    to_langchain,
    tool_message,
)
from turnwire.agents.graph.parts import Graph
from turnwire.agents.graph.savers import FencedSaver, Saver, ScratchSaver, address, ask
from turnwire.agents.graph.threads import MEMO_KEY, TURN_KEY, Mark, Threads, read_mark
from turnwire.agents.scope import Scope
from turnwire.events.ids import new_id
from turnwire.models.messages import AssistantMessage, Message, ToolResult, UserMessage

_NO_RESULT = "The call has no result, so its outcome is unknown."


class HistoryMemory:
    """For a graph with no thread: it is given the whole conversation each time."""

    durability: Final = "exit"
    memo = ""

    def __init__(self, scope: Scope, checkpoints: dict[str, Any]) -> None:
        self.thread_id = scope.run.context.session_id
        self.saver = ScratchSaver(checkpoints)
        self.checkpoints = checkpoints
        """What a pause must keep."""
        self.metadata: dict[str, str] = {}
        self._scope = scope

    def restore(self, checkpoints: dict[str, Any], memo: str) -> None:
        self.checkpoints.update(checkpoints)

    async def begin(self, graph: Graph) -> list[BaseMessage]:
        await self.resume()
        conversation = self._scope.conversation
        return to_langchain(_ending_with_user(conversation, conversation.prompt()))

    async def resume(self) -> None:
        await asyncio.shield(self._scope.run.admitted)

    def can_resume(self, memo: str) -> bool:
        return not memo

    async def follow_up(self, notes: list[Message]) -> list[BaseMessage]:
        self.checkpoints.clear()
        _put_last(self._scope.conversation, notes)
        return to_langchain(self._scope.conversation.prompt())

    async def undo(self, graph: Graph) -> None:
        pass

    async def release(self) -> None:
        pass

    def finish(self) -> None:
        pass


class ThreadMemory:
    """For a graph with a checkpointer: it is given what its thread lacks."""

    def __init__(
        self, scope: Scope, thread_id: str, saver: FencedSaver, latest: Any, memo: str
    ) -> None:
        memos = scope.conversation.memos
        self.thread_id = thread_id
        self.saver: Saver = saver
        self.durability: Literal["exit"] | None = None
        self.checkpoints: dict[str, Any] = {}
        """The writes that are held back, which a pause must keep."""
        self._fenced = saver
        self._scope = scope
        self._latest: CheckpointTuple | None = latest
        self._base: str = latest.checkpoint["id"] if latest else ""
        self._mark = read_mark(memos, memo)
        self._undo = self._base, self._mark and msgspec.structs.replace(self._mark, undo=None)
        self.memo = memo if self._mark else new_id("graph")

    @property
    def metadata(self) -> dict[str, str]:
        return {MEMO_KEY: self.memo, TURN_KEY: self._scope.run.context.turn_id}

    @classmethod
    async def open(cls, scope: Scope, threads: Threads, is_over: Callable[[], bool]) -> Self:
        context = scope.run.context
        thread_id = threads.name(context.caller.owner, context.session_id)
        saver = await threads.open(thread_id, is_over)
        latest = await saver.aget_tuple(address(thread_id))
        memo = await threads.memo_name(thread_id, latest)
        if memo and memo not in scope.conversation.memos:
            # It is that of a session with the same id, deleted where this thread was out of reach.
            await ask(saver.saver, "delete_thread", thread_id)
            latest = None
        return cls(scope, thread_id, saver, latest, memo)

    def hold(self) -> None:
        """Lets nothing reach the thread before `release`, as if no run had begun."""
        self.saver, self.durability = HoldingSaver(self._fenced, self.checkpoints), "exit"

    async def release(self) -> None:
        if isinstance(self.saver, HoldingSaver):
            await self.saver.release()

    def restore(self, checkpoints: dict[str, Any], memo: str) -> None:
        """Takes the writes that were held when a run paused."""
        if checkpoints:
            self.checkpoints.update(checkpoints)
            self.hold()
            if self._mark is None:
                # Before its first write, a thread cannot name its memo.
                self.memo, self._mark = memo, read_mark(self._scope.conversation.memos, memo)

    def can_resume(self, memo: str) -> bool:
        """Another server's checkpointer may hold an older thread of the same session."""
        if memo != self.memo or (mark := self._mark) is None:
            return False
        return self._base == mark.base if self.checkpoints else self._base != mark.input_base

    async def follow_up(self, notes: list[Message]) -> list[BaseMessage]:
        self._latest = latest = await self.saver.aget_tuple(address(self.thread_id))
        assert self._mark is not None, "a run has resumed"
        assert latest is not None, "so its thread has a checkpoint"
        conversation, checkpoint = self._scope.conversation, latest.checkpoint["id"]
        if self.saver is self._fenced:
            finished = msgspec.structs.replace(self._mark, end=conversation.position, undo=None)
            self._undo = checkpoint, finished
        _put_last(conversation, notes)
        point = checkpoint, conversation.position
        await self._start(msgspec.structs.replace(self._mark, follow_up=point))
        return to_langchain(notes)

    async def undo(self, graph: Graph) -> None:
        """Puts the thread back to before the messages that no model has answered."""
        base, mark = self._undo
        if not base:
            await ask(self._fenced.saver, "delete_thread", self.thread_id)
            return
        await graph.aupdate_state(self._at(base), None, as_node="__copy__")
        self._remember(mark or Mark("", base, 0, 0, end=0))

    async def begin(self, graph: Graph) -> list[BaseMessage]:
        conversation, mark, latest = self._scope.conversation, self._mark, self._latest
        start = 0 if mark is None else mark.start if mark.end is None else mark.end
        own: list[Message] = []
        news = conversation.since(start)
        is_broken = latest is not None and (mark is None or mark.end is None)
        # An "input" checkpoint has not applied its input yet, and the next input replaces it.
        is_applied = latest is not None and latest.metadata.get("source") != "input"
        if mark and is_broken and (mark.follow_up or is_applied) and self._base != mark.input_base:
            mark = self._past_follow_up(mark) if is_applied else mark
            start = mark.fed
            own, news = _split(conversation.since(start), mark.notes)
        repairs = _repairs(await self._held(graph), own) if is_broken else []
        turn_id = self._scope.run.context.turn_id
        self._extend_undo(news)
        await self._start(Mark(turn_id, self._base, start, conversation.position, self._base))
        return repairs + to_langchain(_ending_with_user(conversation, news))

    async def resume(self) -> None:
        assert self._mark is not None, "`can_resume` says so"
        mark, turn_id = self._past_follow_up(self._mark), self._scope.run.context.turn_id
        incoming = self._scope.conversation.incoming
        self._extend_undo(incoming)
        notes = mark.notes + sum(isinstance(item, UserMessage) for item in incoming)
        await self._start(
            msgspec.structs.replace(mark, turn_id=turn_id, base=self._base, notes=notes)
        )

    def finish(self) -> None:
        assert self._mark is not None, "a run begins or resumes before it finishes"
        end = self._scope.conversation.position
        self._remember(msgspec.structs.replace(self._mark, end=end, undo=None))

    def _extend_undo(self, news: list[Message]) -> None:
        """The thread may hold unanswered messages from a run that stopped or paused."""
        unanswered = self._scope.conversation.unanswered()
        held = {id(m) for m in unanswered if isinstance(m, UserMessage)} - set(map(id, news))
        if held and self._mark and self._mark.undo:
            self._undo = self._mark.undo

    def _past_follow_up(self, mark: Mark) -> Mark:
        """Counts the messages that came with answers as fed, if the thread has gone on since."""
        if mark.follow_up is None or mark.follow_up[0] == self._base:
            return mark
        return msgspec.structs.replace(mark, fed=mark.follow_up[1], notes=0, follow_up=None)

    async def _start(self, mark: Mark) -> None:
        # The thread must never be ahead of what the session durably knows of it.
        self._remember(msgspec.structs.replace(mark, undo=self._undo))
        await self._scope.run.queue.committed()
        if not self.checkpoints:
            self._fenced.latest.append(self._latest)

    def _remember(self, mark: Mark) -> None:
        self._mark = mark
        self._scope.conversation.remember(self.memo, msgspec.json.encode(mark).decode())

    async def _held(self, graph: Graph) -> list[Any]:
        """The thread's messages, without the writes that new input is going to discard."""
        return messages_in((await graph.aget_state(self._at(self._base))).values)

    def _at(self, checkpoint: str) -> RunnableConfig:
        config = address(self.thread_id, "", checkpoint)
        config["configurable"][CONFIG_KEY_CHECKPOINTER] = self.saver
        return config


def _put_last(conversation: Conversation, notes: list[Message]) -> None:
    """They came with answers, and are only now put to the graph. A pause has copied some."""
    latest_first, found = conversation.snapshot()[::-1], []
    for note in notes:
        if note in latest_first:
            found.append(latest_first.pop(latest_first.index(note)))
    conversation.move_to_end(found)


def _ending_with_user(conversation: Conversation, messages: list[Message]) -> list[Message]:
    """Graphs take their last message for the question, and so do providers."""
    if not (messages and isinstance(messages[-1], AssistantMessage)):
        return messages
    asked = next((m for m in conversation.unanswered() if isinstance(m, UserMessage)), GO_ON)
    return [*(item for item in messages if item is not asked), asked]


def _split(messages: list[Message], notes: int) -> tuple[list[Message], list[Message]]:
    """A run's own messages, and the rest: its `notes`, and all from the next user message on."""
    users = [at for at, m in enumerate(messages) if isinstance(m, UserMessage) and not m.is_answer]
    end = users[notes] if notes < len(users) else len(messages)
    own: list[Message] = [item for item in messages[:end] if not isinstance(item, UserMessage)]
    return own, [messages[at] for at in users[:notes]] + messages[end:]


def _repairs(held: list[Any], own: list[Message]) -> list[BaseMessage]:
    """What a thread lacks of a run that stopped early, of which the session has `own`.

    That is a result for each open call, and the replies that no checkpoint came to hold.
    """
    tail = list(takewhile(lambda m: not isinstance(m, HumanMessage) or m.name, reversed(held)))
    asked = dict(calls_in(reversed(tail)))
    answered = {item.tool_call_id for item in tail if isinstance(item, ToolMessage)}
    # Its nodes can add human messages too.
    run = list(takewhile(lambda m: not (isinstance(m, HumanMessage) and is_ours(m)), held[::-1]))
    held_calls, held_texts = dict(calls_in(run)), {m.text for m in run if isinstance(m, AIMessage)}

    results = {item.call_id: item for item in own if isinstance(item, ToolResult)}
    by_provider_id: dict[str, ToolResult] = {}
    lost: list[Message] = []
    for reply in own:
        if isinstance(reply, AssistantMessage):
            by_provider_id.update((call.provider_id, results[call.id]) for call in reply.calls)
            ids = [call.provider_id for call in reply.calls]
            if held_calls.keys() & ids if ids else reply.text in held_texts:
                # The thread has got this far, so what it lacks before here it has dropped.
                lost.clear()
            else:
                lost += [reply, *(results[call.id] for call in reply.calls)]
    repairs: list[BaseMessage] = []
    for call_id, name in asked.items():
        if call_id not in answered:
            result = by_provider_id.get(call_id) or ToolResult("", _NO_RESULT, True)
            repairs.append(tool_message(call_id, name, result.content, result.is_error))
    return repairs + to_langchain(lost)
