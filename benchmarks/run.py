"""Compares `turnwire serve`, with default settings and its store on disk, with its peers.

All stream from one mock provider on loopback, and the text of every turn is checked.
Needs Linux, Go and micromamba, and a machine that is doing nothing else.
"""

import argparse
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.contenders import BUILD, PEERS, TURNWIRE, TURNWIRE_SSE, is_peer, on_store
from benchmarks.generator import generating
from benchmarks.report import Samples, publish, ranked, rounded
from benchmarks.rows import ROWS, Subject, progress
from benchmarks.servers import BenchmarkError, empty_folder, install, running

# A peer that is this near to the best on a row might be the best, so it is repeated too.
CLOSE = 1.25


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    others = [each.name for each in (TURNWIRE_SSE, *PEERS)]
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS, help="default: all")
    add("--beside", nargs="*", choices=others, default=others, help="default: all; may be none")
    add("--store", metavar="postgresql://...", help="also run turnwire on this scratch database")
    add("--quick", action="store_true", help="one short repeat, for a rough figure")
    add("--repeats", type=positive, help="for turnwire and each row's best peers; default: 3")
    add("--streams-per-connection", type=positive, default=100, help="for gRPC; default: 100")
    add("--json", type=Path, default=BUILD / "run.json", metavar="FILE", help="for the samples")
    return parser.parse_args()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def measure(subjects: list[Subject], rows: list[str], repeats: int, samples: Samples) -> None:
    """Contenders take turns on each row, so that a machine's slow spell falls on all of them."""
    plan = dict.fromkeys(rows, subjects)
    for repeat in range(repeats):
        with ExitStack() as stack:
            for subject in subjects:
                if any(subject in entrants for entrants in plan.values()):
                    folder = stack.enter_context(empty_folder())
                    server = running(subject.contender, subject.generator.provider_url, folder)
                    subject.server = stack.enter_context(server)
                    subject.warm_up()
            for row, entrants in plan.items():
                chief_figure = None
                for subject in reversed(entrants) if repeat % 2 else entrants:
                    name = subject.contender.name
                    progress(f"{repeat + 1}/{repeats} {row}, {name}: ")
                    figures = ROWS[row](subject)
                    progress((", ".join(map(rounded, figures.values())) or "left out") + "\n")
                    for figure, value in figures.items():
                        samples[figure][name].append(value)
                        chief_figure = chief_figure or figure
                assert chief_figure is not None
                again = _worth_repeating(ranked(chief_figure, samples[chief_figure]))
                plan[row] = [each for each in subjects if each.contender.name in again]


def _worth_repeating(ranking: list[tuple[str, float]]) -> set[str]:
    peers = [pair for pair in ranking if is_peer(pair[0])]
    close = {name for name, value in peers if peers[0][1] / CLOSE <= value <= peers[0][1] * CLOSE}
    return {TURNWIRE.name, *close}


def main() -> None:
    options = parse_options()
    contenders = [
        TURNWIRE,
        *(each for each in (TURNWIRE_SSE, *PEERS) if each.name in options.beside),
    ]
    if options.store:
        contenders.insert(1, on_store(TURNWIRE, options.store))
    window, precision, repeats = (1, 0.25, 1) if options.quick else (2.5, 0.06, 3)
    samples: Samples = defaultdict(lambda: defaultdict(list))
    with generating(options.streams_per_connection) as generator:
        for contender in contenders:
            if contender.is_peer:
                install(contender)
        subjects = [Subject(each, generator, window, precision) for each in contenders]
        rows = [row for row in ROWS if row in options.rows]
        try:
            measure(subjects, rows, options.repeats or repeats, samples)
        finally:
            if samples:  # also those of a run that fails or is interrupted
                publish(samples, options.json)
    if options.store:
        print("\nCaution, turnwire-postgres: the database's own CPU and memory are not counted.")
    for subject in subjects:
        for note in dict.fromkeys(subject.notes):
            print(f"\nCaution, {subject.contender.name}: {note}.")


def run_or_explain(benchmark: Callable[[], None]) -> None:
    try:
        benchmark()
    except (BenchmarkError, subprocess.CalledProcessError) as error:
        sys.exit(f"The benchmark stopped: {error}")


if __name__ == "__main__":
    run_or_explain(main)
