"""Cancels and resumes at each event of a turn, where other tests pick positions at random."""

import asyncio

import pytest

from tests.support.providers import PROVIDERS
from tests.support.turns import served
from turnwire import Agent, SubAgent, ToolContext, v1
from turnwire.agents.run import Run
from turnwire.events.queue import EventQueue
from turnwire.testing import Call, ScriptedModel, Think


async def look(ctx: ToolContext):
    await ctx.progress("looking")
    await asyncio.sleep(0)
    return "found"


@pytest.mark.parametrize("provider_type", PROVIDERS)
async def test_after_a_cancel_at_any_event_a_strict_provider_takes_the_next_turn(
    provider_type, monkeypatch
):
    put, init, runs, cancel_at = EventQueue.put, Run.__init__, [], 0

    def note_run(run, **fields):
        init(run, **fields)
        runs.append(run)

    def put_then_cancel(queue, kind, **fields):
        # A client's cancel could not hit each position: it is a commit behind.
        put(queue, kind, **fields)
        if queue.last_seq >= cancel_at > 0 and not queue.closed:
            asyncio.get_running_loop().call_soon(runs[-1].end, v1.TURN_END_REASON_CANCELLED)

    monkeypatch.setattr(Run, "__init__", note_run)
    monkeypatch.setattr(EventQueue, "put", put_then_cancel)
    script = []
    async with (
        provider_type(respond=lambda body: script.pop(0) if script else "Done.") as provider,
        served(Agent(provider.model(), tools=[look])) as caller,
    ):
        reply = [Think("hm"), "Well.", Call("look"), Call("look")]
        script[:] = [reply]
        length = len(await caller.chat())
        reasons = set()
        for position in range(1, length):
            script[:], cancel_at = [reply], position
            cancelled = await caller.chat()
            script[:], cancel_at = [], 0
            assert (await caller.chat(session_id=cancelled[0].session_id)).text == "Done."
            reasons.add(cancelled.reason)
    assert "CANCELLED" in reasons


async def test_resuming_after_any_event_of_a_sub_agent_gives_exactly_the_rest():
    helper = Agent(ScriptedModel([Think("hm"), Call("look")], "Found."), tools=[look])
    model = ScriptedModel(Call("helper", {"task": "Look."}), "Done.")
    async with served(Agent(model, tools=[SubAgent(helper, name="helper")])) as caller:
        events = await caller.chat(request_id="r")
        assert any(event.parent_id for event in events)
        for k in range(1, len(events)):
            assert await caller.start(request_id="r", after_seq=k).finish() == events[k:]
