"""A session and its graph's thread."""

import asyncio
import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from pydantic import BaseModel

from tests.auth.support import KEYS, with_headers
from tests.graph.support import ScriptedChat, asks, chain, says, tool_loop
from tests.support.process import ServerProcess
from tests.support.turns import connect, eventually, served
from turnwire import Agent, Auth, FunctionAgent, GraphAgent, Router, SetupError, v1
from turnwire.agents.graph.savers import list_checkpoints
from turnwire.events import kinds
from turnwire.testing import Call, Fail, ScriptedModel, Wait


class Appending(TypedDict):
    """Its reducer would keep a message that it was given twice."""

    messages: Annotated[list, operator.add]


class Counting(MessagesState):
    turns: Annotated[int, operator.add]


def count(state):
    return {"turns": 1, "messages": [AIMessage(str(state["turns"] + 1))]}


def thread(name):
    return {"configurable": {"thread_id": name}}


async def test_it_sees_each_message_once_among_other_agents(saver_or_none):
    model = ScriptedChat("g1", "g2", "g3")
    graph = chain(Appending, saver_or_none, model=asks(model))
    routes = {"graph": graph, "loop": Agent(loop_model := ScriptedModel("l1"))}
    async with served(Router(ScriptedModel("graph", "loop", "graph", "graph"), routes)) as caller:
        history = [v1.HistoryMessage(role=v1.ROLE_USER, text="earlier")]
        await caller.chat("a", session_id="s", history=history)
        for message in "bcd":
            await caller.chat(message, session_id="s")
    assert model.heard == ["earlier", "a", "g1", "b", "l1", "c", "g2", "d"]
    assert [item.text for item in loop_model.requests[0].messages] == ["earlier", "a", "g1", "b"]


async def test_the_session_is_the_thread_and_delete_erases_it(saver):
    async with served(chain(Counting, saver, inner=chain(Counting, count=count))) as caller:
        await caller.chat(session_id="kept")
        await caller.chat(session_id="s", context={"token": "private"})
        assert "private" not in repr(stored := await list_checkpoints(saver, thread("s")))
        await caller.delete("s")
        assert (bool(stored), await list_checkpoints(saver, thread("s"))) == (True, [])
        assert await list_checkpoints(saver, thread("kept"))


async def test_two_owners_with_one_session_id_have_two_threads():
    saver = InMemorySaver()
    async with served(chain(Counting, saver, count=count), auth=Auth(api_keys=KEYS)) as anybody:
        alice, bob = (
            with_headers(anybody.channel, ("authorization", f"Bearer {key}"))
            for key in KEYS.values()
        )
        said = [(await caller.chat(session_id="s")).text for caller in (alice, bob, alice)]
        await bob.delete("s")
    assert said == ["1", "1", "2"]
    assert {item.config["configurable"]["thread_id"] for item in saver.list(None)} == {"alice/s"}


async def test_a_function_can_hand_off_to_a_graph_with_a_store_and_any_state(saver_or_none):
    class State(BaseModel):
        messages: Annotated[list, add_messages]

    def note(state, runtime):
        runtime.store.put(("notes",), state.messages[-1].text, {})
        return {"messages": [AIMessage(f"{len(state.messages)}")]}

    builder = StateGraph(State).add_node(note).add_edge(START, "note")
    graph = builder.compile(saver_or_none, store=(store := InMemoryStore()))

    async def front(turn):
        await turn.hand_off(graph)

    async with served(front) as caller:
        assert [(await caller.chat(text, session_id="s")).text for text in "ab"] == ["1", "3"]
    assert sorted(item.key for item in store.search(("notes",))) == ["a", "b"]


async def test_a_delete_after_a_restart_reaches_a_graph_that_a_function_names(tmp_path):
    saver = InMemorySaver()
    graph = chain(Counting, saver, count=count)

    async def front(turn):
        await turn.hand_off(graph)

    async with served(front, store=tmp_path / "store.db") as caller:
        await caller.chat(session_id="s")
    assert list(saver.list(None))
    async with served(front, store=tmp_path / "store.db") as caller:
        await caller.delete("s")
    assert not list(saver.list(None))


