"""kill -9, and what the next server makes of it."""

import asyncio
import random
from collections import Counter, defaultdict

import grpc
import pytest

from tests.support.turns import connect
from turnwire import v1
from turnwire.events import kinds

KILLS = 50
SESSIONS = 8


async def killed_at(process, message, kind, count=1):
    """The turn's events after a kill at the given event, and what the model then recalls."""
    async with connect(process.address) as caller:
        seen = await caller.start(message, session_id="s", request_id="r").until(kind, count)
        process.kill()
    process.start()
    async with connect(process.address) as caller:
        attached = caller.start(message, session_id="s", request_id="r")
        events = await caller.finish(attached, seen_before_crash=seen)
        assert events.reason == "INTERRUPTED"
        return events, (await caller.chat("recall", session_id="s")).text.split("|")


async def test_a_kill_in_mid_tool_gives_the_call_one_interrupted_result(process):
    events, recalled = await killed_at(process, "work", kinds.TOOL_EXECUTION_END)
    assert [end.phase for end in events.tool_ends] == [v1.TOOL_PHASE_DONE, v1.TOOL_PHASE_ERROR]
    assert "interrupted" in events.tool_ends[1].error_summary
    _, _, finished, unfinished = recalled
    assert finished == "worked"
    assert "interrupted" in unfinished
    assert len((process.folder / "ran.txt").read_text().split()) == 2


async def test_a_kill_in_mid_text_keeps_the_text_for_the_model(process):
    events, recalled = await killed_at(process, "stall", kinds.TEXT_DELTA)
    assert events.kinds[-3:] == ["TEXT_END", "MODEL_CALL_END", "TURN_END"]
    assert recalled == ["stall", "So far"]


async def test_a_kill_before_the_first_token_still_closes_the_model_call(process):
    events, _ = await killed_at(process, "silent", kinds.USER_MESSAGE)
    assert [call.model for call in events.model_calls] == ["scripted"]


@pytest.mark.timeout(600)
async def test_nothing_that_a_client_saw_is_lost_in_50_kills_under_load(process):
    rng = random.Random(9)
    seen = defaultdict(list)

    async def keep_busy(caller, session_id):
        try:
            while True:
                request = v1.ChatRequest(message="busy", session_id=session_id)
                async for frame in caller.stub.Chat(request):
                    seen[session_id] += frame.events
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise

    for kill in range(KILLS):
        # Each session lives through five kills.
        sessions = [f"s{kill // 5}-{n}" for n in range(SESSIONS)]
        async with connect(process.address) as caller:
            load = asyncio.gather(*(keep_busy(caller, session_id) for session_id in sessions))
            await asyncio.sleep(rng.uniform(0.01, 0.2))
            process.kill()
            await load
        process.start()

    reasons, started = Counter(), set()
    async with connect(process.address) as caller:
        for session_id, events in seen.items():
            assert (await caller.chat("next", session_id=session_id)).text == "ok"
            history = (await caller.turns(session_id, page_size=1000)).turns
            stored = await caller.replay(session_id, seen_before_crash=events, history=history)
            reasons.update(event.outcome.reason for event in stored.of(kinds.TURN_END))
            started.update(event.id for event in stored.of(kinds.TOOL_EXECUTION_START))
            assert not any(
                event.outcome.error.reason == v1.TURN_ERROR_REASON_AGENT for event in stored
            )
    ran = (process.folder / "ran.txt").read_text().split()
    assert len(ran) == len(set(ran)) > KILLS
    assert set(ran) <= started
    assert reasons[v1.TURN_END_REASON_INTERRUPTED] > KILLS
