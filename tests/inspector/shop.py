"""An agent that shows all that the inspector draws."""

import asyncio

from turnwire import Agent, SubAgent, ToolContext, tool
from turnwire.testing import Call, ScriptedModel, Think, Usage, Wait

QUESTION = "Order 1042 never arrived. Can I get my money back?"
ANSWER = """I have refunded **$84.00** to your card.

| Item | Refund |
|---|---|
| Walnut desk lamp | $76.00 |
| Shipping | $8.00 |

1. It shows on your statement as `RF-2210`.
2. If the parcel turns up, it is *yours to keep*.
"""


@tool
async def find_order(order_id: int, ctx: ToolContext):
    """Look up an order."""
    await ctx.progress("searching")
    await asyncio.sleep(0.15)
    return {"status": "in transit", "total": 84.0, "parcel": "PX-77310"}


@tool
async def track(parcel: str):
    """Ask the carrier where a parcel is."""
    await asyncio.sleep(0.3)
    return "No scan for 12 days"


@tool(approval=True)
async def refund(order_id: int, amount: float, ctx: ToolContext):
    """Give money back to a customer."""
    await ctx.card("receipt", {"id": "RF-2210", "amount": amount})
    return "refunded"


def reply(seconds, *steps, tokens):
    return [Wait(seconds), *steps, Usage(input_tokens=tokens[0], output_tokens=tokens[1])]


def shop():
    courier = ScriptedModel(
        reply(0.2, Call("track", {"parcel": "PX-77310"}), tokens=(188, 19)),
        reply(0.15, "The carrier has lost it.", tokens=(230, 8)),
    )
    model = ScriptedModel(
        reply(
            0.4, Think("Check it first."), Call("find_order", {"order_id": 1042}), tokens=(612, 54)
        ),
        reply(0.25, Call("shipping", {"task": "Where is PX-77310?"}), tokens=(704, 23)),
        reply(
            0.35,
            "Your parcel is **lost**, so I will refund the order in full.",
            Call("refund", {"order_id": 1042, "amount": 84.0}),
            tokens=(751, 41),
        ),
        reply(0.1, ANSWER, tokens=(810, 66)),
    )
    shipping = SubAgent(Agent(courier, tools=[track]), name="shipping")
    return Agent(model, tools=[find_order, shipping, refund])
