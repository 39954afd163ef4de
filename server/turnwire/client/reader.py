"""A position in a session, which attaches again from there whenever its call breaks."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import grpc

from turnwire import v1
from turnwire.client.connection import Connection, Headers, Retries
from turnwire.client.errors import TurnwireError
from turnwire.client.frames import Events, Frame
from turnwire.client.metadata import Metadata
from turnwire.client.watchdog import Watchdog

# A call that held for this many seconds was a success, even if it had nothing to say.
_STEADY = 1.0


class Reader:
    def __init__(
        self,
        connection: Connection,
        metadata: Metadata,
        position: v1.WatchRequest,
        chat: v1.ChatRequest | None = None,
        *,
        patient: bool = False,
    ) -> None:
        """`chat` is the request to send for as long as the position names no turn."""
        self.position = position
        self.chat = chat
        self.metadata = metadata
        self.ended = False
        """The last event has been received."""
        self.paused = False
        """That event asks for answers."""
        self.joined = False
        """The request steers a turn that another one started."""
        self.error: Exception | None = None
        self._connection = connection
        self._retries = Retries(connection, patient=patient)
        self._frames = self._read_frames()

    def another(self, position: v1.WatchRequest, chat: v1.ChatRequest | None = None) -> "Reader":
        """A further reader for the work that this one has begun."""
        return Reader(self._connection, self.metadata, position, chat, patient=True)

    async def next_frame(self) -> Events | None:
        """Gives an empty frame on attaching, then the frames as they come, and then None."""
        if self.error:
            raise self.error
        try:
            return await anext(self._frames, None)
        except asyncio.CancelledError:
            # That ended the generator, but a caller who only timed out may read on.
            self._frames = self._read_frames()
            raise
        except Exception as error:
            if getattr(self._frames, "ag_running", False):
                raise RuntimeError("the stream is already being read by another task") from None
            self.error = error
            raise

    async def events(self) -> AsyncGenerator[v1.StreamEvent, None]:
        try:
            while (frame := await self.next_frame()) is not None:
                for event in frame:
                    yield event
        finally:
            await self.hang_up()

    async def hang_up(self) -> None:
        # This is refused while another task is reading. That task fails at its next frame.
        with suppress(RuntimeError):
            await self._frames.aclose()

    async def _read_frames(self) -> AsyncGenerator[Events, None]:
        connection, retries = self._connection, self._retries
        while not self.ended:
            attached_at = None
            metadata = await connection.headers(self.metadata, retries)
            try:
                async with connection.attempt() as stub:
                    call = self._open(stub, metadata)
                    watchdog = Watchdog(call, connection.answer_timeout)
                    try:
                        async with asyncio.timeout(connection.answer_timeout):
                            headers = dict(tuple(await call.initial_metadata()))
                        # A refusal has no headers. Reading raises it.
                        if heartbeat_ms := headers.get("turnwire-heartbeat-ms"):
                            watchdog.silence = 2 * int(heartbeat_ms) / 1000 + 1
                            attached_at = time.monotonic()
                            self._attached(headers)
                            yield ()
                        while (frame := await watchdog.read()) is not grpc.aio.EOF:
                            retries.failures = 0
                            if frame.events:
                                yield self._take(frame)
                        self._reached_end()
                    finally:
                        watchdog.stop()
                        call.cancel()
            except TurnwireError as error:
                if attached_at and time.monotonic() - attached_at > _STEADY:
                    retries.failures = 0
                if not self.ended:
                    await retries.wait_or_raise(error)

    def _open(self, stub: Any, metadata: Headers) -> Any:
        # Once the turn has a name, Watch spares sending the message and its attachments again.
        if self.chat and not self.position.turn_id:
            return stub.Chat(self.chat, metadata=metadata)
        return stub.Watch(self.position, metadata=metadata)

    def _attached(self, headers: dict[str, str]) -> None:
        self._connection.has_answered = self._retries.patient = True
        if self.chat and not self.position.turn_id:
            self.position.session_id = headers["turnwire-session-id"]
            self.position.turn_id = headers.get("turnwire-turn-id", "")

    def _take(self, frame: Frame) -> Events:
        position, first, last = self.position, frame.events[0], frame.events[-1]
        if self.chat and not position.turn_id:
            position.turn_id = first.turn_id
            self.joined = first.kind != v1.STREAM_KIND_TURN_START
        if position.turn_id and last.kind == v1.STREAM_KIND_TURN_END:
            self.ended = True
            self.paused = last.outcome.reason == v1.TURN_END_REASON_INPUT_REQUIRED
        if first.seq <= position.after_seq:
            return ()
        position.after_seq, position.after_turn_id = last.seq, last.turn_id
        return frame.known

    def _reached_end(self) -> None:
        if self.chat and not self.position.turn_id and self.chat.after_seq > 1:
            # A repeat from its turn's end has no event to name a steer's turn, and grpc.aio can
            # lose the headers of a call with no message. So read it again, for the name alone.
            self.chat.after_seq = 1
        else:
            self.ended = True
