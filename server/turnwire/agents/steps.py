"""Lets a function be run again after a pause, without repeating what it had done."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from hashlib import sha256
from zlib import crc32

import msgspec
from msgspec import Struct

from turnwire.agents.context import ToolError
from turnwire.agents.endings import Paused, Question
from turnwire.models.messages import UserMessage


class _State(Struct):
    """Stored with a pause: add fields, and rename none."""

    message: UserMessage
    written: dict[int, int] = {}
    results: dict[str, str] = {}
    failures: dict[str, str] = {}
    waiting: dict[str, bytes] = {}


class Steps:
    """A step is known by what it asks, so producers may reach their steps in another order."""

    def __init__(self, message: UserMessage | None, state: bytes | None) -> None:
        self._state = (
            _State(message or UserMessage(""))
            if state is None
            else msgspec.msgpack.decode(state, type=_State)
        )
        self.message = self._state.message
        self.stalled: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Resolves when some step waits for input, and no other is running."""
        self._written: Counter[int] = Counter()
        self._asked: Counter[str] = Counter()
        self._questions: list[Question] = []
        self._running = 0

    def is_new(self, output: str) -> bool:
        """False for what the function had already written before the pause."""
        key = crc32(output.encode(errors="replace"))
        self._written[key] += 1
        return self._written[key] > self._state.written.get(key, 0)

    async def once(self, what: str, step: Callable[[bytes | None], Awaitable[str | Paused]]) -> str:
        """Runs a step, goes on with it, or repeats its result. If it pauses, this never returns."""
        self._asked[what := sha256(what.encode(errors="replace")).hexdigest()[:16]] += 1
        key, state = f"{what}/{self._asked[what]}", self._state
        if key in state.failures:
            raise ToolError(state.failures[key])
        if key in state.results:
            return state.results[key]
        self._running += 1
        try:
            result = await step(state.waiting.pop(key, None))
            if isinstance(result, str):
                state.results[key] = result
                return result
            state.waiting[key] = result.state
            self._questions += result.questions
        except ToolError as error:
            state.failures[key] = str(error)
            raise
        finally:
            self._running -= 1
            asyncio.get_running_loop().call_soon(self._check_stalled)
        never: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        return await never

    def paused(self) -> Paused:
        self._state.written = dict(self._written | Counter(self._state.written))
        return Paused(self._questions, msgspec.msgpack.encode(self._state))

    def _check_stalled(self) -> None:
        if self._questions and not self._running and not self.stalled.done():
            self.stalled.set_result(None)
