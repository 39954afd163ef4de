"""Starts the turns of the sessions that this server holds, in order, and owns them."""

import asyncio
from bisect import insort
from collections import Counter

from turnwire import v1
from turnwire.agents.conversation import CHECKING
from turnwire.agents.roster import Roster
from turnwire.caller import LOCAL, Caller
from turnwire.events.pending import PAUSE
from turnwire.limits import Limits
from turnwire.store.log import SessionLog
from turnwire.store.rows import TurnRow
from turnwire.store.store import Store
from turnwire.turns.earlier import EarlierConversations
from turnwire.turns.pauses import Pause
from turnwire.turns.plans import Plan, make_plan, resumed_plan
from turnwire.turns.refusals import Refusal, shutting_down
from turnwire.turns.running import Host, RunningTurn
from turnwire.turns.takeover import MOST_TAKEOVERS, Remains, Settings
from turnwire.turns.tickets import Ticket, by_place, stored_tickets
from turnwire.turns.validation import Ask, check_chat, check_labels

_REJECTS = (v1.ON_BUSY_UNSPECIFIED, v1.ON_BUSY_REJECT)


class Runner:
    def __init__(self, store: Store, roster: Roster, limits: Limits) -> None:
        self.running: dict[SessionLog, RunningTurn] = {}
        self.inboxes: dict[SessionLog, list[Ticket]] = {}
        self.by_request: dict[bytes, tuple[SessionLog, Ticket]] = {}
        """The tickets that wait or run here. The store has the others."""
        self.in_use: set[SessionLog] = set()
        """The held sessions that a call is working on."""
        self.tasks: set[asyncio.Task[None]] = set()
        self.draining = False
        self._store = store
        self._roster = roster
        self._limits = limits
        earlier = EarlierConversations(store.backend)
        self._host = Host(store, roster, limits, earlier, self.tasks, self.inboxes, self._on_stored)
        self._running_of: Counter[str] = Counter()
        self._left_open: set[SessionLog] = set()

    @property
    def room(self) -> int:
        return self._limits.max_running_turns - len(self.running)

    def admit(self, log: SessionLog, ticket: Ticket, request: v1.ChatRequest, ask: Ask) -> None:
        """Starts or queues a new request's turn. Nothing has changed if it raises."""
        log.check_present()
        self._store.check_writable()
        busy = self.running.get(log)
        pause = None if busy else _pause(log)
        plan = make_plan(request, ask, log.row.agent, pause, self._roster, self._limits)
        behind_others = request.on_busy == v1.ON_BUSY_QUEUE and bool(self.inboxes.get(log))
        must_wait = busy is not None or (behind_others and not request.answers)
        if self.draining and not busy:
            raise shutting_down()
        self._check_room(log, busy if request.on_busy in _REJECTS else None, must_wait)
        if request.labels:
            labels = log.row.labels | dict(request.labels)
            check_labels(labels)
            log.row.labels = labels

        ticket.log_version = log.version
        if must_wait:
            ticket.wait(request, busy=busy is not None)
            insort(self.inboxes.setdefault(log, []), ticket, key=by_place)
            self._save(log, ticket)
            if busy and request.on_busy == v1.ON_BUSY_INTERRUPT:
                busy.stop(v1.TURN_END_REASON_CANCELLED)
        else:
            self._begin(log, ticket, request, plan, pause)
        if ticket.key:
            self.by_request[ticket.key] = log, ticket

    def cancel(self, log: SessionLog, turn_id: str) -> None:
        if (running := self.running.get(log)) and running.row.id == turn_id:
            running.stop(v1.TURN_END_REASON_CANCELLED)
        for ticket in self.inboxes.get(log, ()):
            if ticket.turn_id == turn_id and not (ticket.cancelled or log.erased):
                ticket.cancelled = True
                self._save(log, ticket)

    def stop_waiting(self, log: SessionLog, paused_at: int) -> None:
        """Lets the inbox go on, if the session still stands at the end of the turn that paused."""
        if log not in self.running and log.last_seq == paused_at and self.inboxes.get(log):
            self.inboxes[log][0].declines = True

    async def take_up(self, log: SessionLog) -> None:
        """Takes over what the last holder left of a session that has just been acquired."""
        backend, remains = self._store.backend, None
        if row := await backend.open_turn(log.row.key):
            record = await backend.record(log.row.key, row.first_seq, log.last_seq)
            remains = await Remains.read(log, row, record)
        log.check_present()
        log.version += 1
        log.wake()
        for ticket in stored_tickets(log.states, log.version):
            self.inboxes.setdefault(log, []).append(ticket)
            self.by_request[ticket.key] = log, ticket
        if remains is not None:
            settings = Settings.load(log)
            plan = self._plan_to_resume(log, remains, settings)
            self._add(log, remains.row, settings.caller, plan).take_over(remains, settings)

    def settle(self, log: SessionLog) -> None:
        """Starts a held session's next turn, or lets go of it if there is nothing to do here."""
        if log in self.running or log in self.in_use or log.hold is None:
            return None
        inbox = self.inboxes.get(log, ())
        work_left = log in self._left_open
        if inbox and not log.erased:
            pause = _pause(log)
            work_left |= pause is None or any(ticket.declines for ticket in inbox)
            if work_left and not self.draining:
                return self._begin_next(log, pause)
        if any(ticket.unsaved_changes for ticket in inbox):
            return None
        for ticket in self.inboxes.pop(log, ()):
            del self.by_request[ticket.key]
        self._left_open.discard(log)
        if log.erased:
            self._host.earlier.forget(log.row.key)
        return self._store.release(log, work_left=work_left)

    def interrupt_all(self) -> None:
        for turn in self.running.values():
            turn.stop(v1.TURN_END_REASON_INTERRUPTED)

    def forget_all(self) -> None:
        """Drops every turn without a word: their sessions belong to others now."""
        for turn in self.running.values():
            turn.run.abandon()
            turn.release()
        for held in (
            self.running,
            self.inboxes,
            self.by_request,
            self._running_of,
            self._left_open,
        ):
            held.clear()

    def _plan_to_resume(self, log: SessionLog, remains: Remains, settings: Settings) -> Plan | None:
        too_late = remains.takeovers >= MOST_TAKEOVERS or remains.age >= self._limits.turn_timeout
        served = self._roster.agents.get(log.row.agent)
        unchecked = remains.memos.get(CHECKING) == remains.row.id
        if too_late or unchecked or remains.was_ending or served is None:
            return None
        if served.repeatable_tools(remains.memos, remains.row.id) is None:
            return None
        return resumed_plan(settings.request, log.row.agent, served)

    def _add(self, log: SessionLog, row: TurnRow, caller: Caller, plan: Plan | None) -> RunningTurn:
        turn = self.running[log] = RunningTurn(self._host, log, row, caller, plan)
        self._running_of[log.row.owner] += 1
        return turn

    def _begin(
        self,
        log: SessionLog,
        ticket: Ticket,
        request: v1.ChatRequest,
        plan: Plan | None,
        pause: Pause | None,
    ) -> RunningTurn:
        row = TurnRow(log.row.key, log.last_seq + 1, ticket.turn_id)
        turn = self._add(log, row, ticket.caller, plan)
        turn.begin(ticket, request, pause)
        return turn

    def _begin_next(self, log: SessionLog, pause: Pause | None) -> None:
        ticket, *others = self.inboxes[log]
        self.inboxes[log] = others
        for other in others:
            other.declines = False
        request = v1.ChatRequest.FromString(ticket.request)
        if ticket.cancelled:
            self._begin(log, ticket, request, None, pause).stop(v1.TURN_END_REASON_CANCELLED)
            return
        try:
            ask = check_chat(request, self._limits)
            plan = make_plan(request, ask, log.row.agent, pause, self._roster, self._limits)
        except Refusal as refusal:
            # The server's agents or limits have changed since the request was admitted.
            run = self._begin(log, ticket, request, None, pause).run
            run.fail(run.error(v1.TURN_ERROR_REASON_BAD_REQUEST, str(refusal)))
        else:
            self._begin(log, ticket, request, plan, pause)

    def _on_stored(self, log: SessionLog) -> None:
        turn, owner = self.running.pop(log), log.row.owner
        self._running_of[owner] -= 1
        if not self._running_of[owner]:
            del self._running_of[owner]
        for ticket in turn.tickets:
            self.by_request.pop(ticket.key, None)
        if turn.row.last_seq is None:
            self._left_open.add(log)
        turn.release()
        self.settle(log)

    def _save(self, log: SessionLog, ticket: Ticket) -> None:
        def on_stored() -> None:
            ticket.unsaved_changes -= 1
            log.wake()
            self.settle(log)

        ticket.unsaved_changes += 1
        self._store.write(log, ticket.while_waiting(), on_stored)

    def _check_room(self, log: SessionLog, busy: RunningTurn | None, waits: bool) -> None:
        limits, session_id, owner = self._limits, log.row.id, log.row.owner
        if busy:
            message = f"the session {session_id} is running the turn {busy.row.id}"
            reason = v1.ERROR_REASON_SESSION_BUSY
            raise Refusal(reason, message, session_id=session_id, turn_id=busy.row.id)
        # A cancelled request stays until its events can be written, and takes a quarter of a place.
        places = sum(0.25 if ticket.cancelled else 1 for ticket in self.inboxes.get(log, ()))
        if waits and int(places) >= (limit := limits.max_queued_requests):
            message = f"{limit} requests are waiting for the session {session_id} already"
            raise Refusal(v1.ERROR_REASON_QUEUE_FULL, message, session_id=session_id, limit=limit)
        count = sum(map(len, self.inboxes.values())) if waits else len(self.running)
        if count >= (limit := limits.max_running_turns):
            message = (
                f"the server has its limit of {limit} {'waiting' if waits else 'running'} turns"
            )
            raise Refusal(v1.ERROR_REASON_TOO_MANY_TURNS, message, limit=limit)
        if owner != LOCAL:
            queued = (len(inbox) for held, inbox in self.inboxes.items() if held.row.owner == owner)
            if self._running_of[owner] + sum(queued) >= (limit := limits.max_turns_per_caller):
                message = f"the caller has its limit of {limit} turns"
                raise Refusal(v1.ERROR_REASON_TOO_MANY_TURNS, message, limit=limit)


def _pause(log: SessionLog) -> Pause | None:
    stored = log.states.get(PAUSE)
    return Pause.load(stored) if stored else None
