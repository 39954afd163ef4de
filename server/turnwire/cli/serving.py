"""Runs a server as the owner of its process."""

import gc
import sys

import uvloop

from turnwire import Agent, Limits, Server


def run_server(agents: dict[str, Agent], listen: str, store: str, limits: Limits) -> None:
    async def run() -> None:
        async with Server(agents, listen=listen, store=store, limits=limits) as server:
            # What start-up made lives for good, and every full collection would walk it again.
            gc.freeze()
            print(f"turnwire is listening on {server.address}", file=sys.stderr, flush=True)
            await server.wait_for_signal()

    uvloop.run(run())
