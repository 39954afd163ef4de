"""What a graph's models and nodes say."""

import asyncio
import json
from dataclasses import dataclass
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import CachePolicy, Command, RetryPolicy
from pydantic import BaseModel

from tests.graph.support import ScriptedChat, asks, chain, says, tool_loop
from tests.support.turns import refused, served
from turnwire import Agent, GraphAgent, Limits, Router, SetupError, v1
from turnwire.events import kinds
from turnwire.store import cadence
from turnwire.testing import Call, Say, ScriptedModel, Stop, Think, Usage, Wait


def thinking(events):
    return "".join(event.delta for event in events.of(kinds.THINKING_DELTA))


def cards(events):
    return [(e.card.name, json.loads(e.card.data_json)) for e in events.of(kinds.CARD)]


async def one_turn(agent, **fields):
    async with served(agent) as caller:
        return await caller.chat(**fields)


async def test_tokens_arrive_while_the_model_writes():
    go_on = asyncio.Event()
    usage = Usage(input_tokens=7, output_tokens=3)
    model = ScriptedChat([Think("Hm."), "Hel", Wait(go_on), "lo", usage])
    async with served(chain(model=asks(model))) as caller:
        stream = caller.start()
        assert (await stream.until(kinds.TEXT_DELTA)).text == "Hel"
        go_on.set()
        events = await caller.finish(stream)
    assert (thinking(events), events.text, events.reason) == ("Hm.", "Hello", "COMPLETED")
    assert events.outcome.usage == v1.Usage(input_tokens=7, output_tokens=3)


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "thinking", "thinking": "Hm.", "index": 0}]},
        {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}]},
        {"content": "", "additional_kwargs": {"reasoning_content": "Hm."}},
    ],
)
async def test_each_provider_s_form_of_reasoning_is_thinking(fields):
    events = await one_turn(chain(model=asks(ScriptedChat([AIMessageChunk(**fields), "Hi"]))))
    assert (thinking(events), events.text) == ("Hm.", "Hi")


@pytest.mark.parametrize("style", ["thread", "blocking", "unstreamed", "own loop"])
async def test_a_model_is_shown_once_however_it_is_called(style):
    words = [f"{number} " for number in range(600)]
    model = ScriptedChat(Say(*words), disable_streaming=style == "unstreamed")

    def in_thread(state):
        if style == "own loop":
            return {"messages": [asyncio.run(model.ainvoke(state["messages"]))]}
        return {"messages": [model.invoke(state["messages"])]}

    async def blocking(state):
        return in_thread(state)

    events = await one_turn(chain(model=blocking if style == "blocking" else in_thread))
    assert (events.text, len(events.model_calls)) == ("".join(words), 1)


async def test_a_nostream_call_gives_no_text_and_its_usage_counts():
    model = ScriptedChat(
        ["label", Usage(input_tokens=5, output_tokens=1)],
        ["Hi", Usage(input_tokens=2, output_tokens=2)],
    )

    async def classify(state):
        await model.with_config(tags=["nostream"]).ainvoke(state["messages"])

    events = await one_turn(chain(classify=classify, answer=asks(model)))
    assert events.text == "Hi"
    assert events.outcome.usage == v1.Usage(input_tokens=7, output_tokens=3)


async def test_a_structured_call_is_not_shown_as_a_tool_call():
    class Route(BaseModel):
        next: str

    model = ScriptedChat(Call("Route", {"next": "sales"}))

    async def route(state):
        chosen = await model.with_structured_output(Route).ainvoke(state["messages"])
        return {"messages": [AIMessage(chosen.next)]}

    events = await one_turn(GraphAgent(chain(route=route), tool_guardrails=[lambda *_: False]))
    assert (events.text, events.tool_ends, len(events.model_calls)) == ("sales", [], 1)


@pytest.mark.parametrize(
    "returned",
    [
        lambda result: result,
        lambda result: {"messages": [AIMessage(result["messages"][-1].content)]},
        lambda result: {"messages": [HumanMessage(result["messages"][-1].content, name="a")]},
    ],
)
async def test_tokens_from_a_graph_called_inside_a_node_arrive_once(returned):
    inner = chain(model=asks(ScriptedChat(Say("In", "ner"))))

    async def outer(state):
        return returned(await inner.ainvoke(state))

    assert (await one_turn(chain(outer=outer))).text == "Inner"


