"""What a graph changes in its messages holds in later prompts."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.types import interrupt

from tests.graph.support import ScriptedChat, asks, chain
from tests.support.turns import served
from turnwire import Agent
from turnwire.testing import Call, ScriptedModel


@tool
def who() -> str:
    """Looks somebody up."""
    return "It is bob@example.com"


def texts(request):
    return [getattr(item, "content", None) or item.text for item in request.messages]


async def test_what_middleware_redacts_stays_redacted(saver_or_none, tmp_path):
    model = ScriptedChat(Call("who"), "Write to bob@example.com", "Yes.")
    redact = PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
    graph = create_agent(model, [who], middleware=[redact], checkpointer=saver_or_none)
    other = ScriptedModel("ok")
    for agent, message in [("graph", "I am ann@example.com"), ("graph", "Sure?"), ("other", "Hm")]:
        async with served({"graph": graph, "other": Agent(other)}, store=tmp_path / "db") as caller:
            await caller.chat(message, session_id="s", agent=agent)
    redacted = ["I am [REDACTED_EMAIL]", "", "It is [REDACTED_EMAIL]", "Write to [REDACTED_EMAIL]"]
    assert model.heard == [*redacted, "Sure?"]
    assert texts(other.requests[0]) == [*redacted, "Sure?", "Yes.", "Hm"]


@pytest.mark.parametrize("in_place", [True, False])
async def test_so_does_a_result_that_a_wrapper_masks(in_place):
    @wrap_tool_call
    async def mask(request, handler):
        result = await handler(request)
        result = result if in_place else result.model_copy()
        result.content = "It is somebody"
        return result

    model = ScriptedChat(Call("who"), "Done.", "Yes.")
    async with served(create_agent(model, [who], middleware=[mask])) as caller:
        for message in ("Who?", "Sure?"):
            await caller.chat(message, session_id="s")
    assert model.heard == ["Who?", "", "It is somebody", "Done.", "Sure?"]


async def test_a_call_that_worked_when_it_was_retried_is_remembered_so():
    outcomes = iter([ConnectionError("down"), ConnectionError("down"), "charged"])

    @tool
    def charge() -> str:
        """Charges."""
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    model, retry = ScriptedChat(Call("charge"), "Done.", "Yes."), ToolRetryMiddleware(max_delay=0)
    async with served(create_agent(model, [charge], middleware=[retry])) as caller:
        for message in ("Pay.", "Paid?"):
            await caller.chat(message, session_id="s")
    assert model.heard == ["Pay.", "", "charged", "Done.", "Paid?"]
    assert model.prompts[-1][2].status == "success"


async def test_an_answer_that_a_node_makes_a_message_of_is_remembered(saver_or_none):
    def listen(state):
        return {"messages": [HumanMessage(interrupt("city?"))]}

    def prompt(state):
        return {"messages": [HumanMessage("Be brief.")]}

    model, other = ScriptedChat("Which city?", "Sunny."), ScriptedModel("ok")
    graph = chain(checkpointer=saver_or_none, a=asks(model), b=listen, c=prompt, d=asks(model))
    async with served({"graph": graph, "other": Agent(other)}) as caller:
        asked = await caller.chat("Weather?", session_id="s", agent="graph")
        await caller.answer(asked, {"result_json": '"Oslo"'})
        await caller.chat("Where?", session_id="s", agent="other")
    assert texts(other.requests[0]) == ["Weather?", "Which city?", "Oslo", "Sunny.", "Where?"]
