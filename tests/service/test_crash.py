"""kill -9, and what the next server makes of it."""

import asyncio
import random
import time
from collections import Counter, defaultdict

import grpc
import pytest

from tests.support.turns import connect, refused
from turnwire import v1
from turnwire.events import kinds
from turnwire.turns.takeover import MOST_TAKEOVERS

KILLS = 50
SESSIONS = 8
REQUEST = {"session_id": "s", "request_id": "r"}
ON_SQLITE = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


def ran(process):
    return [line.split() for line in (process.folder / "ran.txt").read_text().splitlines()]


async def killed_at(process, message, kind, count=1, **fields):
    """The turn's events after a kill at the given event, and what the model then recalls."""
    async with connect(process.address) as caller:
        seen = await caller.start(message, **REQUEST, **fields).until(kind, count)
        process.kill()
    (process.folder / "go").touch()
    process.start()
    async with connect(process.address) as caller:
        attached = caller.start(message, **REQUEST, **fields)
        events = await caller.finish(attached, seen_before_crash=seen)
        return events, (await caller.chat("recall", session_id="s")).text.split("|")


async def test_after_a_kill_in_mid_tool_only_an_idempotent_call_runs_again(process):
    events, recalled = await killed_at(
        process, "work", kinds.TOOL_EXECUTION_END, context={"user": "u"}
    )
    assert (events.reason, len(events.of(kinds.CARD))) == ("COMPLETED", 1)
    _, _, finished, unfinished, repeated, answer = recalled
    assert (finished, repeated, answer) == ("worked", "worked", "ok")
    assert "interrupted" in unfinished
    assert Counter((name, user) for name, _, user in ran(process)) == {
        ("work", "u"): 2,
        ("look", "u"): 2,
    }


@pytest.mark.parametrize(("message", "kind"), [("stall", kinds.TEXT_DELTA), ("silent", kinds.CARD)])
async def test_a_model_call_that_was_cut_is_discarded_and_made_again(process, message, kind):
    events, recalled = await killed_at(process, message, kind)
    assert [(call.model, call.discarded) for call in events.model_calls[1:]] == [
        ("scripted", True),
        ("scripted", False),
    ]
    assert recalled == [message, "ok"]


async def test_an_agent_that_cannot_go_on_is_interrupted_and_keeps_its_text(process):
    events, recalled = await killed_at(process, "function", kinds.TEXT_DELTA)
    assert (events.reason, recalled) == ("INTERRUPTED", ["function", "So far"])


async def test_an_approved_call_does_not_run_again_when_its_turn_is_taken_over(process):
    async with connect(process.address) as caller:
        [request] = (await caller.chat("pay", session_id="s", context={"user": "u"})).requests
    answers = [{"id": request.id, "approved": True}]
    events, _ = await killed_at(process, "", kinds.TEXT_DELTA, answers=answers)
    assert (events.reason, ran(process)) == ("COMPLETED", [["pay", request.id, "u"]])


@ON_SQLITE
async def test_a_turn_that_outlives_too_many_servers_is_interrupted(process):
    for attempt in range(1, MOST_TAKEOVERS + 2):
        async with connect(process.address) as caller:
            await caller.start("stall", **REQUEST).until(kinds.TEXT_DELTA, attempt)
        process.kill()
        process.start()
    async with connect(process.address) as caller:
        events = await caller.chat("stall", **REQUEST)
    assert events.reason == "INTERRUPTED"
    assert [call.discarded for call in events.model_calls[1:]] == [True] * MOST_TAKEOVERS + [False]


@ON_SQLITE
@pytest.mark.parametrize("process", [["--turn-timeout", "2"]], indirect=True)
async def test_a_turn_that_is_past_its_time_limit_is_interrupted(process):
    async with connect(process.address) as caller:
        seen = await caller.start("stall", **REQUEST).until(kinds.TEXT_DELTA)
    process.kill()
    await asyncio.sleep(seen[0].time.ToMicroseconds() / 1e6 + 2 - time.time())
    process.start()
    async with connect(process.address) as caller:
        assert (await caller.chat("stall", **REQUEST)).reason == "INTERRUPTED"


@pytest.mark.parametrize("process", [["--shutdown-grace", "0"]], indirect=True)
async def test_a_turn_that_outlasts_the_grace_period_goes_on_after_the_restart(process):
    async with connect(process.address) as caller:
        stream = caller.start("stall", **REQUEST)
        await stream.until(kinds.TEXT_DELTA)
        process.process.terminate()
        assert (await refused(stream.to_end())).code == "UNAVAILABLE"
        assert await asyncio.to_thread(process.wait) == 0
    (process.folder / "go").touch()
    process.start()
    async with connect(process.address) as caller:
        rest = await caller.start("stall", **REQUEST, after_seq=len(stream.events)).finish()
        await caller.replay("s", replayed=stream.events + rest)
    assert (rest.text, rest.reason) == ("ok", "COMPLETED")


@ON_SQLITE
@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_nothing_that_a_client_saw_is_lost_in_50_kills_under_load(process):
    rng = random.Random(9)
    seen = defaultdict(list)

    async def keep_busy(caller, session_id):
        try:
            while True:
                request = v1.ChatRequest(
                    message="busy", session_id=session_id, on_busy="ON_BUSY_QUEUE"
                )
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
            await asyncio.sleep(rng.uniform(0.01, 0.25))
            process.kill()
            await load
        process.start()

    started, discarded = set(), 0
    async with connect(process.address) as caller:
        for session in (await caller.sessions(page_size=1000)).sessions:
            session_id, events = session.session_id, seen.pop(session.session_id, [])
            last = await caller.chat("next", session_id=session_id, on_busy="ON_BUSY_QUEUE")
            assert last.text == "ok"
            history = (await caller.turns(session_id, page_size=1000)).turns
            stored = await caller.replay(session_id, seen_before_crash=events, history=history)
            started.update(event.id for event in stored.of(kinds.TOOL_EXECUTION_START))
            discarded += sum(
                call.discarded and not call.error.reason for call in stored.model_calls
            )
            assert v1.TURN_ERROR_REASON_AGENT not in {
                event.outcome.error.reason for event in stored
            }
    assert not any(seen.values())
    once = [call_id for name, call_id, _ in ran(process) if name == "work"]
    assert len(once) == len(set(once)) > 0
    assert {call_id for _, call_id, _ in ran(process)} <= started
    assert discarded > KILLS
