"""Measures what `benchmarks.run` does not: long sessions, large stores, readers, tools, start-up.

Everything goes through `turnwire serve` and its public API. The load generator checks the text of
every turn, and that each watcher got every event.
"""

import argparse
import sqlite3
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

import grpc
import msgspec

from benchmarks.contenders import (
    BUILD,
    PYDANTIC_AI_WITH_TOOLS,
    TURNWIRE,
    TURNWIRE_WITH_TOOLS,
    Contender,
)
from benchmarks.generator import Generator, Load, Result, generating
from benchmarks.report import Samples, publish, rounded
from benchmarks.rows import PACED_TOKENS, RATE, progress
from benchmarks.run import positive, run_or_explain
from benchmarks.servers import BenchmarkError, Server, empty_folder, install, running
from turnwire import v1

LONG_SESSION = 1000
WATCHERS = 1000


@dataclass
class Served:
    """A running server, with two ways to call it."""

    generator: Generator
    server: Server
    stub: v1.ChatServiceStub

    def run(self, load: Load) -> Result:
        return self.generator.run(self.server, load)

    def turns(self, count: int, session: str = "", tokens: int = 50) -> Result:
        """Unpaced, one after another."""
        load = Load(streams=1, tokens=tokens, turns=count, session=session, ramp=0, window=600)
        return self.run(load)

    def replay(self, session: str, after_seq: int = 0) -> int:
        frames = self.stub.Watch(v1.WatchRequest(session_id=session, after_seq=after_seq))
        return sum(len(frame.events) for frame in frames)

    def history(self, session: str) -> list[v1.Turn]:
        request = v1.ListTurnsRequest(session_id=session, page_size=1000)
        turns: list[v1.Turn] = []
        while not turns or request.page_token:
            page = self.stub.ListTurns(request)
            turns += page.turns
            request.page_token = page.next_page_token
        return turns


@dataclass
class Bench:
    generator: Generator
    options: argparse.Namespace
    samples: Samples

    def note(self, figure: str, *values: float, of: Contender = TURNWIRE) -> None:
        progress(f"{figure}, {of.name}: {rounded(median(values))}\n")
        self.samples[figure][of.name] += values

    @contextmanager
    def serving(
        self, folder: Path, contender: Contender = TURNWIRE_WITH_TOOLS, *, graceful: bool = False
    ) -> Iterator[Served]:
        with (
            running(contender, self.generator.provider_url, folder, graceful=graceful) as server,
            grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel,
        ):
            yield Served(self.generator, server, v1.ChatServiceStub(channel))

    def start_times(self, folder: Path, count: int) -> Iterator[float]:
        """In milliseconds, until it accepts a connection."""
        for _ in range(count):
            start = time.perf_counter()
            with running(TURNWIRE, self.generator.provider_url, folder):
                yield (time.perf_counter() - start) * 1e3


def timed(count: int, work: Callable[[], object]) -> Iterator[float]:
    """In milliseconds."""
    for _ in range(count):
        start = time.perf_counter()
        work()
        yield (time.perf_counter() - start) * 1e3


def start_up(bench: Bench, folder: Path) -> None:
    command = [Path(sys.executable).with_name("turnwire"), "--help"]
    show_help = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    bench.note("`turnwire --help`, ms", *timed(7, show_help))
    bench.note("Start until serving, ms", *bench.start_times(folder, 5))


