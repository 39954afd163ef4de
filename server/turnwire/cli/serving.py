"""Runs a server as the owner of its process."""

import gc
import logging
import os
import sys
import threading

import uvloop

from turnwire.server import Server

logger = logging.getLogger(__name__)

EXIT_SECONDS = 3


def run_server(server: Server) -> None:
    async def run() -> None:
        async with server:
            # What start-up made lives for good, and every full collection would walk it again.
            gc.freeze()
            stopped = server.wait_for_signal()
            if server.http_address:
                print(f"the inspector is at {server.http_url}/ (HTTP API too)", file=sys.stderr)
            print(f"turnwire is listening on {server.address}", file=sys.stderr, flush=True)
            await stopped
        # Python would wait for good on a tool's stuck thread, or a task that ignores cancellation.
        deadline = threading.Timer(EXIT_SECONDS, _exit_now)
        deadline.daemon = True
        deadline.start()

    # By default, a tool that computes in a thread costs the loop 5 ms each time it wants the GIL.
    sys.setswitchinterval(0.001)
    uvloop.run(run())


def _exit_now() -> None:
    logger.warning("the store is closed, but a task or thread will not stop: exiting without it")
    os._exit(0)
