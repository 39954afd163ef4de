import copy

import pytest

from tests.support.turns import refused, served
from turnwire import Agent, tool
from turnwire.events import kinds
from turnwire.testing import Call, ScriptedModel, Wait

pytestmark = pytest.mark.usefixtures("store")


def moved(events, session_id):
    events = [copy.deepcopy(event) for event in events]
    for event in events:
        event.session_id = session_id
    return events


@pytest.mark.parametrize("deleted", ["s", "copy"])
async def test_a_fork_goes_its_own_way_and_outlives_the_other_session(deleted, store):
    def login():
        return {"password": "hunter2-x9"}

    model = ScriptedModel(Call("login"), "x" * 900_000, "second", "It is hunter2-x9.")
    agent = Agent(model, tools=[login])
    async with served(agent, store=store) as caller:
        first = await caller.chat("one", session_id="s", request_id="r", labels={"a": "b"})
        second = await caller.chat("two", session_id="s")
        session = await caller.fork(**first.ids, new_session_id="copy")
        assert (await caller.sessions(labels={"a": "b"})).sessions[0] == session
        repeat = caller.chat("one", session_id="copy", request_id="r", labels={"a": "b"})
        assert (await refused(repeat)).code == "ALREADY_EXISTS"
        await caller.delete(deleted)
    kept, expected = ("s", first + second) if deleted == "copy" else ("copy", moved(first, "copy"))
    async with served(agent, store=store) as caller:
        await caller.replay(kept, replayed=expected, history=(await caller.turns(kept)).turns)
        events = await caller.chat("three", session_id=kept)
    assert (events[0].seq, events.text) == (len(expected) + 1, "It is [REDACTED].")
    assert len(model.requests[-1].messages) == (7 if kept == "s" else 5)


async def test_a_fork_declines_pending_input_and_the_original_can_still_answer():
    ran = []
    risky = tool(lambda: ran.append(1), name="risky", approval=True)
    model = ScriptedModel(Call("risky"), "declined", "approved")
    async with served(Agent(model, tools=[risky])) as caller:
        asked = await caller.chat(session_id="s")
        fork = (await caller.fork(session_id="s")).session_id
        answers = [{"id": asked.requests[0].id, "approved": True}]
        assert (
            await refused(caller.chat(session_id=fork, answers=answers))
        ).reason == "NOTHING_PENDING"
        await caller.chat(session_id=fork)
        await caller.replay(fork, prompts=model.requests)
        assert not ran
        await caller.answer(asked, {"approved": True})
    assert ran == [1]


async def test_what_cannot_be_forked_is_refused_and_makes_no_session():
    async with served(Agent(ScriptedModel("one", Wait(), Wait()))) as caller:
        first = await caller.chat(session_id="s")
        running = await caller.start(session_id="s").until(kinds.TURN_START)
        await caller.start(session_id="young").until(kinds.TURN_START)
        for fields, reason in [
            (running.ids, "TURN_NOT_ENDED"),
            ({"session_id": "young"}, "TURN_NOT_ENDED"),
            ({"session_id": "none"}, "SESSION_NOT_FOUND"),
            ({"session_id": "s", "turn_id": "none"}, "TURN_NOT_FOUND"),
            ({"session_id": "s", "new_session_id": "young"}, "SESSION_EXISTS"),
            ({"session_id": "s", "new_session_id": "a b"}, "INVALID_FIELD"),
        ]:
            assert (await refused(caller.fork(**fields))).reason == reason
        assert len((await caller.sessions()).sessions) == 2
        fork = (await caller.fork(session_id="s")).session_id
        await caller.replay(fork, replayed=moved(first, fork))


async def test_a_fork_has_the_agent_that_its_last_turn_had():
    agents = {name: Agent(ScriptedModel(respond=lambda request, said=name: said)) for name in "abc"}
    async with served(agents) as caller:
        turns = [await caller.chat(session_id="s", agent=name) for name in ("", "b", "c")]
        assert [(await caller.fork(**turn.ids)).agent for turn in turns] == ["a", "b", "c"]
