"""The conformance suite's agents. The first one's model follows scripts.toml.

A message is `script:NAME:NONCE`, or anything else.
"""

import asyncio
import tomllib
from collections import Counter, defaultdict
from pathlib import Path

from turnwire import Agent, SubAgent, ToolContext, ToolError, tool, v1
from turnwire.agents.base import BaseAgent, ServedAgent
from turnwire.agents.endings import Ending, Paused, Question
from turnwire.models.messages import AssistantMessage, ToolResult, UserMessage
from turnwire.testing import Call, Fail, Say, ScriptedModel, Stop, Think, Wait

SCRIPTS = tomllib.loads(Path(__file__).with_name("scripts.toml").read_text())
replies_given = Counter()
gates = defaultdict(asyncio.Event)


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


@tool
async def gate(ctx: ToolContext) -> None:
    """Returns once the agent `opener` is sent its session's id."""
    await ctx.progress("at-the-gate")
    await gates[ctx.session_id].wait()


@tool(approval=True)
async def pay(amount: int) -> str:
    """Pays, if it may."""
    return f"paid {amount}"


async def opener(turn):
    gates[turn.message].set()


async def chorus(turn):
    """Two streams overlap, and the first goes on after the second has been shown."""
    began, shown = asyncio.Event(), asyncio.Event()

    async def first():
        await turn.say("One, ")
        await began.wait()
        await turn.say("two, ")
        await turn.think("And then?")
        shown.set()
        await turn.say("three.")

    async def second():
        await turn.say("Un, ")
        began.set()
        await shown.wait()
        await turn.say("deux.")

    await turn.gather(first(), second())
    return "Done."


class Interrupting(BaseAgent):
    """Pauses as a graph does, without the seconds that LangGraph takes to import."""

    def serve(self, resources):
        return ServedInterrupting(self)


class ServedInterrupting(ServedAgent):
    async def work(self, scope, state):
        if state is not None:
            return Ending(output_json=scope.run.answers["seat"].result_json)
        request = v1.InputRequest(id="seat", kind=v1.INPUT_KIND_INTERRUPT, value_json='"Seat?"')
        return Paused([Question(request, "")], b"asked")


def to_step(step, nonce):
    match step:
        case {"say": pieces}:
            return Say(*pieces)
        case {"think": pieces}:
            return Think(*pieces)
        case {"delegate": script}:
            return Call("delegate", {"task": f"script:{script}:{nonce}"})
        case {"call": name, "padding": size}:
            return Call(name, {"who": "x" * size})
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
    at = max(at for at, m in enumerate(request.messages) if isinstance(m, UserMessage))
    message, nonce = request.messages[at].text, ""
    if message.startswith("script:"):
        _, name, nonce = message.split(":")
        # The count covers replies that were discarded, and the prompt those before a restart.
        kept = sum(isinstance(m, AssistantMessage) for m in request.messages[at:])
        position = max(replies_given[message], kept)
        reply, replies_given[message] = SCRIPTS[name][position], position + 1
    else:
        reply = SCRIPTS["order"][isinstance(request.messages[-1], ToolResult)]
    return [to_step(step, nonce) for step in reply]


model = ScriptedModel(respond=respond)
delegate = SubAgent(Agent(model, tools=[pay]), name="delegate", description="Does a task.")
tools = [find_order, echo, repeat, fail, hold, gate, pay, delegate]
agent = {
    "agent": Agent(model, tools=tools, retry_delay=0.01),
    "opener": opener,
    "chorus": chorus,
    "interrupting": Interrupting(),
}
