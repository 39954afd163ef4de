"""Overload and a soak. ENDURANCE_SECONDS and ENDURANCE_TURNS set their size; -s shows figures."""

import asyncio
import os
import random
import time
from collections import Counter
from statistics import median, quantiles

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.ops.load import WORD, descriptors, loaded, memory_mib
from tests.ops.test_limits import retry_delay
from tests.support.turns import Refused, connect, eventually
from turnwire import v1
from turnwire.events import kinds

SECONDS = float(os.environ.get("ENDURANCE_SECONDS", "15"))
TURNS = int(os.environ.get("ENDURANCE_TURNS", "100"))

pytestmark = [pytest.mark.slow, pytest.mark.timeout(SECONDS + 180)]


async def sample(measure):
    """Forty readings, spread over the run."""
    readings = []
    for _ in range(40):
        await asyncio.sleep(SECONDS / 40)
        readings.append(await measure())
    return readings


def assert_flat(name, readings, slack):
    """The first half is for caches and allocators to fill."""
    quarters = [median(readings[start : start + 10]) for start in range(0, 40, 10)]
    print(f"{name}, by quarter:", *(f"{value:.0f}" for value in quarters))
    assert quarters[3] <= quarters[2] + slack


def show(name, seconds):
    cuts = quantiles(seconds, n=100, method="inclusive")
    print(f"{name}: {len(seconds)}, median {cuts[49]:.3f} s, p99 {cuts[98]:.3f} s")


async def stored_turns(caller):
    sessions, token = [], ""
    while True:
        page = await caller.sessions(page_size=1000, page_token=token)
        sessions += [session.session_id for session in page.sessions]
        if not (token := page.next_page_token):
            return sessions


async def test_three_times_the_turn_limit_loses_no_admitted_turn(tmp_path):
    admitted, refusals, probes, reasons = {}, [], [], Counter()
    chance = random.Random(0)
    # With more turns, each is slower, so that this process can play both provider and clients.
    gap = max(0.1, TURNS / 2000)

    async def offer(caller):
        await asyncio.sleep(chance.uniform(0, 10 * gap))
        while time.monotonic() < end:
            began = time.monotonic()
            try:
                events = await caller.start(f"10 {gap}").finish()
            except grpc.aio.AioRpcError as error:
                refusals.append(time.monotonic() - began)
                reasons[(refusal := Refused(error)).reason] += 1
                await asyncio.sleep(retry_delay(refusal) * chance.uniform(1, 1 + 10 * gap))
            else:
                assert (events.reason, events.text) == ("COMPLETED", WORD * 10)
                admitted[events[0].session_id] = time.monotonic() - began

    async def measure():
        began = time.monotonic()
        health = await health_pb2_grpc.HealthStub(prober.channel).Check(
            health_pb2.HealthCheckRequest()
        )
        probes.append(time.monotonic() - began)
        assert health.status == health.SERVING
        return memory_mib(server)

    async with (
        loaded(tmp_path, "--max-running-turns", TURNS) as server,
        connect(server.address) as caller,
        connect(server.address) as prober,
    ):
        end = time.monotonic() + SECONDS
        memory, *_ = await asyncio.gather(
            sample(measure), *(offer(caller) for _ in range(3 * TURNS))
        )
        assert sorted(await stored_turns(caller)) == sorted(admitted)
        assert await asyncio.to_thread(server.terminate) == 0

    show(f"turns of {10 * gap:g} s", list(admitted.values()))
    show(f"refusals {dict(reasons)}", refusals)
    show("health checks", probes)
    assert_flat("MiB", memory, slack=4 + TURNS / 200)
    # The first rush can fill the core before the count is reached.
    assert reasons.keys() - {"OVERLOADED"} == {"TOO_MANY_TURNS"}
    assert '"ERROR"' not in server.log


async def test_three_times_what_the_loop_can_do_is_refused_and_not_left_waiting(tmp_path):
    waits, lengths, refusals = [], [], []

    async def offer():
        began, turn = time.monotonic(), caller.start(agent="heavy")
        try:
            await turn.until(kinds.TURN_START)
        except grpc.aio.AioRpcError as error:
            assert_overloaded(Refused(error))
            refusals.append(time.monotonic() - began)
        else:
            waits.append(time.monotonic() - began)
            started = time.monotonic()
            assert (await turn.finish()).text == WORD * 50
            lengths.append(time.monotonic() - started)

    def assert_overloaded(refusal):
        assert (refusal.reason, retry_delay(refusal)) == ("OVERLOADED", 1)

    async with (
        loaded(tmp_path) as server,
        connect(server.address) as caller,
        asyncio.TaskGroup() as offers,
    ):
        start = time.monotonic()
        for number in range(int(SECONDS * 60)):
            await asyncio.sleep(start + number / 60 - time.monotonic())
            offers.create_task(offer())

    show("waits to start", waits)
    show("turns of 1 s", lengths)
    show("refusals", refusals)
    assert len(refusals) > len(waits) / 2


async def test_constant_cancels_and_disconnects_leak_nothing(tmp_path):
    chance, done = random.Random(0), Counter()

    async def misbehave(shared):
        while time.monotonic() < end:
            way = chance.choice(["cancel", "hang up", "leave running", "close", "at once"])
            leave = v1.ON_DISCONNECT_CANCEL if way in ("hang up", "close") else 0
            async with connect(server.address) as own:
                caller = own if way == "close" else shared
                turn = caller.start(chance.choice(["10 0.02", "10 0.02 tool"]), on_disconnect=leave)
                if way == "at once":
                    await asyncio.sleep(chance.uniform(0, 0.005))
                else:
                    ids = (
                        await turn.until(chance.choice([kinds.TURN_START, kinds.TEXT_DELTA]))
                    ).ids
                    watch = caller.follow(session_id=ids["session_id"], follow=True)
                    await watch.until(kinds.TURN_START)
                    if way == "cancel":
                        await caller.cancel(**ids)
                        await turn.finish()
                    if way != "close":
                        watch.call.cancel()
                if way != "close":
                    turn.call.cancel()
            done[way] += 1

    async def tasks():
        return int((await caller.start(agent="count_tasks").finish()).text)

    async def measure():
        return memory_mib(server), await tasks(), descriptors(server)

    async def as_at_first():
        return await tasks() <= idle_tasks

    async with (
        loaded(tmp_path, "--metrics", "127.0.0.1:0", traces=True) as server,
        connect(server.address) as caller,
    ):
        idle_tasks = await tasks()
        end = time.monotonic() + SECONDS
        readings, *_ = await asyncio.gather(
            sample(measure), *(misbehave(caller) for _ in range(20))
        )
        await eventually(as_at_first)
        assert await asyncio.to_thread(server.terminate) == 0

    print(f"{done.total()} turns:", dict(done))
    memory, task_counts, open_files = zip(*readings, strict=True)
    assert_flat("MiB", memory, slack=4)
    assert_flat("tasks", task_counts, slack=80)
    assert_flat("descriptors", open_files, slack=40)
    assert '"ERROR"' not in server.log
