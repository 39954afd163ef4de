"""Streams of events that attach again, from the last `seq`, whenever their call breaks."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing, suppress
from operator import attrgetter
from types import TracebackType
from typing import Any, Self

import grpc

from turnwire import v1
from turnwire.client.connection import Connection, Retries
from turnwire.client.errors import TurnFailed, TurnwireError
from turnwire.client.text import TextChange, text_changes

_KNOWN_KINDS = frozenset(v1.StreamKind.values()) - {v1.STREAM_KIND_UNSPECIFIED}
_ANSWERED = {v1.TURN_END_REASON_COMPLETED, v1.TURN_END_REASON_TOOL_TERMINATED}
# A call that held for this many seconds was a success, even if it had nothing to say.
_STEADY = 1.0
# How long a caller that has left waits for its turn to be cancelled.
_CANCEL_TIMEOUT = 5.0


def _of_known_kinds(events: list[v1.StreamEvent]) -> list[v1.StreamEvent]:
    # Nearly every frame passes this test, which needs no Python loop.
    if _KNOWN_KINDS.issuperset(map(attrgetter("kind"), events)):
        return events
    return [event for event in events if event.kind in _KNOWN_KINDS]


class EventStream:
    """Events, each once and in order. Enter it with `async with`, and read it with `async for`."""

    def __init__(self, connection: Connection, request: v1.WatchRequest) -> None:
        self._connection = connection
        self._position = request
        self._ended = False
        self._error: BaseException | None = None
        self._frames = self._read_frames()
        self._unread: Iterator[v1.StreamEvent] = iter(())
        self._entered = False

    async def __aenter__(self) -> Self:
        self._entered = True
        await self._advance()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._connection.see_through(self._leave(error))

    async def _leave(self, error: BaseException | None) -> None:
        self._entered = False
        # This is refused while another task is reading. That task fails at its next frame.
        with suppress(RuntimeError):
            await self._frames.aclose()

    async def __aiter__(self) -> AsyncIterator[v1.StreamEvent]:
        while True:
            for event in self._unread:
                yield event
            if not await self._advance():
                return

    async def _advance(self) -> bool:
        if not self._entered:
            raise RuntimeError("a stream can be read only inside its `async with` block")
        if self._error:
            raise self._error
        try:
            frame = await anext(self._frames, None)
        except TurnwireError as error:
            self._error = error
            raise
        except asyncio.CancelledError:
            # That ended the generator, but a caller who only timed out may read on.
            self._frames = self._read_frames()
            raise
        self._unread = iter(frame or ())
        return frame is not None

    def _open(self, stub: Any) -> Any:
        return stub.Watch(self._position, metadata=self._connection.metadata)

    def _attached(self, headers: dict[str, str]) -> None:
        """Called with the headers of each call that the server accepts."""

    async def _read_frames(self) -> AsyncGenerator[Sequence[v1.StreamEvent], None]:
        """Gives an empty frame on attaching, and then the frames as they come."""
        connection, position = self._connection, self._position
        retries = Retries(connection)
        while not self._ended:
            attached_at = None
            try:
                async with connection.attempt() as stub:
                    call = self._open(stub)
                    try:
                        async with asyncio.timeout(connection.answer_timeout):
                            headers = dict(tuple(await call.initial_metadata()))
                        silence = connection.answer_timeout
                        # A refusal has no headers. Reading raises it.
                        if heartbeat_ms := headers.get("turnwire-heartbeat-ms"):
                            silence = 2 * int(heartbeat_ms) / 1000 + 1
                            connection.has_answered, attached_at = True, time.monotonic()
                            self._attached(headers)
                            yield ()
                        while True:
                            async with asyncio.timeout(silence):
                                frame = await call.read()
                            if frame is grpc.aio.EOF:
                                break
                            retries.failures = 0
                            if events := frame.events:
                                last = events[-1]
                                position.after_seq = last.seq
                                if position.turn_id and last.kind == v1.STREAM_KIND_TURN_END:
                                    self._ended = True
                                yield _of_known_kinds(events[:])
                        self._ended = True
                    finally:
                        call.cancel()
            except TurnwireError as error:
                if attached_at and time.monotonic() - attached_at > _STEADY:
                    retries.failures = 0
                if not self._ended:
                    await retries.wait_or_raise(error)


class TurnStream(EventStream):
    """One turn's events. Leaving the block before the turn ends cancels it, unless detached."""

    def __init__(self, connection: Connection, request: v1.ChatRequest, detach: bool) -> None:
        super().__init__(connection, v1.WatchRequest(after_seq=request.after_seq))
        self._request = request
        self._detach = detach

    @property
    def session_id(self) -> str:
        return self._position.session_id

    @property
    def turn_id(self) -> str:
        return self._position.turn_id

    @property
    def request_id(self) -> str:
        return self._request.request_id

    def text(self) -> AsyncIterator[TextChange]:
        """Reads the turn as changes to its answer, which add up to the finished turn's `text`."""
        return text_changes(self)

    async def result(self) -> v1.Turn:
        """Reads on to the end and fetches the turn. Raises TurnFailed unless the agent finished."""
        while await self._advance():
            pass
        request = v1.GetTurnRequest(session_id=self.session_id, turn_id=self.turn_id)
        turn = (await self._connection.call("GetTurn", request, v1.GetTurnResponse)).turn
        if turn.outcome.reason not in _ANSWERED:
            raise TurnFailed(turn)
        return turn

    async def cancel(self) -> v1.Outcome:
        """Stops the turn. Its closing events can still be read."""
        request = v1.CancelTurnRequest(session_id=self.session_id, turn_id=self.turn_id)
        return (await self._connection.call("CancelTurn", request, v1.CancelTurnResponse)).outcome

    async def __aenter__(self) -> Self:
        # Only the headers name the turn, so the call must outlive a caller who leaves before them.
        admission = asyncio.create_task(self._admit())
        try:
            await asyncio.shield(admission)
        except asyncio.CancelledError as error:
            # From here on, a repeat of the request can find its turn but not start one.
            self._request.after_seq = self._request.after_seq or 1
            await self._connection.see_through(self._abandon(admission, error))
            raise
        return self

    async def _abandon(self, admission: asyncio.Task[None], error: BaseException) -> None:
        await asyncio.wait([admission], timeout=0 if self._detach else _CANCEL_TIMEOUT)
        admission.cancel()
        await asyncio.gather(admission, return_exceptions=True)
        await self._leave(error)

    async def _leave(self, error: BaseException | None) -> None:
        await super()._leave(error)
        if self._detach or self._ended or self._error or not self.turn_id:
            return
        try:
            await asyncio.wait_for(self.cancel(), _CANCEL_TIMEOUT)
        except (TurnwireError, TimeoutError) as failure:
            if isinstance(failure, TurnwireError) and failure.code == grpc.StatusCode.NOT_FOUND:
                return
            problem = f"turn {self.turn_id} could not be cancelled, and may still be running"
            if error is None:
                raise TurnwireError(grpc.StatusCode.UNAVAILABLE, problem) from failure
            error.add_note(problem)

    async def _admit(self) -> None:
        await super().__aenter__()
        if self._ended and not self.turn_id:
            # grpc.aio can lose the headers of a call that ends with no message, as one does whose
            # `after_seq` is its turn's end. A call with messages to read keeps them.
            self._request.after_seq, self._ended = 1, False
            async with aclosing(self._read_frames()) as frames:
                await anext(frames)
            self._ended = True

    def _open(self, stub: Any) -> Any:
        # Once the turn has a name, Watch spares sending the message and its attachments again.
        if self.turn_id:
            return super()._open(stub)
        return stub.Chat(self._request, metadata=self._connection.metadata)

    def _attached(self, headers: dict[str, str]) -> None:
        if not self.turn_id:
            self._position.session_id = headers["turnwire-session-id"]
            self._position.turn_id = headers["turnwire-turn-id"]
