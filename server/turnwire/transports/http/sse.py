"""Carries a stream as Server-Sent Events."""

import asyncio
from contextlib import suppress

from aiohttp import web
from google.protobuf.message import Message

from turnwire.transports.gate import Gate, Grant
from turnwire.transports.http import refusals
from turnwire.transports.http.events import EventEncoder
from turnwire.transports.http.protojson import dump
from turnwire.transports.methods import Method
from turnwire.turns.refusals import Refusal

_HEADERS = {
    "Content-Type": "text/event-stream",
    # Without `no-transform`, a proxy that compresses would hold events back.
    "Cache-Control": "no-cache, no-store, no-transform",
    "X-Accel-Buffering": "no",
}
_HEARTBEAT = b": heartbeat\n\n"
_HOLD_SECONDS = 0.25


class EventStream:
    """A refusal is a status until the headers have gone, and then a last, named message."""

    def __init__(self, gate: Gate, request: web.Request) -> None:
        self._gate = gate
        self._request = request
        self._response = web.StreamResponse(headers=_HEADERS)
        self._encode = EventEncoder().encode

    async def carry(self, grant: Grant, method: Method, call: Message) -> web.StreamResponse:
        try:
            await self._gate.stream(grant, method, call, self._begin, self._send)
        except ConnectionError:
            raise
        except Exception as error:
            return await self._refuse(self._gate.refusal(error))
        return self._response

    async def _begin(self, session_id: str, turn_id: str) -> None:
        self._response.headers.extend(self._gate.stream_headers(session_id, turn_id))
        await self._open()

    async def _open(self) -> None:
        await self._response.prepare(self._request)

    async def _send(self, frame: bytes) -> None:
        messages = [b"id: %d\ndata: %b\n\n" % event for event in self._encode(frame)]
        await self._response.write(b"".join(messages) or _HEARTBEAT)

    async def _refuse(self, refusal: Refusal) -> web.StreamResponse:
        if not self._response.prepared:
            return refusals.respond(refusal)
        last_words = b"event: refusal\ndata: %b\n\n" % dump(refusals.describe(refusal))
        async with refusals.farewell(self._request):
            await self._response.write_eof(last_words)
        return self._response


class ReopenedStream(EventStream):
    """For `EventSource`, which reopens any stream that ends, and gives up at any status but 200.

    So a stream that has nothing left to give is a 204, and a passing refusal of one that is being
    reopened is a 200 that ends at once.
    """

    _opening: asyncio.Task[None] | None = None

    async def carry(self, grant: Grant, method: Method, call: Message) -> web.StreamResponse:
        try:
            response = await super().carry(grant, method, call)
        finally:
            if self._opening:
                self._opening.cancel()
        if response is self._response and not response.prepared:
            return web.Response(status=204)
        return response

    async def _open(self) -> None:
        # The headers wait to see whether the stream ends without a frame.
        self._opening = asyncio.create_task(self._open_soon())

    async def _open_soon(self) -> None:
        await asyncio.sleep(_HOLD_SECONDS)
        with suppress(ConnectionError):
            await super()._open()

    async def _send(self, frame: bytes) -> None:
        if not self._response.prepared:
            await super()._open()
        await super()._send(frame)

    async def _refuse(self, refusal: Refusal) -> web.StreamResponse:
        if refusals.will_pass(refusal) and "Last-Event-ID" in self._request.headers:
            await super()._open()
        return await super()._refuse(refusal)