@pytest.mark.parametrize(
    "update",
    [
        lambda: {"messages": [AIMessage("Fixed.")]},
        lambda: {"messages": AIMessage("Fixed.")},
        lambda: {"messages": [{"role": "assistant", "content": "Fixed."}]},
        lambda: {"messages": [("ai", "Fixed."), ("user", "Not for the client.")]},
        lambda: Command(update={"messages": [AIMessage("Fixed.")]}),
    ],
)
async def test_a_returned_message_is_shown_once_in_each_turn(update, saver_or_none):
    inner = chain(fixed=lambda state: update(), echo=lambda state: state)
    async with served(chain(checkpointer=saver_or_none, inner=inner)) as caller:
        for _ in range(2):
            events = await caller.chat(session_id="s")
            assert (events.text, events.model_calls) == ("Fixed.", [])


@pytest.mark.parametrize("kind", ["constant", "constant with an id", "made on first use"])
async def test_a_message_object_that_is_reused_is_shown_in_each_turn(kind, saver_or_none):
    kept = {"constant": [AIMessage("Hi")], "constant with an id": [AIMessage("Hi", id="1")]}

    def greet(state):
        return {"messages": kept.setdefault(kind, [AIMessage("Hi")])}

    def copy(state):
        return {"messages": [message.model_copy() for message in state["messages"]]}

    inner = chain(before=copy, greet=greet, after=copy, echo=lambda state: state)
    async with served(chain(checkpointer=saver_or_none, inner=inner)) as caller:
        assert [(await caller.chat(session_id="s")).text for _ in range(3)] == ["Hi"] * 3


async def test_a_constant_with_an_id_is_shown_after_a_restart(tmp_path):
    saver = InMemorySaver()

    def app():
        greeting = AIMessage("Hi", id="1")
        return chain(checkpointer=saver, greet=lambda state: {"messages": [greeting]})

    for _ in range(2):
        async with served(app(), store=tmp_path / "db") as caller:
            assert (await caller.chat(session_id="s")).text == "Hi"


async def test_a_cached_node_is_shown():
    builder = StateGraph(MessagesState).add_edge(START, "fixed")
    builder.add_node("fixed", says("Fixed."), cache_policy=CachePolicy(key_func=lambda _: "k"))
    async with served(builder.compile(cache=InMemoryCache())) as caller:
        assert [(await caller.chat()).text for _ in range(2)] == ["Fixed.", "Fixed."]


async def test_parallel_branches_interleave_in_streams_of_their_own():
    go_on = asyncio.Event()
    builder = StateGraph(MessagesState)
    for name in "ab":
        builder.add_node(name, asks(ScriptedChat([f"{name}1", Wait(go_on), f"{name}2"])))
        builder.add_edge(START, name)
    async with served(builder.compile()) as caller:
        stream = caller.start()
        await stream.until(kinds.TEXT_DELTA, 2)
        go_on.set()
        events = await caller.finish(stream)
        assert sorted((await caller.turn(**events.ids)).text.split()) == ["a1a2", "b1b2"]


async def test_a_supervisor_hands_off_to_subgraphs():
    @tool
    def to_research() -> Command:
        """Hands over."""
        return Command(graph=Command.PARENT, goto="research")

    @tool
    def search(query: str) -> str:
        """Searches."""
        return "Found."

    supervisor = create_agent(ScriptedChat(["Passing. ", Call("to_research")]), [to_research])
    research = create_agent(ScriptedChat(Call("search", {"query": "q"}), "Notes. "), [search])
    builder = StateGraph(MessagesState).add_edge(START, "supervisor")
    builder.add_node("supervisor", supervisor, destinations=("research",))
    builder.add_sequence([("research", research), ("write", asks(ScriptedChat("Report.")))])
    events = await one_turn(builder.compile())
    assert (events.text, events.reason) == ("Passing. Notes. Report.", "COMPLETED")
    ends = [(end.tool, end.phase, end.result_summary) for end in events.tool_ends]
    done = v1.TOOL_PHASE_DONE
    assert ends == [("to_research", done, ""), ("search", done, "Found.")]


