"""A TCP proxy on loopback that breaks its connections as it is told to."""

import asyncio
import contextlib
import socket
import struct
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Fault:
    """What befalls one connection.

    It strikes after `at` bytes have gone in its direction or, if `at` is text, just before that
    text would. `cut` closes both sides, `reset` does so with a TCP reset, `stall` leaves
    them open and passes nothing more, and `delay` holds that direction up for a moment.
    """

    action: Literal["cut", "reset", "stall", "delay"]
    at: int | str
    direction: Literal["request", "response"] = "response"

    def offset(self, chunk, passed):
        """Where in this chunk the fault strikes, or -1."""
        if isinstance(self.at, str):
            return chunk.find(self.at.encode())
        return self.at - passed if self.at - passed < len(chunk) else -1


class Proxy:
    """Gives each new connection the next of `faults`, and leaves the later ones alone."""

    def __init__(self, target, faults=()):
        self._host, _, self._port = target.rpartition(":")
        self._faults = iter(faults)
        self._relays = set()
        self.connections = 0
        self.struck = []
        self.has_struck = asyncio.Event()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def _accept(self, reader, writer):
        self.connections += 1
        self._relays.add(asyncio.create_task(self._relay(reader, writer, next(self._faults, None))))

    async def _relay(self, from_client, to_client, fault):
        with contextlib.closing(to_client):
            from_server, to_server = await asyncio.open_connection(self._host, self._port)
            stalled = asyncio.Event()
            pumps = [
                asyncio.create_task(self._pump(from_client, to_server, "request", fault, stalled)),
                asyncio.create_task(self._pump(from_server, to_client, "response", fault, stalled)),
            ]
            try:
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            finally:
                to_server.close()
                for pump in pumps:
                    pump.cancel()

    async def _pump(self, reader, writer, direction, fault, stalled):
        passed = 0
        with contextlib.suppress(ConnectionError):
            while chunk := await reader.read(65536):
                if stalled.is_set():
                    continue
                armed = fault and fault.direction == direction
                if armed and (offset := fault.offset(chunk, passed)) >= 0:
                    writer.write(chunk[:offset])
                    self.struck.append(fault)
                    self.has_struck.set()
                    if fault.action == "stall":
                        stalled.set()
                        continue
                    if fault.action == "reset":
                        linger = struct.pack("ii", 1, 0)
                        sock = writer.get_extra_info("socket")
                        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                    if fault.action != "delay":
                        return
                    await asyncio.sleep(0.3)
                    chunk, fault = chunk[offset:], None
                passed += len(chunk)
                writer.write(chunk)
                await writer.drain()
