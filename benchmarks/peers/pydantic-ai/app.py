"""A Pydantic AI agent behind its AG-UI adapter, on Starlette. Stores nothing."""

from common import client, lifespan
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

model = OpenAIChatModel("mock", provider=OpenAIProvider(openai_client=client))


async def find_order(order_id: int) -> dict[str, object]:
    """Look up an order."""
    return {"id": order_id, "state": "status-shipped"}


def serving(agent: Agent) -> Starlette:
    async def chat(request: Request) -> Response:
        return await AGUIAdapter.dispatch_request(request, agent=agent)

    return Starlette(routes=[Route("/chat", chat, methods=["POST"])], lifespan=lifespan)


app = serving(Agent(model))
with_tools = serving(Agent(model, tools=[find_order]))
