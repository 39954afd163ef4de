"""CPU that each model adapter spends, from the socket to the `Reply`.

    python benchmarks/adapters.py [--rounds 7]

The provider is another process on loopback. It sends each token as an event of real size, in an
HTTP chunk of its own. Each figure is the least of the rounds, in which the adapters take turns.
"""

import argparse
import asyncio
import gc
import json
import multiprocessing
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

import uvloop

from turnwire.models import AnthropicModel, ChatCompletionsModel, ResponsesModel
from turnwire.models.base import Model, ModelRequest, Usage
from turnwire.models.messages import UserMessage

Json = dict[str, Any]
Parts = tuple[list[Json], Json, list[Json | str]]

TOKEN = "abc "
MEGABYTE = 2**20 // len(TOKEN)
PACE = 0.02
TARGET_RATIO = 1.5
# Four times the input may take this much longer and still count as linear.
TARGET_GROWTH = 5.0


def chat_events(is_call: bool) -> Parts:
    def chunk(finish: str | None = None, **delta: Any) -> Json:
        return {
            "id": "chatcmpl-" + "x" * 29,
            "object": "chat.completion.chunk",
            "created": 1_800_000_000,
            "model": "gpt-benchmark-2027-01-01",
            "system_fingerprint": "fp_0123456789",
            "choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}],
        }

    if not is_call:
        return [chunk(role="assistant")], chunk(content=TOKEN), [chunk("stop"), "[DONE]"]
    start = chunk(tool_calls=[{"index": 0, "id": "call_1", "function": {"name": "save"}}])
    piece = chunk(tool_calls=[{"index": 0, "function": {"arguments": TOKEN}}])
    return [start], piece, [chunk("tool_calls"), "[DONE]"]


def anthropic_events(is_call: bool) -> Parts:
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": TOKEN}
    if is_call:
        block = {"type": "tool_use", "id": "toolu_1", "name": "save", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": TOKEN}
    start: list[Json] = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
    ]
    end: list[Json | str] = [
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    ]
    return start, {"type": "content_block_delta", "index": 0, "delta": delta}, end


def responses_events(is_call: bool) -> Parts:
    item = {"type": "message", "id": "msg_" + "x" * 50}
    piece: Json = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
    if is_call:
        item = {"type": "function_call", "id": "fc_" + "x" * 50, "call_id": "c", "name": "save"}
        piece = {"type": "response.function_call_arguments.delta"}
    piece |= {"delta": TOKEN, "item_id": item["id"], "obfuscation": "x" * 12}
    piece |= {"output_index": 0, "sequence_number": 100}
    end: list[Json | str] = [
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"status": "completed"}},
    ]
    return [{"type": "response.output_item.added", "output_index": 0, "item": item}], piece, end


FORMATS = {
    "Chat Completions": (ChatCompletionsModel, chat_events),
    "Anthropic": (AnthropicModel, anthropic_events),
    "Responses": (ResponsesModel, responses_events),
}


def http_chunk(event: Json | str) -> bytes:
    text = event if isinstance(event, str) else json.dumps(event, separators=(",", ":"))
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    data = f"{name}data: {text}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