async def test_nodes_can_be_thinking_or_hidden_with_all_that_is_inside_them():
    @tool
    def peek() -> str:
        """Looks."""
        get_stream_writer()("private progress")
        return "private result"

    usage = Usage(input_tokens=1, output_tokens=4)
    audit = tool_loop(ScriptedChat(Call("peek"), ["private words", usage]), [peek])
    team = chain(audit=audit, note=says("Noted."))
    graph = chain(plan=asks(ScriptedChat("Plan.")), team=team, answer=asks(ScriptedChat("Done.")))
    agent = GraphAgent(graph, thinking_nodes=["plan", "note"], hidden_nodes=["audit"])
    events = await one_turn(agent, secrets=["private", "peek"])
    assert (thinking(events), events.text) == ("Plan.Noted.", "Done.")
    assert events.outcome.usage.output_tokens == 4


@pytest.mark.parametrize("in_thread", [False, True])
async def test_custom_writes_outside_a_tool_are_cards(in_thread):
    def write(state):
        get_stream_writer()({"step": 1, "password": "hunter2hunter2"})
        get_stream_writer()({"card": "map", "data": [1, 2]})

    async def in_loop(state):
        write(state)

    events = await one_turn(chain(inner=chain(write=write if in_thread else in_loop)))
    assert cards(events) == [("custom", {"step": 1, "password": "[REDACTED]"}), ("map", [1, 2])]


@pytest.mark.parametrize("source", ["model", "writer", "thread"])
async def test_a_graph_that_writes_without_end_is_stopped_at_the_limit(source):
    stopped, loop = asyncio.Event(), asyncio.get_running_loop()

    def write(state):
        try:
            for _ in range(100_000):
                get_stream_writer()("x" * 1000)
        except asyncio.CancelledError:
            loop.call_soon_threadsafe(stopped.set)
            raise

    async def in_loop(state):
        write(state)

    talk = asks(ScriptedChat(Say(*["x" * 1000] * 500)))
    node = {"model": talk, "writer": in_loop, "thread": write}[source]
    async with served(chain(node=node), limits=Limits(max_output_bytes=50_000)) as caller:
        events = await caller.chat()
        assert events.outcome.error.reason == v1.TURN_ERROR_REASON_OUTPUT_LIMIT
        assert source == "model" or await stopped.wait()


async def test_a_call_that_a_node_makes_again_is_discarded():
    model = ScriptedChat(["Bro", ConnectionError("reset")], "Whole.")
    retry = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node("model", asks(model), retry_policy=retry)
    async with served(builder.add_edge(START, "model").compile()) as caller:
        events = await caller.chat()
        assert [call.discarded for call in events.model_calls] == [True, False]
        assert (await caller.turn(**events.ids)).text == "Whole."


async def test_a_reply_at_the_token_limit_truncates_the_turn():
    events = await one_turn(chain(model=asks(ScriptedChat(["Hal", Stop("length")]))))
    assert (events.text, events.reason) == ("Hal", "TRUNCATED")


@pytest.mark.parametrize("node", [asks(ScriptedChat(Say("for", "bidden"))), says("forbidden")])
async def test_an_output_guardrail_holds_text_back(node):
    agent = GraphAgent(
        chain(first=says("Fine."), second=node),
        output_guardrails=[lambda text, turn: "forbidden" not in text],
    )
    events = await one_turn(agent)
    assert (events.text, events.reason) == ("Fine.", "GUARDRAIL")


async def test_a_structured_response_is_the_turn_s_output():
    class Answer(BaseModel):
        total: int

    model = ScriptedChat(Call("Answer", {"total": 3}))
    events = await one_turn(create_agent(model, response_format=Answer))
    assert json.loads(events.outcome.output_json) == {"total": 3}


@pytest.mark.parametrize(
    ("own", "option", "steps"), [(None, None, 100), (5, None, 5), (9999, None, 100), (5, 8, 8)]
)
async def test_a_graph_that_never_ends_is_stopped(own, option, steps):
    ran = []
    builder = StateGraph(MessagesState).add_node("again", lambda state: ran.append(1))
    graph = builder.add_edge(START, "again").add_edge("again", "again").compile()
    graph = graph.with_config(recursion_limit=own) if own else graph
    events = await one_turn(GraphAgent(graph, max_steps=option))
    assert (events.reason, len(ran)) == ("MAX_ROUNDS", steps)


