"""`interrupt()` as an input request."""

import asyncio
import json
from collections import Counter

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from tests.graph.support import ScriptedChat, chain, says, tool_loop
from tests.support.turns import served
from turnwire import Agent, GraphAgent, SubAgent, v1
from turnwire.events import kinds
from turnwire.testing import Call, ScriptedModel

YES, NO = {"approved": True}, {"approved": False}


@tool
def book(city: str) -> str:
    """Books."""
    return f"{city}: {interrupt({'confirm': city})}"


def booking(city="Oslo"):
    return Call("book", {"city": city})


def values(events):
    return [json.loads(request.value_json) for request in events.requests]


async def test_an_interrupt_in_a_tool_outlasts_a_restart(saver_or_none, tmp_path):
    graph = create_agent(ScriptedChat(booking(), "Booked."), [book], checkpointer=saver_or_none)
    async with served(graph, store=tmp_path / "db") as caller:
        asked = await caller.chat(session_id="s")
    assert (asked.reason, asked.tool_ends) == ("INPUT_REQUIRED", [])
    assert (values(asked), asked.requests[0].kind) == (
        [{"confirm": "Oslo"}],
        v1.INPUT_KIND_INTERRUPT,
    )
    async with served(graph, store=tmp_path / "db") as caller:
        events = await caller.answer(asked, {"result_json": '{"seat": 4}'})
        await caller.replay("s")
    [end] = events.tool_ends
    assert (end.id, end.result_summary) == (asked[-2].id, "Oslo: {'seat': 4}")
    assert (events.text, events.of(kinds.TOOL_CALL_START)) == ("Booked.", [])


@pytest.mark.parametrize("build", [create_agent, tool_loop])
async def test_three_at_once_have_three_ids_and_answers_reach_the_right_call(build, saver_or_none):
    runs = Counter()

    @tool
    async def book(city: str) -> str:
        """Books."""
        runs[city] += 1
        # They ask in one order before the pause, and in the other after it.
        for _ in range(20 * ("ABC".index(city) if runs[city] == 1 else "CBA".index(city))):
            await asyncio.sleep(0)
        return f"{city}: {interrupt(city)}"

    @tool
    def charge() -> str:
        """Charges."""
        runs["charge"] += 1
        return "Charged."

    model = ScriptedChat([*map(booking, "ABC"), Call("charge")], "Done.")
    async with served(build(model, [book, charge], checkpointer=saver_or_none)) as caller:
        asked = await caller.chat(session_id="s")
        assert len({request.id for request in asked.requests}) == 3
        answers = [
            v1.Answer(id=request.id, result_json=request.value_json.lower())
            for request in reversed(asked.requests)
        ]
        events = await caller.chat("", session_id="s", answers=answers)
        await caller.replay("s")
    assert sorted(end.result_summary for end in events.tool_ends) == ["A: a", "B: b", "C: c"]
    assert (model.heard[2:], runs["charge"]) == (["A: a", "B: b", "C: c", "Charged."], 1)


async def test_a_served_graph_still_runs_by_itself():
    model = ScriptedChat("Hi.", booking(), "Booked.")
    graph = tool_loop(model, [book], checkpointer=InMemorySaver())
    async with served(graph) as caller:
        await caller.chat()
    config = {"configurable": {"thread_id": "alone"}}
    await graph.ainvoke({"messages": ["hi"]}, config)
    assert (await graph.ainvoke(Command(resume=1), config))["messages"][2].text == "Oslo: 1"


@pytest.mark.parametrize("in_tool", [False, True])
async def test_one_interrupt_can_follow_another(in_tool, saver_or_none):
    def ask() -> str:
        """Asks."""
        return f"{interrupt('name')} {interrupt('age')}"

    if in_tool:
        model = ScriptedChat(Call("ask"), "")
        graph = tool_loop(model, [tool(ask)], checkpointer=saver_or_none)
    else:
        inner = chain(greet=says("Hi. "), ask=lambda state: {"messages": [AIMessage(ask())]})
        graph = chain(checkpointer=saver_or_none, inner=inner)
    async with served(graph) as caller:
        first = await caller.chat(session_id="s")
        second = await caller.answer(first, {"result_json": "null"})
        last = await caller.answer(second, NO)
        await caller.replay("s")
    assert values(first) + values(second) == ["name", "age"]
    assert (last.tool_ends[0].result_summary if in_tool else last.text) == "None False"


