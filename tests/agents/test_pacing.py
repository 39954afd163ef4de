import asyncio
import time

import pytest

from tests.support.turns import served
from turnwire import Agent, SetupError
from turnwire.events import kinds
from turnwire.testing import Call, ScriptedModel


async def test_paced_text_comes_word_by_word_no_faster_than_the_gap():
    def ping(): ...

    model = ScriptedModel(["one two three", Call("ping")], "four five six")
    async with served(Agent(model, tools=[ping], pacing={"text_delta": 0.02})) as caller:
        began = time.monotonic()
        stream = caller.start()
        await stream.to_end()
        assert time.monotonic() - began >= 5 * 0.02
        events = await caller.finish(stream)
    deltas = [event.delta for event in events.of(kinds.TEXT_DELTA)]
    assert deltas == ["one", " two", " three", "four", " five", " six"]


async def test_a_cancel_does_not_wait_for_pacing():
    model = ScriptedModel("word " * 1000)
    async with served(Agent(model, pacing={"text_delta": 600})) as caller:
        stream = caller.start()
        ids = (await stream.until(kinds.TEXT_DELTA)).ids
        assert (await caller.turn(**ids)).text == "word"
        await asyncio.wait_for(caller.cancel(**ids), 20)
        assert (await caller.finish(stream)).reason == "CANCELLED"


@pytest.mark.parametrize("pacing", [{"text": 1}, {"card": -1}])
def test_bad_pacing_is_named(pacing):
    with pytest.raises(SetupError, match="text_delta"):
        Agent("m", pacing=pacing)
