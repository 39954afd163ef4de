"""Calls a model until it answers, a fallback does, or waiting cannot help."""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence

from turnwire import v1
from turnwire.agents.scope import Scope
from turnwire.agents.stream import Stream
from turnwire.models.base import Completion, Model, ModelError, ModelRequest, UnsupportedError

logger = logging.getLogger("turnwire")

MAX_RETRIES = 2
RETRY_DELAY = 0.5
# A user is waiting. If a provider asks for longer, the fallback or the error comes at once.
_LONGEST_WAIT = 60.0

FINISH_REASONS = {
    "stop": v1.FINISH_REASON_STOP,
    "length": v1.FINISH_REASON_LENGTH,
    "refused": v1.FINISH_REASON_REFUSED,
}


class ModelCaller:
    """Once a fallback has taken over, it stays for all further calls."""

    def __init__(
        self,
        scope: Scope,
        models: Sequence[Model],
        max_retries: int = MAX_RETRIES,
        retry_delay: float = RETRY_DELAY,
    ) -> None:
        self._scope = scope
        self._models = models
        self._max_retries = max_retries
        self._retry_delay = retry_delay

    async def call(
        self,
        request: ModelRequest,
        *,
        shown: bool = True,
        will_repeat: Callable[[ModelError], bool] = lambda error: False,
    ) -> tuple[Stream, Completion]:
        """Gives a whole reply, whose stream the caller ends, or raises `ModelError`.

        `will_repeat` says whether the caller is going to put the error right and call again.
        """
        run = self._scope.run
        stream, failures = None, 0
        while True:
            model = self._models[0]
            # An attempt that failed before it wrote anything leaves its stream to the next.
            if stream is None or stream.ended:
                stream = Stream(self._scope, model.name, shown=shown)
            stream.set_model(model.name)
            if not run.admitted.done():
                await asyncio.shield(run.admitted)
            try:
                completion = await model.stream(request, stream)
            except asyncio.CancelledError:
                stream.cut(None)
                raise
            except ModelError as error:
                failure = run.model_error(error)
                where = (run.queue.turn_id, run.queue.session_id)
                logger.warning("%s failed in %s of %s: %s", model.name, *where, failure.message)
                wait = self._wait_before_retry(error, failures)
                failures += 1
                if wait is None and self._fall_back(request, error):
                    wait = failures = 0
                if wait is None and not will_repeat(error):
                    stream.cut(failure)
                elif wait is None or stream.blocks or stream.usage:
                    stream.end(v1.FINISH_REASON_ERROR, failure, discarded=True)
                if wait is None:
                    raise
                await asyncio.sleep(wait)
            else:
                await stream.complete(whole=completion.finish == "stop")
                return stream, completion

    async def ask(
        self,
        request: ModelRequest,
        will_repeat: Callable[[ModelError], bool] = lambda error: False,
    ) -> str:
        """Makes a call whose words are not for the user, and gives its text."""
        stream, completion = await self.call(request, shown=False, will_repeat=will_repeat)
        stream.end(FINISH_REASONS[completion.finish])
        return "" if completion.finish == "refused" else stream.said().strip()

    def _wait_before_retry(self, error: ModelError, failures: int) -> float | None:
        asked = error.retry_after or 0.0
        if not error.retryable or failures >= self._max_retries or asked > _LONGEST_WAIT:
            return None
        backoff = min(self._retry_delay * 2.0**failures, _LONGEST_WAIT)
        return max(asked, backoff / 2) + random.uniform(0, backoff / 2)

    def _fall_back(self, request: ModelRequest, error: ModelError) -> bool:
        """Moves on to the next model that can do what is asked, if there is one."""
        if error.blames_request:
            return False
        for position, model in enumerate(self._models[1:], 1):
            try:
                model.check(request)
            except UnsupportedError:
                continue
            self._models = self._models[position:]
            return True
        return False
