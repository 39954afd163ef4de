"""Measures replicas on PostgreSQL: takeover, a follower's lag, and the database's CPU.

The database must be a scratch one on this machine, whose processes can be seen in /proc.
"""

import argparse
import asyncio
import os
import signal
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median, quantiles

import asyncpg
import grpc

from benchmarks.contenders import TURNWIRE, on_store
from benchmarks.generator import Generator, Load, generating
from benchmarks.rows import PACED_TOKENS, RATE
from benchmarks.servers import Server, empty_folder, running
from turnwire import Agent, v1
from turnwire.testing import Say, ScriptedModel, Wait

STREAMS = 200
FOLLOWED = 20

_WORDS = [step for _ in range(PACED_TOKENS) for step in (Say("word "), Wait(1 / RATE))]
agent = Agent(ScriptedModel(*[_WORDS] * 100))


@contextmanager
def replicas(url: str, count: int) -> Iterator[list[Server]]:
    """Servers of the agent in this file."""
    command = "{python} -m turnwire serve benchmarks.replicas --listen 127.0.0.1:{port}"
    contender = on_store(TURNWIRE, url)
    variables = (*contender.variables, ("PYTHONPATH", str(Path(__file__).parents[1])))
    contender = replace(contender, command=command, variables=variables)
    with ExitStack() as stack:
        folder = stack.enter_context(empty_folder())
        yield [stack.enter_context(running(contender, "", folder)) for _ in range(count)]


async def events(
    server: Server, request: v1.ChatRequest | v1.WatchRequest
) -> AsyncIterator[v1.StreamEvent]:
    async with grpc.aio.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        stub = v1.ChatServiceStub(channel)
        call = stub.Chat(request) if isinstance(request, v1.ChatRequest) else stub.Watch(request)
        async for frame in call:
            for event in frame.events:
                yield event


async def takeover(url: str, stop: signal.Signals) -> float:
    """Seconds from the signal until a follower sees the first token of the repeated model call."""
    with replicas(url, 2) as (first, second):
        chat = events(first, v1.ChatRequest(message="hi"))
        start = await anext(chat)
        stopped_at, stream = 0.0, ""
        watch = v1.WatchRequest(session_id=start.session_id, turn_id=start.turn_id)
        async for event in events(second, watch):
            if event.kind == v1.STREAM_KIND_TEXT_DELTA:
                stream = stream or event.stream_id
                if event.stream_id != stream:
                    return time.perf_counter() - stopped_at
                # By now each replica has renewed its lease, and seen the other.
                if event.seq > 1.5 * RATE and not stopped_at:
                    os.kill(first.pid, stop)
                    stopped_at = time.perf_counter()
    raise AssertionError("the turn was not taken over")


async def follower_lags(url: str) -> list[float]:
    """How much later each event reaches a follower on another replica than the turn's own call."""

    async def one_turn(first: Server, second: Server) -> list[float]:
        async def arrivals(stream: AsyncIterator[v1.StreamEvent]) -> dict[int, float]:
            return {event.seq: time.perf_counter() async for event in stream}

        chat = events(first, v1.ChatRequest(message="hi"))
        start = await anext(chat)
        watch = events(second, v1.WatchRequest(session_id=start.session_id, turn_id=start.turn_id))
        own, followed = await asyncio.gather(arrivals(chat), arrivals(watch))
        # The first few are replayed to a follower that has just connected.
        return [followed[seq] - own[seq] for seq in own if seq > RATE / 2]

    with replicas(url, 2) as (first, second):
        turns = await asyncio.gather(*(one_turn(first, second) for _ in range(FOLLOWED)))
    return [lag for lags in turns for lag in lags]


async def database_cores(url: str, generator: Generator) -> float:
    connection = await asyncpg.connect(url)

    async def cpu_seconds() -> dict[int, float]:
        pids = [pid for (pid,) in await connection.fetch("SELECT pid FROM pg_stat_activity")]
        return {pid: _cpu_seconds(pid) for pid in pids}

    load = Load(streams=STREAMS, tokens=PACED_TOKENS, rate=RATE, ramp=1, window=12)
    with (
        empty_folder() as folder,
        running(on_store(TURNWIRE, url), generator.provider_url, folder) as server,
    ):
        work = asyncio.create_task(asyncio.to_thread(generator.run, server, load))
        await asyncio.sleep(2)
        before, began = await cpu_seconds(), time.perf_counter()
        await asyncio.sleep(10)
        after, seconds = await cpu_seconds(), time.perf_counter() - began
        await work
    await connection.close()
    return sum(spent - before.get(pid, 0) for pid, spent in after.items()) / seconds


def _cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


async def main(url: str) -> None:
    lags = await follower_lags(url)
    p99 = quantiles(lags, n=100)[98]
    print(f"A follower's lag, ms: median {median(lags) * 1e3:.1f}, p99 {p99 * 1e3:.1f}")
    for stop in (signal.SIGTERM, signal.SIGKILL):
        seconds = [await takeover(url, stop) for _ in range(3)]
        print(f"Takeover after {stop.name}, s: {', '.join(f'{each:.2f}' for each in seconds)}")
    with generating() as generator:
        cores = await database_cores(url, generator)
    print(f"The database's CPU at {STREAMS} streams, cores: {cores:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", metavar="postgresql://...")
    asyncio.run(main(parser.parse_args().url))
