"""What the next server makes of a turn that was stopped at an awkward moment."""

import asyncio

import pytest

from tests.support.turns import connect, served
from turnwire import Agent, Limits, Router, Server, ToolContext, v1
from turnwire.events import kinds
from turnwire.testing import Call, ScriptedModel, Stop, Wait


async def handed_over(agent, store, begin):
    """`begin` gives the events so far of a turn, which the next server then finishes."""
    server = Server(agent, listen="127.0.0.1:0", store=store, limits=Limits(shutdown_grace=0))
    async with server, connect(server.address) as caller:
        seen = await begin(caller)
    async with served(agent) as caller:
        return await caller.finish(caller.follow(**seen.ids), seen_before_crash=seen)


async def hang():
    await asyncio.Event().wait()


async def test_a_tools_wish_to_end_the_turn_is_kept(store):
    async def finish(ctx: ToolContext):
        ctx.end_turn()

    agent = Agent(ScriptedModel([Call("finish"), Call("hang")]), tools=[finish, hang])
    events = await handed_over(agent, store, lambda c: c.start().until(kinds.TOOL_EXECUTION_END))
    assert events.reason == "TOOL_TERMINATED"


async def test_a_routers_answer_that_was_cut_off_does_not_stop_a_takeover(store):
    route = Agent(ScriptedModel(["So far", Wait()], "Done."))
    agent = Router(ScriptedModel(Stop("length")), {"a": route})
    events = await handed_over(agent, store, lambda c: c.start().until(kinds.TEXT_DELTA))
    assert events.reason == "COMPLETED"


@pytest.mark.parametrize("slow", ["first", "steer"])
async def test_a_message_that_was_still_being_checked_is_not_silently_dropped(store, slow):
    release = asyncio.Event()

    async def check(text, turn):
        if text == slow:
            await hang()

    async def work():
        await release.wait()

    async def begin(caller):
        stream = caller.start("first", session_id="s")
        if slow == "first":
            return await stream.until(kinds.USER_MESSAGE)
        await stream.until(kinds.TOOL_EXECUTION_START)
        await caller.start(
            "steer", session_id="s", on_busy=v1.ON_BUSY_STEER
        ).call.initial_metadata()
        release.set()
        return await stream.until(kinds.USER_MESSAGE, 2)

    agent = Agent(ScriptedModel(Call("work"), "ok"), tools=[work], input_guardrails=[check])
    assert (await handed_over(agent, store, begin)).reason == "INTERRUPTED"
