"""Checks that an agent's author puts on its input, its tool calls and its output."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from turnwire.agents.context import TurnContext

Verdict = str | bool | None
"""None or True lets it pass. False blocks it, and so does a string, which says why."""
TextGuardrail = Callable[[str, TurnContext], Verdict | Awaitable[Verdict]]
ToolGuardrail = Callable[[str, dict[str, Any], TurnContext], Verdict | Awaitable[Verdict]]
"""Gets the tool's name and the call's arguments."""


@dataclass(frozen=True, slots=True)
class Guardrails:
    """Those that are in force: an agent's own, and those of the agents that it runs under."""

    input: tuple[TextGuardrail, ...] = ()
    tool: tuple[ToolGuardrail, ...] = ()
    output: tuple[TextGuardrail, ...] = ()


async def objection(guardrails: Sequence[Callable[..., Any]], *arguments: object) -> str | None:
    """Why the first guardrail that objects does, or None if they all let it pass."""
    for guardrail in guardrails:
        is_async = inspect.iscoroutinefunction(guardrail)
        verdict = (
            guardrail(*arguments) if is_async else await asyncio.to_thread(guardrail, *arguments)
        )
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if verdict is None or verdict is True:
            continue
        if not (verdict is False or isinstance(verdict, str)):
            raise TypeError(f"a guardrail returned {type(verdict).__name__}, not a verdict")
        return verdict or "A guardrail blocked it."
    return None
