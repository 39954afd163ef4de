"""The agent loop: call the model, run the tools that it asks for, and repeat."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.agents.calling import FINISH_REASONS, ModelCaller
from turnwire.agents.context import TurnContext
from turnwire.agents.conversation import GO_ON
from turnwire.agents.endings import Ending, Interruption, Paused, read_state
from turnwire.agents.loop.calls import Asked, Round, Waiting
from turnwire.agents.loop.compaction import compact, drop_old_links, split
from turnwire.agents.output import OutputSchema
from turnwire.agents.scope import Scope
from turnwire.agents.stream import Stream
from turnwire.agents.structured import judge_answer
from turnwire.agents.tools.base import BaseTool
from turnwire.models.base import (
    Completion,
    ModelError,
    ModelRequest,
    Thinking,
    ToolSpec,
    UnsupportedError,
)
from turnwire.models.messages import AssistantMessage, Message, UserMessage
from turnwire.scrubbing import well_formed

# Rounds in a row with the same calls and the same results, after which the loop is stuck.
MOST_REPEATS = 5
OUTPUT_RETRIES = 2
# The share of a conversation that each attempt to make it fit keeps word for word.
_KEPT_SHARES = (0.25, 0.0)

_STOPPED = {"length": v1.TURN_END_REASON_TRUNCATED, "refused": v1.TURN_END_REASON_REFUSED}


class _State(Struct):
    rounds: int
    waiting: list[Waiting]
    ends_turn: bool


@dataclass(slots=True, kw_only=True)
class Loop:
    scope: Scope
    caller: ModelCaller
    tools: Mapping[str, BaseTool]
    specs: Sequence[ToolSpec]
    max_rounds: int
    thinking: Thinking | None
    output: OutputSchema | None
    _instructions: str = ""
    _rounds: int = 0
    _invalid_answers: int = 0
    _repeats: int = 0
    _last_round: object = None

    async def run(
        self, instructions: str | Callable[[TurnContext], str | Awaitable[str]], state: bytes | None
    ) -> Ending | Paused:
        """It raises only what the agent's own code does."""
        scope = self.scope
        if scope.client_tools:
            if clashes := self.tools.keys() & scope.client_tools.keys():
                message = f"The client tool {min(clashes)} has the name of one of the agent's."
                return self._failed(ModelError("bad_request", message))
            self.specs = (*self.specs, *(tool.spec for tool in scope.client_tools.values()))
        if not isinstance(instructions, str):
            instructions = await _call(instructions, scope.run.context)
        self._instructions = instructions
        paused = None if state is None else read_state(state, _State)
        ending = None
        if scope.interruption is not None:
            ending = await self._take_over(scope.interruption, paused)
        elif paused is not None:
            ending = await self._resume(paused)
        while ending is None:
            ending = await self._step()
        return ending

    async def _take_over(self, cut: Interruption, paused: _State | None) -> Ending | Paused | None:
        self._rounds = cut.rounds + (paused.rounds + 1 if paused else 0)
        messages = self.scope.conversation.prompt()
        last = messages[-1]
        if isinstance(last, AssistantMessage):
            if self.output is None:
                return Ending(text=last.text)
            return judge_answer(self.scope.run, self.output, last.text)
        if isinstance(last, UserMessage) and not cut.calls:
            return None
        asked = (item.calls for item in messages if isinstance(item, AssistantMessage))
        unfinished = Round(self.scope, self.tools)
        await unfinished.take_over(cut, {call.id: call for calls in asked for call in calls})
        self._rounds -= 1
        return self._after(unfinished, "")

    async def _resume(self, paused: _State) -> Ending | Paused | None:
        self._rounds = paused.rounds
        resumed = Round(self.scope, self.tools)
        resumed.ends_turn = paused.ends_turn
        await resumed.resume(paused.waiting)
        return self._after(resumed, "")

    async def _step(self) -> Ending | Paused | None:
        scope, conversation = self.scope, self.scope.conversation
        while not scope.parent_id and (steer := scope.run.take_steer()):
            if scope.guardrails.input:
                conversation.begin_check()
                await scope.guard(scope.guardrails.input, steer.text)
                conversation.end_check()
            conversation.add(steer)
        try:
            stream, completion = await self._ask()
        except ModelError as error:
            if error.blames_request:
                conversation.withdraw_unanswered()
            return self._failed(error)
        text, calls = stream.said(), [Asked.of(call) for call in stream.calls()]

        if completion.finish != "stop":
            stream.end(FINISH_REASONS[completion.finish])
            if text:
                conversation.add(AssistantMessage(text))
            elif completion.finish == "refused":
                conversation.withdraw_unanswered()
            return Ending(_STOPPED[completion.finish], text)

        reply = AssistantMessage(text, tuple(map(Asked.sendable, calls)), completion.state)
        if not calls:
            return self._answer(stream, reply)
        stream.end(v1.FINISH_REASON_TOOL_CALLS)
        conversation.add(reply)
        this_round = Round(scope, self.tools)
        await this_round.run(stream.id, calls)
        await scope.run.room()
        what = ([(asked.call.name, asked.arguments) for asked in calls], this_round.results)
        self._repeats = self._repeats + 1 if what == self._last_round else 1
        self._last_round = what
        return self._after(this_round, text)

    def _after(self, finished: Round, text: str) -> Ending | Paused | None:
        if finished.waiting:
            state = _State(self._rounds, finished.waiting, finished.ends_turn)
            return Paused(finished.questions, msgspec.msgpack.encode(state))
        self._rounds += 1
        if finished.ends_turn or self._repeats >= MOST_REPEATS:
            return Ending(v1.TURN_END_REASON_TOOL_TERMINATED, text)
        if self._rounds >= self.max_rounds:
            return Ending(v1.TURN_END_REASON_MAX_ROUNDS, text)
        return None

    def _answer(self, stream: Stream, reply: AssistantMessage) -> Ending | None:
        """Ends the turn, or tells the model what was wrong with its answer."""
        conversation = self.scope.conversation
        ending = Ending(text=reply.text)
        if self.output is not None:
            ending = judge_answer(self.scope.run, self.output, reply.text)
        error = ending.error
        invalid = error is not None and error.reason == v1.TURN_ERROR_REASON_INVALID_OUTPUT
        again = invalid and self._invalid_answers < OUTPUT_RETRIES
        stream.end(v1.FINISH_REASON_STOP, error, discarded=again)
        if reply.text:
            conversation.add(reply)
        if not (again and error):
            return ending
        self._invalid_answers += 1
        conversation.add(UserMessage(f"{error.message}\nAnswer again, with JSON only."))
        return None

    async def _ask(self) -> tuple[Stream, Completion]:
        """Calls the model, changing the older part of the conversation if that is the obstacle."""
        conversation = self.scope.conversation
        shares, cut = iter(_KEPT_SHARES), 0
        without_links: list[Message] | None = None

        def can_mend(error: ModelError) -> bool:
            nonlocal cut, without_links
            keep = next(shares, None) if error.reason == "context" else None
            cut = 0 if keep is None else split(messages, conversation.request, keep)
            rejected = error.reason == "bad_request" and not isinstance(error, UnsupportedError)
            without_links = drop_old_links(messages, conversation.request) if rejected else None
            return cut > 0 or without_links is not None

        while True:
            messages = conversation.prompt()
            request = ModelRequest(
                messages=_with_cues(messages),
                instructions=self._instructions,
                tools=self.specs,
                thinking=self.thinking,
                output_schema=self.output.schema if self.output else None,
                must_answer=self._invalid_answers > 0,
                silence_timeout=self.scope.run.limits.model_timeout,
            )
            try:
                return await self.caller.call(request, will_repeat=can_mend)
            except ModelError:
                if not cut and without_links is None:
                    raise
            if without_links is not None:
                conversation.compact(without_links)
            else:
                await compact(self.scope, self.caller, messages, cut)

    def _failed(self, error: ModelError) -> Ending:
        return Ending(v1.TURN_END_REASON_ERROR, error=self.scope.run.model_error(error))


def _with_cues(messages: list[Message]) -> list[Message]:
    """A model takes what another agent said just before it for its own unfinished reply.

    The cue stays in later prompts wherever the reply to it has calls or signed reasoning.
    """
    cued: list[Message] = []
    after_reply = False
    for message in messages:
        if type(message) is AssistantMessage:
            if after_reply and (message.calls or message.state):
                cued.append(GO_ON)
            after_reply = True
        else:
            after_reply = False
        cued.append(message)
    return [*cued, GO_ON] if after_reply else cued


async def _call(
    instructions: Callable[[TurnContext], str | Awaitable[str]], context: TurnContext
) -> str:
    made = instructions(context)
    text = await made if inspect.isawaitable(made) else made
    if not isinstance(text, str):
        raise TypeError(f"instructions must return text, not {type(text).__name__}")
    return well_formed(text)
