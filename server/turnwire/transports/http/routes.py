"""What each path does."""

import asyncio
from functools import partial
from typing import TypeVar

from aiohttp import web
from google.protobuf.message import Message

from turnwire import v1
from turnwire.transports.gate import Gate
from turnwire.transports.http import credentials, protojson
from turnwire.transports.http.sse import EventStream, ReopenedStream
from turnwire.transports.http.websocket import Connection
from turnwire.transports.methods import METHODS, SERVICE_NAME, Method
from turnwire.turns.refusals import Refusal, invalid, too_large
from turnwire.turns.validation import check_id

M = TypeVar("M", bound=Message)

_BOOLEANS = {"true": True, "false": False}


class Routes:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._connections: set[Connection] = set()

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/chat/stream", partial(self._call, METHODS["Chat"])),
            web.get("/sessions/{id}/events", self._events, allow_head=False),
            web.post("/sessions/{id}/cookie", self._cookie),
            web.delete("/sessions/{id}/cookie", self._cookie),
            web.get("/ws", self._websocket, allow_head=False),
            *(
                web.post(f"/{SERVICE_NAME}/{name}", partial(self._call, method))
                for name, method in METHODS.items()
            ),
        ]

    async def close_sockets(self) -> None:
        await asyncio.gather(*(connection.say_goodbye() for connection in self._connections))

    async def _call(self, method: Method, request: web.Request) -> web.StreamResponse:
        grant = await credentials.authenticate(self._gate, request)
        call = await _read_body(method.request_type, request, self._gate.limits.max_request_bytes)
        if isinstance(call, v1.ChatRequest | v1.WatchRequest):
            _resume(call, request)
            return await EventStream(self._gate, request).carry(grant, method, call)
        body = await protojson.encode(await self._gate.call(grant, method, call))
        return web.Response(body=body + b"\n", content_type="application/json")

    async def _events(self, request: web.Request) -> web.StreamResponse:
        # The only route that takes the cookie: it changes nothing.
        token = credentials.cookie_token(request)
        grant = await credentials.authenticate(self._gate, request, token)
        query: dict[str, object] = dict(request.query)
        if "follow" in query:
            query["follow"] = _BOOLEANS.get(request.query["follow"], query["follow"])
        watch = protojson.from_dict(v1.WatchRequest, query)
        watch.session_id = _session_id(request)
        if "follow" not in query:
            watch.follow = not watch.turn_id
        _resume(watch, request)
        return await ReopenedStream(self._gate, request).carry(grant, METHODS["Watch"], watch)

    async def _cookie(self, request: web.Request) -> web.Response:
        _session_id(request)
        if request.method == "POST":
            await credentials.authenticate(self._gate, request)
        if not self._gate.needs_token:
            return web.Response(status=204)
        return web.Response(status=204, headers={"Set-Cookie": credentials.cookie_header(request)})

    async def _websocket(self, request: web.Request) -> web.StreamResponse:
        token = credentials.subprotocol_token(request)
        grant = await credentials.authenticate(self._gate, request, token)
        connection = Connection(self._gate, grant, request)
        self._connections.add(connection)
        try:
            return await connection.serve()
        finally:
            self._connections.remove(connection)


def _session_id(request: web.Request) -> str:
    check_id("session_id", request.match_info["id"])
    return request.match_info["id"]


async def _read_body(message_type: type[M], request: web.Request, limit: int) -> M:
    # A form can be sent from any page without asking, and JSON cannot.
    if request.can_read_body and request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType
    if (size := request.content_length or 0) > limit:
        raise too_large("request", size, limit)
    try:
        body = await request.read()
    except web.HTTPRequestEntityTooLarge:
        message = f"request has more than its limit of {limit} bytes"
        raise Refusal(v1.ERROR_REASON_TOO_LARGE, message, field="request", limit=limit) from None
    except web.RequestPayloadError:
        raise invalid("request", "has a body that cannot be decoded") from None
    return await protojson.decode(message_type, body)


def _resume(call: v1.ChatRequest | v1.WatchRequest, request: web.Request) -> None:
    if seen := request.headers.get("Last-Event-ID"):
        if not (seen.isascii() and seen.isdigit() and len(seen) <= 10 and int(seen) < 2**32):
            raise invalid("Last-Event-ID", "must be the seq of an event")
        call.after_seq = int(seen)
        if isinstance(call, v1.WatchRequest):
            # It was true of the cursor that the header replaces.
            call.after_turn_id = ""
