"""Measures how long a new `Chat` waits inside gRPC before the server sees it.

gRPC hands over one call for every few rounds of the event loop. So a full server shows little lag:
its running turns keep their pace, while new calls pile up where no handler can see them. The only
way to time that queue is to stand in it.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from tempfile import TemporaryDirectory

import grpc

from turnwire.errors import SetupError
from turnwire.transports.overload import Overload

_PERIOD = 0.2
# A method that is not registered waits in the same queue as `Chat`, and is then UNIMPLEMENTED.
_NO_METHOD = "/turnwire.Backlog/Probe"
_NEVER_IDLE = [("grpc.client_idle_timeout_ms", 2**31 - 1)]


@asynccontextmanager
async def private_channel(server: grpc.aio.Server) -> AsyncIterator[grpc.aio.Channel]:
    """Start the server inside the block. The socket's file goes with it, so nobody can follow."""
    try:
        with TemporaryDirectory(prefix="turnwire-") as folder:
            server.add_insecure_port(target := f"unix:{folder}/s")
            channel = grpc.aio.insecure_channel(target, _NEVER_IDLE)
            yield channel
            await channel.channel_ready()
    except (OSError, RuntimeError) as error:
        raise SetupError(f"cannot make a socket in the temporary folder: {error}") from None


async def time_backlog(channel: grpc.aio.Channel, overload: Overload) -> None:
    probe: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_NO_METHOD)
    seen = 0
    async with channel:
        while True:
            await asyncio.sleep(_PERIOD)
            if overload.arrivals > seen or overload.start_wait > _PERIOD:
                seen = overload.arrivals
                began = overload.waiting_since = time.monotonic()
                with suppress(grpc.aio.AioRpcError):
                    await probe(b"")
                overload.start_wait, overload.waiting_since = time.monotonic() - began, None
