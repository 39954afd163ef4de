"""An agent for the tests that stop a server's process. Its message says what it does."""

import asyncio
import os
import random

from turnwire import Agent, Router, ToolContext, tool
from turnwire.models.messages import AssistantMessage, ToolResult, UserMessage
from turnwire.testing import Call, Fail, Say, ScriptedModel, Think, Wait, check_guarantees


async def note_and_wait(name, pause, ctx):
    with open("ran.txt", "a") as ran:
        ran.write(f"{name} {ctx.call_id} {ctx.context.get('user', '-')}\n")
    await ctx.progress("working")
    await asyncio.sleep(pause)
    return "worked"


async def work(pause: float, ctx: ToolContext):
    return await note_and_wait("work", pause, ctx)


@tool(idempotent=True)
async def look(pause: float, ctx: ToolContext):
    return await note_and_wait("look", 0 if os.path.exists("go") else pause, ctx)


@tool(approval=True)
async def pay(pause: float, ctx: ToolContext):
    return await note_and_wait("pay", pause, ctx)


async def wait_for_file(name: str):
    while not os.path.exists(name):
        await asyncio.sleep(0.01)


def busy(tools):
    size = random.choice([1, 1, 1, 1, 1, 20_000])
    for step in [Think] * random.randrange(3) + [Say] * random.randrange(12):
        yield step(random.randbytes(size).hex())
        yield Wait(random.uniform(0, 0.015))
    for _ in range(random.choice([0, 0, 1, 3])):
        yield Call(random.choice(tools), {"pause": random.uniform(0, 0.05)})
    if random.random() < 0.1:
        yield Fail(retryable=True)


def respond(request):
    # Like a provider, it rejects unpaired calls and results.
    check_guarantees([], prompts=[request])
    model.requests.clear()
    after_tool = isinstance(request.messages[-1], ToolResult)
    message = next(m.text for m in reversed(request.messages) if isinstance(m, UserMessage))
    match message.split():
        case ["busy", *more]:
            return list(busy(["work", "look", *more]))
        case ["silent"] if not os.path.exists("go"):
            return Wait()
        case ["stall"] if not os.path.exists("go"):
            return [Say("So far"), Wait()]
        case ["drip"]:
            return [s for _ in range(10_000) for s in (Say(os.urandom(200).hex()), Wait(0.002))]
        case ["work"] if not after_tool:
            return [
                Call("work", {"pause": 0}),
                *(Call(n, {"pause": 600}) for n in ("work", "look")),
            ]
        case ["pay"] if not after_tool:
            return Call("pay", {"pause": 0})
        case ["pay"] if not os.path.exists("go"):
            return [Say("So far"), Wait()]
        case ["until", name] if not after_tool:
            return Call("wait_for_file", {"name": name})
        case ["recall"]:
            return "|".join(
                item.text if isinstance(item, AssistantMessage | UserMessage) else item.content
                for item in request.messages[:-1]
            )
    return "ok"


async def function(turn):
    await turn.say("So far")
    await asyncio.Event().wait()


def route(request):
    return "function" if request.messages[0].text.endswith("function") else "loop"


model = ScriptedModel(respond=respond)
loop = Agent(model, tools=[work, look, pay, wait_for_file], retry_delay=0.001)
agent = Router(ScriptedModel(respond=route, name="router"), {"loop": loop, "function": function})
