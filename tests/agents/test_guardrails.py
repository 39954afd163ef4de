import asyncio

import pytest

from tests.support.turns import eventually, served
from turnwire import Agent, FunctionAgent, Router, SubAgent, v1
from turnwire.events import kinds
from turnwire.models.messages import UserMessage
from turnwire.testing import Call, Say, ScriptedModel, Think, Wait


async def no_plums(text, turn):
    return "Not that fruit." if "plum" in text else None


@pytest.mark.parametrize("where", ["message", "history"])
@pytest.mark.parametrize("under", ["nothing", "a router", "a function"])
async def test_blocked_input_stays_in_the_log_and_never_reaches_the_model(where, under):
    model = ScriptedModel(respond=lambda request: "ok")
    guarded = Agent(model, input_guardrails=[no_plums])

    async def function(turn):
        await turn.say("One moment.")
        await turn.hand_off(guarded)

    router = Router(ScriptedModel("a", "a"), {"a": guarded})
    agent = {"nothing": guarded, "a router": router, "a function": function}[under]
    history = [{"role": "ROLE_USER", "text": "plums"}] if where == "history" else []
    async with served(agent) as caller:
        events = await caller.chat("hi" if history else "plums", session_id="s", history=history)
        await caller.chat("pears", session_id="s")
    assert (events.reason, events.outcome.error.message) == ("GUARDRAIL", "Not that fruit.")
    assert events[1].user_message.text == ("hi" if history else "plums")
    assert "plum" not in repr(model.requests)
    assert UserMessage("pears") in model.requests[0].messages


@pytest.mark.parametrize("handed_off", [False, True])
async def test_input_whose_check_was_cancelled_or_failed_does_not_reach_a_model_later(handed_off):
    async def function(turn):
        await turn.hand_off(guarded)

    async def check(text, turn):
        if text == "slow":
            await asyncio.Event().wait()
        return {"fine": True}[text]

    model = ScriptedModel("ok")
    guarded = Agent(model, input_guardrails=[check])
    async with served(function if handed_off else guarded) as caller:
        await caller.cancel(
            **(await caller.start("slow", session_id="s").until(kinds.USER_MESSAGE)).ids
        )
        failed = await caller.chat("other", session_id="s")
        await caller.chat("fine", session_id="s")
    assert failed.outcome.error.message == "A guardrail raised KeyError."
    assert model.requests[0].messages == [UserMessage("fine")]


@pytest.mark.parametrize("in_sub_agent", [False, True])
async def test_a_blocked_call_stops_the_turn_before_any_call_of_its_reply_runs(in_sub_agent):
    def remove(path: str):
        pytest.fail("it ran")

    inner = ScriptedModel([Call("remove", {"path": "a"}), Call("remove", {"path": "/"})], "ok")
    guardrails = [lambda name, arguments, turn: arguments.get("path") != "/"]
    model, tools = inner, [remove]
    if in_sub_agent:
        model = ScriptedModel(Call("helper", {"task": "Clean."}), "ok")
        tools = [SubAgent(Agent(inner, tools=[remove]), name="helper")]
    async with served(Agent(model, tools=tools, tool_guardrails=guardrails)) as caller:
        events = await caller.chat(session_id="s")
        await caller.chat(session_id="s")
        await caller.replay("s", prompts=model.requests)
    assert events.reason == "GUARDRAIL"
    assert events.tool_ends[0].error_summary == "Not run: a guardrail stopped the turn."


@pytest.mark.parametrize("by", ["text", "thinking", "sub-agent", "code", "cancelled"])
async def test_blocked_output_is_never_stored(by):
    async def speaks(turn):
        await turn.say("pl")
        await turn.say("um")

    helper = SubAgent(Agent(ScriptedModel("plum")), name="helper")
    first = {
        "thinking": [Think("pl", "um"), "Fine."],
        "sub-agent": Call("helper", {"task": "Speak."}),
        "cancelled": ["plum", Wait()],
    }.get(by, Say("pl", "um"))
    model = ScriptedModel(*[first] * (by != "code"), "pear")
    agents = {
        "model": Agent(model, tools=[helper], output_guardrails=[no_plums]),
        "code": FunctionAgent(speaks, output_guardrails=[no_plums]),
    }
    async with served(agents) as caller:
        stream = caller.start(session_id="s", agent="code" if by == "code" else "")
        if by == "cancelled":
            await eventually(lambda: model.requests)
            await caller.cancel(session_id="s")
        events = await caller.finish(stream, secrets=["plum"])
        assert (await caller.chat(session_id="s", agent="model")).text == "pear"
    assert events.reason == ("CANCELLED" if by == "cancelled" else "GUARDRAIL")
    assert not events.of(kinds.TEXT_START)
    assert "plum" not in repr(model.requests)


async def test_output_that_passes_gives_the_same_turn_as_unguarded_output():
    def ping(): ...

    def agent(**options):
        model = ScriptedModel([Think("a", "b"), Say("é", "d"), Call("ping")], "Done.")
        return Agent(model, tools=[ping], **options)

    async with served({"a": agent(), "b": agent(output_guardrails=[no_plums])}) as caller:
        plain, guarded = await caller.chat(agent="a"), await caller.chat(agent="b")
    assert [(e.kind, e.delta) for e in plain] == [(e.kind, e.delta) for e in guarded]
    assert guarded.outcome.reason == v1.TURN_END_REASON_COMPLETED
