"""One caller, or one tool, cannot take what the others need."""

import asyncio
import threading
import time

from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.auth.support import KEYS, guarded, obedient
from tests.support.turns import eventually, refused, served
from turnwire import Agent, Limits, tool, v1
from turnwire.events import kinds
from turnwire.testing import Call, ScriptedModel
from turnwire.transports import overload


def retry_delay(refusal):
    assert refusal.code == "RESOURCE_EXHAUSTED"
    retry = error_details_pb2.RetryInfo()
    assert refusal.status.details[1].Unpack(retry)
    return retry.retry_delay.ToTimedelta().total_seconds()


async def test_a_caller_that_calls_too_often_waits_and_others_do_not():
    async with guarded(obedient(), limits=Limits(max_calls_per_second=2)) as bearing:
        alice, bob = map(bearing, KEYS.values())
        for _ in range(4):
            await alice.sessions()
        refusal = await refused(asyncio.gather(*(alice.sessions() for _ in range(20))))

        assert (refusal.reason, refusal.metadata) == ("RATE_LIMITED", {"limit": "2"})
        await bob.sessions()
        await asyncio.sleep(retry_delay(refusal))
        await alice.sessions()


async def test_a_callers_streams_are_limited_until_one_closes():
    async def watch(caller):
        stream = caller.follow(session_id="s", follow=True)
        await stream.until(kinds.TURN_END)
        return stream

    async with guarded(obedient(), limits=Limits(max_streams_per_caller=2)) as bearing:
        alice, bob = map(bearing, KEYS.values())
        await alice.chat(session_id="s")
        streams = [await watch(alice), await watch(alice)]

        for call in (watch(alice), alice.chat()):
            refusal = await refused(call)
            assert refusal.reason == "TOO_MANY_STREAMS"
            assert retry_delay(refusal) > 0
        await bob.chat()
        await alice.delete("s")
        for stream in streams:
            await refused(stream.to_end())
        await alice.chat()


async def test_a_callers_running_and_queued_turns_are_limited():
    async with guarded(obedient(), limits=Limits(max_turns_per_caller=2)) as bearing:
        alice, bob = map(bearing, KEYS.values())
        turns = []
        for message in ("wait", "hi"):
            turns.append(alice.start(message, session_id="s", on_busy=v1.ON_BUSY_QUEUE))
            await turns[-1].call.initial_metadata()

        refusal = await refused(alice.chat())
        assert (refusal.reason, refusal.metadata) == ("TOO_MANY_TURNS", {"limit": "2"})
        assert retry_delay(refusal) > 0
        await bob.chat()
        await alice.cancel(session_id="s")
        for turn in turns:
            await turn.finish()
        await alice.chat()


async def test_without_authentication_no_limit_is_per_caller():
    limits = Limits(max_calls_per_second=1, max_streams_per_caller=1, max_turns_per_caller=1)
    async with served(obedient(), limits=limits) as caller:
        turns = await asyncio.gather(*(caller.chat() for _ in range(8)))
    assert {events.reason for events in turns} == {"COMPLETED"}


async def test_a_tool_that_hangs_uses_up_only_its_own_threads():
    gate, entered = threading.Event(), []

    @tool(timeout=0.2)
    def hang():
        """Wait."""
        entered.append(threading.current_thread())
        gate.wait()

    def works():
        """Answer."""
        return "fine"

    async with served(obedient(hang, works), limits=Limits(max_threads_per_tool=3)) as caller:
        try:
            first = await asyncio.gather(*(caller.chat("hang") for _ in range(6)))
            later, other = await caller.chat("hang"), await caller.chat("works")
            assert len(entered) == 3
        finally:
            gate.set()
        await eventually(lambda: not any(thread.is_alive() for thread in entered))
        recovered = await caller.chat("hang")

    assert all(events.tool_ends[0].error_summary for events in first)
    assert "3 earlier calls of this tool have not returned" in later.tool_ends[0].error_summary
    assert other.tool_ends[0].result_summary == "fine"
    assert not recovered.tool_ends[0].HasField("error_summary")


async def test_calls_beyond_a_tools_threads_wait_their_turn():
    pairs, inside = threading.Barrier(2, timeout=20), threading.BoundedSemaphore(2)

    def work(number: int):
        """Work."""
        assert inside.acquire(blocking=False)
        pairs.wait()
        inside.release()
        return number

    model = ScriptedModel([Call("work", {"number": n}) for n in range(8)], "Done.")
    async with served(
        Agent(model=model, tools=[work]), limits=Limits(max_threads_per_tool=2)
    ) as caller:
        events = await caller.chat()
    assert sorted(end.result_summary for end in events.tool_ends) == list("01234567")


def refusing_after(lags, **limits):
    meter = overload.Overload(Limits(**limits))
    for lag in lags:
        meter.note_lag(lag, 0.1)
    return meter.refusing


def test_only_lag_that_lasts_is_overload():
    assert refusing_after([0.3] * 6)
    assert not refusing_after([60])
    assert not refusing_after([0.3] * 4)
    assert not refusing_after([0.2] * 1000)
    assert not refusing_after(([0] * 10 + [1]) * 100)
    assert not refusing_after([0.3] * 100 + [0])
    assert refusing_after([0.3] * 100 + [0, 0.3])
    assert not refusing_after([0.3] * 100, max_loop_lag=0)


def test_a_lasting_wait_to_start_is_overload_until_it_is_short_again():
    meter = overload.Overload(Limits())

    def refusing(wait, beats):
        meter.start_wait = wait
        for _ in range(beats):
            meter.note_lag(0, 0.1)
        return meter.refusing

    assert not refusing(0.9, 1000)
    assert not refusing(5, 15)
    assert refusing(5, 10)
    assert refusing(0.5, 1)
    assert not refusing(0.1, 1)


async def test_a_loop_that_stays_late_refuses_new_turns_and_serves_the_rest(monkeypatch):
    monkeypatch.setattr(overload, "_PATIENCE_SECONDS", 0.2)

    async def hog():
        while True:
            time.sleep(0.02)
            await asyncio.sleep(0)

    async def until_refused(caller):
        while True:
            await caller.start().finish()

    async with served(obedient(), limits=Limits(max_loop_lag=1e-9)) as caller:
        running = caller.start("wait", request_id="r")
        ids = (await running.until(kinds.USER_MESSAGE)).ids
        busy = asyncio.create_task(hog())
        try:
            refusal = await refused(until_refused(caller))
            again = caller.start("wait", request_id="r")
            await again.until(kinds.USER_MESSAGE)
            health = health_pb2_grpc.HealthStub(caller.channel)
            status = await health.Check(health_pb2.HealthCheckRequest())
        finally:
            busy.cancel()
        await caller.cancel(**ids)

        assert (refusal.reason, retry_delay(refusal)) == ("OVERLOADED", 1)
        assert status.status == status.SERVING
        assert await caller.finish(again) == await running.finish()
