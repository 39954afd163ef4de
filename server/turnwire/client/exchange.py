"""One request and its turn: admitted, read, and cancelled if the caller leaves."""

import asyncio

import grpc

from turnwire import v1
from turnwire.client.connection import Connection, Retries
from turnwire.client.errors import TurnwireError
from turnwire.client.frames import Events
from turnwire.client.reader import Reader

# How long a caller that has left waits for its turn to be cancelled.
_CANCEL_TIMEOUT = 5.0


class Exchange:
    def __init__(self, connection: Connection, reader: Reader, answers_to: str = "") -> None:
        """`answers_to` is the paused turn that the request answers."""
        self.reader = reader
        self._answers_to = answers_to
        self._connection = connection
        # Only the headers name the turn, so the call must outlive a caller who leaves before them.
        self._admission = asyncio.create_task(self._admit())
        self._admission.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _admit(self) -> None:
        await self.reader.next_frame()

    async def admitted(self) -> None:
        if not self._admission.done():
            await asyncio.wait([self._admission])
        if self._admission.cancelled():
            raise RuntimeError("the stream is closed")
        self._admission.result()

    async def next_frame(self) -> Events | None:
        await self.admitted()
        return await self.reader.next_frame()

    async def fetch(self) -> v1.Turn:
        connection, position = self._connection, self.reader.position
        request = v1.GetTurnRequest(session_id=position.session_id, turn_id=position.turn_id)
        retries = Retries(connection, patient=True)
        reply = await connection.call(
            "GetTurn", request, v1.GetTurnResponse, self.reader.metadata, retries
        )
        turn = reply.turn
        if turn.truncated and turn.outcome.reason == v1.TURN_END_REASON_INPUT_REQUIRED:
            # Requests may have been cut from it, and an answer must cover them all.
            del turn.pending[:]
            whole = v1.WatchRequest(session_id=turn.session_id, turn_id=turn.turn_id)
            async for event in self.reader.another(whole).events():
                if event.kind == v1.STREAM_KIND_INPUT_REQUEST:
                    turn.pending.append(event.input_request)
        return turn

    async def cancel(self) -> v1.Outcome:
        await self.admitted()
        if not self.reader.position.turn_id:
            problem = "the steer has not been taken in, so it has no turn to cancel"
            raise TurnwireError(grpc.StatusCode.FAILED_PRECONDITION, problem)
        return await self._cancel(self.reader.position.turn_id)

    async def _cancel(self, turn_id: str) -> v1.Outcome:
        connection, position = self._connection, self.reader.position
        request = v1.CancelTurnRequest(session_id=position.session_id, turn_id=turn_id)
        retries = Retries(connection, patient=True)
        reply = await connection.call(
            "CancelTurn", request, v1.CancelTurnResponse, self.reader.metadata, retries
        )
        return reply.outcome

    async def leave(self, detach: bool, owes_answers: bool, error: BaseException | None) -> None:
        """A turn that is owed answers is cancelled too, since a queue may be waiting for them."""
        reader = self.reader
        if early := not self._admission.done():
            if reader.chat:
                # From here on, a repeat of the request can find its turn but not start one.
                reader.chat.after_seq = reader.chat.after_seq or 1
            await asyncio.wait([self._admission], timeout=0 if detach else _CANCEL_TIMEOUT)
            self._admission.cancel()
            await asyncio.wait([self._admission])
        await reader.hang_up()
        turn_id = reader.position.turn_id
        over = bool(reader.error) or (reader.ended and not owes_answers)
        if early and not turn_id:
            turn_id, over = self._answers_to, False
        if detach or over or reader.joined or not turn_id:
            return
        try:
            await asyncio.wait_for(self._cancel(turn_id), _CANCEL_TIMEOUT)
        except (TurnwireError, TimeoutError) as failure:
            if isinstance(failure, TurnwireError) and failure.code == grpc.StatusCode.NOT_FOUND:
                return
            problem = f"turn {turn_id} could not be cancelled, and may still be running"
            if error is None:
                raise TurnwireError(grpc.StatusCode.UNAVAILABLE, problem) from failure
            error.add_note(problem)
