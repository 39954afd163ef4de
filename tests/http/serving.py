"""A real server with both ports, and clients for the HTTP one that share no code with it."""

import asyncio
import gc
import json
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from aiohttp import web
from google.protobuf.json_format import ParseDict

from tests.support.turns import Events, connect
from turnwire import Server, v1
from turnwire.testing import check_guarantees

RPC = "/turnwire.v1.ChatService/"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def parsed(events):
    return Events(ParseDict(event, v1.StreamEvent()) for event in events)


def checked(events):
    events = parsed(events)
    check_guarantees(events, events[0].seq - 1)
    return events


async def sse_messages(response):
    """Each message's fields by name. A comment has the empty name."""
    fields = {}
    async for line in response.content:
        if line := line.decode().removesuffix("\n"):
            name, _, value = line.partition(":")
            assert name not in fields
            fields[name] = value.removeprefix(" ")
        else:
            yield fields
            fields = {}
    assert not fields


async def sse_events(response):
    assert response.status == 200, await response.text()
    events = []
    async for message in sse_messages(response):
        if "" not in message:
            events.append(json.loads(message["data"]))
            assert message.keys() == {"id", "data"}
            assert message["id"] == str(events[-1]["seq"])
    return events


async def refusal_of(response):
    error = (await response.json())["error"]
    return response.status, error["reason"].removeprefix("ERROR_REASON_")


class Socket:
    def __init__(self, socket):
        self.raw = socket
        self.received = []

    async def start(self, call_id, method, **request):
        await self.raw.send_json({"id": call_id, "method": method, "request": request})

    async def until(self, condition):
        while not (found := next(filter(condition, self.received), None)):
            self.received.append(await self.raw.receive_json())
        return found

    async def reply(self, call_id, *keys):
        """The call's first message with one of these keys, by default its last."""
        keys = set(keys or ("done", "response", "error"))
        return await self.until(lambda message: message.get("id") == call_id and keys & {*message})

    async def event(self, call_id, kind):
        await self.until(
            lambda message: (
                message.get("id") == call_id
                and any(e["kind"] == f"STREAM_KIND_{kind}" for e in message.get("events", ()))
            )
        )

    async def call(self, method, **request):
        call_id = f"call-{len(self.received)}"
        await self.start(call_id, method, **request)
        return await self.reply(call_id)

    def events(self, call_id):
        ours = [message for message in self.received if message.get("id") == call_id]
        return [event for message in ours for event in message.get("events", ())]


class Served:
    def __init__(self, server, http, grpc):
        self.server = server
        self.address = server.http_address
        self.url = f"http://{self.address}"
        self.http = http
        self.grpc = grpc

    def chat(self, headers=None, **request):
        return self.http.post("/chat/stream", json={"message": "hi", **request}, headers=headers)

    def rpc(self, method, headers=None, **request):
        return self.http.post(RPC + method, json=request, headers=headers)

    @asynccontextmanager
    async def socket(self, **options):
        async with self.http.ws_connect("/ws", **options) as socket:
            yield Socket(socket)

    def stalled_transports(self):
        """The server's ends of the connections whose peers have stopped reading."""
        handlers = [found for found in gc.get_objects() if type(found) is web.RequestHandler]
        return [h.transport for h in handlers if h.writing_paused and h.transport]

    @asynccontextmanager
    async def raw(self, request):
        """A connection that has sent these bytes."""
        reader, writer = await asyncio.open_connection(*self.address.split(":"))
        try:
            writer.write(request)
            yield reader
        finally:
            writer.transport.abort()


@asynccontextmanager
async def served(agents, **options):
    with TemporaryDirectory() as folder:
        any_port = "127.0.0.1:0"
        defaults = {"listen": any_port, "http": any_port, "store": Path(folder, "turnwire.db")}
        async with (
            Server(agents, **defaults | options) as server,
            aiohttp.ClientSession(f"http://{server.http_address}", read_bufsize=2**20) as http,
            connect(server.address) as grpc,
        ):
            try:
                yield Served(server, http, grpc)
            finally:
                server.interrupt_turns()
