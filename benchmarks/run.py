"""Compares `turnwire serve`, with default settings and its store on disk, with its peers.

All stream from one mock provider on loopback, and the text of every turn is checked.
Needs Linux and Go, and a machine that is doing nothing else.
"""

import argparse
import json
import os
import platform
import resource
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks.generator import generating
from benchmarks.report import Samples, rounded, table
from benchmarks.rows import ROWS, Subject, progress
from benchmarks.servers import BUILD, PEERS, TURNWIRE, BenchmarkError, Contender, install, running


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    peers = [peer.name for peer in PEERS]
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS, help="default: all")
    add("--peers", nargs="*", choices=peers, default=peers, help="default: all; may be none")
    add("--quick", action="store_true", help="one short repeat, for a rough figure")
    add("--repeats", type=positive, help="each on fresh servers; default: 3")
    add("--streams-per-connection", type=positive, default=100, help="for gRPC; default: 100")
    add("--json", type=Path, metavar="FILE", help="also write every sample to this file")
    return parser.parse_args()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def measure(subjects: dict[Contender, Subject], rows: list[str], repeats: int) -> Samples:
    """Contenders take turns on each row, so that a machine's slow spell falls on all of them."""
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for repeat in range(repeats):
        with ExitStack() as servers:
            for contender, subject in subjects.items():
                server = running(contender, subject.generator.provider_url)
                subject.server = servers.enter_context(server)
                subject.warm_up()
            for row in rows:
                for contender in reversed(subjects) if repeat % 2 else subjects:
                    progress(f"{repeat + 1}/{repeats} {row}, {contender.name}: ")
                    figures = ROWS[row](subjects[contender])
                    progress(", ".join(map(rounded, figures.values())) + "\n")
                    for figure, value in figures.items():
                        samples[figure][contender.name].append(value)
    return samples


def main() -> None:
    options = parse_options()
    if sys.platform != "linux" or not shutil.which("go"):
        raise BenchmarkError("it needs Linux and Go")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    BUILD.mkdir(exist_ok=True)
    peers = [peer for peer in PEERS if peer.name in options.peers]
    for peer in peers:
        install(peer)

    window, precision, repeats = (1, 0.25, 1) if options.quick else (3, 0.05, 3)
    with generating(options.streams_per_connection) as generator:
        subjects = {each: Subject(generator, window, precision) for each in (TURNWIRE, *peers)}
        rows = [row for row in ROWS if row in options.rows]
        samples = measure(subjects, rows, options.repeats or repeats)

    cores = len(os.sched_getaffinity(0))
    print(f"\n{cores} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print(table(samples))
    for contender, subject in subjects.items():
        for note in dict.fromkeys(subject.notes):
            print(f"\nCaution, {contender.name}: {note}.")
    if options.json:
        options.json.write_text(json.dumps(samples, indent=2, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, subprocess.CalledProcessError) as error:
        sys.exit(f"The benchmark stopped: {error}")
