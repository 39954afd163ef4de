"""What is measured. A row puts one kind of load on a server, and gives one or more figures."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks.generator import Generator, Load, Result
from benchmarks.servers import BenchmarkError, Server

RATE = 50
PACED_TOKENS = 250
MAX_LAG = 0.1
MAX_FIRST_TOKEN = 0.5
# Past this, the provider no longer offers the load that it was asked for.
MAX_PROVIDER_LATE = 0.1

MOST_STREAMS = "Most streams with p99 lag < 100 ms and p99 first token < 500 ms"
HIGHER_IS_BETTER = {MOST_STREAMS}

Figures = dict[str, float]


@dataclass
class Subject:
    """One contender through a run. Its server is replaced for each repeat."""

    generator: Generator
    window: float
    precision: float
    """How close the search for the most streams gets, as a fraction."""
    server: Server = field(init=False)
    last_capacity: int | None = None
    notes: list[str] = field(default_factory=list)

    def run(self, load: Load) -> Result:
        result = self.generator.run(self.server, load)
        if load.window and not (result.tokens and (result.turns or load.rate)):
            raise BenchmarkError(
                "nothing arrived in the window: the machine is too busy to measure"
            )
        if result.provider_late > MAX_PROVIDER_LATE:
            self.notes.append(f"the provider could not keep the pace of {load.streams} streams")
        return result

    def paced(self, streams: int) -> Load:
        ramp = max(1, streams / 400)
        return Load(streams=streams, tokens=PACED_TOKENS, rate=RATE, ramp=ramp, window=self.window)

    def warm_up(self) -> None:
        self.run(Load(streams=4, tokens=10, ramp=0.5, window=0))


def memory(subject: Subject) -> Figures:
    streams = 300
    idle = subject.run(Load(streams=0, tokens=0, ramp=0.2, window=0)).memory
    busy = subject.run(subject.paced(streams)).memory
    return {
        "Memory when idle, MiB": idle / 2**20,
        f"Memory per stream at {streams} streams, KiB": (busy - idle) / streams / 2**10,
    }


def first_token(subject: Subject) -> Figures:
    load = Load(streams=1, tokens=2, rate=RATE, pause=0.05, ramp=0.2, window=subject.window)
    direct = subject.generator.run(subject.generator.provider, load)
    added = subject.run(load).first_token_p50 - direct.first_token_p50
    return {"Time added to the first token when idle, ms": added * 1e3}


def unpaced(subject: Subject) -> Figures:
    result = subject.run(Load(streams=8, tokens=1000, window=subject.window))
    return {"CPU per token, unpaced, µs": result.server_cpu / result.tokens * 1e6}


def paced(streams: int, subject: Subject) -> Figures:
    result = subject.run(subject.paced(streams))
    return {
        f"CPU per token at {streams} streams, µs": result.server_cpu / result.tokens * 1e6,
        f"p99 lag at {streams} streams, ms": result.lag_p99 * 1e3,
    }


def short_turns(subject: Subject) -> Figures:
    result = subject.run(Load(streams=20, tokens=10, window=subject.window))
    return {"CPU per 10-token turn, ms": result.server_cpu / result.turns * 1e3}


def capacity(subject: Subject) -> Figures:
    """Steps up or down until one load holds and another does not, then halves the gap."""
    streams = subject.last_capacity or 400
    step = 1 + 2 * subject.precision if subject.last_capacity else 1.5
    held, too_many, generator_bound = 0, 0, False
    while streams not in (held, too_many):
        result = subject.generator.attempt(subject.server, subject.paced(streams))
        shortfall = _shortfall(result)
        progress(f"{streams} ({shortfall or 'held'}), ")
        if not shortfall:
            held = streams
        else:
            too_many = streams
            generator_bound = result.own_cpu > max(result.server_cpu, 0.9 * subject.window)
        if held and too_many:
            if too_many - held <= held * subject.precision:
                break
            streams = (held + too_many) // 2
        else:
            streams = int(streams * step) + 1 if held else int(streams / step)
    if generator_bound:
        subject.notes.append(f"at {too_many} streams the load generator's core was full")
    subject.last_capacity = held
    return {MOST_STREAMS: held}


def _shortfall(result: Result) -> str | None:
    if result.failures or not result.tokens:
        return f"{result.failures} turns failed" if result.failures else "no text"
    for what, seconds, limit in [
        ("lag", result.lag_p99, MAX_LAG),
        ("first token", result.first_token_p99, MAX_FIRST_TOKEN),
        ("provider late", result.provider_late, MAX_PROVIDER_LATE),
    ]:
        if seconds >= limit:
            return f"{what} {seconds * 1e3:.0f} ms"
    return None


def progress(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


# In the order in which they run: memory needs a fresh server, and capacity overloads it.
ROWS: dict[str, Callable[[Subject], Figures]] = {
    "memory": memory,
    "first-token": first_token,
    "unpaced": unpaced,
    "paced-20": partial(paced, 20),
    "paced-300": partial(paced, 300),
    "short-turns": short_turns,
    "capacity": capacity,
}
