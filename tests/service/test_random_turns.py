"""Random turns, stopped at random points, over a real socket."""

import asyncio

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.turns import served
from turnwire import Agent, ToolContext, ToolError, tool
from turnwire.testing import Call, Fail, Say, ScriptedModel, Stop, Think, Usage, Wait

SECRET = "sk-" + "ant-api03-" + "Qw3rTy7uI0pAsDf5" * 3


@tool(timeout=0.02)
async def act(how: str, pause: float, ctx: ToolContext):
    await ctx.progress(how)
    await asyncio.sleep(pause)
    await ctx.card("step", {"how": how})
    match how:
        case "refuse":
            raise ToolError(f"not with {SECRET}")
        case "crash":
            raise RuntimeError(SECRET)
        case "hang":
            await asyncio.Event().wait()
        case "end":
            ctx.end_turn()
    return {"leak": f"key {SECRET}", "nothing": None}.get(how, how)


def blocking(ctx: ToolContext):
    ctx.progress("in a thread")
    return 0


pieces = st.lists(st.text(st.characters(codec=None), max_size=6), max_size=3)
pauses = st.sampled_from([0, 0.001, 0.006])
hows = st.sampled_from(["plain", "leak", "nothing", "refuse", "crash", "hang", "end"])
steps = st.one_of(
    pieces.map(lambda pieces: Say(*pieces)),
    pieces.map(lambda pieces: Think(*pieces)),
    st.builds(Wait, pauses),
    st.builds(Usage, input_tokens=st.integers(0, 100)),
    st.builds(Call, st.just("act"), st.fixed_dictionaries({"how": hows, "pause": pauses})),
    st.builds(Call, st.sampled_from(["act", "blocking", "unknown"]), st.sampled_from(["", "{"])),
)
endings = st.sampled_from(
    [[]] * 6 + [[Stop("length")], [Stop("refused")], [Fail()], [Fail(retryable=True)]]
)
replies = st.builds(lambda steps, ending: steps + ending, st.lists(steps, max_size=8), endings)
turns = st.tuples(st.lists(replies, min_size=1, max_size=4), st.none() | st.integers(0, 30))


@pytest.fixture
def world(store):
    """One server for all of a test's examples, on a loop that each example runs."""
    script = []
    model = ScriptedModel(respond=lambda request: script.pop(0) if script else "The end.")
    serving = served(Agent(model, tools=[act, blocking], retry_delay=0, max_rounds=3))
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        yield runner, runner.run(serving.__aenter__()), model, script
        runner.run(serving.__aexit__(None, None, None))


def test_any_session_keeps_every_guarantee(world):
    runner, caller, model, script = world

    async def play(session):
        model.requests.clear()
        session_id, live = "", []
        for turn_replies, cancel_after in [*session, ([], None)]:
            script[:] = turn_replies
            stream = caller.start(session_id=session_id)
            if cancel_after is not None:
                while await stream.read_frame() and len(stream.events) < cancel_after:
                    pass
                await caller.cancel(**stream.events.ids)
            events = await caller.finish(stream)
            session_id, live = events[0].session_id, live + events
        assert (events.reason, events.text) == ("COMPLETED", "The end.")
        history = (await caller.turns(session_id)).turns
        await caller.replay(
            session_id, replayed=live, history=history, prompts=model.requests, secrets=[SECRET]
        )

    @settings(max_examples=100, deadline=None, derandomize=True, database=None)
    @given(st.lists(turns, min_size=1, max_size=3))
    def check(session):
        runner.run(play(session))

    check()
