"""The service's calls, for a transport to expose. Each raises a `Refusal` to refuse."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

import msgspec

from turnwire import v1
from turnwire.agents.roster import Roster
from turnwire.caller import Caller
from turnwire.errors import SetupError
from turnwire.events.ids import new_session_id
from turnwire.limits import Limits
from turnwire.scrubbing import Secrets
from turnwire.store.errors import StoreError
from turnwire.store.log import SessionLog
from turnwire.store.store import Store
from turnwire.turns.changes import Changes
from turnwire.turns.draining import drain
from turnwire.turns.forking import fork, last_seq_to_fork
from turnwire.turns.history import History, session_message
from turnwire.turns.holds import Holds
from turnwire.turns.reader import Reader, Send
from turnwire.turns.refusals import Refusal, invalid, session_not_found
from turnwire.turns.retention import keep_erasing
from turnwire.turns.runner import Runner
from turnwire.turns.tickets import CANCELLED, Ticket
from turnwire.turns.tracking import Tracker
from turnwire.turns.validation import check_id

T = TypeVar("T")
Begin = Callable[[str, str], Awaitable[object]]
"""Tells the caller the session id and the turn id, if there is one, before the first frame."""


class Service:
    def __init__(self, store: Store, roster: Roster, limits: Limits) -> None:
        self.limits = limits
        self.on_health: Callable[[bool], None] = lambda healthy: None
        """Told when the store stops taking writes, and when it takes them again."""
        self._store = store
        self._roster = roster
        self._runner = runner = Runner(store, roster, limits)
        self._holds = Holds(store, runner)
        self._tracker = Tracker(store, runner)
        self._changes = Changes(store, runner, self._holds, self._tracker, roster.resources, limits)
        self._history = History(store.backend, limits.max_frame_bytes)
        self._background: set[asyncio.Task[Any]] = set()
        self._store_failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        store.listen(self)

    async def start(self) -> None:
        """Takes up what the last server left, or raises `SetupError`."""
        try:
            await self._holds.adopt()
        except StoreError as error:
            raise SetupError(f"cannot open the store: {error}") from None
        self._spawn(self._holds.keep_adopting())
        if self.limits.retention_days:
            self._spawn(keep_erasing(self._store, self._changes, self.limits.retention_days))

    async def chat(self, caller: Caller, request: v1.ChatRequest, begin: Begin, send: Send) -> None:
        log, ticket = await self._changes.admit(caller, request)
        _check_cursor(log, request.after_seq)
        try:
            ticket = await self._tracker.until_stored(log, ticket)
            await begin(log.row.id, "" if ticket.steers else ticket.turn_id)
            await self._reader(log, watching=False).send_all(send, request.after_seq, ticket)
        except (Refusal, StoreError):
            raise
        except BaseException:
            if request.on_disconnect == v1.ON_DISCONNECT_CANCEL and not self._tracker.stopped:
                self._cancel_soon(log, ticket)
            raise

    async def watch(
        self, caller: Caller, request: v1.WatchRequest, begin: Begin, send: Send
    ) -> None:
        if request.follow and request.turn_id:
            raise invalid("follow", "cannot be combined with turn_id")
        check_id("turn_id", request.turn_id)
        check_id("after_turn_id", request.after_turn_id)
        if request.after_turn_id and not request.after_seq:
            raise invalid("after_turn_id", "needs after_seq")
        log = await self._log(caller, request.session_id)
        if request.after_turn_id:
            await _check_same_session(log, request.after_seq, request.after_turn_id)
        _check_cursor(log, request.after_seq)
        until: Ticket | int | None = None if request.follow else log.last_seq
        if request.turn_id:
            until = await self._tracker.find(log, request.turn_id)
        await begin(log.row.id, request.turn_id)
        await self._reader(log, watching=True).send_all(send, request.after_seq, until)

    async def cancel_turn(
        self, caller: Caller, request: v1.CancelTurnRequest
    ) -> v1.CancelTurnResponse:
        check_id("turn_id", request.turn_id)
        log = await self._log(caller, request.session_id)
        if not (turn_id := request.turn_id or await self._open_turn_id(log)):
            message = f"the session {log.row.id} is running no turn"
            raise Refusal(v1.ERROR_REASON_NO_RUNNING_TURN, message, session_id=log.row.id)
        ticket = await self._tracker.find(log, turn_id)

        def over(ticket: Ticket) -> bool:
            if ticket.turn is None:
                return ticket.cancelled and not ticket.unsaved_changes
            # A steer that has joined a turn meanwhile can no longer be withdrawn.
            return ticket.steers or log.last_seq >= (ticket.turn.last_seq or 2**32)

        # A holder can die between taking the cancel and storing it.
        while not over(ticket):
            await self._changes.cancel(log, ticket.turn_id)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    ticket = await self._tracker.until(log, ticket, over)
        if ticket.turn is None:
            return v1.CancelTurnResponse(outcome=CANCELLED)
        if ticket.steers or (last_seq := ticket.turn.last_seq) is None:
            return await self.cancel_turn(caller, request)
        [end] = (await log.read(last_seq - 1, last_seq)).events()
        if end.outcome.reason == v1.TURN_END_REASON_INPUT_REQUIRED:
            await self._give_up_pause(log, ticket, last_seq)
        return v1.CancelTurnResponse(outcome=end.outcome)

    async def get_turn(self, caller: Caller, request: v1.GetTurnRequest) -> v1.GetTurnResponse:
        check_id("turn_id", request.turn_id, required=True)
        log = await self._log(caller, request.session_id)
        ticket = await self._tracker.until_stored(
            log, await self._tracker.find(log, request.turn_id)
        )
        if ticket.turn is None:
            return v1.GetTurnResponse(turn=(await self._queued_turns(log, [ticket]))[0])
        return v1.GetTurnResponse(turn=await self._history.turn(log, ticket.turn))

    async def list_turns(
        self, caller: Caller, request: v1.ListTurnsRequest
    ) -> v1.ListTurnsResponse:
        log = await self._log(caller, request.session_id)
        waiting = list(await self._tracker.waiting(log))
        # A steer is not going to be a turn while there is one that it may join.
        if any(ticket.steers for ticket in waiting) and await self._open_turn_id(log):
            waiting = [ticket for ticket in waiting if not ticket.steers]
        queued = await self._queued_turns(log, waiting)
        # A turn that has left the inbox must be in the log before the log is listed.
        while (running := self._runner.running.get(log)) and log.last_seq < running.row.first_seq:
            await self._tracker.changed(log)
        if self._store.peers and log.hold is None:
            log = await self._log(caller, request.session_id)
        return await self._history.turns(log, queued, request)

    async def list_sessions(
        self, caller: Caller, request: v1.ListSessionsRequest
    ) -> v1.ListSessionsResponse:
        return await self._history.sessions(caller.owner, request)

    async def delete_session(
        self, caller: Caller, request: v1.DeleteSessionRequest
    ) -> v1.DeleteSessionResponse:
        row = (await self._log(caller, request.session_id)).row
        await self._to_the_end(self._changes.delete(row.owner, row.id, row.key))
        return v1.DeleteSessionResponse()

    async def fork_session(
        self, caller: Caller, request: v1.ForkSessionRequest
    ) -> v1.ForkSessionResponse:
        check_id("turn_id", request.turn_id)
        check_id("new_session_id", request.new_session_id)
        source = await self._log(caller, request.session_id)
        last_seq = await last_seq_to_fork(self._store, self._tracker, source, request.turn_id)
        new_id = request.new_session_id or new_session_id()

        async def make() -> v1.Session:
            async with AsyncExitStack() as stack:
                if not await self._store.log(caller.owner, new_id):
                    copy = await self._changes.hold_when_free(stack, caller.owner, new_id)
                    if not copy.exists:
                        await fork(self._store, self._roster, source, last_seq, copy)
                        return session_message(copy.row)
            message = f"there is a session {new_id} already"
            raise Refusal(v1.ERROR_REASON_SESSION_EXISTS, message, session_id=new_id)

        return v1.ForkSessionResponse(session=await self._to_the_end(make()))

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
        self._runner.interrupt_all()

    async def drain(self) -> None:
        """Ends or hands over the turns, then ends the readers that have been sent all there is."""
        await drain(self._runner, self._store, self.limits.shutdown_grace)
        for task in self._background:
            task.cancel()
        self._tracker.stopped = True
        self._store.wake_readers()

    # What the store reports.

    def health_changed(self, healthy: bool) -> None:
        if healthy:
            self._store_failed = asyncio.get_running_loop().create_future()
        else:
            self._store_failed.set_result(None)
            # A database comes back, but a full disk may stay full.
            if not self._store.peers:
                self._runner.interrupt_all()
        self.on_health(healthy)

    def holds_lost(self) -> None:
        self._runner.forget_all()

    def orphaned(self) -> None:
        self._holds.look_for_orphans()

    def mail(self, sender: int, body: bytes) -> None:
        if self._changes.mail is not None:
            self._changes.mail.receive(sender, body)

    async def _log(self, caller: Caller, session_id: str) -> SessionLog:
        check_id("session_id", session_id, required=True)
        if (log := await self._store.log(caller.owner, session_id)) is None:
            raise session_not_found(session_id)
        return log

    async def _give_up_pause(self, log: SessionLog, paused: Ticket, last_seq: int) -> None:
        """Starts what is queued behind a paused turn. That start is what makes it durable."""
        while log.last_seq == last_seq:
            queued = bool(await self._tracker.waiting(log)) or log in self._runner.running
            # The holder is told in any case: it may have a request that is not stored yet.
            await self._changes.cancel(log, paused.turn_id, last_seq)
            if not queued:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._tracker.until(log, paused, lambda _: log.last_seq > last_seq)

    async def _open_turn_id(self, log: SessionLog) -> str:
        running = self._runner.running.get(log)
        turn = running.row if running else await self._store.backend.open_turn(log.row.key)
        return turn.id if turn else ""

    async def _queued_turns(self, log: SessionLog, tickets: list[Ticket]) -> list[v1.Turn]:
        if not tickets:
            return []
        requests = [ticket.request for ticket in tickets]
        _, credentials = await self._store.backend.private(log.row.key)
        secrets = Secrets(self._roster.resources.own_keys, credentials)
        return [
            ticket.as_turn(log.row.id, request, secrets)
            for ticket, request in zip(tickets, requests, strict=True)
        ]

    def _reader(self, log: SessionLog, *, watching: bool) -> Reader:
        return Reader(log, self._tracker, self.limits.heartbeat_interval, watching=watching)

    def _cancel_soon(self, log: SessionLog, ticket: Ticket) -> None:
        if ticket.steers and ticket.turn is not None:
            return  # The turn that it has joined is another request's.
        if log.hold is not None:
            self._runner.cancel(log, ticket.turn_id)
        else:
            self._spawn(self._changes.cancel(log, ticket.turn_id))

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        def on_done(task: asyncio.Task[T]) -> None:
            self._background.discard(task)
            # Whoever waited for it may have hung up.
            if not task.cancelled():
                task.exception()

        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(on_done)
        return task

    async def _to_the_end(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a change that a caller who hangs up must not leave half done."""
        task = self._spawn(work)
        while not task.done():
            either: list[asyncio.Future[Any]] = [task, self._store_failed]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                self._store.check_writable()
        return task.result()


async def _check_same_session(log: SessionLog, seq: int, turn_id: str) -> None:
    """A session's id can be used again after a delete, but a turn's cannot."""
    if seq > log.last_seq or (await log.read(seq - 1, seq)).events()[0].turn_id != turn_id:
        message = f"the session {log.row.id} that had event {seq} in the turn {turn_id} is gone"
        raise Refusal(v1.ERROR_REASON_SESSION_NOT_FOUND, message, session_id=log.row.id)


def _check_cursor(log: SessionLog, after_seq: int) -> None:
    if after_seq > log.last_seq:
        message = f"after_seq is {after_seq}, but the session's last event is {log.last_seq}"
        raise Refusal(v1.ERROR_REASON_CURSOR_OUT_OF_RANGE, message, last_seq=log.last_seq)
