"""The streams that callers read: a session's events, and a turn's with those that answer it."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from types import TracebackType
from typing import Self

from turnwire import v1
from turnwire.client.connection import Connection
from turnwire.client.errors import InputRequired, TurnFailed
from turnwire.client.exchange import Exchange
from turnwire.client.frames import Events
from turnwire.client.handlers import Handlers
from turnwire.client.metadata import Metadata
from turnwire.client.reader import Reader
from turnwire.client.text import AnswerText, TextChange

_ANSWERED = {v1.TURN_END_REASON_COMPLETED, v1.TURN_END_REASON_TOOL_TERMINATED}


class EventStream:
    """Events, each once and in order. Enter it with `async with`, and read it with `async for`."""

    def __init__(self, connection: Connection, reader: Reader) -> None:
        self._connection = connection
        self._reader = reader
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
        self._entered = False
        await self._connection.see_through(self._leave(error))

    async def __aiter__(self) -> AsyncIterator[v1.StreamEvent]:
        while True:
            for event in self._unread:
                yield event
            if not await self._advance():
                return

    async def batches(self) -> AsyncIterator[Iterator[v1.StreamEvent]]:
        """Gives the events as they arrive together, which spares an `await` for each one."""
        while True:
            yield self._unread
            if not await self._advance():
                return

    async def _advance(self) -> bool:
        self._check_entered()
        frame = await self._next_frame()
        self._unread = iter(frame or ())
        return frame is not None

    def _check_entered(self) -> None:
        if not self._entered:
            raise RuntimeError("a stream can be used only inside its `async with` block")

    async def _next_frame(self) -> Events | None:
        return await self._reader.next_frame()

    async def _leave(self, error: BaseException | None) -> None:
        await self._reader.hang_up()


class TurnStream(EventStream):
    """A turn's events, and those of the turns in which its handlers answer it.

    Leaving the block before the end cancels the turn, unless it is detached.
    """

    def __init__(
        self,
        connection: Connection,
        metadata: Metadata,
        request: v1.ChatRequest,
        detach: bool,
        handlers: Handlers,
    ) -> None:
        position = v1.WatchRequest(after_seq=request.after_seq)
        super().__init__(connection, Reader(connection, metadata, position, request))
        self.request_id = request.request_id
        self._detach = detach
        self._handlers = handlers
        self._text = AnswerText()
        self._answering: asyncio.Task[None] | None = None
        self._stopped = False
        self._finished: v1.Turn | None = None

    @property
    def session_id(self) -> str:
        return self._reader.position.session_id

    @property
    def turn_id(self) -> str:
        """The turn that is being read. A steer has none until its first event."""
        return self._reader.position.turn_id

    async def __aenter__(self) -> Self:
        self._entered = True
        self._exchange = Exchange(self._connection, self._reader)
        try:
            await self._exchange.admitted()
        except asyncio.CancelledError as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    async def text(self) -> AsyncIterator[TextChange]:
        """Reads the turn as changes to the top-level agent's answer."""
        async for event in self:
            if change := self._text.apply(event):
                yield change

    async def result(self) -> v1.Turn:
        """Reads on to the end and fetches the last turn.

        Raises InputRequired if it waits for answers, or else TurnFailed unless the agent finished.
        """
        while await self._advance():
            pass
        turn = self._finished or await self._exchange.fetch()
        if turn.outcome.reason == v1.TURN_END_REASON_INPUT_REQUIRED:
            raise InputRequired(turn)
        if turn.outcome.reason not in _ANSWERED:
            raise TurnFailed(turn)
        return turn

    async def cancel(self) -> v1.Outcome:
        """Stops the turn and its handlers. Its closing events can still be read."""
        self._check_entered()
        self._stop_answering()
        return await self._exchange.cancel()

    async def _leave(self, error: BaseException | None) -> None:
        task = self._answering
        if task:
            owes_answers = task.cancelled() or not task.done()
        else:
            owes_answers = self._reader.paused and bool(self._handlers)
        self._stop_answering()
        await self._exchange.leave(self._detach, owes_answers, error)
        if task:
            await asyncio.gather(task, return_exceptions=True)

    def _stop_answering(self) -> None:
        self._stopped = True
        if self._answering:
            self._answering.cancel()

    async def _next_frame(self) -> Events | None:
        while (frame := await (exchange := self._exchange).next_frame()) is None:
            if self._exchange is not exchange:
                continue
            # A turn that a steer has joined is answered by whoever started it.
            if self._stopped or self._reader.joined or not self._handlers:
                return None
            # In a task, so that a read which times out and is made again runs no handler twice.
            task = self._answering = self._answering or asyncio.create_task(self._go_on())
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()
            if self._exchange is exchange:
                return None
        return frame

    async def _go_on(self) -> None:
        """Moves on to the turn that answers this one, if there is to be one."""
        turn = self._finished = await self._exchange.fetch()
        paused = turn.outcome.reason == v1.TURN_END_REASON_INPUT_REQUIRED
        if not (paused and self._handlers.cover(turn.pending)):
            return
        # Any process that picks this turn up makes the same id, and so can see that it is answered.
        request_id = f"answers:{turn.turn_id}"
        seen = max(self._reader.position.after_seq, turn.last_seq)
        position, chat = v1.WatchRequest(session_id=turn.session_id, after_seq=seen), None
        if (later := await self._message_after(turn)) is None:
            answers = await self._handlers.answer(turn.pending)
            chat = v1.ChatRequest(
                session_id=turn.session_id, request_id=request_id, answers=answers
            )
        elif later.user_message.request_id == request_id:
            position.turn_id = later.turn_id
        else:
            return
        if not self._stopped:
            self._reader = self._reader.another(position, chat)
            self._exchange = Exchange(self._connection, self._reader, turn.turn_id)
            self._answering = self._finished = None

    async def _message_after(self, turn: v1.Turn) -> v1.StreamEvent | None:
        position = v1.WatchRequest(session_id=turn.session_id, after_seq=turn.last_seq)
        async with aclosing(self._reader.another(position).events()) as events:
            async for event in events:
                if event.kind == v1.STREAM_KIND_USER_MESSAGE:
                    return event
        return None
