"""Calls the model until it answers, a fallback does, or waiting cannot help."""

import asyncio
import logging
import random

from turnwire import v1
from turnwire.agents.run import Run
from turnwire.agents.stream import ModelStream
from turnwire.models.base import Completion, ModelError, ModelRequest, UnsupportedError

logger = logging.getLogger("turnwire")

# A user is waiting. If a provider asks for longer, the fallback or the error comes at once.
_LONGEST_WAIT = 60.0


async def call_model(
    run: Run, request: ModelRequest, *, shown: bool = True
) -> tuple[ModelStream, Completion]:
    """Gives a whole reply or raises `ModelError`. Either way the caller ends the stream."""
    agent = run.served.agent
    failures = 0
    while True:
        model = run.served.models[run.model_position]
        stream = run.begin_stream(model.name, shown=shown)
        await run.admitted
        try:
            completion = await model.stream(request, stream)
        except ModelError as error:
            failure = describe(run, error)
            queue = run.queue
            logger.warning(
                "%s failed in %s of %s: %s",
                *(model.name, queue.turn_id, queue.session_id, failure.message),
            )
            asked_wait = error.retry_after or 0.0
            if error.retryable and failures < agent.max_retries and asked_wait <= _LONGEST_WAIT:
                backoff = min(agent.retry_delay * 2**failures, _LONGEST_WAIT)
                wait = max(asked_wait, backoff / 2) + random.uniform(0, backoff / 2)
                failures += 1
            elif error.reason not in ("context", "bad_request") and _fall_back(run, request):
                wait = failures = 0
            else:
                raise
            if stream.blocks or stream.usage:
                run.end_stream(v1.FINISH_REASON_ERROR, failure, discarded=True)
            await asyncio.sleep(wait)
        else:
            run.end_blocks(whole=completion.finish == "stop")
            await run.room()
            return stream, completion


def describe(run: Run, error: ModelError) -> v1.TurnError:
    reason = v1.TurnErrorReason.Value(f"TURN_ERROR_REASON_{error.reason.upper()}")
    return run.error(reason, str(error), retryable=error.retryable)


def _fall_back(run: Run, request: ModelRequest) -> bool:
    """Moves on to the next model that can do what is asked, if there is one."""
    models = run.served.models
    for position in range(run.model_position + 1, len(models)):
        try:
            models[position].check(request)
        except UnsupportedError:
            continue
        run.model_position = position
        return True
    return False
