"""Admits requests, starts their turns in order, and owns the turns until they have ended."""

import asyncio
from bisect import insort
from contextlib import suppress
from operator import attrgetter

from turnwire import v1
from turnwire.agents.roster import Roster
from turnwire.caller import Caller
from turnwire.events.ids import new_id, new_session_id
from turnwire.limits import Limits
from turnwire.scrubbing import Secrets
from turnwire.store.log import SessionLog
from turnwire.store.rows import StoreError
from turnwire.store.store import Store
from turnwire.turns.pauses import PAUSE, Pause
from turnwire.turns.plans import Plan, make_plan
from turnwire.turns.refusals import Refusal, shutting_down
from turnwire.turns.repeats import RequestIdentity
from turnwire.turns.running import Host, RunningTurn
from turnwire.turns.tickets import INBOX, Ticket
from turnwire.turns.validation import Ask, check_chat, check_labels

# How long a stopping server waits for its last commit, and then for cancelled tools to clean up.
_LAST_COMMIT_SECONDS = 3.0
_CLEANUP_SECONDS = 1.0

_REJECTS = (v1.ON_BUSY_UNSPECIFIED, v1.ON_BUSY_REJECT)
_place = attrgetter("place")


class Runner:
    def __init__(self, store: Store, roster: Roster, limits: Limits) -> None:
        self._store = store
        self._roster = roster
        self._limits = limits
        self._running: dict[SessionLog, RunningTurn] = {}
        self._inboxes: dict[SessionLog, list[Ticket]] = {}
        # The tickets that wait or run. The store has the others.
        self._by_request: dict[bytes, tuple[SessionLog, Ticket]] = {}
        self._host = Host(store, roster, limits, set(), self._inboxes, self._release)
        self._draining = False
        store.on_failure = self.interrupt_all

    def running(self, log: SessionLog) -> RunningTurn | None:
        return self._running.get(log)

    def waiting(self, log: SessionLog) -> list[Ticket]:
        return self._inboxes.get(log, [])

    def secrets(self, log: SessionLog | None) -> Secrets:
        remembered = self._store.queries.credentials(log.row.key) if log else ()
        return Secrets(self._roster.resources.own_keys, remembered)

    def admit(self, caller: Caller, request: v1.ChatRequest) -> tuple[SessionLog, Ticket]:
        """Starts or queues the request's turn, or finds the one that it made before.

        It never awaits, so no other request can come between a check and what it allows.
        """
        ask = check_chat(request, self._limits)
        owner, ticket = caller.owner, Ticket(new_id("turn"), caller)
        if request.request_id:
            identity = RequestIdentity(owner, request)
            if first := self._first_ticket(owner, request, identity):
                return first
            ticket.key, ticket.fingerprint = identity.key, identity.fingerprint
        if self._draining:
            raise shutting_down()
        self._store.check_writable()
        log = self._store.log(owner, request.session_id) if request.session_id else None
        busy = self._running.get(log) if log else None
        pause = self._pause(log) if log and not busy else None
        plan = self._plan(request, ask, log, pause)
        behind_others = log in self._inboxes and request.on_busy == v1.ON_BUSY_QUEUE
        must_wait = busy is not None or (behind_others and not request.answers)
        self._check_room(log, busy if request.on_busy in _REJECTS else None, must_wait)
        labels = (log.row.labels if log else {}) | dict(request.labels)
        check_labels(labels)
        secrets = self.secrets(log)

        log = log or self._store.new_log(owner, request.session_id or new_session_id())
        log.row.labels = labels
        if ticket.key:
            self._by_request[ticket.key] = log, ticket
        if must_wait:
            ticket.wait(request, busy=busy is not None)
            insort(self._inboxes.setdefault(log, []), ticket, key=_place)
            self._save(log, ticket)
            if busy and request.on_busy == v1.ON_BUSY_INTERRUPT:
                busy.stop(v1.TURN_END_REASON_CANCELLED)
            self.start_next(log)
        else:
            log.row.agent = plan.agent
            turn = RunningTurn(self._host, log, ticket, plan.request, secrets, pause)
            self._running[log] = turn
            turn.start(plan)
        return log, ticket

    def cancel(self, log: SessionLog, ticket: Ticket) -> None:
        running = self._running.get(log)
        if running and running.row is ticket.turn:
            running.stop(v1.TURN_END_REASON_CANCELLED)
        elif ticket.turn is None and not (ticket.cancelled or log.erased):
            ticket.cancelled = True
            self._save(log, ticket)

    def start_stored_requests(self) -> None:
        """Takes up the requests that were waiting when the server last stopped."""
        for owner, session_id, stored in self._store.queries.states(INBOX):
            log, ticket = self._store.log(owner, session_id), Ticket.load(stored)
            assert log is not None, "a state is erased with its session"
            insort(self._inboxes.setdefault(log, []), ticket, key=_place)
            if ticket.key:
                self._by_request[ticket.key] = log, ticket
        for log in list(self._inboxes):
            self.start_next(log)

    def start_next(self, log: SessionLog) -> None:
        """Starts the first waiting request, unless something must come before it."""
        inbox = self._inboxes.get(log)
        if not inbox:
            self._inboxes.pop(log, None)
            return
        if log in self._running or log.erased or self._draining:
            return
        try:
            pause, secrets = self._pause(log), self.secrets(log)
        except StoreError:
            asyncio.get_running_loop().call_later(1, self.start_next, log)
            return
        if pause and not any(ticket.declines for ticket in inbox):
            return
        ticket = inbox.pop(0)
        for other in inbox:
            other.declines = False
        request = v1.ChatRequest.FromString(ticket.request)
        turn = self._running[log] = RunningTurn(self._host, log, ticket, request, secrets, pause)
        if ticket.cancelled:
            turn.stop(v1.TURN_END_REASON_CANCELLED)
            return
        try:
            plan = self._plan(request, check_chat(request, self._limits), log, pause)
        except Refusal as refusal:
            # The server's agents or limits have changed since the request was admitted.
            turn.run.fail(turn.run.error(v1.TURN_ERROR_REASON_BAD_REQUEST, str(refusal)))
        else:
            log.row.agent = plan.agent
            turn.start(plan)

    def forget_waiting(self, log: SessionLog) -> None:
        for ticket in self._inboxes.pop(log, ()):
            self._by_request.pop(ticket.key, None)

    def interrupt_all(self) -> None:
        for turn in self._running.values():
            turn.stop(v1.TURN_END_REASON_INTERRUPTED)

    async def drain(self) -> None:
        """Starts no more turns, gives the running ones their grace period, and closes the rest."""
        self._draining = True
        with suppress(StoreError):
            # A store that is failing has already interrupted them all.
            self._store.check_writable()
            await self._wait_until_idle(self._limits.shutdown_grace)
        self.interrupt_all()
        await self._wait_until_idle(_LAST_COMMIT_SECONDS)
        if self._host.tasks:
            await asyncio.wait(self._host.tasks, timeout=_CLEANUP_SECONDS)

    async def _wait_until_idle(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for turn in list(self._running.values()):
                    await turn.stored.wait()

    def _release(self, log: SessionLog) -> None:
        turn = self._running.pop(log)
        for ticket in turn.tickets:
            self._by_request.pop(ticket.key, None)
        turn.release()
        if log in self._inboxes:
            self.start_next(log)

    def _save(self, log: SessionLog, ticket: Ticket) -> None:
        def on_stored() -> None:
            ticket.unsaved_changes -= 1
            log.wake()

        ticket.unsaved_changes += 1
        self._store.write(log, ticket.while_waiting(), on_stored)

    def _pause(self, log: SessionLog) -> Pause | None:
        stored = self._store.queries.state(log.row.key, PAUSE)
        return Pause.load(stored) if stored else None

    def _plan(
        self, request: v1.ChatRequest, ask: Ask, log: SessionLog | None, pause: Pause | None
    ) -> Plan:
        last_agent = log.row.agent if log else ""
        return make_plan(request, ask, last_agent, pause, self._roster, self._limits)

    def _first_ticket(
        self, owner: str, request: v1.ChatRequest, identity: RequestIdentity
    ) -> tuple[SessionLog, Ticket] | None:
        request_id, queries = request.request_id, self._store.queries
        if live := self._by_request.get(identity.key):
            log, ticket = live
            fingerprint = ticket.fingerprint
        elif found := queries.request(identity.key):
            session_id, saved = found
            kept = self._store.log(owner, session_id)
            turn = kept and queries.turn(kept.row.key, saved.turn_id)
            if not (kept and turn):
                raise _request_not_found(request_id)
            log, ticket, fingerprint = (
                kept,
                Ticket.of_turn(turn, saved.first_seq),
                saved.fingerprint,
            )
        elif request.after_seq or queries.request_was_erased(identity.key):
            raise _request_not_found(request_id)
        else:
            return None
        if not identity.repeats(fingerprint, log.row.id):
            message = f"the request_id {request_id} was used for a different request"
            raise Refusal(v1.ERROR_REASON_REQUEST_ID_REUSED, message, request_id=request_id)
        return log, ticket

    def _check_room(self, log: SessionLog | None, busy: RunningTurn | None, waits: bool) -> None:
        if log and busy:
            message = f"the session {log.row.id} is running the turn {busy.row.id}"
            reason = v1.ERROR_REASON_SESSION_BUSY
            raise Refusal(reason, message, session_id=log.row.id, turn_id=busy.row.id)
        if log and waits:
            if len(self.waiting(log)) >= (limit := self._limits.max_queued_requests):
                message = f"{limit} requests are waiting for the session {log.row.id} already"
                reason = v1.ERROR_REASON_QUEUE_FULL
                raise Refusal(reason, message, session_id=log.row.id, limit=limit)
        elif len(self._running) >= (limit := self._limits.max_running_turns):
            message = f"the server is running its limit of {limit} turns"
            raise Refusal(v1.ERROR_REASON_TOO_MANY_TURNS, message, limit=limit)


def _request_not_found(request_id: str) -> Refusal:
    message = f"the request {request_id} has no turn, or its session was deleted"
    return Refusal(v1.ERROR_REASON_REQUEST_NOT_FOUND, message, request_id=request_id)
