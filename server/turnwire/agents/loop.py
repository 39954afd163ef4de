"""The agent loop: call the model, run the tools that it asks for, and repeat."""

import inspect
from typing import Any

import msgspec

from turnwire import v1
from turnwire.agents.compaction import compact, split
from turnwire.agents.execution import run_tools
from turnwire.agents.output import InvalidOutputError, OutputSchema
from turnwire.agents.retries import call_model, describe
from turnwire.agents.run import Run
from turnwire.agents.stream import ModelStream, mend
from turnwire.limits import FRAME_MARGIN
from turnwire.models.base import Completion, ModelError, ModelRequest
from turnwire.models.messages import AssistantMessage, ToolCall, UserMessage

# Rounds in a row with the same calls and the same results, after which the loop is stuck.
MOST_REPEATS = 5
OUTPUT_RETRIES = 2
# The share of a conversation that each attempt to make it fit keeps word for word.
_KEPT_SHARES = (0.25, 0.0)

_STOPPED = {
    "length": (v1.FINISH_REASON_LENGTH, v1.TURN_END_REASON_TRUNCATED),
    "refused": (v1.FINISH_REASON_REFUSED, v1.TURN_END_REASON_REFUSED),
}
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


async def run_agent(run: Run) -> None:
    """Runs a turn to its end. It raises only what the agent's own code does."""
    instructions = await _instructions(run)
    last_round: object = None
    rounds = repeats = invalid_answers = 0
    while not run.queue.closed:
        first = rounds == invalid_answers == 0
        try:
            stream, completion = await _ask(run, instructions)
        except ModelError as error:
            if first and error.reason in ("bad_request", "context") and not run.has_said():
                run.conversation.withdraw_request()
            return run.fail(describe(run, error))
        text, calls = stream.said(), stream.calls()

        if completion.finish != "stop":
            if text:
                run.conversation.add(AssistantMessage(text))
            elif first and completion.finish == "refused":
                run.conversation.withdraw_request()
            finish, reason = _STOPPED[completion.finish]
            run.end_stream(finish)
            return run.end(reason)

        if text or calls:
            sendable = tuple(map(_sendable, calls))
            run.conversation.add(AssistantMessage(text, sendable, completion.state))
        if not calls:
            if run.output is None:
                run.end_stream(v1.FINISH_REASON_STOP)
                return run.end(v1.TURN_END_REASON_COMPLETED)
            _judge_answer(run, run.output, text, may_retry=invalid_answers < OUTPUT_RETRIES)
            invalid_answers += 1
            continue

        run.end_stream(v1.FINISH_REASON_TOOL_CALLS)
        executions = await run_tools(run, stream, calls)
        await run.room()
        this_round = [
            (item.call.name, _parsed(item.call), item.result.result().content)
            for item in executions
        ]
        repeats = repeats + 1 if this_round == last_round else 1
        last_round = this_round
        rounds += 1
        if repeats >= MOST_REPEATS or any(item.ends_turn for item in executions):
            run.end(v1.TURN_END_REASON_TOOL_TERMINATED)
        elif rounds >= run.served.agent.max_rounds:
            run.end(v1.TURN_END_REASON_MAX_ROUNDS)
    return None


async def _instructions(run: Run) -> str:
    instructions = run.served.agent.instructions
    if isinstance(instructions, str):
        return instructions
    made = instructions(run.context)
    text = await made if inspect.isawaitable(made) else made
    if not isinstance(text, str):
        raise TypeError(f"instructions must return text, not {type(text).__name__}")
    return mend(text)


async def _ask(run: Run, instructions: str) -> tuple[ModelStream, Completion]:
    """Calls the model, summarising the conversation if it does not fit."""
    shares = iter(_KEPT_SHARES)
    while True:
        messages = run.conversation.prompt()
        request = ModelRequest(
            messages=messages,
            instructions=instructions,
            tools=run.served.specs,
            thinking=run.thinking,
            output_schema=run.output.schema if run.output else None,
            silence_timeout=run.limits.model_timeout,
        )
        try:
            return await call_model(run, request)
        except ModelError as error:
            keep = next(shares, None)
            if error.reason != "context" or keep is None:
                raise
            if not (cut := split(messages, run.conversation.request, keep)):
                raise
            run.end_stream(v1.FINISH_REASON_ERROR, describe(run, error), discarded=True)
        await compact(run, messages, cut)


def _judge_answer(run: Run, output: OutputSchema, answer: str, *, may_retry: bool) -> None:
    """Ends the turn, or tells the model what was wrong with its answer."""
    try:
        output_json = run.secrets.redact_json(output.validate(answer))
    except InvalidOutputError as invalid:
        message = f"The answer does not match the output schema: {invalid}"
        error = run.error(v1.TURN_ERROR_REASON_INVALID_OUTPUT, message, retryable=True)
        run.end_stream(v1.FINISH_REASON_STOP, error, discarded=may_retry)
        if may_retry:
            run.conversation.add(UserMessage(f"{message[:4000]}\nAnswer again, with JSON only."))
        else:
            run.fail(error)
        return
    run.end_stream(v1.FINISH_REASON_STOP)
    limit = run.limits.max_frame_bytes - FRAME_MARGIN
    if len(output_json.encode()) > limit:
        message = f"The structured output is larger than {limit} bytes."
        run.fail(run.error(v1.TURN_ERROR_REASON_OUTPUT_LIMIT, message))
    else:
        run.end(v1.TURN_END_REASON_COMPLETED, output_json=output_json)


def _parsed(call: ToolCall) -> dict[str, Any] | None:
    try:
        return _decode_object(call.arguments)
    except (ValueError, RecursionError):
        return None


def _sendable(call: ToolCall) -> ToolCall:
    """Providers refuse a history in which a call's arguments are not a JSON object."""
    return call if _parsed(call) is not None else msgspec.structs.replace(call, arguments="{}")
