"""Carries many calls over one WebSocket. The client names each, and every reply has that name."""

import asyncio
import sys
from contextlib import suppress
from typing import Annotated

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web
from msgspec import Meta, Raw, Struct

from turnwire import v1
from turnwire.transports.gate import Gate, Grant
from turnwire.transports.http import protojson, refusals
from turnwire.transports.http.credentials import SUBPROTOCOL
from turnwire.transports.http.events import EventEncoder
from turnwire.transports.methods import METHODS
from turnwire.turns.refusals import Refusal, invalid

MAX_OPEN_CALLS = 256
_PING_SECONDS = 60.0
_PROBLEM_CHARS = 200

CallId = Annotated[str, Meta(min_length=1, max_length=128)]


class _Command(Struct, forbid_unknown_fields=True):
    id: CallId
    method: str = ""
    request: Raw = Raw(b"{}")
    leave: bool = False


_read_command = msgspec.json.Decoder(_Command).decode


class Connection:
    def __init__(self, gate: Gate, grant: Grant, request: web.Request) -> None:
        self._gate = gate
        self._grant = grant
        self._request = request
        self._calls: dict[str, asyncio.Task[None]] = {}
        self._socket = web.WebSocketResponse(
            protocols=[SUBPROTOCOL],
            heartbeat=_PING_SECONDS,
            max_msg_size=gate.limits.max_request_bytes,
            compress=False,
            writer_limit=sys.maxsize,  # `_room` does the waiting.
        )

    async def serve(self) -> web.WebSocketResponse:
        try:
            await self._gate.hold(self._grant, "WebSocket", self._receive)
        except Refusal as refusal:
            if not self._socket.prepared:
                raise
            async with refusals.farewell(self._request):
                await self._refuse(refusal)
                await self._socket.close(code=WSCloseCode.POLICY_VIOLATION)
        return self._socket

    async def say_goodbye(self) -> None:
        """Closes it once its calls have ended, which they do when the server has drained."""
        if self._calls:
            await asyncio.wait(self._calls.values())
        if self._socket.prepared:
            await self._socket.close(code=WSCloseCode.GOING_AWAY)

    async def _receive(self) -> None:
        if not self._socket.can_prepare(self._request):
            raise invalid("Upgrade", "must ask for a WebSocket, with a valid handshake")
        await self._socket.prepare(self._request)
        try:
            async for message in self._socket:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    await self._obey(message.data)
        finally:
            for task in self._calls.values():
                task.cancel()

    async def _obey(self, text: str | bytes) -> None:
        try:
            command = _read_command(text)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            problem = f"is not a command: {str(error)[:_PROBLEM_CHARS]}"
            return await self._refuse(invalid("message", problem))
        if command.leave:
            if task := self._calls.pop(command.id, None):
                task.cancel()
                await self._send({"id": command.id, "done": True})
        elif command.id in self._calls:
            # With the id, this would read as the end of the call that has it.
            await self._refuse(invalid("id", f"{command.id!a} names a call that is still open"))
        elif command.method not in METHODS:
            await self._refuse(
                invalid("method", f"must be one of {', '.join(METHODS)}"), command.id
            )
        elif len(self._calls) >= MAX_OPEN_CALLS:
            message = f"the socket has its limit of {MAX_OPEN_CALLS} calls open"
            full = Refusal(v1.ERROR_REASON_TOO_MANY_STREAMS, message, limit=MAX_OPEN_CALLS)
            await self._refuse(full, command.id)
        else:
            self._calls[command.id] = asyncio.create_task(self._run(command))
        return None

    async def _run(self, command: _Command) -> None:
        with suppress(ConnectionError):
            try:
                last = await self._call(command)
            except ConnectionError:
                raise
            except Exception as error:
                last = refusals.describe(self._gate.refusal(error))
            # Until the peer has room for its last message, a call still counts as open.
            await self._room()
            del self._calls[command.id]
            await self._send({"id": command.id, **last})

    async def _call(self, command: _Command) -> dict[str, object]:
        """Gives the call's last message."""
        method = METHODS[command.method]
        request = await protojson.decode(method.request_type, bytes(command.request))
        if not method.streams:
            response = await self._gate.call(self._grant, method, request)
            return {"response": Raw(await protojson.encode(response))}
        encoder = EventEncoder()

        async def begin(session_id: str, turn_id: str) -> None:
            started = {"sessionId": session_id, "heartbeatMs": self._gate.heartbeat_ms}
            started |= {"turnId": turn_id} if turn_id else {}
            await self._send({"id": command.id, "started": started})

        async def send(frame: bytes) -> None:
            events = [Raw(text) for _, text in encoder.encode(frame)]
            await self._send({"id": command.id, "events": events})

        await self._gate.stream(self._grant, method, request, begin, send)
        return {"done": True}

    async def _refuse(self, refusal: Refusal, call_id: str = "") -> None:
        named = {"id": call_id} if call_id else {}
        await self._send({**named, **refusals.describe(self._gate.refusal(refusal))})

    async def _send(self, message: dict[str, object]) -> None:
        text = protojson.dump(message)
        await self._room()
        await self._socket.send_frame(text, WSMsgType.TEXT)

    async def _room(self) -> None:
        # aiohttp's writers share one future, which a call that is left would cancel for all.
        while self._request.protocol.writing_paused:
            await asyncio.shield(self._request.writer.drain())
            if self._request.transport is None:
                raise ConnectionResetError