async def test_parallel_branches_ask_together_and_a_finished_one_is_not_repeated(saver_or_none):
    builder = StateGraph(MessagesState).add_node("c", says("c")).add_edge(START, "c")
    for name in "ab":
        builder.add_node(name, lambda state, n=name: {"messages": [AIMessage(n + interrupt(n))]})
        builder.add_edge(START, name)
    async with served(chain(checkpointer=saver_or_none, inner=builder.compile())) as caller:
        asked = await caller.chat()
        answers = [{"result_json": request.value_json.upper()} for request in asked.requests]
        events = await caller.answer(asked, *answers)
    assert (asked.text, events.text in ("aAbB", "bBaA")) == ("c", True)


@pytest.mark.parametrize("in_thread", [False, True])
async def test_an_interrupt_inside_a_graph_inside_a_tool(in_thread, saver_or_none):
    expert = create_agent(ScriptedChat(booking(), "Inner done."), [book])

    def consult() -> str:
        """Asks the expert."""
        return expert.invoke({"messages": ["go"]})["messages"][-1].text

    async def in_loop() -> str:
        """Asks the expert."""
        return (await expert.ainvoke({"messages": ["go"]}))["messages"][-1].text

    tools = [tool("consult")(consult if in_thread else in_loop)]
    graph = create_agent(ScriptedChat(Call("consult"), "Done."), tools, checkpointer=saver_or_none)
    async with served(graph) as caller:
        asked = await caller.chat(session_id="s")
        events = await caller.answer(asked, YES)
        await caller.replay("s")
    inner, outer = events.tool_ends
    assert (asked[-2].id, asked[-2].parent_id) == (inner.id, outer.id)
    assert (inner.result_summary, outer.result_summary) == ("Oslo: True", "Inner done.")


async def test_a_graph_that_is_a_sub_agent_can_pause():
    expert = SubAgent(tool_loop(ScriptedChat(booking(), "Booked."), [book]), name="expert")
    model = ScriptedModel(Call("expert", {"task": "go"}), "Done.")
    async with served(Agent(model, tools=[expert])) as caller:
        events = await caller.answer(await caller.chat(session_id="s"), YES)
        await caller.replay("s")
    assert [end.result_summary for end in events.tool_ends] == ["Oslo: True", "Booked."]


@pytest.mark.parametrize(("decision", "ran"), [("approve", ["Oslo"]), ("reject", [])])
async def test_the_human_in_the_loop_middleware(decision, ran, saver_or_none):
    booked = []

    @tool
    def book(city: str) -> None:
        """Books."""
        booked.append(city)

    middleware = [HumanInTheLoopMiddleware({"book": True})]
    model = ScriptedChat(booking(), "Done.")
    graph = create_agent(model, [book], middleware=middleware, checkpointer=saver_or_none)
    async with served(graph) as caller:
        asked = await caller.chat(session_id="s")
        answer = json.dumps({"decisions": [{"type": decision}]})
        events = await caller.answer(asked, {"result_json": answer})
        await caller.replay("s")
    assert (asked.of(kinds.TOOL_EXECUTION_START), booked, events.text) == ([], ran, "Done.")
    assert [end.phase == v1.TOOL_PHASE_DONE for end in events.tool_ends] == [bool(ran)]


@pytest.mark.parametrize(("answer", "text"), [(YES, "After."), (NO, "")])
async def test_a_breakpoint_asks_whether_to_go_on(answer, text, saver_or_none):
    builder = StateGraph(MessagesState).add_sequence(
        [("a", says("Before.")), ("b", says("After."))]
    )
    graph = builder.add_edge(START, "a").compile(saver_or_none, interrupt_before=["b"])
    async with served(graph) as caller:
        asked = await caller.chat()
        events = await caller.answer(asked, answer)
    assert (values(asked), events.text, events.reason) == ([{"next": ["b"]}], text, "COMPLETED")


