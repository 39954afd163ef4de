import asyncio
import gc
import time

import pytest

from tests.support.turns import served
from turnwire import Agent, ToolContext, v1
from turnwire.events import kinds
from turnwire.testing import Call, Say, ScriptedModel, Think, Wait

pytestmark = pytest.mark.usefixtures("store")

MIB = 1024 * 1024


def echo():
    return Agent(ScriptedModel(respond=lambda request: request.messages[-1].text))


async def pages(fetch, **fields):
    found = [await fetch(**fields)]
    while token := found[-1].next_page_token:
        found.append(await fetch(**fields, page_token=token))
    return found


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("page_size", [0, 1, 3, 7])
async def test_pages_give_each_turn_once_the_running_one_too(newest_first, page_size):
    model = ScriptedModel(*"012345", ["6", Wait()])
    async with served(Agent(model)) as caller:
        for _ in range(6):
            await caller.chat(session_id="s")
        await caller.start(session_id="s").until(kinds.TEXT_DELTA)
        found = await pages(
            caller.turns, session_id="s", page_size=page_size, newest_first=newest_first
        )
        turns = [turn for page in found for turn in page.turns][:: -1 if newest_first else 1]
        await caller.cancel(session_id="s")
        await caller.replay("s", history=turns)
    assert "".join(turn.text for turn in turns) == "0123456"
    assert turns[-1].state == v1.TURN_STATE_RUNNING
    assert len(found) == -(-7 // (page_size or 50))


@pytest.mark.parametrize("newest_first", [False, True])
async def test_a_page_is_cut_to_fit_a_clients_default_limit(newest_first):
    async with served(echo()) as caller:
        for n in range(8):
            await caller.chat(str(n) * 400_000, session_id="s")
        found = await pages(caller.turns, session_id="s", newest_first=newest_first)
    firsts = [turn.text[0] for page in found for turn in page.turns if not turn.truncated]
    assert firsts == sorted("01234567", reverse=newest_first)
    assert max(page.ByteSize() for page in found) <= 3 * MIB


async def test_a_turn_too_large_for_one_message_is_truncated_and_watch_gives_it_whole():
    async def draw(ctx: ToolContext):
        for _ in range(5):
            await ctx.card("map", "m" * 900_000)

    text = "答" * 1_500_000
    model = ScriptedModel([Think("t" * MIB), Call("draw")], Say(text), Say("x" * 2 * MIB))
    async with served(Agent(model, tools=[draw])) as caller:
        events = await caller.chat()
        turn = await caller.turn(**events.ids)
        fits_once = await caller.turn(**(await caller.chat()).ids)
    assert (events.text, len(events.of(kinds.CARD))) == (text, 5)
    assert turn.truncated
    assert 3 * MIB - 1000 < turn.ByteSize() <= 3 * MIB
    assert text.startswith(turn.text)
    assert turn.outcome == events.outcome
    assert (len(fits_once.text), len(fits_once.parts)) == (2 * MIB, 0)


async def test_reading_a_turn_of_many_parts_leaves_the_loop_to_others():
    async def chatter(turn):
        for _ in range(8000):
            await turn.say("x" * 500)
            await turn.think("y" * 500)

    async with served(chatter) as caller:
        await caller.start(session_id="s").to_end()
        # The thread's own time, which a busy machine does not stretch. A full collection would.
        gc.disable()
        try:
            reading, stalls = asyncio.create_task(caller.turns("s")), []
            while not reading.done():
                began = time.thread_time()
                await asyncio.sleep(0)
                stalls.append(time.thread_time() - began)
        finally:
            gc.enable()
    [turn] = reading.result().turns
    assert (turn.truncated, set(turn.text), turn.thinking) == (True, {"x"}, "")
    assert max(stalls) < sum(stalls) / 2


async def test_sessions_are_listed_last_active_first_and_filtered_by_all_labels():
    odd = "'; DROP TABLE labels; --\x00%"
    async with served(echo()) as caller:
        for n in range(7):
            await caller.chat(session_id=f"s{n}", labels={"parity": str(n % 2), "team": odd})
        await caller.chat(session_id="s1", labels={"vip": ""})
        await caller.chat(session_id="s3", labels={"parity": "0"})

        async def listed(**labels):
            found = await pages(caller.sessions, labels=labels, page_size=2)
            return " ".join(session.session_id for page in found for session in page.sessions)

        assert await listed() == await listed(team=odd) == "s3 s1 s6 s5 s4 s2 s0"
        assert await listed(parity="1", team=odd) == "s1 s5"
        assert await listed(parity="0") == "s3 s6 s4 s2 s0"
        assert await listed(vip="", parity="1") == "s1"
        assert await listed(vip="", parity="0") == await listed(team="%") == ""
        [session] = (await caller.sessions(labels={"vip": ""})).sessions
    assert (session.agent, session.labels) == ("agent", {"parity": "1", "team": odd, "vip": ""})
    assert session.active_time.ToNanoseconds() > session.create_time.ToNanoseconds()
