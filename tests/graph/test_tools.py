"""A graph's tool calls, and the credentials around them."""

import asyncio
import json

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.config import get_stream_writer
from langgraph.prebuilt import ToolNode

from tests.graph.support import ScriptedChat, asks, chain, tool_loop
from tests.support.providers import KEY, ChatProvider
from tests.support.turns import served
from turnwire import Agent, GraphAgent, SubAgent, v1
from turnwire.events import kinds
from turnwire.testing import Call, Say, ScriptedModel, Stop, Usage

DONE, ERROR = v1.TOOL_PHASE_DONE, v1.TOOL_PHASE_ERROR


@tool
def add(a: int, b: int) -> dict:
    """Adds."""
    return {"sum": a + b, "note": "internal"}


ADD = Call("add", {"a": 1, "b": 2})


def ends(events):
    return [(e.tool, e.phase, e.result_summary or e.error_summary) for e in events.tool_ends]


async def test_the_prebuilt_agent_runs_against_a_strict_provider(saver_or_none):
    usage = Usage(input_tokens=9, output_tokens=2)
    async with ChatProvider([ADD, usage], Say("It is", " 3."), "Still 3.") as provider:
        model = ChatOpenAI(model="m", base_url=provider.url, stream_usage=True, api_key=KEY)
        async with served(create_agent(model, [add], checkpointer=saver_or_none)) as caller:
            events = await caller.chat(session_id="s")
            await caller.chat("again", session_id="s")
            [listed] = (await caller.stub.ListAgents(v1.ListAgentsRequest())).agents[0].tools
    assert ends(events) == [("add", DONE, '{"sum": 3, "note": "internal"}')]
    assert json.loads("".join(e.delta for e in events.of(kinds.TOOL_CALL_DELTA))) == ADD.arguments
    first = events.model_calls[0]
    assert (first.model, first.finish_reason) == ("openai:m", v1.FINISH_REASON_TOOL_CALLS)
    assert (first.usage.input_tokens, events.text) == (9, "It is 3.")
    roles = [message["role"] for message in provider.requests[-1]["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]
    assert json.loads(listed.parameters_json)["required"] == ["a", "b"]


async def test_a_key_that_only_the_graph_holds_stays_out_of_events_and_logs(caplog):
    key = "plainlookingvalue77"
    async with ChatProvider() as provider:
        model = ChatOpenAI(model="m", base_url=provider.url, api_key=key)
        async with served(chain(model=asks(model))) as caller:
            events = await caller.chat(secrets=[key])
    assert events.outcome.error.reason == v1.TURN_ERROR_REASON_KEY
    assert "provided: [REDACTED]" in events.outcome.error.message
    assert ("Incorrect API key" in caplog.text, key in caplog.text) == (True, False)


@pytest.mark.parametrize("style", ["async", "sync", "sync graph"])
async def test_a_tool_runs_only_once_its_start_is_served(style):
    loop = asyncio.get_running_loop()

    async def look() -> int:
        """Counts the starts that are stored."""
        stored = await caller.follow(session_id="s").to_end()
        return len(stored.of(kinds.TOOL_EXECUTION_START))

    def in_thread() -> int:
        """Counts them."""
        return asyncio.run_coroutine_threadsafe(look(), loop).result()

    model = ScriptedChat(Call("look"), Call("look"), "Done.")
    inner = create_agent(model, [tool("look")(look if style == "async" else in_thread)])
    graph = chain(inner=lambda state: inner.invoke(state)) if style == "sync graph" else inner
    # Pacing holds the second start back from its commit.
    async with served(GraphAgent(graph, pacing={"tool_execution_start": 0.2})) as caller:
        events = await caller.chat(session_id="s")
    assert [end.result_summary for end in events.tool_ends] == ["1", "2"]


@pytest.mark.parametrize("in_thread", [False, True])
async def test_what_a_tool_writes_is_its_progress(in_thread):
    def work(name: str, runtime: ToolRuntime) -> str:
        """Works."""
        get_stream_writer()(f"{name} began")
        runtime.stream_writer({"done": name})
        runtime.emit_output_delta(f"{name} ends")
        runtime.stream_writer({"card": "receipt", "data": name})
        return name

    async def in_loop(name: str, runtime: ToolRuntime) -> str:
        """Works."""
        await asyncio.sleep(0)
        return work(name, runtime)

    model = ScriptedChat([Call("work", {"name": "a"}), Call("work", {"name": "b"})], "Done.")
    async with served(tool_loop(model, [tool("work")(work if in_thread else in_loop)])) as caller:
        events = await caller.chat()
    assert sorted(end.result_summary for end in events.tool_ends) == ["a", "b"]
    for end in events.tool_ends:
        name = end.result_summary
        progress = [e.delta for e in events.of(kinds.TOOL_EXECUTION_UPDATE) if e.id == end.id]
        assert progress == [f"{name} began", f'{{"done":"{name}"}}', f"{name} ends"]
        assert [e.card.data_json for e in events.of(kinds.CARD) if e.id == end.id] == [f'"{name}"']


@pytest.mark.parametrize(
    ("policy", "summary"),
    [
        ({"summary_fields": ["sum"]}, '{"sum":3}'),
        ({"summarizer": lambda result: f"= {result['sum']}"}, "= 3"),
    ],
)
async def test_summaries_follow_the_agent_s_policy(policy, summary):
    async with served(GraphAgent(tool_loop(ScriptedChat(ADD, "3"), [add]), **policy)) as caller:
        assert ends(await caller.chat()) == [("add", DONE, summary)]


@pytest.mark.parametrize("hidden", [[], ["inner"]])
async def test_a_credential_in_a_result_is_not_shown_when_the_model_repeats_it(hidden):
    @tool
    def login() -> dict:
        """Logs in."""
        return {"password": "correct-horse-7"}

    model = ScriptedChat(Call("login"), "In.", Say("It is correct-", "horse-7."))
    graph = chain(inner=tool_loop(model, [login]), answer=asks(model))
    async with served(GraphAgent(graph, hidden_nodes=hidden)) as caller:
        events = await caller.chat(secrets=["correct-horse-7"])
    assert events.text.endswith("It is [REDACTED].")
    assert "correct-horse-7" in model.heard[2]


async def test_failures_have_no_result_summary():
    @tool
    def fail(on_purpose: bool) -> str:
        """Fails."""
        raise ToolException("Sold out.") if on_purpose else KeyError("internal detail")

    calls = [Call("fail", {"on_purpose": flag}) for flag in (True, False)]
    model = ScriptedChat([*calls, Call("add", {"a": "x"}), Call("absent")], "Sorry.")
    async with served(tool_loop(model, ToolNode([fail, add], handle_tool_errors=True))) as caller:
        events = await caller.chat(secrets=["internal detail"])
    summaries = sorted(end.error_summary[:19] for end in events.tool_ends)
    assert summaries == ["Error: absent is no", "KeyError", "Sold out.", "ValidationError"]
    assert events.reason == "COMPLETED"


@pytest.mark.parametrize("style", ["call", "arguments", "function"])
async def test_a_hand_written_tool_node_gives_one_execution(style):
    def run_tools(state):
        [call] = state["messages"][-1].tool_calls
        if style == "call":
            return {"messages": [add.invoke(call)]}
        result = add.invoke(call["args"]) if style == "arguments" else add.func(**call["args"])
        return {"messages": [ToolMessage(json.dumps(result), tool_call_id=call["id"])]}

    async with served(tool_loop(ScriptedChat(ADD, "3"), run_tools)) as caller:
        [(name, phase, summary)] = ends(await caller.chat())
    assert (name, phase, json.loads(summary)["sum"]) == ("add", DONE, 3)


async def test_a_tool_that_a_node_calls_by_itself_is_shown():
    async def node(state):
        await add.ainvoke({"a": 2, "b": 2})

    async with served(GraphAgent(chain(node=node), summary_fields=["sum"])) as caller:
        events = await caller.chat()
    assert (ends(events), events.model_calls) == ([("add", DONE, '{"sum":4}')], [])


async def test_a_call_that_would_block_the_event_loop_is_refused():
    async def run_tools(state):
        return {"messages": [add.invoke(state["messages"][-1].tool_calls[0])]}

    async with served(tool_loop(ScriptedChat(ADD), run_tools)) as caller:
        events = await caller.chat()
    assert "Await its ainvoke" in events.outcome.error.message
    assert ends(events) == [("add", ERROR, "Not run: the turn ended first.")]


@pytest.mark.parametrize("style", ["node", "function", "changed", "hidden"])
async def test_a_tool_guardrail_stops_the_call(style):
    ran, judged = [], []

    @tool
    def pay(amount: int) -> None:
        """Pays."""
        ran.append(amount)

    def by_hand(state):
        [call] = state["messages"][-1].tool_calls
        if style == "function":
            pay.func(**call["args"])
        pay.invoke(call | {"args": {"amount": 500}})

    def small(name, arguments, turn):
        judged.append(arguments["amount"])
        return arguments["amount"] < 100

    model = ScriptedChat(Call("pay", {"amount": 5 if style == "changed" else 500}))
    graph = tool_loop(model, by_hand if style in ("function", "changed") else [pay])
    hidden = ["model", "tools"] if style == "hidden" else []
    async with served(GraphAgent(graph, tool_guardrails=[small], hidden_nodes=hidden)) as caller:
        assert (await caller.chat()).reason == "GUARDRAIL"
    assert (ran, judged) == ([], [5, 500] if style == "changed" else [500])


async def test_a_call_that_was_cut_off_does_not_run():
    async with served(tool_loop(ScriptedChat([ADD, Stop("length")]), [add])) as caller:
        events = await caller.chat()
    assert (events.reason, [phase for _, phase, _ in ends(events)]) == ("TRUNCATED", [ERROR])


async def test_a_graph_inside_a_tool_is_a_sub_agent():
    expert = create_agent(ScriptedChat(ADD, "Three."), [add])

    @tool
    async def consult(question: str) -> str:
        """Asks the expert."""
        return (await expert.ainvoke({"messages": [question]}))["messages"][-1].text

    model = ScriptedChat(Call("consult", {"question": "1 + 2?"}), "It is 3.")
    async with served(create_agent(model, [consult])) as caller:
        events = await caller.chat()
        assert (await caller.turn(**events.ids)).text == "It is 3."
    inner, outer = events.tool_ends
    assert (inner.parent_id, outer.result_summary) == (outer.id, "Three.")


async def test_a_graph_can_be_a_sub_agent_and_then_leaves_its_thread_alone(saver):
    model = ScriptedChat("One.", "Two.")
    expert = SubAgent(chain(checkpointer=saver, model=asks(model)), name="expert")
    script = [Call("expert", {"task": "a"}), Call("expert", {"task": "b"}), "Done."]
    async with served(Agent(ScriptedModel(*script), tools=[expert])) as caller:
        events = await caller.chat()
    assert ([end.result_summary for end in events.tool_ends], model.heard) == (
        ["One.", "Two."],
        ["b"],
    )


async def test_a_sub_agents_result_is_that_of_a_tool_that_returns_directly():
    @tool(return_direct=True)
    def look() -> str:
        """Looks."""
        return "The answer."

    inner = create_agent(ScriptedChat(["Looking.", Call("look")]), [look])
    outer = ScriptedModel(Call("inner", {"task": "Look."}), "Done.")
    async with served(Agent(outer, tools=[SubAgent(inner, name="inner")])) as caller:
        await caller.chat()
    assert outer.requests[1].messages[-1].content == "The answer."
