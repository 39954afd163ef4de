"""Events per second through each client helper, beside its raw stub.

    python -m benchmarks.clients [--rounds 21] [--languages python python-batches go typescript]

Both read the same turns, in alternation, and do no more than look at each event's kind and delta.

    live          a turn as the real server makes it, unpaced
    large frames  the same turn from the store: the worst case for the cost of each event
    small frames  its events one to a frame, from a stand-in: the worst case for that of each frame
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
import uvloop

from turnwire import Agent, Server, v1
from turnwire.client import Client
from turnwire.testing import Say, ScriptedModel, Think

ROOT = Path(__file__).parents[1]
READERS = {
    "python": [sys.executable, "-m", "benchmarks.clients", "--read"],
    "python-batches": [sys.executable, "-m", "benchmarks.clients", "--batches", "--read"],
    "go": [str(ROOT / "clients/go/bin/throughput")],
    "typescript": ["node", "clients/typescript/build/throughput.js"],
}
# The server would join one block's deltas, so text and thinking take turns: 30,000 events.
REPLY: list[Say | Think] = [Say("token "), Think("token ")] * 5000
SMALL_FRAMES = 3000


async def read_raw(stub: Any, request_id: str) -> tuple[int, int]:
    events = characters = 0
    async for frame in stub.Chat(v1.ChatRequest(message="hi", request_id=request_id)):
        for event in frame.events:
            events += 1
            if event.kind == v1.STREAM_KIND_TEXT_DELTA:
                characters += len(event.delta)
    return events, characters


async def read_with_helper(client: Client, request_id: str) -> tuple[int, int]:
    events = characters = 0
    async with client.chat("hi", request_id=request_id) as turn:
        async for event in turn:
            events += 1
            if event.kind == v1.STREAM_KIND_TEXT_DELTA:
                characters += len(event.delta)
    return events, characters


async def read_in_batches(client: Client, request_id: str) -> tuple[int, int]:
    events = characters = 0
    async with client.chat("hi", request_id=request_id) as turn:
        async for batch in turn.batches():
            for event in batch:
                events += 1
                if event.kind == v1.STREAM_KIND_TEXT_DELTA:
                    characters += len(event.delta)
    return events, characters


async def read(address: str, in_batches: bool) -> None:
    """Like the other readers, answers each line `WAY REQUEST_ID` with `EVENTS CHARS SECONDS`."""
    async with Client(address) as client, grpc.aio.insecure_channel(address) as channel:
        stub = v1.ChatServiceStub(channel)
        helped = read_in_batches if in_batches else read_with_helper
        for way, name in map(str.split, sys.stdin):
            start = time.perf_counter()
            counts = await (read_raw(stub, name) if way == "raw" else helped(client, name))
            print(*counts, time.perf_counter() - start, flush=True)


async def start_stand_in(events: list[v1.StreamEvent]) -> tuple[grpc.aio.Server, str]:
    frames = [v1.ChatResponse(events=[event]).SerializeToString() for event in events]
    headers = {"session-id": "s", "turn-id": "t", "heartbeat-ms": "15000"}

    async def chat(_request: bytes, context: Any) -> None:
        await context.send_initial_metadata([(f"turnwire-{k}", v) for k, v in headers.items()])
        for frame in frames:
            await context.write(frame)

    methods: Any = {"Chat": grpc.unary_stream_rpc_method_handler(chat)}
    handler = grpc.method_handlers_generic_handler("turnwire.v1.ChatService", methods)
    server = grpc.aio.server(handlers=[handler])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    return server, f"127.0.0.1:{port}"


async def compare(language: str, address: str, name_turn: Callable[[], str], rounds: int) -> str:
    pipe = subprocess.PIPE
    reader = await asyncio.create_subprocess_exec(
        *READERS[language], address, cwd=ROOT, stdin=pipe, stdout=pipe
    )
    assert reader.stdin
    assert reader.stdout
    rates: dict[str, list[float]] = {"raw": [], "helper": []}
    seen = set()
    for number in range(rounds + 1):
        for way in sorted(rates, reverse=bool(number % 2)):
            reader.stdin.write(f"{way} {name_turn()}\n".encode())
            events, characters, seconds = map(float, (await reader.stdout.readline()).split())
            seen.add((events, characters))
            rates[way].append(events / seconds)
    reader.stdin.close()
    await reader.wait()
    if len(seen) != 1:
        sys.exit(f"the {language} readers disagree: {seen}")
    raw, helper = (statistics.median(rates[way][1:]) for way in rates)  # The first round warms up.
    return f"{raw:,.0f} | {helper:,.0f} | {1 - helper / raw:.0%}"


async def measure(languages: list[str], rounds: int, store: Path) -> None:
    agent = Agent(model=ScriptedModel(respond=lambda _: REPLY))
    async with Server(agent, listen="127.0.0.1:0", store=store) as server:
        async with Client(server.address) as client, client.chat("hi") as turn:
            events = [event async for event in turn]
        stand_in, stand_in_address = await start_stand_in(events[-SMALL_FRAMES:])
        workloads: dict[str, tuple[str, Callable[[], str]]] = {
            "live": (server.address, lambda: str(uuid.uuid4())),
            "large frames": (server.address, lambda: turn.request_id),
            "small frames": (stand_in_address, lambda: turn.request_id),
        }
        print("| Client | Workload | Raw stub, events/s | Helper, events/s | Cost |")
        print("|---|---|---|---|---|")
        for language in languages:
            for name, (address, name_turn) in workloads.items():
                figures = await compare(language, address, name_turn, rounds)
                print(f"| {language} | {name} | {figures} |", flush=True)
        await stand_in.stop(None)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--languages", nargs="+", choices=READERS, default=list(READERS))
    parser.add_argument("--read", help=argparse.SUPPRESS)
    parser.add_argument("--batches", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.read:
        asyncio.run(read(options.read, options.batches))
        return
    for language in set(options.languages) & {"go", "typescript"}:
        subprocess.run(["make", "--silent", f"{language}-tools"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(measure(options.languages, options.rounds, Path(folder, "turnwire.db")))


if __name__ == "__main__":
    main()