class Question(TypedDict):
    question: str
    answer: str


async def test_a_state_without_messages_is_mapped():
    graph = chain(Question, shout=lambda state: {"answer": state["question"].upper()})
    with pytest.raises(SetupError, match="has no `messages`"):
        GraphAgent(graph)
    agent = GraphAgent(
        graph,
        input=lambda messages, turn: {"question": messages[-1].text},
        output=lambda state: state["answer"],
    )
    assert (await one_turn(agent)).text == "HI"


async def test_the_functional_api_is_served():
    model = ScriptedChat("Once.")

    @task
    async def answer(messages):
        return await model.ainvoke(messages)

    @entrypoint()
    async def workflow(messages):
        return (await answer(messages)).text

    agent = GraphAgent(workflow, input=lambda messages, turn: messages, output=str)
    assert (await one_turn(agent)).text == "Once."


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"hidden_nodes": ["modle"]}, "has modle, but the nodes are: model"),
        ({"thinking_nodes": "model"}, "must be a list"),
        ({"max_steps": 0}, "at least 1"),
        ({"graph": StateGraph(MessagesState)}, "must be compiled"),
    ],
)
def test_a_mistake_is_a_setup_error(options, problem):
    with pytest.raises(SetupError, match=problem):
        GraphAgent(**{"graph": chain(model=says("Hi"))} | options)


async def test_the_request_reaches_the_nodes():
    @dataclass
    class Context:
        tier: str

    got = []

    def look(state, runtime, config):
        owner = config["configurable"]["turnwire"].caller.owner
        got.extend([runtime.context, owner, config["metadata"]["labels"]])
        got.append(state["messages"][0].content[1])

    async with served(chain(context=Context, look=look)) as caller:
        image = v1.Attachment(media_type="image/png", data=b"png")
        context = {"tier": "gold", "route": "other"}
        await caller.chat(context=context, labels={"team": "a"}, attachments=[image])
        lacking = (await caller.chat()).outcome.error
    block = {"type": "image", "mime_type": "image/png", "base64": "cG5n"}
    assert got == [Context("gold"), "local", {"team": "a"}, block]
    assert (lacking.reason, "'tier'" in lacking.message) == (v1.TURN_ERROR_REASON_BAD_REQUEST, True)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("thinking", v1.THINKING_HIGH),
        ("output_schema_json", '{"type": "object"}'),
        ("client_tools", [v1.ClientTool(name="t", parameters_json='{"type": "object"}')]),
    ],
)
async def test_what_a_graph_cannot_take_is_refused_by_name(field, value):
    async def other(turn):
        """Takes anything."""

    graph = chain(model=says("Hi"))
    router = Router(ScriptedModel("graph"), {"graph": graph, "other": other})
    async with served({"alone": graph, "routed": router}) as caller:
        assert (await refused(caller.chat(**{field: value}))).metadata["field"] == field
        events = await caller.chat(agent="routed", **{field: value})
    assert (field in events.outcome.error.message, events.text) == (True, "")


@pytest.mark.parametrize("batch_tokens", [True, False])
async def test_only_batched_tokens_after_the_first_wait_for_company(batch_tokens, monkeypatch):
    monkeypatch.setattr(cadence, "_LAZY_WAIT", 3600)
    first, second = asyncio.Event(), asyncio.Event()
    model = ScriptedChat(["a", Wait(until=first), "b", Wait(until=second), "c"])
    graph = GraphAgent(chain(model=asks(model)), batch_tokens=batch_tokens)
    other = Agent(ScriptedModel("x y z"), pacing={"text_delta": 0.01})
    async with served({"agent": graph, "other": other}) as caller:
        await (stream := caller.start()).until(kinds.TEXT_DELTA)
        first.set()
        if batch_tokens:
            # Its groups would take a token that was not left to wait.
            await caller.chat(agent="other")
        else:
            await stream.until(kinds.TEXT_DELTA, 2)
        second.set()
        events = await caller.finish(stream)
    deltas = [event.delta for event in events.of(kinds.TEXT_DELTA)]
    assert deltas == (["a", "bc"] if batch_tokens else ["a", "b", "c"])