@pytest.mark.parametrize("routed", [False, True])
async def test_a_checkpointer_that_a_delete_would_miss_is_refused_until_listed(routed, tmp_path):
    saver = InMemorySaver()
    graph = chain(Counting, saver, count=count)
    team = [Router(ScriptedModel("a", "a"), {"a": graph, "b": graph}) if routed else graph]

    async def front(turn):
        await turn.hand_off(team[0])

    async with served(front) as caller:
        error = (await caller.chat()).outcome.error
    assert ("hands_off_to" in error.message, list(saver.list(None))) == (True, [])
    agent = FunctionAgent(front, hands_off_to=team)
    async with served(agent, store=tmp_path / "store.db") as caller:
        await caller.chat(session_id="s")
    assert list(saver.list(None))
    async with served(agent, store=tmp_path / "store.db") as caller:
        await caller.delete("s")
    assert not list(saver.list(None))


async def test_a_sub_agent_uses_no_checkpointer_and_need_not_be_listed():
    saver = InMemorySaver()

    async def front(turn):
        return await turn.call(chain(Counting, saver, count=count), "Count.")

    async with served(front) as caller:
        assert (await caller.chat()).tool_ends[0].result_summary == "1"
    assert not list(saver.list(None))


async def test_state_that_cannot_be_serialized_needs_no_checkpoint():
    class State(MessagesState):
        lock: object

    graph = chain(State, lock=lambda state: {"lock": threading.Lock()}, hi=says("Hi"))
    async with served(graph) as caller:
        assert (await caller.chat()).reason == "COMPLETED"


async def test_a_fork_copies_a_subgraph_s_memory_and_a_delta_channel(saver):
    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(lambda old, new: sum(new, old or []))]

    model, inner = ScriptedChat(*"xyz"), chain(Counting, True, count=count)

    async def tally(state):
        return {"messages": (await inner.ainvoke({"messages": []}))["messages"][-1:]}

    async with served(chain(State, saver, tally=tally, model=asks(model))) as caller:
        turns = [await caller.chat(message, session_id="s") for message in "ab"]
        await caller.fork(**turns[0].ids, new_session_id="copy")
        assert (await caller.chat("c", session_id="copy")).text == "2z"
    assert model.heard == ["a", "1", "x", "c", "2"]


async def test_no_message_is_lost_or_doubled_wherever_a_turn_is_cut(saver):
    @tool
    async def work() -> str:
        """Works."""
        return "Worked."

    def reply():
        last = model.prompts[-1][-1]
        return Call("work") if last.type == "human" else f"Reply {len(model.prompts)}"

    model, sent = ScriptedChat(), [f"message {number}" for number in range(12)]
    model.replies = iter(reply, None)
    async with served(create_agent(model, [work], checkpointer=saver)) as caller:
        for frames, message in enumerate(sent):
            stream = caller.start(message, session_id="s")
            for _ in range(1 + frames % 6):
                await stream.read_frame()
            await caller.cancel(**stream.events.ids)
            assert (await caller.finish(stream)).reason in ("CANCELLED", "COMPLETED")
        assert (await caller.chat("last", session_id="s")).reason == "COMPLETED"
        shown = await caller.replay("s")
    assert [text for text in model.heard if text.startswith("message")] == sent
    assert "".join(text for text in model.heard if text.startswith("Reply")) + "Reply" in shown.text


async def test_graphs_with_different_state_cannot_share_a_thread():
    saver = InMemorySaver()
    counter, other = chain(Counting, saver, count=count), chain(checkpointer=saver, hi=says("Hi"))
    with pytest.raises(SetupError, match="thread_suffix"):
        async with served({"a": counter, "b": other}):
            pass
    async with served({"a": counter, "b": GraphAgent(other, thread_suffix="b")}) as caller:
        said = [(await caller.chat(session_id="s", agent=name)).text for name in "aba"]
    assert said == ["1", "Hi", "2"]


