"""An agent whose model follows scripts.toml. A message is `script:NAME:NONCE`, or anything else."""

import asyncio
import tomllib
from collections import Counter
from pathlib import Path

from turnwire import Agent, ToolContext, ToolError, tool
from turnwire.models.messages import ToolResult, UserMessage
from turnwire.testing import Call, Fail, Say, ScriptedModel, Stop, Think, Wait

SCRIPTS = tomllib.loads(Path(__file__).with_name("scripts.toml").read_text())
replies_given = Counter()


@tool
async def find_order(order_id: str, ctx: ToolContext) -> str:
    """Looks up an order."""
    await ctx.progress("searching")
    await ctx.card("order", {"id": order_id})
    return "shipped"


@tool
async def echo(value: int | str) -> int | str:
    """Returns its argument."""
    return value


@tool
async def repeat(text: str, times: int) -> str:
    """Repeats a text."""
    return text * times


@tool
async def fail() -> None:
    """Fails."""
    raise ToolError("no such order")


@tool
async def hold(ctx: ToolContext) -> None:
    """Never returns."""
    await ctx.progress("held-until-cancelled")
    await asyncio.Event().wait()


def to_step(step):
    match step:
        case {"say": pieces}:
            return Say(*pieces)
        case {"think": pieces}:
            return Think(*pieces)
        case {"call": name}:
            return Call(name, step.get("arguments", {}))
        case {"wait": seconds}:
            return Wait(seconds)
        case {"fail": reason}:
            return Fail(reason, retryable=reason == "overload")
        case {"stop": finish}:
            return Stop(finish)
    raise ValueError(f"unknown step {step}")


def respond(request):
    message = next(m.text for m in reversed(request.messages) if isinstance(m, UserMessage))
    if message.startswith("script:"):
        reply = SCRIPTS[message.split(":")[1]][replies_given[message]]
        replies_given[message] += 1
    else:
        reply = SCRIPTS["every_kind"][isinstance(request.messages[-1], ToolResult)]
    return [to_step(step) for step in reply]


agent = Agent(
    model=ScriptedModel(respond=respond),
    tools=[find_order, echo, repeat, fail, hold],
    retry_delay=0.01,
)
