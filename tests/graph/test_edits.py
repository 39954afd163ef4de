"""What a graph changes in its messages holds in later prompts."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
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


async def heard_by_another_agent(graph, *messages):
    other = ScriptedModel("ok")
    async with served({"graph": graph, "other": Agent(other)}) as caller:
        for message in messages:
            events = await caller.chat(message, session_id="s", agent="graph")
        if events.requests:
            await caller.answer(events, {"result_json": '"Oslo"'})
        await caller.chat("Hm", session_id="s", agent="other")
    return texts(other.requests[0])[:-1]


@pytest.mark.parametrize("form", ["message", "dict"])
async def test_an_edit_finds_its_message_among_others_like_it(form):
    def edit_first(state):
        first, *others = state["messages"]
        edits = {
            "message": HumanMessage("yes, once", id=first.id),
            "dict": {"role": "user", "content": "yes, once", "id": first.id},
        }
        return {"messages": [edits[form]] if others else []}

    assert await heard_by_another_agent(chain(edit=edit_first), "yes", "yes") == [
        "yes, once",
        "yes",
    ]


async def test_so_does_one_of_a_result_whose_call_id_repeats():
    def look(number):
        call = {"name": "look", "args": {"n": number}, "id": "call_0"}
        result = {"role": "tool", "content": f"result {number}", "tool_call_id": "call_0"}
        return lambda state: {"messages": [AIMessage("", tool_calls=[call]), result]}

    def clear_first(state):
        return {"messages": [state["messages"][2].model_copy(update={"content": "cleared"})]}

    heard = await heard_by_another_agent(chain(one=look(1), two=look(2), clear=clear_first), "Go.")
    assert heard == ["Go.", "", "cleared", "", "result 2"]


async def test_a_slower_branch_does_not_undo_an_edit():
    redacted = asyncio.Event()

    async def redact(state):
        redacted.set()
        return {"messages": [HumanMessage("***", id=state["messages"][0].id)]}

    async def idle(state):
        await redacted.wait()
        return {}

    builder = StateGraph(MessagesState).add_node("a", chain(idle=idle)).add_node("b", redact)
    graph = builder.add_edge(START, "a").add_edge(START, "b").compile()
    assert await heard_by_another_agent(graph, "secret") == ["***"]


@pytest.mark.parametrize("nested", [False, True])
async def test_an_answer_is_remembered_once_and_before_the_reply_to_it(nested):
    model = ScriptedChat("Booked.")

    async def book(state):
        answer = interrupt("where?")
        return {"messages": [("user", answer), await model.ainvoke(answer)]}

    graph = chain(book=chain(inner=book) if nested else book)
    assert await heard_by_another_agent(graph, "Book.") == ["Book.", "Oslo", "Booked."]