async def test_a_fork_has_the_thread_as_of_its_turn(saver):
    model = ScriptedChat(*"wxyzv")
    async with served(chain(Counting, saver, count=count, model=asks(model))) as caller:
        turns = [await caller.chat(message, session_id="s") for message in "abc"]
        await caller.fork(**turns[1].ids, new_session_id="copy")
        await caller.delete("s")
        assert (await caller.chat("d", session_id="copy")).text == "3z"
        assert model.heard == ["a", "1", "w", "b", "2", "x", "d", "3"]
        await caller.fork(session_id="copy", turn_id=turns[0][0].turn_id, new_session_id="third")
        assert (await caller.chat("e", session_id="third")).text == "2v"


async def test_a_thread_that_was_lost_gets_the_whole_session():
    saver, model = InMemorySaver(), ScriptedChat("x", "y", "z")
    async with served(chain(Appending, saver, model=asks(model))) as caller:
        await caller.chat("a", session_id="s")
        saver.delete_thread("s")
        await caller.chat("b", session_id="s")
        await caller.chat("c", session_id="s")
    assert model.heard == ["a", "x", "b", "y", "c"]


async def test_a_thread_from_before_and_changes_from_outside_are_kept():
    model = ScriptedChat("x", "y", "z")
    graph = chain(Appending, InMemorySaver(), model=asks(model))
    await graph.ainvoke({"messages": [("user", "old")]}, thread("s"))
    async with served(graph) as caller:
        await caller.chat("a", session_id="s")
        await graph.aupdate_state(thread("s"), {"messages": [("user", "edit")]})
        await caller.chat("b", session_id="s")
    assert model.heard == ["old", "x", "a", "y", "edit", "b"]


@pytest.mark.parametrize("build", [create_agent, tool_loop])
@pytest.mark.parametrize("nested", [False, True])
async def test_after_a_cancel_the_model_gets_each_call_s_outcome(build, nested, saver_or_none):
    cancelled = asyncio.Event()

    @tool
    async def work(hang: bool) -> str:
        """Works."""
        try:
            return await asyncio.Future() if hang else "Worked."
        except asyncio.CancelledError:
            cancelled.set()
            raise

    calls = [Call("work", {"hang": hang}) for hang in (False, True)]
    model = ScriptedChat(calls, ["Par", Wait()], "Fine.", "Yes.")
    graph = build(model, [work], checkpointer=None if nested else saver_or_none)
    async with served(
        chain(checkpointer=saver_or_none, inner=graph) if nested else graph
    ) as caller:
        for message, kind in (("a", kinds.TOOL_EXECUTION_END), ("b", kinds.TEXT_DELTA)):
            stream = caller.start(message, session_id="s")
            await stream.until(kind)
            await caller.cancel(session_id="s")
            assert (await caller.finish(stream)).reason == "CANCELLED"
        await cancelled.wait()
        await caller.chat("c", session_id="s")
        await caller.chat("d", session_id="s")
    unknown = "The turn was cancelled, so the outcome is unknown."
    assert model.heard == ["a", "", "Worked.", unknown, "b", "Par", "c", "Fine.", "d"]


async def test_blocked_input_and_output_reach_no_later_prompt(saver_or_none):
    model = ScriptedChat("bad reply", "Fine.")
    guardrails = [lambda text, turn: "bad" not in text]
    graph = chain(Appending, saver_or_none, model=asks(model))
    agent = GraphAgent(graph, input_guardrails=guardrails, output_guardrails=guardrails)
    async with served(agent) as caller:
        reasons = [(await caller.chat(text, session_id="s")).reason for text in ("bad", "a", "b")]
    assert (reasons, model.heard) == (["GUARDRAIL", "GUARDRAIL", "COMPLETED"], ["a", "b"])


async def test_delete_waits_for_a_write_and_lets_no_later_one_begin():
    writing, go_on, node_ended = threading.Event(), threading.Event(), asyncio.Event()

    class Slow(InMemorySaver):
        async def aput(self, *args):
            raise NotImplementedError

        def put(self, *args):
            writing.set()
            go_on.wait(30)
            return super().put(*args)

    async def stubborn(state):
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            await deleted.wait()
            asyncio.get_running_loop().call_later(0.05, node_ended.set)
        return {"messages": ["late"]}

    saver, deleted = Slow(), asyncio.Event()
    async with served(chain(checkpointer=saver, hi=says("Hi"), stubborn=stubborn)) as caller:
        stream = caller.start(session_id="s")
        await stream.until(kinds.TEXT_END)
        await eventually(writing.is_set)
        deleting = asyncio.create_task(caller.delete("s"))
        assert not (await asyncio.wait([deleting], timeout=0.2))[0]
        go_on.set()
        await deleting
        deleted.set()
        await node_ended.wait()
    assert (list(saver.list(None)), dict(saver.writes)) == ([], {})


