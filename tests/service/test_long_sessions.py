"""A long conversation is kept in memory between turns, which no model may be able to tell."""

import pytest

from tests.support.turns import served
from turnwire import Agent
from turnwire.testing import Fail, ScriptedModel
from turnwire.turns import earlier

LONG = "word " * 5000


def respond(request):
    if request.instructions:
        return "A summary."
    if request.messages[-1].text == "rejected":
        return Fail("bad_request")
    too_long = request.messages[-1].text == "overflow" and len(request.messages) > 4
    return Fail("context") if too_long else f"Reply {len(request.messages)}."


async def test_a_kept_conversation_gives_the_prompts_that_the_store_would(store, monkeypatch):
    async def prompts(session_id):
        model = ScriptedModel(respond=respond)
        async with served(Agent(model)) as caller:
            for message in (LONG, "a", "b", "rejected", "c", "overflow", LONG, "d", "e"):
                await caller.chat(message, session_id=session_id)
            await caller.delete(session_id)
            await caller.chat("new", session_id=session_id)
            await caller.chat("again", session_id=session_id)
        return [[message.text for message in request.messages] for request in model.requests]

    kept = await prompts("kept")
    monkeypatch.setattr(earlier, "_MOST_KEPT", 0)
    assert kept == await prompts("read")
    assert kept[4] == [LONG, "Reply 1.", "a", "Reply 3.", "b", "Reply 5.", "c"]
    assert kept[-3][0].endswith("A summary.")
    assert kept[-1] == ["new", "Reply 1.", "again"]


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_it_takes_in_the_turns_that_another_replica_ran(store):
    model = ScriptedModel(respond=respond)
    async with served(Agent(model)) as one, served(Agent(model)) as other:
        for caller, message in ((one, LONG), (one, "a"), (other, "b"), (other, "c"), (one, "d")):
            await caller.chat(message, session_id="s")
    assert [message.text for message in model.requests[-1].messages[::2]] == [LONG, *"abcd"]
