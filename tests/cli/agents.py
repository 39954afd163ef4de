"""The app that the command line's tests talk to."""

import asyncio
import json

from turnwire import Agent, SubAgent, ToolContext, ToolError, tool
from turnwire.testing import Call, Fail, Say, ScriptedModel, Stop, Think, Wait

# A title, a clipboard write, an 8-bit CSI, a carriage return, a bidi override and rich's markup.
HOSTILE = "\x1b]0;title\x07\x1b]52;c;aGk=\x07\x9b2J\rover\u202e[bold red]loud[/nope] :smile:"


@tool
async def find_order(order_id: str, ctx: ToolContext) -> dict:
    """Look up an order."""
    await ctx.progress("searching the warehouse")
    await ctx.card("parcel", {"carrier": "Posten"})
    return {"status": "shipped"}


@tool
async def shout(text: str, ctx: ToolContext) -> str:
    """Say it in every way that a tool can."""
    await ctx.progress(HOSTILE)
    await ctx.card("note", {"text": HOSTILE})
    return HOSTILE


@tool
def refuse() -> None:
    """Fail on purpose."""
    raise ToolError(f"out of stock {HOSTILE}")


@tool
async def hang(ctx: ToolContext) -> None:
    """Never return."""
    await ctx.progress("hanging on")
    await asyncio.Event().wait()


@tool(approval=True)
def pay(to: str) -> str:
    """Pay, if allowed."""
    return "paid in full"


async def chorus(turn):
    async def sing(*words):
        for word in words:
            await turn.say(word)
            await asyncio.sleep(0)

    await turn.gather(sing("One, ", "two."), sing("Un, ", "deux."))


def tools_then(first, then):
    def respond(request):
        return then if hasattr(request.messages[-1], "call_id") else first

    return ScriptedModel(respond=respond)


def always(reply):
    return ScriptedModel(respond=lambda request: reply)


def describe(request):
    last = request.messages[-1]
    return json.dumps(
        {
            "said": [message.text for message in request.messages[::2]],
            "instructions": request.instructions,
            "thinking": request.thinking,
            "attachments": [[a.media_type, a.name, a.data.hex(), a.url] for a in last.attachments],
        }
    )


def flaky():
    asked = set()

    def respond(request):
        if (text := request.messages[-1].text) in asked:
            return "The second try."
        asked.add(text)
        return [Say("The first t"), Fail(message="hiccup", retryable=True)]

    return ScriptedModel(respond=respond)


def wait_if_asked(request):
    return [Say("so far"), Call("hang")] if request.messages[-1].text == "wait" else "Still here."


cashier = Agent(tools_then(["I will\npay.", Call("pay", {"to": "Ada"})], "Settled."), tools=[pay])

agent = {
    "shop": Agent(
        model=tools_then(
            [Think("Which ", "order?"), Say("Looking."), Call("find_order", {"order_id": "A1"})],
            Say("It has ", "shipped."),
        ),
        tools=[find_order],
    ),
    "mirror": Agent(
        model=ScriptedModel(respond=describe),
        instructions=lambda turn: json.dumps(dict(turn.context)),
    ),
    "hostile": Agent(
        model=tools_then(
            [
                Think(*HOSTILE),
                Say(*HOSTILE),
                Call("shout", json.dumps({"text": HOSTILE}, ensure_ascii=False)),
                Call("refuse"),
                Call(HOSTILE, HOSTILE),
            ],
            Fail(reason="bad_request", message=HOSTILE),
        ),
        tools=[shout, refuse],
    ),
    "manager": Agent(
        model=tools_then(["Asking.", Call("cashier", {"task": "Pay"})], "All done."),
        tools=[SubAgent(cashier, name="cashier")],
    ),
    "spender": Agent(
        model=tools_then(
            [Call("pay", json.dumps({"to": to}, ensure_ascii=False)) for to in ("Ada", HOSTILE)],
            "Done.",
        ),
        tools=[pay],
    ),
    "chorus": chorus,
    "flaky": Agent(model=flaky(), retry_delay=0.01),
    "broken": Agent(model=always(Fail(reason="quota", message="no credit left"))),
    "cut": Agent(model=always([Say("Half a"), Stop("length")])),
    "slow": Agent(model=ScriptedModel(respond=wait_if_asked), tools=[hang]),
    "chatty": Agent(model=always([Think("on"), Wait(0.01)] * 10_000)),
    "long": Agent(model=always(Say(*["x" * 100_000] * 20, " The end."))),
    "structured": Agent(model=always('{"city": "Oslo"}')),
}
