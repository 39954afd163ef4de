"""Runs a server as the owner of its process."""

import asyncio
import gc
import logging
import os
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from turnwire.server import Server
from turnwire.transports.grpc.wakeups import BulkWakeupLoop

logger = logging.getLogger(__name__)

EXIT_SECONDS = 3


def run_server(server: Server, pool_threads: int) -> None:
    async def run() -> None:
        # `to_thread` and LangChain share this pool, which a few hung calls would fill by default.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(pool_threads))
        async with server:
            tune_interpreter()
            stopped = server.wait_for_signal()
            _announce(server)
            await stopped
        # Python would wait for good on a tool's stuck thread, or a task that ignores cancellation.
        deadline = threading.Timer(EXIT_SECONDS, _exit_now)
        deadline.daemon = True
        deadline.start()

    # Each running turn holds a socket, and the usual limit of 1,024 is below max_running_turns.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS names a ceiling that it does not allow.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with asyncio.Runner(loop_factory=BulkWakeupLoop) as runner:
        runner.run(run())


def tune_interpreter() -> None:
    """For when start-up is over."""
    # What start-up made lives for good, and every full collection would walk it again.
    gc.freeze()
    # Turns make few cycles, and by default each burst of frames would set off a collection.
    gc.set_threshold(20_000)
    # By default, a tool that computes in a thread costs the loop 5 ms each time it wants the GIL.
    sys.setswitchinterval(0.001)


def _announce(server: Server) -> None:
    """Scripts wait for the last line, at any log level. In JSON too, a space ends its address."""
    logger.setLevel(logging.INFO)
    if server.metrics_address:
        logger.info("metrics are at http://%s/metrics", server.metrics_address)
    if server.http_url:
        logger.info("the inspector is at %s/ with the HTTP API", server.http_url)
    logger.info("turnwire is listening on %s for gRPC", server.address)


def _exit_now() -> None:
    logger.warning("the store is closed, but a task or thread will not stop: exiting without it")
    os._exit(0)
