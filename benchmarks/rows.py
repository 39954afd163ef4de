"""What is measured. A row puts one kind of load on a server, and gives one or more figures."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from benchmarks.contenders import Contender
from benchmarks.generator import Generator, Load, Result
from benchmarks.servers import BenchmarkError, Server

RATE = 50
PACED_TOKENS = 250
MAX_LAG = 0.1
MAX_FIRST_TOKEN = 0.5
# Past this, the provider no longer offers the load that it was asked for.
MAX_PROVIDER_LATE = 0.1

MANY_STREAMS = 300

UNPACED_CPU = "CPU per token, unpaced, µs"
SHORT_TURN_CPU = "CPU per 10-token turn, ms"
MOST_STREAMS = "Most streams with p99 lag < 100 ms and p99 first token < 500 ms"
HIGHER_IS_BETTER = {MOST_STREAMS}

Figures = dict[str, float]


@dataclass(eq=False)
class Subject:
    """One contender through a run. Its server is replaced for each repeat."""

    contender: Contender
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
        ramp = max(1, streams / 500)
        return Load(streams=streams, tokens=PACED_TOKENS, rate=RATE, ramp=ramp, window=self.window)

    def warm_up(self) -> None:
        self.run(Load(streams=4, tokens=50, ramp=self.contender.warm_up, window=0))

    def memory(self) -> int:
        return self.run(Load(streams=0, tokens=0, ramp=0.1, window=0)).memory


def idle(subject: Subject) -> Figures:
    return {"Memory when idle, MiB": subject.memory() / 2**20}


def first_token(subject: Subject) -> Figures:
    load = Load(streams=1, tokens=2, rate=RATE, pause=0.02, ramp=0.1, window=subject.window * 0.6)
    direct = subject.generator.run(subject.generator.provider, replace(load, window=0.4))
    added = subject.run(load).first_token_p50 - direct.first_token_p50
    return {"Time added to the first token when idle, ms": added * 1e3}


def unpaced(subject: Subject) -> Figures:
    result = subject.run(Load(streams=8, tokens=1000, window=subject.window))
    return {UNPACED_CPU: result.server_cpu / result.tokens * 1e6}


def few_streams(subject: Subject) -> Figures:
    return _paced_figures(20, subject.run(subject.paced(20)))


def many_streams(subject: Subject) -> Figures:
    if subject.contender.rough_capacity < MANY_STREAMS / 2:
        return {}
    before = subject.memory()
    result = subject.run(subject.paced(MANY_STREAMS))
    each = (result.memory - before) / MANY_STREAMS / 1000
    return _paced_figures(MANY_STREAMS, result) | {
        f"Memory per stream at {MANY_STREAMS} streams, KB": each
    }


def _paced_figures(streams: int, result: Result) -> Figures:
    return {
        f"CPU per token at {streams} streams, µs": result.server_cpu / result.tokens * 1e6,
        f"p99 lag at {streams} streams, ms": result.lag_p99 * 1e3,
    }


def short_turns(subject: Subject) -> Figures:
    result = subject.run(Load(streams=20, tokens=10, window=subject.window))
    return {SHORT_TURN_CPU: result.server_cpu / result.turns * 1e3}


def capacity(subject: Subject) -> Figures:
    """Steps up or down until one load holds and another does not, then halves the gap."""
    streams = subject.last_capacity or subject.contender.rough_capacity
    step = 1 + (0.9 if subject.last_capacity else 3.6) * subject.precision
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
            step = min(2, step**1.5)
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
    "idle": idle,
    "first-token": first_token,
    "paced-20": few_streams,
    "paced-300": many_streams,
    "unpaced": unpaced,
    "short-turns": short_turns,
    "capacity": capacity,
}
