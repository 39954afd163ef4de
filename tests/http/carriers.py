"""One stream over each carrier, as ProtoJSON events. A refusal is raised as `Refused`."""

import json

import grpc
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.http.serving import RPC, sse_messages
from tests.support import turns
from turnwire import v1

STARTED = object()
"""Comes before the events, when the request has been stored."""


class Refused(Exception):
    """Its arguments are the code, the reason and the metadata."""

    @classmethod
    def of(cls, error):
        return cls(error["code"], error["reason"].removeprefix("ERROR_REASON_"), error["metadata"])


async def over_grpc(server, method, request):
    call = getattr(server.grpc.stub, method)(ParseDict(request, getattr(v1, f"{method}Request")()))
    try:
        if "turnwire-session-id" in dict(await call.initial_metadata()):
            yield STARTED
        async for frame in call:
            for event in frame.events:
                yield MessageToDict(event)
    except grpc.aio.AioRpcError as error:
        refusal = turns.Refused(error)
        raise Refused(refusal.code, refusal.reason, refusal.metadata) from None


async def over_sse(server, method, request):
    path = "/chat/stream" if method == "Chat" else RPC + method
    async with server.http.post(path, json=request) as response:
        if not response.ok:
            raise Refused.of((await response.json())["error"])
        yield STARTED
        async for message in sse_messages(response):
            if "event" in message:
                raise Refused.of(json.loads(message["data"])["error"])
            if "data" in message:
                yield json.loads(message["data"])


async def over_websocket(server, method, request):
    async with server.socket() as socket:
        await socket.start("call", method, **request)
        while "done" not in (message := await socket.raw.receive_json()):
            if "error" in message:
                raise Refused.of(message["error"])
            if "started" in message:
                yield STARTED
            for event in message.get("events", ()):
                yield event


CARRIERS = [over_grpc, over_sse, over_websocket]
