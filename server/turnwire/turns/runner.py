"""Admits turns, and owns them until they have ended."""

import asyncio
from contextlib import suppress

from turnwire import v1
from turnwire.agents.roster import Roster, ServedAgent
from turnwire.events.ids import new_session_id
from turnwire.limits import Limits
from turnwire.models.base import UnsupportedError
from turnwire.scrubbing import Secrets
from turnwire.store.log import SessionLog
from turnwire.store.rows import StoreError, TurnRow
from turnwire.store.store import Store
from turnwire.turns.refusals import Refusal, shutting_down
from turnwire.turns.repeats import RequestIdentity
from turnwire.turns.running import RunningTurn
from turnwire.turns.validation import Ask, check_chat, check_labels

# How long a stopping server waits for its last commit, and then for cancelled tools to clean up.
_LAST_COMMIT_SECONDS = 3.0
_CLEANUP_SECONDS = 1.0


class Runner:
    def __init__(self, store: Store, roster: Roster, limits: Limits) -> None:
        self._store = store
        self._roster = roster
        self._limits = limits
        self._by_session: dict[SessionLog, RunningTurn] = {}
        self._by_request: dict[bytes, RunningTurn] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._draining = False
        store.on_failure = self.interrupt_all

    def running(self, log: SessionLog) -> RunningTurn | None:
        return self._by_session.get(log)

    def admit(self, owner: str, request: v1.ChatRequest) -> tuple[SessionLog, TurnRow]:
        """Starts the request's turn, or finds the one that it started before.

        It never awaits, so no other request can come between a check and what it allows.
        """
        ask = check_chat(request, self._limits)
        identity = RequestIdentity(owner, request) if request.request_id else None
        if identity and (first := self._first_turn(owner, request, identity)):
            return first
        if self._draining:
            raise shutting_down()
        self._store.check_writable()
        log = self._store.log(owner, request.session_id) if request.session_id else None
        served = self._choose_agent(request.agent, log, ask)
        self._check_room(log)
        labels = (log.row.labels if log else {}) | dict(request.labels)
        check_labels(labels)
        remembered = self._store.queries.credentials(log.row.key) if log else ()
        log = log or self._store.new_log(owner, request.session_id or new_session_id())
        log.row.agent, log.row.labels = served.name, labels
        turn = self._by_session[log] = RunningTurn(
            store=self._store,
            log=log,
            served=served,
            request=request,
            ask=ask,
            identity=identity,
            secrets=Secrets(self._roster.own_keys, remembered),
            limits=self._limits,
            tasks=self._tasks,
            on_stored=self._release,
        )
        if identity:
            self._by_request[identity.key] = turn
        return log, turn.row

    def interrupt_all(self) -> None:
        for turn in self._by_session.values():
            turn.stop(v1.TURN_END_REASON_INTERRUPTED)

    async def drain(self) -> None:
        """Admits no more turns, gives the running ones their grace period, and closes the rest."""
        self._draining = True
        with suppress(StoreError):
            # A store that is failing has already interrupted them all.
            self._store.check_writable()
            await self._wait_until_idle(self._limits.shutdown_grace)
        self.interrupt_all()
        await self._wait_until_idle(_LAST_COMMIT_SECONDS)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLEANUP_SECONDS)

    async def _wait_until_idle(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for turn in list(self._by_session.values()):
                    await turn.stored.wait()

    def _release(self, log: SessionLog) -> None:
        turn = self._by_session.pop(log)
        if turn.row.request_key:
            del self._by_request[turn.row.request_key]
        turn.release()

    def _first_turn(
        self, owner: str, request: v1.ChatRequest, identity: RequestIdentity
    ) -> tuple[SessionLog, TurnRow] | None:
        request_id, queries = request.request_id, self._store.queries
        if running := self._by_request.get(identity.key):
            log, row = running.log, running.row
        elif (found := queries.request(identity.key)) and (
            kept := self._store.log(owner, found[0])
        ):
            log, row = kept, found[1]
        elif request.after_seq or queries.request_was_erased(identity.key):
            message = f"the request {request_id} has no turn, or its session was deleted"
            raise Refusal(v1.ERROR_REASON_REQUEST_NOT_FOUND, message, request_id=request_id)
        else:
            return None
        if not identity.repeats(row.fingerprint, log.row.id):
            message = f"the request_id {request_id} was used for a different request"
            raise Refusal(v1.ERROR_REASON_REQUEST_ID_REUSED, message, request_id=request_id)
        return log, row

    def _choose_agent(self, name: str, log: SessionLog | None, ask: Ask) -> ServedAgent:
        """Picks the agent, fills in its defaults, and checks that its model can do the job."""
        agents = self._roster.agents
        if name and name not in agents:
            message = f"there is no agent {name}; the agents are: {', '.join(agents)[:1000]}"
            raise Refusal(v1.ERROR_REASON_UNKNOWN_AGENT, message, agent=name)
        served = agents.get(name or (log.row.agent if log else ""), self._roster.default)
        # The agent's own settings were checked at start-up.
        asks_for_more = ask.thinking or ask.output or ask.message.attachments
        ask.thinking = ask.thinking or served.agent.thinking
        ask.output = ask.output or served.output
        try:
            if asks_for_more:
                served.check(ask.message, ask.thinking, ask.output)
        except UnsupportedError as error:
            reason, model = v1.ERROR_REASON_UNSUPPORTED_BY_MODEL, served.models[0].name
            raise Refusal(reason, str(error), field=error.field, model=model) from None
        return served

    def _check_room(self, log: SessionLog | None) -> None:
        if log and (busy := self._by_session.get(log)):
            message = f"the session {log.row.id} is running the turn {busy.row.id}"
            reason = v1.ERROR_REASON_SESSION_BUSY
            raise Refusal(reason, message, session_id=log.row.id, turn_id=busy.row.id)
        limit = self._limits.max_running_turns
        if len(self._by_session) >= limit:
            message = f"the server is running its limit of {limit} turns"
            raise Refusal(v1.ERROR_REASON_TOO_MANY_TURNS, message, limit=limit)
