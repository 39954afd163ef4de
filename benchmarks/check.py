"""Checks that the benchmarks still work, and measures nothing.

It installs each peer, checks its types in its own environment, and streams a few turns through
every contender.
"""

import os
import subprocess
import sys
from dataclasses import replace

from benchmarks.contenders import (
    HERE,
    PEERS,
    PYDANTIC_AI_WITH_TOOLS,
    TURNWIRE,
    TURNWIRE_SSE,
    TURNWIRE_WITH_TOOLS,
    Contender,
)
from benchmarks.generator import Load, generating
from benchmarks.run import run_or_explain
from benchmarks.servers import BenchmarkError, empty_folder, install, running

TEXT = Load(streams=2, tokens=20, turns=2, ramp=0, window=60)
TOOLS = replace(TEXT, rounds=2, calls=3)


def check_types(peer: Contender) -> None:
    if (app := peer.source / "app.py").exists():
        python = peer.environment / "bin/python"
        options = ["--strict", "--config-file=", f"--python-executable={python}"]
        options += ["--allow-untyped-calls", "--disable-error-code=import-untyped"]
        subprocess.run(
            [sys.executable, "-m", "mypy", *options, app],
            cwd=peer.environment,
            env=os.environ | {"MYPYPATH": str(HERE / "peers")},
            check=True,
        )


def main() -> None:
    trials = [(each, TEXT) for each in (TURNWIRE, TURNWIRE_SSE, *PEERS)]
    trials += [(TURNWIRE_WITH_TOOLS, TOOLS), (PYDANTIC_AI_WITH_TOOLS, TOOLS)]
    with generating() as generator:
        for peer in PEERS:
            install(peer)
            check_types(peer)
        for contender, load in trials:
            with (
                empty_folder() as folder,
                running(contender, generator.provider_url, folder) as server,
            ):
                turns = generator.run(server, load).turns
            if turns != load.streams * load.turns:
                raise BenchmarkError(f"{contender.name} ran {turns} turns")
            print(f"{contender.name}: the right text, after {load.rounds} rounds of tools")


if __name__ == "__main__":
    run_or_explain(main)