def footprint(bench: Bench, folder: Path) -> None:
    streams = 300
    nothing = Load(streams=0, tokens=0, ramp=0.1, window=0)
    with bench.serving(folder, TURNWIRE, graceful=True) as served:
        tokens = served.turns(20).all_tokens
        idle = served.run(nothing).memory
        busy = served.run(Load(streams=streams, tokens=PACED_TOKENS, rate=RATE, ramp=1, window=9))
    stored = sum(file.stat().st_size for file in folder.iterdir())
    bench.note("Memory when idle, MiB", idle / 2**20)
    bench.note(f"Memory per stream at {streams} streams, KB", (busy.memory - idle) / streams / 1e3)
    figure = f"Disk per token, paced turns of up to {PACED_TOKENS} tokens, bytes"
    bench.note(figure, stored / (tokens + busy.all_tokens))
    # The journal's pages are free by now, and their number does not grow with the store.
    with closing(sqlite3.connect(folder / "turnwire.db")) as db:
        [(free,)] = db.execute(
            "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        )
    bench.note("The same without free pages, bytes", (stored - free) / (tokens + busy.all_tokens))


def tools(bench: Bench, folder: Path) -> None:
    install(PYDANTIC_AI_WITH_TOOLS)
    plain = Load(streams=4, tokens=10, ramp=0, window=600)
    loads = {
        "CPU per turn with 10 parallel tools, ms": replace(plain, rounds=1, calls=10, turns=8),
        "CPU per turn with 20 rounds, ms": replace(plain, rounds=20, calls=1, turns=2),
    }
    for contender in (TURNWIRE_WITH_TOOLS, PYDANTIC_AI_WITH_TOOLS):
        with bench.serving(folder, contender) as served:
            served.run(replace(plain, rounds=2, calls=2, turns=2))
            for figure, load in loads.items():
                costs = (_cpu_per_turn(served.run(load)) for _ in range(3))
                bench.note(figure, *costs, of=contender)


def replay(bench: Bench, folder: Path) -> None:
    with bench.serving(folder) as served:
        request = v1.ChatRequest(message="hi", agent="many-events", session_id="replayed")
        events = sum(len(frame.events) for _ in range(10) for frame in served.stub.Chat(request))
    # After a restart, so that it comes from the store.
    with bench.serving(folder) as served:
        _time_replay(bench, served, "replayed", events, "10 turns of 15,000 events")


def watchers(bench: Bench, folder: Path) -> None:
    with bench.serving(folder) as served:
        for count in (0, WATCHERS):
            session = uuid.uuid4().hex
            served.turns(1, session)
            watched = Load(streams=1, tokens=50, session=session, watchers=count, ramp=2, window=3)
            result = served.run(replace(watched, rate=RATE, ramp=2 if count else 0.2))
            with_them = f"with {count:,} watchers"
            bench.note(f"p99 lag of a paced turn {with_them}, ms", result.lag_p99 * 1e3)
            bench.note(f"Time to its first token {with_them}, ms", result.first_token_p50 * 1e3)
            bench.note(f"Server CPU {with_them}, % of a core", result.server_cpu / 3 * 100)


def size(bench: Bench, folder: Path) -> None:
    """Grows a session to 1,000 turns, and then the store around it."""
    session, batch = "long", 10
    with bench.serving(folder) as served:
        served.turns(50)
        marked = v1.ChatRequest(message="hi", agent="many-events", labels={"kind": "rare"})
        list(served.stub.Chat(marked))
        figure = "CPU per 50-token turn, {}, ms"
        first = (served.turns(batch, name) for name in (session, "second", "third"))
        bench.note(figure.format("a session's first ten"), *map(_cpu_per_turn, first))
        served.turns(LONG_SESSION - 4 * batch, session)
        last = (served.turns(batch, session) for _ in range(3))
        bench.note(figure.format(f"up to turn {LONG_SESSION:,}"), *map(_cpu_per_turn, last))
        turns = served.history(session)
        prompt = partial(_encode_prompt, [(t.user_messages[0].text, t.text) for t in turns])
        bench.note("Only encoding that turn's prompt as JSON, ms", median(timed(21, prompt)))
        _time_replay(bench, served, session, turns[-1].last_seq, f"{len(turns):,} short turns")

        _probe(bench, served, session, turns[len(turns) // 2], turns[-1].last_seq, "small")
        sessions, stored = _fill(served, session, bench.options.turns, bench.options.fill_seconds)
        bench.note("Sessions in the large store", sessions)
        bench.note("Turns in the large store", stored)
        _probe(bench, served, session, turns[len(turns) // 2], turns[-1].last_seq, "large")
    bench.note("Start until serving, large store, ms", *bench.start_times(folder, 3))


def _fill(served: Served, long_session: str, wanted: int, seconds: float) -> tuple[int, int]:
    """Adds sessions of one turn, then forks of the long one, which is far the quicker way."""
    deadline = time.monotonic() + seconds
    each = max(1, wanted // 50 // 20)
    short = Load(streams=20, tokens=10, turns=each, ramp=0, window=seconds / 4)
    sessions = turns = served.run(short).turns
    while turns < wanted and time.monotonic() < deadline:
        served.stub.ForkSession(v1.ForkSessionRequest(session_id=long_session))
        sessions, turns = sessions + 1, turns + LONG_SESSION
    return sessions, turns


def _probe(
    bench: Bench, served: Served, session: str, turn: v1.Turn, last_seq: int, store: str
) -> None:
    stub = served.stub
    newest = v1.ListTurnsRequest(session_id=session, newest_first=True, page_size=20)
    calls: dict[str, Callable[[], object]] = {
        "ListSessions": partial(stub.ListSessions, v1.ListSessionsRequest()),
        "ListSessions by a rare label": partial(
            stub.ListSessions, v1.ListSessionsRequest(labels={"kind": "rare"})
        ),
        "ListTurns, the newest 20": partial(stub.ListTurns, newest),
        "GetTurn": partial(
            stub.GetTurn, v1.GetTurnRequest(session_id=session, turn_id=turn.turn_id)
        ),
        "Resume of the last 50 events": partial(served.replay, session, last_seq - 50),
    }
    for name, call in calls.items():
        bench.note(f"{name}, {store} store, ms", median(timed(31, call)))
    bench.note(f"First token, {store} store, ms", served.turns(31).first_token_p50 * 1e3)


def _time_replay(bench: Bench, served: Served, session: str, events: int, what: str) -> None:
    def read_all() -> None:
        if (read := served.replay(session)) != events:
            raise BenchmarkError(f"a replay gave {read} of {events} events")

    bench.note(f"Replay of {what}, events/s", *(events / ms * 1e3 for ms in timed(5, read_all)))


def _cpu_per_turn(result: Result) -> float:
    return result.server_cpu / result.turns * 1e3


def _encode_prompt(exchanges: list[tuple[str, str]]) -> bytes:
    roles = ("user", "assistant")
    pairs = (pair for exchange in exchanges for pair in zip(roles, exchange, strict=True))
    return msgspec.json.encode([{"role": role, "content": text} for role, text in pairs])


PARTS = {
    "start-up": start_up,
    "footprint": footprint,
    "tools": tools,
    "replay": replay,
    "watchers": watchers,
    "size": size,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.width", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    add("--turns", type=positive, default=1_000_000, help="in the large store; default: 1000000")
    add("--fill-seconds", type=positive, default=300, help="the limit for filling; default: 300")
    add("--json", type=Path, default=BUILD / "width.json", metavar="FILE", help="for the samples")
    options = parser.parse_args()
    with generating() as generator:
        bench = Bench(generator, options, defaultdict(lambda: defaultdict(list)))
        try:
            for part in options.parts:
                with empty_folder() as folder:
                    PARTS[part](bench, folder)
        finally:
            if bench.samples:
                publish(bench.samples, options.json)


if __name__ == "__main__":
    run_or_explain(main)
