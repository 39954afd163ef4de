import asyncio

import pytest

from tests.support.turns import served
from turnwire import Agent, SubAgent, ToolContext, tool, v1
from turnwire.events import kinds
from turnwire.models.messages import UserMessage
from turnwire.testing import Call, Fail, Say, ScriptedModel, Stop, Think, Usage, Wait

DELEGATE = Call("helper", {"task": "Look it up."})


def boss(helper, *replies, **options):
    model = ScriptedModel(DELEGATE, *replies)
    return Agent(model, tools=[SubAgent(helper, name="helper", **options)])


async def search(ctx: ToolContext):
    await ctx.card("hit", ctx.context.get("user"))
    return "found"


async def hang():
    await asyncio.Event().wait()


async def test_a_sub_agents_events_stream_under_its_call_and_its_usage_counts():
    inner = ScriptedModel([Think("hm"), Call("search")], ["It is 7.", Usage(output_tokens=4)])
    agent = boss(Agent(inner, tools=[search]), ["Seven.", Usage(output_tokens=1)])
    async with served(agent) as caller:
        events = await caller.chat("Secret question", context={"user": "u"})
        turn = await caller.turn(**events.ids)
    start, end = events.of(kinds.TOOL_EXECUTION_START)[0], events.tool_ends[-1]
    assert [event.seq for event in events if event.parent_id == start.id] == [
        *range(start.seq + 1, end.seq)
    ]
    assert (end.result_summary, turn.text, turn.thinking) == ("It is 7.", "Seven.", "")
    assert [call.parent_id for call in turn.tool_calls] == ["", start.id]
    assert v1.TurnPart(text="It is 7.", parent_id=start.id) in turn.parts
    assert (turn.cards[0].data_json, events.outcome.usage.output_tokens) == ('"u"', 5)
    assert inner.requests[0].messages == [UserMessage("Look it up.")]
    assert len(agent.model.requests[1].messages) == 3


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ([Say("Par"), Call("search"), Fail("quota", "No credit.")], "ERROR. No credit."),
        ([Call("search"), Stop("length")], "TRUNCATED"),
        ([Say("Par"), Wait()], "timed out"),
        (Call("hang"), "timed out"),
    ],
)
async def test_a_sub_agent_that_fails_is_closed_inside_its_call_and_the_turn_goes_on(reply, cause):
    helper = Agent(ScriptedModel(reply), tools=[search, hang])
    async with served(boss(helper, "Sorry.", timeout=0.2)) as caller:
        events = await caller.chat()
    assert cause in events.tool_ends[-1].error_summary
    assert events.reason == "COMPLETED"


async def test_a_cancel_reaches_the_innermost_tool():
    cancelled = asyncio.Event()

    async def wait():
        try:
            await hang()
        finally:
            cancelled.set()

    async with served(boss(boss(Agent(ScriptedModel(Call("wait")), tools=[wait])))) as caller:
        stream = caller.start()
        ids = (await stream.until(kinds.TOOL_EXECUTION_START, 3)).ids
        await caller.cancel(**ids)
        await cancelled.wait()
        events = await caller.finish(stream)
    assert [end.tool for end in events.tool_ends] == ["wait", "helper", "helper"]


@pytest.mark.parametrize("then", ["approve", "decline", "move on"])
async def test_an_approval_two_agents_down_pauses_the_turn_across_a_restart(then, tmp_path):
    ran = []

    @tool(approval=True)
    def book():
        ran.append("book")

    inner = ScriptedModel([Call("search"), Call("book")], "Booked.")
    agent = boss(boss(Agent(inner, tools=[search, book]), "Done below."), "All done.")
    async with served(agent, store=tmp_path / "store.db") as caller:
        asked = await caller.chat(session_id="s")
    assert asked.of(kinds.INPUT_REQUEST)[0].parent_id == asked.of(kinds.TOOL_EXECUTION_START)[1].id
    async with served(agent, store=tmp_path / "store.db") as caller:
        if then == "move on":
            events = await caller.chat(session_id="s")
        else:
            events = await caller.answer(asked, {"approved": then == "approve"})
        await caller.replay("s", prompts=[*inner.requests, *agent.model.requests])
        assert (await caller.turn(**events.ids)).text == "All done."
    assert [end.tool for end in events.tool_ends] == ["book", "helper", "helper"]
    assert ran == ["book"] * (then == "approve")
    assert len(inner.requests) == (1 if then == "move on" else 2)