@cache
def wire_parts(name: str, is_call: bool) -> tuple[bytes, bytes, bytes]:
    start, piece, end = FORMATS[name][1](is_call)
    head = (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    tail = b"".join(map(http_chunk, end)) + b"0\r\n\r\n"
    return head + b"".join(map(http_chunk, start)), http_chunk(piece), tail


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """The request's model names the format, and its message says what to send."""
    while await reader.readline():
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
        kind, count = body.split(b"|")[1:3]
        head, piece, tail = wire_parts(json.loads(body)["model"], kind == b"call")
        if kind == b"paced":
            writer.write(head)
            for _ in range(int(count)):
                await asyncio.sleep(PACE)
                writer.write(piece)
            writer.write(tail)
        else:
            writer.write(head + piece * int(count) + tail)
        await writer.drain()
    writer.close()


def run_provider(listener: socket.socket) -> None:
    async def serve() -> None:
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    uvloop.run(serve())


class Counted:
    """A `Reply` that only counts."""

    usage: Usage | None = None
    full = False
    characters = 0

    def text(self, piece: str) -> None:
        self.characters += len(piece)

    def thinking(self, piece: str) -> None:
        raise AssertionError("no thinking was sent")

    def open_call(self, name: str, provider_id: str = "") -> int:
        return 0

    def arguments(self, call: int, piece: str) -> None:
        self.characters += len(piece)

    async def drain(self) -> None:
        pass

    def when_wanted(self, write: Callable[[], None]) -> None:
        write()


async def call(model: Model, kind: str, tokens: int) -> None:
    reply = Counted()
    await model.stream(ModelRequest(messages=[UserMessage(f"|{kind}|{tokens}|")]), reply)
    assert reply.characters == tokens * len(TOKEN)


async def short_calls(model: Model) -> None:
    for _ in range(300):
        await call(model, "text", 10)


async def paced_calls(model: Model) -> None:
    async def staggered(position: int) -> None:
        await asyncio.sleep(PACE * position / 20)
        await call(model, "paced", 50)

    await asyncio.gather(*map(staggered, range(20)))


UNPACED = "µs/token, unpaced"
SMALL_ARGUMENT, LARGE_ARGUMENT = "ms, 256 KB argument", "ms, 1 MB argument"
# What to run, and what turns its seconds into the figure.
CASES: dict[str, tuple[Callable[[Model], Awaitable[None]], float]] = {
    UNPACED: (lambda model: call(model, "text", 50_000), 1e6 / 50_000),
    "µs/token, 20 streams at 50/s": (paced_calls, 1e6 / (20 * 50)),
    "µs/call of 10 tokens": (short_calls, 1e6 / 300),
    SMALL_ARGUMENT: (lambda model: call(model, "call", MEGABYTE // 4), 1e3),
    LARGE_ARGUMENT: (lambda model: call(model, "call", MEGABYTE), 1e3),
}


async def measure(url: str, rounds: int) -> dict[str, dict[str, float]]:
    models = {name: adapter(name, base_url=url) for name, (adapter, _) in FORMATS.items()}
    figures = {case: dict.fromkeys(models, float("inf")) for case in CASES}
    gc.freeze()
    for _ in range(rounds):
        for case, (run, scale) in CASES.items():
            for name, model in models.items():
                began = time.process_time()
                await run(model)
                figures[case][name] = min(
                    figures[case][name], (time.process_time() - began) * scale
                )
    for model in models.values():
        await model.aclose()
    return figures


def report(figures: dict[str, dict[str, float]]) -> bool:
    unpaced, small, large = figures[UNPACED], figures[SMALL_ARGUMENT], figures[LARGE_ARGUMENT]
    ratios = {name: unpaced[name] / unpaced["Chat Completions"] for name in FORMATS}
    growth = {name: large[name] / small[name] for name in FORMATS}
    rows = {
        **figures,
        f"unpaced, against Chat Completions (target {TARGET_RATIO})": ratios,
        f"1 MB against 256 KB (linear is 4, target {TARGET_GROWTH:g})": growth,
    }
    print(f"| | {' | '.join(FORMATS)} |\n|{'---|' * (1 + len(FORMATS))}")
    for label, row in rows.items():
        print(f"| {label} | {' | '.join(f'{figure:.2f}' for figure in row.values())} |")
    return max(ratios.values()) <= TARGET_RATIO and max(growth.values()) <= TARGET_GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures the CPU of each model adapter.")
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 101), metavar="1..100")
    rounds = parser.parse_args().rounds
    with socket.create_server(("127.0.0.1", 0)) as listener:
        provider = multiprocessing.Process(target=run_provider, args=[listener], daemon=True)
        provider.start()
        figures = uvloop.run(measure(f"http://127.0.0.1:{listener.getsockname()[1]}", rounds))
    if not report(figures):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
