"""Lets a function be run again after a pause, without repeating what it had done."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256
from zlib import crc32

import msgspec
from msgspec import Struct

from turnwire.agents.context import ToolError
from turnwire.agents.endings import Paused, Question, read_state
from turnwire.models.base import FailureReason, ModelError
from turnwire.models.messages import UserMessage

# How long a repeated step waits for one that had ended before it, and may not be taken this time.
_PATIENCE = 1.0


class DivergedError(Exception):
    """A function that is run again does not take the steps that it took before its pause."""


# These are stored with a pause: add fields, and rename none.
class _Step(Struct, omit_defaults=True):
    """With no outcome, it was cancelled."""

    target: str
    result: str | None = None
    tool_error: str | None = None
    model_error: tuple[FailureReason, str, bool] | None = None
    waiting: bytes | None = None


class _State(Struct):
    message: UserMessage
    written: dict[int, int] = {}
    steps: dict[str, _Step] = {}
    """In the order in which they ended."""
    last_said: str = ""


class Steps:
    """A step is known by its place: its producer, and how many steps that has taken before.

    A task that the function starts by itself has no place, so its steps are known by what they ask.
    """

    def __init__(self, message: UserMessage | None, state: bytes | None, timeout: float) -> None:
        """`timeout` is how long a new pause waits for the steps that have been answered."""
        fresh = _State(message or UserMessage(""))
        self._state = fresh if state is None else read_state(state, _State)
        self.message, self.last_said = self._state.message, self._state.last_said
        self.stalled: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Resolves when some step waits for input, and no other is running."""
        self._producers: dict[object, str] = {}
        self._taken: Counter[str] = Counter()
        self._written: Counter[int] = Counter()
        self._answered = {
            key for key, step in self._state.steps.items() if step.waiting is not None
        }
        self._questions: list[Question] = []
        self._running = 0
        self._timeout = timeout
        self._giving_up: asyncio.TimerHandle | None = None
        self._reached = {place: asyncio.Event() for place in self._state.steps}
        self._earlier = dict(zip(list(self._reached)[1:], self._reached.values(), strict=False))

    def enter(self, producer: str) -> None:
        """Gives the current task a place."""
        self._producers[asyncio.current_task()] = producer

    def next_place(self, what: str = "") -> str:
        producer = self._producers.get(asyncio.current_task()) or f"?{_digest(what)}"
        self._taken[producer] += 1
        return f"{producer}/{self._taken[producer]}"

    def is_new(self, output: str) -> bool:
        """False for what the function had already written before the pause."""
        key = crc32(output.encode(errors="replace"))
        self._written[key] += 1
        return self._written[key] > self._state.written.get(key, 0)

    async def once(
        self, target: str, what: str, work: Callable[[bytes | None], Awaitable[str | Paused]]
    ) -> str:
        """Runs a step, goes on with it, or repeats its outcome. If it pauses, it never returns."""
        target = _digest(target)
        place, steps = self.next_place(target + what), self._state.steps
        step = steps.get(place)
        if place in self._reached:
            await self._keep_order(place)
        if step is None:
            if any(
                key[0] == place[0] == "?" and steps[key].target == target for key in self._answered
            ):
                raise DivergedError(
                    "a step outside turn.gather asks for something else than before"
                )
            await self._run(place, step := steps.setdefault(place, _Step(target)), work)
        elif step.target != target:
            raise DivergedError("a step is for another agent or model than before the pause")
        elif place in self._answered:
            self._answered.remove(place)
            await self._run(place, step, work)
        if step.result is not None:
            return step.result
        if step.tool_error is not None:
            raise ToolError(step.tool_error)
        if step.model_error is not None:
            reason, message, retryable = step.model_error
            raise ModelError(reason, message, retryable=retryable)
        # Whatever cancelled it the first time will do so again, or else the pause will.
        never: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        return await never

    def paused(self, last_said: str) -> Paused:
        self._state.last_said = last_said
        self._state.written = dict(self._written | Counter(self._state.written))
        return Paused(self._questions, msgspec.msgpack.encode(self._state), takes_message=False)

    def close(self) -> None:
        if self._giving_up is not None:
            self._giving_up.cancel()

    async def _keep_order(self, place: str) -> None:
        """Or producers that share a lock could take it in another order than before the pause."""
        if (earlier := self._earlier.get(place)) and not earlier.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE):
                    await earlier.wait()
        self._reached[place].set()

    async def _run(
        self, place: str, step: _Step, work: Callable[[bytes | None], Awaitable[str | Paused]]
    ) -> None:
        state, step.waiting = step.waiting, None
        self._running += 1
        try:
            result = await work(state)
        except ToolError as error:
            step.tool_error = str(error)
        except ModelError as error:
            step.model_error = (error.reason, str(error), error.retryable)
        except Exception:
            del self._state.steps[place]
            raise
        else:
            if isinstance(result, str):
                step.result = result
            elif place[0] == "?" and self._has_twin(place):
                raise DivergedError("two like steps outside turn.gather cannot be told apart")
            else:
                step.waiting = result.state
                self._questions += result.questions
        finally:
            self._running -= 1
            if self._state.steps.pop(place, None):
                self._state.steps[place] = step
            asyncio.get_running_loop().call_soon(self._check_stalled)

    def _has_twin(self, place: str) -> bool:
        return self._taken[place.rpartition("/")[0]] > 1

    def _check_stalled(self) -> None:
        if not self._questions or self._running or self.stalled.done():
            return
        if not self._answered:
            self.stalled.set_result(None)
            return
        # A step whose answer has come must be reached before the function pauses again.
        self.close()
        self._giving_up = asyncio.get_running_loop().call_later(self._timeout, self._give_up)

    def _give_up(self) -> None:
        if not (self._running or self.stalled.done()):
            why = "the function paused again, and did not reach a step that has been answered"
            self.stalled.set_exception(DivergedError(why))


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:16]
