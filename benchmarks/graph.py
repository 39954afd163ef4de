"""CPU that serving a LangGraph graph adds to running `graph.astream` on it alone.

    python -m benchmarks.graph [--rounds 7] [--seconds 1]

The graph is LangChain's prebuilt tool agent. Its model is either `ChatOpenAI`, against a provider
on loopback, or one that costs nothing, which leaves the server nothing to hide behind. Alone, the
graph streams "messages", and nothing is done with them. Served, each turn is stored and sent over
gRPC. The provider and the client are in another process, whose CPU does not count. The two ways
take turns, and the addition is the median of the rounds' ratios, with their range. Both run on the
event loop, and with the interpreter's settings, that `turnwire serve` has.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import sys
import time
from collections.abc import AsyncIterator, Awaitable
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from statistics import median
from threading import Thread
from typing import Any, NamedTuple

import grpc
import uvloop
from aiohttp import web
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, ToolCallChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import SecretStr

from turnwire import v1
from turnwire.cli.serving import tune_interpreter
from turnwire.testing import serve
from turnwire.transports.grpc.wakeups import BulkWakeupLoop

TOKEN = "abc "
TARGET = 0.15


class Load(NamedTuple):
    name: str
    tokens: int
    streams: int
    pace: float = 0.0
    uses_tool: bool = False
    has_thread: bool = False

    def message(self) -> str:
        return json.dumps([self.tokens, self.pace, self.uses_tool])


LOADS = [
    Load("1,000 tokens, unpaced", 1000, 1),
    Load("250 tokens at 50 a second, 5 at once", 250, 5, pace=0.02),
    Load("the same, 20 at once", 250, 20, pace=0.02),
    Load("the same, 50 at once", 250, 50, pace=0.02),
    Load("50 tokens at 50 a second, 20 at once", 50, 20, pace=0.02),
    Load("tool call and 100 tokens, 10 at once", 100, 10, uses_tool=True),
    Load("the same, with a checkpointer", 100, 10, uses_tool=True, has_thread=True),
    Load("10 tokens, 10 at once", 10, 10),
    Load("10 tokens, one turn at a time", 10, 1),
]


@tool
async def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


async def reply(message: str, is_first: bool) -> AsyncIterator[dict[str, Any]]:
    tokens, pace, uses_tool = json.loads(message)
    if uses_tool and is_first:
        function = {"name": "add", "arguments": '{"a": 1, "b": 2}'}
        yield {"tool_calls": [{"index": 0, "id": "c", "type": "function", "function": function}]}
        return
    # Streams in step would take each stage of a token together, which no real ones do.
    start = time.monotonic() + random.random() * pace
    for token in range(tokens):
        await asyncio.sleep(start + token * pace - time.monotonic())
        yield {"content": TOKEN}


class FreeModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "free"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self

    def _generate(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError("it only streams")

    async def _astream(self, messages: Any, *args: Any, **options: Any) -> Any:
        async for delta in reply(messages[0].content, len(messages) == 1):
            calls = [
                ToolCallChunk(index=0, id="c", name="add", args=call["function"]["arguments"])
                for call in delta.get("tool_calls", ())
            ]
            chunk = AIMessageChunk(content=delta.get("content", ""), tool_call_chunks=calls)
            yield ChatGenerationChunk(message=chunk)


def start_provider() -> str:
    async def complete(request: web.Request) -> web.StreamResponse:
        async def send(delta: dict[str, Any], finish: str | None = None) -> None:
            choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish}
            await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

        messages = (await request.json())["messages"]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        async for delta in reply(messages[0]["content"], len(messages) == 1):
            await send(delta)
        await send({}, "stop")
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    loop, runner = uvloop.new_event_loop(), web.AppRunner(app, access_log=None)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


async def repeat(turn: Any, load: Load, seconds: float) -> int:
    """Runs turns for about so long, and counts them."""
    deadline, turns = time.monotonic() + seconds, count()

    async def stream() -> None:
        while time.monotonic() < deadline:
            assert await turn() == TOKEN * load.tokens
            next(turns)

    await asyncio.gather(*(stream() for _ in range(load.streams)))
    return next(turns)


def call_server(address: str, load: Load, seconds: float) -> int:
    async def run() -> int:
        async with grpc.aio.insecure_channel(address) as channel:
            stub = v1.ChatServiceStub(channel)

            async def turn() -> str:
                frames = stub.Chat(v1.ChatRequest(message=load.message()))
                events = [event async for frame in frames for event in frame.events]
                return "".join(e.delta for e in events if e.kind == v1.STREAM_KIND_TEXT_DELTA)

            return await repeat(turn, load, seconds)

    return uvloop.run(run())


async def measure(
    model: BaseChatModel, load: Load, pool: ProcessPoolExecutor, rounds: int, seconds: float
) -> list[tuple[float, float]]:
    """Seconds of CPU for a turn, alone and served, in each round."""
    graph: Any = create_agent(
        model, [add], checkpointer=InMemorySaver() if load.has_thread else None
    )
    threads, loop = count(), asyncio.get_running_loop()

    async def turn() -> str:
        config = {"configurable": {"thread_id": str(next(threads))}}
        chunks = graph.astream({"messages": [load.message()]}, config, stream_mode="messages")
        return "".join([chunk.content async for chunk, _ in chunks if chunk.type != "tool"])

    async def cost(turns: Awaitable[int]) -> float:
        began, count = time.process_time(), await turns
        return (time.process_time() - began) / count

    async with serve(graph) as address:
        tune_interpreter()
        return [
            (
                await cost(repeat(turn, load, seconds)),
                await cost(loop.run_in_executor(pool, call_server, address, load, seconds)),
            )
            for _ in range(rounds)
        ]


async def main(rounds: int, seconds: float) -> int:
    missed = 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        url = await asyncio.wrap_future(pool.submit(start_provider))
        real = ChatOpenAI(
            model="benchmark", base_url=url, api_key=SecretStr("benchmark-key-0123456789")
        )
        print("| Model | Load | Alone, ms a turn | Added |\n|---|---|---|---|")
        for name, model in (("ChatOpenAI", real), ("free", FreeModel())):
            for load in LOADS:
                pairs = await measure(model, load, pool, rounds, seconds)
                added = sorted(served / alone - 1 for alone, served in pairs)
                missed += median(added) >= TARGET
                figures = (
                    f"{median(alone for alone, _ in pairs) * 1000:.1f}"
                    f" | {median(added):+.0%} ({added[0]:+.0%} to {added[-1]:+.0%})"
                )
                print(f"| {name} | {load.name} | {figures} |", flush=True)
    print(f"\n{missed} of these add {TARGET:.0%} or more.")
    return int(missed > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0)
    with asyncio.Runner(loop_factory=BulkWakeupLoop) as runner:
        sys.exit(runner.run(main(**vars(parser.parse_args()))))
