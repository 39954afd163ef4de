"""The server's CPU per token with traces and metrics off, and with both on.

Run `python -m benchmarks.telemetry [REPEATS]` on an idle Linux machine. The two servers take their
loads at the same time, so that the machine's slow spells fall on both.
"""

import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from tests.ops.load import WORD, cpu_seconds, loaded
from tests.support.process import ServerProcess
from tests.support.turns import Caller, connect

# Streams, turns in each, tokens in a turn, and seconds between tokens.
LOADS = {
    "250 tokens at 50 a second": (20, 1, 250, 0.02),
    "The same, 100 at once": (100, 1, 250, 0.02),
    "50 tokens at 50 a second": (20, 4, 50, 0.02),
    "1,000 tokens, unpaced": (8, 40, 1000, 0),
    "10 tokens, unpaced": (8, 150, 10, 0),
}
# Longer than the exporter waits, so that sending the spans is counted.
EXPORT_SECONDS = 0.7


async def cost(server: ServerProcess, caller: Caller, load: tuple[int, int, int, float]) -> float:
    streams, turns, tokens, gap = load

    async def stream() -> None:
        for _ in range(turns):
            assert (await caller.start(f"{tokens} {gap}").finish()).text == WORD * tokens

    before = cpu_seconds(server)
    await asyncio.gather(*(stream() for _ in range(streams)))
    await asyncio.sleep(EXPORT_SECONDS)
    return float(cpu_seconds(server) - before) / (streams * turns * tokens) * 1e6


async def main(repeats: int) -> None:
    async with AsyncExitStack() as stack:
        subjects = []
        for flags in ([], ["--metrics", "127.0.0.1:0"]):
            folder = Path(stack.enter_context(TemporaryDirectory()))
            server = await stack.enter_async_context(loaded(folder, *flags, traces=bool(flags)))
            subjects.append((server, await stack.enter_async_context(connect(server.address))))
            await cost(*subjects[-1], (8, 20, 100, 0))
        print(
            "| Turn | Off, µs a token | On | Added | Added to a turn, µs |\n|---|---|---|---|---|"
        )
        for name, load in LOADS.items():
            pairs = [
                await asyncio.gather(*(cost(*subject, load) for subject in subjects))
                for _ in range(repeats)
            ]
            off = median(off for off, _ in pairs)
            on = off * median(on / off for off, on in pairs)
            added = f"{on / off - 1:.1%} | {(on - off) * load[2]:.0f}"
            print(f"| {name} | {off:.2f} | {on:.2f} | {added} |")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 5))