APP = """
import asyncio, sqlite3
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

@tool
async def hang() -> None:
    "Hangs."
    await asyncio.Future()

def model(state):
    if state["messages"][-1].text == "go":
        return {"messages": [AIMessage("", tool_calls=[{"id": "1", "name": "hang", "args": {}}])]}
    return {"messages": [AIMessage(" ".join(message.type for message in state["messages"]))]}

builder = StateGraph(MessagesState).add_node(model).add_node(ToolNode([hang]))
builder.add_edge(START, "model").add_conditional_edges("model", tools_condition)
graph = builder.compile(SqliteSaver(sqlite3.connect("threads.db", check_same_thread=False)))
"""


@pytest.mark.slow
async def test_after_a_crash_the_next_turn_has_paired_calls(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with ServerProcess(tmp_path, "app.py:graph") as server:
        async with connect(server.address) as caller:
            seen = await caller.start("go", session_id="s").until(kinds.TOOL_EXECUTION_START)
            server.kill()
        server.start()
        async with connect(server.address) as caller:
            assert (await caller.chat(session_id="s")).text == "human ai tool human"
            await caller.replay("s", seen_before_crash=seen)


async def test_a_thread_that_a_delete_could_not_reach_is_not_continued(tmp_path):
    model = ScriptedChat("x", "y")
    graph = chain(checkpointer=InMemorySaver(), model=asks(model))
    async with served(graph, store=tmp_path / "db") as caller:
        await caller.chat("private", session_id="s")
    async with served(chain(hi=says("Hi")), store=tmp_path / "db") as caller:
        await caller.delete("s")
    async with served(graph, store=tmp_path / "db") as caller:
        await caller.chat("new", session_id="s")
    assert model.heard == ["new"]


class RejectedError(Exception):
    status_code = 400


async def test_a_message_that_the_provider_rejects_does_not_fail_later_turns(saver_or_none):
    model = ScriptedChat(RejectedError(), "x", RejectedError(), RejectedError(), "y", "z")
    async with served(chain(Appending, saver_or_none, model=asks(model))) as caller:
        for message in ("bad", "a", "bad", "bad", "b", "c"):
            await caller.chat(message, session_id="s")
    assert model.heard == ["a", "x", "b", "y", "c"]


async def test_nor_does_one_that_a_node_has_spoken_after(saver_or_none):
    def greet(state):
        return {"messages": [AIMessage("One moment.")]}

    model = ScriptedChat("x", RejectedError(), "y")
    async with served(chain(Appending, saver_or_none, greet=greet, model=asks(model))) as caller:
        for message in ("a", "bad", "b"):
            await caller.chat(message, session_id="s")
    assert model.heard == ["a", "One moment.", "x", "b", "One moment."]


@pytest.mark.parametrize("how", ["after an outage", "as an answer", "with one", "before one"])
async def test_nor_does_one_that_is_rejected_in_a_later_turn(how, saver_or_none):
    class OutageError(Exception):
        status_code = 503

    def listen(state):
        if state["messages"][-1].text.startswith("ask"):
            return {"messages": [HumanMessage(interrupt("?"))]}
        return {}

    def respond():
        while True:
            is_bad = any("bad" in text for text in model.heard)
            yield outages.pop() if is_bad and outages else RejectedError() if is_bad else "ok"

    model, outages = ScriptedChat(), [OutageError()] * (how == "after an outage")
    model.replies = respond()
    async with served(chain(Appending, saver_or_none, listen=listen, model=asks(model))) as caller:
        await caller.chat("first", session_id="s")
        if how == "after an outage":
            await caller.chat("bad", session_id="s")
            rejected = await caller.chat("again", session_id="s")
        else:
            asked = await caller.chat("ask bad" if how == "before one" else "ask", session_id="s")
            value = '"bad"' if how == "as an answer" else '"yes"'
            answers = [v1.Answer(id=asked.requests[0].id, result_json=value)]
            message = "bad" if how == "with one" else ""
            rejected = await caller.chat(message, session_id="s", answers=answers)
        last = await caller.chat("last", session_id="s")
    assert (rejected.reason, last.reason) == ("ERROR", "COMPLETED")
    answered = ["ask", "yes", "ok"] if how == "with one" else []
    assert model.heard == ["first", "ok", *answered, "last"]


class Classified(MessagesState):
    structured_response: list


@pytest.mark.parametrize("answers", [True, False], ids=["structured", "silent"])
async def test_a_rejection_elsewhere_does_not_make_a_thread_miss_a_message(answers):
    def listen(state):
        heard[:] = [message.text for message in state["messages"]]
        return {"structured_response": [len(heard)]} if answers else {}

    heard, model = [], ScriptedModel(Fail("bad_request"), "ok")
    agents = {"graph": chain(Classified, InMemorySaver(), listen=listen), "model": Agent(model)}
    async with served(agents) as caller:
        for message in ("one", "two", "rejected", "three", "four", "last"):
            agent = "model" if message in ("rejected", "last") else "graph"
            await caller.chat(message, session_id="s", agent=agent)
    assert heard == ["one", "two", "three", "four"]
    if answers:
        assert [item.text for item in model.requests[-1].messages[:3]] == ["one", "[1]", "two"]


async def test_a_nodes_own_human_message_does_not_make_a_thread_repeat_a_stopped_run():
    def critic(state):
        return {"messages": [HumanMessage("Improve it.")]}

    model = ScriptedChat("Draft.", ["Better", Wait()], "x", "y")
    graph = chain(checkpointer=InMemorySaver(), write=asks(model), critic=critic, again=asks(model))
    async with served(graph) as caller:
        stream = await caller.start("one", session_id="s").until(kinds.TEXT_DELTA, 2)
        await caller.cancel(**stream.ids)
        await caller.chat("two", session_id="s")
    heard = [message.text for message in model.prompts[2]]
    assert heard == ["one", "Draft.", "Improve it.", "Better", "two"]


async def test_nor_does_an_answer_before_a_declined_interrupt():
    def listen(state):
        return {"messages": [HumanMessage(interrupt("more?"))]}

    model = ScriptedChat("a", "b", "c")
    builder = StateGraph(MessagesState).add_sequence([("model", asks(model)), ("listen", listen)])
    graph = builder.add_edge(START, "model").add_edge("listen", "model").compile(InMemorySaver())
    async with served(graph) as caller:
        await caller.answer(await caller.chat("one", session_id="s"), {"result_json": '"two"'})
        await caller.chat("three", session_id="s")
    assert model.heard == ["one", "a", "two", "b", "three"]


async def test_a_graphs_last_message_is_the_users_after_others_have_spoken(saver_or_none):
    model = ScriptedChat("x", "y")
    graph = chain(checkpointer=saver_or_none, model=asks(model))

    async def lead(turn):
        await turn.say("One moment.")
        if turn.message == "two":
            await turn.hand_off(Agent(ScriptedModel("Draft.")))
        await turn.hand_off(graph)

    async with served(lead) as caller:
        await caller.chat("one", session_id="s")
        assert model.heard == ["One moment.", "one"]
        await caller.chat("two", session_id="s")
    assert model.heard[3:] == ["two", "One moment.", "Draft.", "Go on, and answer my last message."]


async def test_a_subgraph_does_not_repeat_an_earlier_turns_structured_answer():
    def classify(state):
        return {"structured_response": [1]} if state["messages"][-1].text == "classify" else {}

    graph = chain(Classified, InMemorySaver(), inner=chain(Classified, classify=classify))
    async with served(graph) as caller:
        turns = [await caller.chat(m, session_id="s") for m in ("classify", "classify", "other")]
    assert [turn.outcome.output_json for turn in turns] == ["[1]", "[1]", ""]