@pytest.mark.parametrize("nested", [False, True])
async def test_a_new_message_declines_and_the_model_is_told(nested, saver_or_none):
    model = ScriptedChat(booking(), "Fine.", "Yes.")
    graph = create_agent(model, [book], checkpointer=None if nested else saver_or_none)
    async with served(
        chain(checkpointer=saver_or_none, inner=graph) if nested else graph
    ) as caller:
        for message in ("book", "never mind", "sure?"):
            await caller.chat(message, session_id="s")
        await caller.replay("s")
    declined = "Not finished: the user sent a new message instead of answering."
    assert model.heard == ["book", "", declined, "never mind", "Fine.", "sure?"]


async def test_a_checkpointer_that_the_server_opens_keeps_the_pause(tmp_path):
    agent = GraphAgent(
        create_agent(ScriptedChat(booking(), "Booked."), [book]),
        checkpointer=lambda: AsyncSqliteSaver.from_conn_string(str(tmp_path / "threads")),
    )
    async with served(agent, store=tmp_path / "db") as caller:
        asked = await caller.chat()
    async with served(agent, store=tmp_path / "db") as caller:
        assert (await caller.answer(asked, YES)).text == "Booked."


async def test_answers_for_a_thread_that_is_gone_are_a_clear_error():
    saver = InMemorySaver()
    model = ScriptedChat(booking(), "Again?")
    async with served(create_agent(model, [book], checkpointer=saver)) as caller:
        asked = await caller.chat(session_id="s")
        saver.delete_thread("s")
        assert "no longer has the run" in (await caller.answer(asked, YES)).outcome.error.message
        assert (await caller.chat(session_id="s")).text == "Again?"


async def test_a_message_that_comes_with_answers_is_heard_once(saver_or_none):
    model = ScriptedChat(booking(), "Booked.", "Noted.", "Yes.")
    async with served(create_agent(model, [book], checkpointer=saver_or_none)) as caller:
        asked = await caller.chat("book", session_id="s")
        answers = [v1.Answer(id=asked.requests[0].id, approved=True)]
        assert (await caller.chat("note", session_id="s", answers=answers)).text == "Booked.Noted."
        assert model.heard == ["book", "", "Oslo: True", "Booked.", "note"]
        await caller.chat("sure?", session_id="s")
    assert model.heard.count("note") == 1


@pytest.mark.parametrize("again", ["resumed run", "message's run"])
async def test_a_message_with_answers_is_heard_once_if_a_later_pause_is_declined(saver, again):
    replies = [booking()] if again == "resumed run" else ["Booked.", booking()]
    model = ScriptedChat(booking(), *replies, "Stopped.")
    async with served(create_agent(model, [book], checkpointer=saver)) as caller:
        asked = await caller.chat("book", session_id="s")
        answers = [v1.Answer(id=asked.requests[0].id, approved=True)]
        assert (await caller.chat("note", session_id="s", answers=answers)).requests
        await caller.chat("stop", session_id="s")
    prompt = model.prompts[-1]
    assert [item.text for item in prompt if item.type == "human"] == ["book", "note", "stop"]
    assert sum(item.type == "ai" for item in prompt) == 1 + len(replies)


async def test_an_answer_does_not_resume_another_server_s_older_pause(tmp_path):
    builder = StateGraph(MessagesState).add_node("pay", says("Paid.")).add_edge(START, "pay")
    first, second = (builder.compile(InMemorySaver(), interrupt_before=["pay"]) for _ in "ab")
    for graph, message in ((first, "pay 900"), (second, "no, pay 1")):
        async with served(graph, store=tmp_path / "db") as caller:
            asked = await caller.chat(message, session_id="s")
    async with served(first, store=tmp_path / "db") as caller:
        events = await caller.answer(asked, YES)
    assert (events.reason, events.text) == ("ERROR", "")
