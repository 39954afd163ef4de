"""A plain async function as an agent."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from turnwire import v1
from turnwire.agents.adopt import AnyAgent, as_agent, is_graph
from turnwire.agents.base import BaseAgent, ServedAgent
from turnwire.agents.context import ToolError
from turnwire.agents.endings import Ending, Paused
from turnwire.agents.handle import HandOffEnded, Turn
from turnwire.agents.resources import Resources
from turnwire.agents.scope import Scope
from turnwire.agents.steps import DivergedError, Steps
from turnwire.errors import SetupError
from turnwire.models.base import ModelError


@dataclass(frozen=True, eq=False)
class FunctionAgent(BaseAgent):
    """Needed only to give a function options: a bare one is an agent too."""

    function: Callable[[Turn], Awaitable[str | None]]
    """Text that it returns is said last. Its docstring is the default `description`."""
    _: KW_ONLY
    hands_off_to: Sequence[AnyAgent] = ()
    """Agents to set up at start-up, as one that leads to a graph's checkpointer must be."""

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            inspect.signature(self.function).bind("turn")
        except TypeError:
            raise SetupError("an agent's function must take one argument, the Turn") from None
        if not inspect.iscoroutinefunction(self.function):
            raise SetupError("an agent's function must be async")
        if not isinstance(self.hands_off_to, list | tuple):
            raise SetupError("hands_off_to must be a list of agents")
        if not self.description and inspect.isroutine(self.function):
            object.__setattr__(self, "description", inspect.getdoc(self.function) or "")

    def serve(self, resources: Resources) -> ServedAgent:
        # A checkpointer must be known from the start, so that a delete reaches its threads.
        for agent in self.hands_off_to:
            as_agent(agent, "each of hands_off_to").serve(resources)
        if inspect.isfunction(self.function):
            named = inspect.getclosurevars(self.function)
            for value in (*named.nonlocals.values(), *named.globals.values()):
                if is_graph(value) or (isinstance(value, BaseAgent) and hasattr(value, "graph")):
                    as_agent(value).serve(resources)
        return _ServedFunction(self)


class _ServedFunction(ServedAgent):
    agent: FunctionAgent

    async def work(self, scope: Scope, state: bytes | None) -> Ending | Paused:
        steps = Steps(scope.conversation.request, state, scope.run.limits.tool_timeout)
        turn = Turn(scope, steps)
        # The function has a task of its own, so that a pause can unwind it.
        ended: asyncio.Future[Ending | BaseException] = asyncio.get_running_loop().create_future()

        async def run_function() -> None:
            steps.enter("main")
            try:
                ended.set_result(await self._run(scope, turn))
            except BaseException as error:
                ended.set_result(error)

        task = scope.producers.spawn(run_function())
        either: list[asyncio.Future[Any]] = [ended, steps.stalled]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            steps.close()
        if not ended.done():
            turn.close()
            task.cancel()
            await turn.flush_all()
            if diverged := steps.stalled.exception():
                return scope.run.agent_failure(str(diverged))
            return steps.paused(turn.ending.text)
        if isinstance(ending := ended.result(), BaseException):
            raise ending
        return ending

    async def _run(self, scope: Scope, turn: Turn) -> Ending:
        try:
            answer = await self.agent.function(turn)
        except HandOffEnded as ended:
            return ended.ending
        except ModelError as error:
            return Ending(v1.TURN_END_REASON_ERROR, error=scope.run.model_error(error))
        except (ToolError, SetupError, DivergedError) as error:
            return scope.run.agent_failure(str(error))
        if answer is not None:
            if not isinstance(answer, str):
                raise TypeError(f"an agent must return text or None, not {type(answer).__name__}")
            await turn.say(answer)
        turn.close()
        await turn.flush_all()
        return turn.ending
