"""The service's calls, for a transport to expose. Each raises a `Refusal` to refuse."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import msgspec

from turnwire import v1
from turnwire.agents.roster import Roster
from turnwire.caller import Caller
from turnwire.errors import SetupError
from turnwire.events.ids import new_session_id
from turnwire.limits import Limits
from turnwire.store.log import SessionLog
from turnwire.store.rows import StoreError
from turnwire.store.store import Store
from turnwire.turns.forking import fork
from turnwire.turns.history import History, session_message
from turnwire.turns.reader import Reader, Send
from turnwire.turns.recovery import close_crashed_turn
from turnwire.turns.refusals import Refusal, invalid, session_not_found, shutting_down
from turnwire.turns.runner import Runner
from turnwire.turns.running import describe_message
from turnwire.turns.tickets import Ticket
from turnwire.turns.validation import check_id

Begin = Callable[[str, str], Awaitable[object]]
"""Tells the caller the session id and the turn id, if there is one, before the first frame."""

logger = logging.getLogger("turnwire")

_CANCELLED = v1.Outcome(reason=v1.TURN_END_REASON_CANCELLED)


class Service:
    def __init__(self, store: Store, roster: Roster, limits: Limits) -> None:
        self.limits = limits
        self.runner = Runner(store, roster, limits)
        self._store = store
        self._roster = roster
        self._history = History(store.queries, limits.max_frame_bytes)
        self._loop = asyncio.get_running_loop()
        # The sessions that are being deleted, or made by a fork.
        self._changes: dict[tuple[str, str], tuple[SessionLog, asyncio.Task[None]]] = {}
        self._stopped = False
        self.on_health: Callable[[bool], None] = lambda healthy: None
        """Told when the store stops taking writes, and when it takes them again."""

    async def start(self) -> None:
        """Takes up what the last server left, or raises `SetupError`."""
        try:
            if closed := await self._store.recover(close_crashed_turn):
                logger.warning("closed %d turns that were running at the last stop", closed)
            self.runner.start_stored_requests()
        except StoreError as error:
            raise SetupError(f"cannot open the store: {error}") from None

    async def chat(self, caller: Caller, request: v1.ChatRequest, begin: Begin, send: Send) -> None:
        await self._wait_for_change(caller.owner, request.session_id)
        log, ticket = self.runner.admit(caller, request)
        log.check_present()
        _check_cursor(log, request.after_seq)
        try:
            await self._wait_until_stored(log, ticket)
            await begin(log.row.id, "" if ticket.steers else ticket.turn_id)
            await self._read(log, send, request.after_seq, ticket)
        finally:
            if request.on_disconnect == v1.ON_DISCONNECT_CANCEL and not self._stopped:
                self.runner.cancel(log, ticket)

    async def watch(
        self, caller: Caller, request: v1.WatchRequest, begin: Begin, send: Send
    ) -> None:
        if request.follow and request.turn_id:
            raise invalid("follow", "cannot be combined with turn_id")
        check_id("turn_id", request.turn_id)
        log = self._log(caller.owner, request.session_id)
        _check_cursor(log, request.after_seq)
        until: Ticket | int | None = None if request.follow else log.last_seq
        if request.turn_id:
            until = self._ticket(log, request.turn_id)
        await begin(log.row.id, request.turn_id)
        await self._read(log, send, request.after_seq, until)

    async def cancel_turn(
        self, caller: Caller, request: v1.CancelTurnRequest
    ) -> v1.CancelTurnResponse:
        check_id("turn_id", request.turn_id)
        log = self._log(caller.owner, request.session_id)
        if request.turn_id:
            ticket = self._ticket(log, request.turn_id)
        elif running := self.runner.running(log):
            ticket = Ticket.of_turn(running.row)
        else:
            message = f"the session {log.row.id} is running no turn"
            raise Refusal(v1.ERROR_REASON_NO_RUNNING_TURN, message, session_id=log.row.id)
        self.runner.cancel(log, ticket)
        if (turn := ticket.turn) is None:
            await self._wait_until_stored(log, ticket)
            return v1.CancelTurnResponse(outcome=_CANCELLED)
        while turn.last_seq is None or log.last_seq < turn.last_seq:
            await self._changed(log)
        [end] = (await log.read(turn.last_seq - 1, turn.last_seq)).events()
        return v1.CancelTurnResponse(outcome=end.outcome)

    async def get_turn(self, caller: Caller, request: v1.GetTurnRequest) -> v1.GetTurnResponse:
        check_id("turn_id", request.turn_id, required=True)
        log = self._log(caller.owner, request.session_id)
        ticket = self._ticket(log, request.turn_id)
        await self._wait_until_stored(log, ticket)
        if ticket.turn is None:
            return v1.GetTurnResponse(turn=self._queued_turns(log, [ticket])[0])
        return v1.GetTurnResponse(turn=await self._history.turn(log, ticket.turn))

    async def list_turns(
        self, caller: Caller, request: v1.ListTurnsRequest
    ) -> v1.ListTurnsResponse:
        log = self._log(caller.owner, request.session_id)
        # A turn that has left the inbox must be in the log before either is listed.
        while (running := self.runner.running(log)) and log.last_seq < running.row.first_seq:
            await self._changed(log)
        waiting = [ticket for ticket in self.runner.waiting(log) if not ticket.steers]
        return await self._history.turns(log, self._queued_turns(log, waiting), request)

    async def list_sessions(
        self, caller: Caller, request: v1.ListSessionsRequest
    ) -> v1.ListSessionsResponse:
        return await self._history.sessions(caller.owner, request)

    async def delete_session(
        self, caller: Caller, request: v1.DeleteSessionRequest
    ) -> v1.DeleteSessionResponse:
        await self._wait_for_change(caller.owner, request.session_id)
        log = self._log(caller.owner, request.session_id)
        self._store.check_writable()
        await self._change(log, self._erase(log))
        return v1.DeleteSessionResponse()

    async def fork_session(
        self, caller: Caller, request: v1.ForkSessionRequest
    ) -> v1.ForkSessionResponse:
        check_id("turn_id", request.turn_id)
        check_id("new_session_id", request.new_session_id)
        new_session = request.new_session_id or new_session_id()
        await self._wait_for_change(caller.owner, new_session)
        source = self._log(caller.owner, request.session_id)
        running = self.runner.running(source)
        last_seq: int | None = running.row.first_seq - 1 if running else source.last_seq
        if request.turn_id:
            turn = self._ticket(source, request.turn_id).turn
            last_seq = turn.last_seq if turn else None
        if not last_seq or last_seq > source.last_seq:
            message = "a session can be forked only at a turn that has ended"
            raise Refusal(v1.ERROR_REASON_TURN_NOT_ENDED, message, session_id=source.row.id)
        if self._store.log(caller.owner, new_session):
            message = f"there is a session {new_session} already"
            raise Refusal(v1.ERROR_REASON_SESSION_EXISTS, message, session_id=new_session)
        self._store.check_writable()
        copy = self._store.new_log(caller.owner, new_session)
        await self._change(copy, self._fork(source, last_seq, copy))
        return v1.ForkSessionResponse(session=session_message(copy.row))

    async def list_agents(
        self, caller: Caller, request: v1.ListAgentsRequest
    ) -> v1.ListAgentsResponse:
        response = v1.ListAgentsResponse()
        for name, served in self._roster.agents.items():
            agent = response.agents.add(name=name, description=served.description)
            for spec in served.tools().values():
                schema = msgspec.json.encode(spec.parameters).decode()
                agent.tools.add(
                    name=spec.name, description=spec.description, parameters_json=schema
                )
        return response

    def interrupt_turns(self) -> None:
        self.runner.interrupt_all()

    async def drain(self) -> None:
        """Ends the turns, then the readers that have been sent all there is."""
        await self.runner.drain()
        self._stopped = True
        self._store.wake_readers()

    def _log(self, owner: str, session_id: str) -> SessionLog:
        check_id("session_id", session_id, required=True)
        log = self._store.log(owner, session_id)
        if log is None or log.erased:
            raise session_not_found(session_id)
        return log

    def _ticket(self, log: SessionLog, turn_id: str) -> Ticket:
        running = self.runner.running(log)
        if running and running.row.id == turn_id:
            return running.tickets[0]
        for ticket in self.runner.waiting(log):
            if ticket.turn_id == turn_id:
                return ticket
        if turn := self._store.queries.turn(log.row.key, turn_id):
            return Ticket.of_turn(turn)
        message = f"the session {log.row.id} has no turn {turn_id}"
        reason = v1.ERROR_REASON_TURN_NOT_FOUND
        raise Refusal(reason, message, session_id=log.row.id, turn_id=turn_id)

    def _queued_turns(self, log: SessionLog, tickets: list[Ticket]) -> list[v1.Turn]:
        secrets = self.runner.secrets(log if tickets else None)
        return [
            v1.Turn(
                turn_id=ticket.turn_id,
                session_id=log.row.id,
                state=v1.TURN_STATE_ENDED if ticket.cancelled else v1.TURN_STATE_QUEUED,
                outcome=_CANCELLED if ticket.cancelled else None,
                user_messages=[
                    describe_message(v1.ChatRequest.FromString(ticket.request), secrets)
                ],
                parts=[v1.TurnPart(user_message_index=0)],
            )
            for ticket in tickets
        ]

    def _read(
        self, log: SessionLog, send: Send, after_seq: int, until: Ticket | int | None
    ) -> Awaitable[None]:
        reader = Reader(log, self._changed, self.limits.heartbeat_interval)
        return reader.send_all(send, after_seq, until)

    async def _wait_until_stored(self, log: SessionLog, ticket: Ticket) -> None:
        while ticket.unsaved_changes or log.last_seq < ticket.first_seq:
            await self._changed(log)

    def _changed(self, log: SessionLog) -> asyncio.Future[None]:
        log.check_present()
        return self._next_wake(log)

    def _next_wake(self, log: SessionLog) -> asyncio.Future[None]:
        self._store.check_writable()
        if self._stopped:
            raise shutting_down()
        waiter: asyncio.Future[None] = self._loop.create_future()
        log.waiters.add(waiter)
        return waiter

    async def _change(self, log: SessionLog, work: Coroutine[Any, Any, None]) -> None:
        """Hides a session while a task changes it, which a caller who hangs up does not stop."""
        key = (log.row.owner, log.row.id)

        def on_done(task: asyncio.Task[None]) -> None:
            del self._changes[key]
            log.wake()

        log.erased = True
        log.wake()
        task = asyncio.create_task(work)
        task.add_done_callback(on_done)
        self._changes[key] = log, task
        while not task.done():
            await self._next_wake(log)
        task.result()

    async def _wait_for_change(self, owner: str, session_id: str) -> None:
        while change := self._changes.get((owner, session_id)):
            await self._next_wake(change[0])

    async def _erase(self, log: SessionLog) -> None:
        try:
            if running := self.runner.running(log):
                running.stop(v1.TURN_END_REASON_CANCELLED)
                await running.stored.wait()
            for keeper in list(self._roster.resources.keepers.values()):
                await keeper.forget(log.row.owner, log.row.id)
            await self._store.erase(log)
        except Exception:
            # It stays, so that the caller can try again.
            log.erased = False
            self.runner.start_next(log)
            raise
        self.runner.forget_waiting(log)

    async def _fork(self, source: SessionLog, last_seq: int, copy: SessionLog) -> None:
        try:
            await fork(self._store, self._roster.resources, source, last_seq, copy)
        except Exception:
            self._store.drop(copy)
            for keeper in list(self._roster.resources.keepers.values()):
                await keeper.forget(copy.row.owner, copy.row.id)
            raise
        copy.erased = False


def _check_cursor(log: SessionLog, after_seq: int) -> None:
    if after_seq > log.last_seq:
        message = f"after_seq is {after_seq}, but the session's last event is {log.last_seq}"
        raise Refusal(v1.ERROR_REASON_CURSOR_OUT_OF_RANGE, message, last_seq=log.last_seq)
