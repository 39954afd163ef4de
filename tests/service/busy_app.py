"""An agent for the tests that stop a server's process. Its message says what it does."""

import asyncio
import os
import random

from turnwire import Agent, ToolContext
from turnwire.models.messages import AssistantMessage, ToolResult, UserMessage
from turnwire.testing import Call, Fail, Say, ScriptedModel, Think, Wait, check_guarantees


async def work(pause: float, ctx: ToolContext):
    with open("ran.txt", "a") as ran:
        ran.write(ctx.call_id + "\n")
    await ctx.progress("working")
    await asyncio.sleep(pause)
    return "worked"


async def wait_for_file(name: str):
    while not os.path.exists(name):
        await asyncio.sleep(0.01)


def busy():
    size = random.choice([1, 1, 1, 20_000])
    for step in [Think] * random.randrange(3) + [Say] * random.randrange(6):
        yield step(random.randbytes(size).hex())
        yield Wait(random.uniform(0, 0.008))
    for _ in range(random.choice([0, 0, 1, 3])):
        yield Call("work", {"pause": random.uniform(0, 0.03)})
    if random.random() < 0.1:
        yield Fail(retryable=True)


def respond(request):
    # Like a provider, it rejects unpaired calls and results.
    check_guarantees([], prompts=[request])
    model.requests.clear()
    last = request.messages[-1]
    message = next(m.text for m in reversed(request.messages) if isinstance(m, UserMessage))
    match message.split():
        case ["busy"]:
            return list(busy())
        case ["silent"]:
            return Wait()
        case ["stall"]:
            return [Say("So far"), Wait()]
        case ["drip"]:
            return [
                step for _ in range(10_000) for step in (Say(os.urandom(200).hex()), Wait(0.002))
            ]
        case ["work"]:
            return [Call("work", {"pause": 0}), Call("work", {"pause": 600})]
        case ["until", name] if not isinstance(last, ToolResult):
            return Call("wait_for_file", {"name": name})
        case ["recall"]:
            return "|".join(
                item.text if isinstance(item, AssistantMessage | UserMessage) else item.content
                for item in request.messages[:-1]
            )
    return "ok"


model = ScriptedModel(respond=respond)
agent = Agent(model, tools=[work, wait_for_file], retry_delay=0.001)
