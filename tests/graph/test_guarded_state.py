"""An answer that is taken from a graph's state, under an output guardrail."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from pydantic import BaseModel

from tests.graph.support import ScriptedChat, chain
from tests.support.turns import served
from turnwire import GraphAgent
from turnwire.agents.graph.savers import list_checkpoints
from turnwire.testing import Call, Stop

YES = {"approved": True}


class Shouting(TypedDict):
    heard: Annotated[list, operator.add]
    shouts: Annotated[list, DeltaChannel(lambda old, new: sum(new, old or []))]


def shout(state):
    return {"shouts": [state["heard"][-1].upper()]}


def confirm(state):
    interrupt("Sure?")


def guarded(graph, guardrail=lambda text, turn: "BAD" not in text, **options):
    options = {
        "input": lambda messages, turn: {"heard": [m.text for m in messages if m.type == "human"]},
        "output": lambda state: f"{''.join(state['heard'])} {''.join(state['shouts'])}",
    } | options
    return GraphAgent(graph, output_guardrails=[guardrail], **options)


async def stored(saver):
    return repr(await list_checkpoints(saver, None))


@pytest.mark.parametrize("as_json", [False, True])
async def test_a_blocked_answer_is_not_checkpointed(as_json, saver):
    options = {"output": lambda state: state["shouts"]} if as_json else {}
    async with served(guarded(chain(Shouting, saver, shout=shout), **options)) as caller:
        turns = [await caller.chat(text, session_id="s") for text in ("bad", "x", "bad", "y")]
        await caller.fork(**turns[2].ids, new_session_id="copy")
        turns.append(await caller.chat("z", session_id="copy"))
    assert [turn.reason == "GUARDRAIL" for turn in turns] == [True, False, True, False, False]
    answers = [turn.outcome.output_json or turn.text for turn in turns[3:]]
    assert answers == (['["X","Y"]', '["X","Z"]'] if as_json else ["badxbady XY", "badxbadz XZ"])
    assert "BAD" not in await stored(saver)


async def test_a_run_is_held_over_its_pauses_and_a_restart(saver, tmp_path):
    agent = guarded(chain(Shouting, saver, shout=shout, first=confirm, second=confirm))
    said = []
    for text in ("x", "bad", "y"):
        async with served(agent, store=tmp_path / "db") as caller:
            asked = await caller.chat(text, session_id="s")
        async with served(agent, store=tmp_path / "db") as caller:
            said.append((await caller.answer(await caller.answer(asked, YES), YES)).text)
    assert said == ["x X", "", "xbady XY"]
    assert "BAD" not in await stored(saver)


async def test_a_held_run_is_dropped_if_declined_and_refused_if_its_thread_is_lost():
    saver = InMemorySaver()
    async with served(guarded(chain(Shouting, saver, shout=shout, ask=confirm))) as caller:
        await caller.chat("bad", session_id="s")
        assert (await caller.answer(await caller.chat("x", session_id="s"), YES)).text == "badx X"
        asked = await caller.chat("y", session_id="s")
        saver.delete_thread("s")
        assert "no longer has the run" in (await caller.answer(asked, YES)).outcome.error.message


async def test_a_held_run_reads_its_own_checkpoints(saver):
    inner = chain(Shouting, True, shout=shout)

    def ask_once(state):
        if state["heard"] == ["x"]:
            interrupt("Sure?")

    async def remember(state):
        shouts = (await inner.ainvoke({"heard": state["heard"][-1:]}))["shouts"]
        return {"shouts": [f"({''.join(shouts)})"]}

    async with served(guarded(chain(Shouting, saver, ask=ask_once, remember=remember))) as caller:
        asked = await caller.chat("x", session_id="s")
        answers = [{"id": asked.requests[0].id} | YES]
        events = await caller.chat("y", session_id="s", answers=answers)
        assert events.text == "x (X)" + "xy (X)(XY)"
        assert (await caller.chat("z", session_id="s")).text == "xyz (X)(XY)(XYZ)"


async def test_a_cancel_before_the_verdict_leaves_nothing_unjudged():
    saver, judging = InMemorySaver(), asyncio.Event()

    async def undecided(text, turn):
        judging.set()
        await asyncio.Future()

    async with served(guarded(chain(Shouting, saver, shout=shout), undecided)) as caller:
        stream = caller.start("bad", session_id="s")
        await judging.wait()
        await caller.cancel(session_id="s")
        assert (await caller.finish(stream)).reason == "CANCELLED"
    assert "BAD" not in await stored(saver)


async def test_a_structured_response_is_judged_once_and_before_its_checkpoint():
    class Answer(BaseModel):
        word: str

    saver, judged = InMemorySaver(), []
    model = ScriptedChat(*(Call("Answer", {"word": word}) for word in ("fine", "BAD")))
    inner = create_agent(model, response_format=Answer)
    graph = chain(inner.builder.state_schema, saver, inner=inner)
    guardrails = [lambda text, turn: judged.append(text) or "BAD" not in text]
    async with served(GraphAgent(graph, output_guardrails=guardrails)) as caller:
        reasons = [(await caller.chat()).reason for _ in range(2)]
    assert (reasons, len(judged)) == (["COMPLETED", "GUARDRAIL"], 2)
    assert "BAD" not in await stored(saver)


class Named(BaseModel):
    name: str


class Classifying(TypedDict):
    heard: list
    structured_response: dict


async def test_a_structured_response_that_comes_as_a_tool_call_is_not_sent_if_blocked():
    model = ScriptedChat(Call("Named", {"name": "BAD"}), Call("Named", {"name": "good"}))
    graph = create_agent(model, response_format=ToolStrategy(Named))
    async with served(guarded(graph, input=None, output=None)) as caller:
        blocked = await caller.chat(session_id="s")
        passed = await caller.chat(session_id="s")
    assert (blocked.reason, passed.outcome.output_json) == ("GUARDRAIL", '{"name":"good"}')
    assert "BAD" not in repr(blocked) + repr(model.prompts)


@pytest.mark.parametrize("way", ["hidden", "truncated", "before a message"])
async def test_no_answer_reaches_the_thread_unjudged(way):
    async def classify(state):
        if way == "truncated":
            await ScriptedChat(["cut", Stop("length")]).ainvoke("hi")
        elif way == "before a message" and state["heard"] == ["bad"]:
            interrupt("Sure?")
        return {"structured_response" if way == "hidden" else "heard": [state["heard"][-1].upper()]}

    graph = chain(Classifying, saver := InMemorySaver(), classify=classify)
    options = {"output": lambda state: state["heard"]}
    if way == "hidden":
        options = {"output": None, "hidden_nodes": ["classify"]}
    async with served(guarded(graph, **options)) as caller:
        events = await caller.chat("bad", session_id="s")
        if events.requests:
            answers = [{"id": events.requests[0].id} | YES]
            events = await caller.chat("thanks", session_id="s", answers=answers)
    assert events.reason == "GUARDRAIL"
    assert "BAD" not in await stored(saver)
