"""The agents that width.py serves."""

from turnwire import Agent
from turnwire.testing import Say, ScriptedModel, Think

# The server would join one block's deltas, so text and thinking take turns: 15,000 events.
MANY_EVENTS: list[Say | Think] = [step(f" word{n}") for n in range(2500) for step in (Say, Think)]


async def find_order(order_id: int) -> dict[str, object]:
    """Look up an order."""
    return {"id": order_id, "state": "status-shipped"}


agent = {
    "tools": Agent("openai-chat:mock", tools=[find_order]),
    "many-events": Agent(ScriptedModel(respond=lambda _: MANY_EVENTS)),
}
