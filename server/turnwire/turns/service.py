"""The service's calls, for a transport to expose. Each raises a `Refusal` to refuse."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from turnwire import v1
from turnwire.agents.roster import Roster
from turnwire.limits import Limits
from turnwire.store.log import SessionLog
from turnwire.store.rows import TurnRow
from turnwire.store.store import Store
from turnwire.turns.history import History
from turnwire.turns.reader import Reader, Send
from turnwire.turns.refusals import Refusal, invalid, session_not_found, shutting_down
from turnwire.turns.runner import Runner
from turnwire.turns.validation import check_id

Begin = Callable[[str, str], Awaitable[object]]
"""Tells the caller the session id and the turn id, if there is one, before the first frame."""


class Service:
    def __init__(self, store: Store, roster: Roster, limits: Limits) -> None:
        self.limits = limits
        self.runner = Runner(store, roster, limits)
        self._store = store
        self._roster = roster
        self._history = History(store.queries, limits.max_frame_bytes)
        self._loop = asyncio.get_running_loop()
        self._deletions: dict[tuple[str, str], tuple[SessionLog, asyncio.Task[None]]] = {}
        self._stopped = False

    async def chat(self, owner: str, request: v1.ChatRequest, begin: Begin, send: Send) -> None:
        await self._wait_for_deletion(owner, request.session_id)
        log, turn = self.runner.admit(owner, request)
        log.check_present()
        _check_cursor(log, request.after_seq)
        try:
            while log.last_seq < turn.first_seq:
                await self._changed(log)
            await begin(log.row.id, turn.id)
            await self._read(log, send, max(request.after_seq, turn.first_seq - 1), turn)
        finally:
            if request.on_disconnect == v1.ON_DISCONNECT_CANCEL:
                self._cancel(log, turn)

    async def watch(self, owner: str, request: v1.WatchRequest, begin: Begin, send: Send) -> None:
        if request.follow and request.turn_id:
            raise invalid("follow", "cannot be combined with turn_id")
        check_id("turn_id", request.turn_id)
        log = self._log(owner, request.session_id)
        _check_cursor(log, after_seq := request.after_seq)
        until: TurnRow | int | None = None if request.follow else log.last_seq
        if request.turn_id:
            until = self._turn(log, request.turn_id)
            after_seq = max(after_seq, until.first_seq - 1)
        await begin(log.row.id, request.turn_id)
        await self._read(log, send, after_seq, until)

    async def cancel_turn(self, owner: str, request: v1.CancelTurnRequest) -> v1.CancelTurnResponse:
        check_id("turn_id", request.turn_id)
        log = self._log(owner, request.session_id)
        if request.turn_id:
            turn = self._turn(log, request.turn_id)
        elif running := self.runner.running(log):
            turn = running.row
        else:
            message = f"the session {log.row.id} is running no turn"
            raise Refusal(v1.ERROR_REASON_NO_RUNNING_TURN, message, session_id=log.row.id)
        self._cancel(log, turn)
        while turn.last_seq is None or log.last_seq < turn.last_seq:
            await self._changed(log)
        [end] = (await log.read(turn.last_seq - 1, turn.last_seq)).events()
        return v1.CancelTurnResponse(outcome=end.outcome)

    async def get_turn(self, owner: str, request: v1.GetTurnRequest) -> v1.GetTurnResponse:
        check_id("turn_id", request.turn_id, required=True)
        log = self._log(owner, request.session_id)
        turn = self._turn(log, request.turn_id)
        while log.last_seq < turn.first_seq:
            await self._changed(log)
        return v1.GetTurnResponse(turn=await self._history.turn(log, turn))

    async def list_turns(self, owner: str, request: v1.ListTurnsRequest) -> v1.ListTurnsResponse:
        return await self._history.turns(self._log(owner, request.session_id), request)

    async def list_sessions(
        self, owner: str, request: v1.ListSessionsRequest
    ) -> v1.ListSessionsResponse:
        return await self._history.sessions(owner, request)

    async def delete_session(
        self, owner: str, request: v1.DeleteSessionRequest
    ) -> v1.DeleteSessionResponse:
        await self._wait_for_deletion(owner, request.session_id)
        log = self._log(owner, request.session_id)
        self._store.check_writable()
        log.erased = True
        log.wake()
        # It has its own task, so that a caller who hangs up does not leave it half done.
        self._deletions[owner, log.row.id] = log, asyncio.create_task(self._erase(log))
        await self._wait_for_deletion(owner, log.row.id)
        return v1.DeleteSessionResponse()

    async def list_agents(self, owner: str, request: v1.ListAgentsRequest) -> v1.ListAgentsResponse:
        response = v1.ListAgentsResponse()
        for name, served in self._roster.agents.items():
            agent = response.agents.add(name=name, description=served.agent.description)
            for spec in served.specs:
                schema = msgspec.json.encode(spec.parameters).decode()
                agent.tools.add(
                    name=spec.name, description=spec.description, parameters_json=schema
                )
        return response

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

    def _turn(self, log: SessionLog, turn_id: str) -> TurnRow:
        running = self.runner.running(log)
        if running and running.row.id == turn_id:
            return running.row
        if turn := self._store.queries.turn(log.row.key, turn_id):
            return turn
        message = f"the session {log.row.id} has no turn {turn_id}"
        reason = v1.ERROR_REASON_TURN_NOT_FOUND
        raise Refusal(reason, message, session_id=log.row.id, turn_id=turn_id)

    def _cancel(self, log: SessionLog, turn: TurnRow) -> None:
        running = self.runner.running(log)
        if running and running.row is turn:
            running.stop(v1.TURN_END_REASON_CANCELLED)

    def _read(
        self, log: SessionLog, send: Send, after_seq: int, until: TurnRow | int | None
    ) -> Awaitable[None]:
        reader = Reader(log, self._changed, self.limits.heartbeat_interval)
        return reader.send_all(send, after_seq, until)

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

    async def _wait_for_deletion(self, owner: str, session_id: str) -> None:
        while deletion := self._deletions.get((owner, session_id)):
            log, task = deletion
            if task.done():
                del self._deletions[owner, session_id]
                return task.result()
            await self._next_wake(log)
        return None

    async def _erase(self, log: SessionLog) -> None:
        try:
            if running := self.runner.running(log):
                running.stop(v1.TURN_END_REASON_CANCELLED)
                await running.stored.wait()
            await self._store.erase(log)
            del self._deletions[log.row.owner, log.row.id]
        finally:
            log.wake()


def _check_cursor(log: SessionLog, after_seq: int) -> None:
    if after_seq > log.last_seq:
        message = f"after_seq is {after_seq}, but the session's last event is {log.last_seq}"
        raise Refusal(v1.ERROR_REASON_CURSOR_OUT_OF_RANGE, message, last_seq=log.last_seq)
