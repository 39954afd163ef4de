"""Admits, cancels and deletes, here or on the replica that holds the session."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TypeVar

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.agents.resources import Resources
from turnwire.caller import Caller
from turnwire.events.ids import new_id, new_session_id
from turnwire.limits import Limits
from turnwire.store.errors import HeldElsewhereError
from turnwire.store.log import SessionLog
from turnwire.store.store import Store
from turnwire.turns.holds import Holds
from turnwire.turns.mail import Mail
from turnwire.turns.refusals import Refusal, session_not_found
from turnwire.turns.repeats import RequestIdentity
from turnwire.turns.runner import Runner
from turnwire.turns.tickets import Ticket
from turnwire.turns.tracking import Tracker
from turnwire.turns.validation import Ask, check_chat

T = TypeVar("T")

RETRY_SECONDS = 0.02


# Each is safe to repeat. Replicas of two versions exchange them: add fields, and rename none.
class _Command(Struct):
    owner: str
    session_id: str


class _Admit(_Command, tag="admit"):
    ticket: Ticket
    request: bytes


class _Cancel(_Command, tag="cancel"):
    turn_id: str
    paused_at: int = 0
    """The turn's last `seq`, if it has ended with INPUT_REQUIRED."""


class _Delete(_Command, tag="delete"):
    key: int
    if_idle_since_us: int | None


class Changes:
    def __init__(
        self,
        store: Store,
        runner: Runner,
        holds: Holds,
        tracker: Tracker,
        resources: Resources,
        limits: Limits,
    ) -> None:
        self._store = store
        self._runner = runner
        self._holds = holds
        self._tracker = tracker
        self._resources = resources
        self._limits = limits
        self.mail = Mail(store.peers, self._execute) if store.peers else None

    async def admit(self, caller: Caller, request: v1.ChatRequest) -> tuple[SessionLog, Ticket]:
        """Starts or queues the request's turn, or finds the one that it made before."""
        ask = check_chat(request, self._limits)
        owner, ticket = caller.owner, Ticket(new_id("turn"), caller)
        if not request.request_id:
            return await self._admit_new(ticket, request, ask, None)
        identity = RequestIdentity(owner, request)
        ticket.key, ticket.fingerprint = identity.key, identity.fingerprint
        if first := await self._first(owner, request, identity):
            return first
        if not self._store.peers:
            return await self._admit_new(ticket, request, ask, identity)
        # A twin can reach another replica and name another session, or none. So the request id is
        # held too, like a session, until the store has it.
        async with AsyncExitStack() as claim:
            await self.hold_when_free(claim, owner, f"/request/{identity.key.hex()}")
            if first := await self._first(owner, request, identity):
                return first
            log, admitted = await self._admit_new(ticket, request, ask, identity)
            stored = asyncio.ensure_future(self._tracker.until_stored(log, admitted))
            try:
                return log, await asyncio.shield(stored)
            finally:
                await asyncio.wait([stored])

    async def _admit_new(
        self, ticket: Ticket, request: v1.ChatRequest, ask: Ask, identity: RequestIdentity | None
    ) -> tuple[SessionLog, Ticket]:
        owner, session_id = ticket.caller.owner, request.session_id or new_session_id()

        async def here(log: SessionLog) -> tuple[SessionLog, Ticket]:
            # The wait for the session may have let a twin in.
            if identity and log.exists and (first := await self._first(owner, request, identity)):
                return first
            if not identity and ticket.key and (earlier := await self._admitted(log, ticket)):
                return log, earlier
            self._runner.admit(log, ticket, request, ask)
            return log, ticket

        def command() -> _Command:
            ticket.key = ticket.key or os.urandom(16)
            return _Admit(owner, session_id, ticket, request.SerializeToString())

        is_new = not request.session_id
        if admitted := await self._at_holder(owner, session_id, here, command, is_new):
            return admitted
        if (log := await self._store.log(owner, session_id)) is None:
            raise session_not_found(session_id)
        return log, await self._tracker.find(log, ticket.turn_id, ticket.key)

    async def cancel(self, log: SessionLog, turn_id: str, paused_at: int = 0) -> None:
        command = _Cancel(log.row.owner, log.row.id, turn_id, paused_at)
        await self._at_holder(
            command.owner,
            command.session_id,
            lambda held: self._cancel(held, command),
            lambda: command,
        )

    async def delete(
        self, owner: str, session_id: str, key: int, if_idle_since_us: int | None = None
    ) -> None:
        command = _Delete(owner, session_id, key, if_idle_since_us)
        await self._at_holder(
            owner, session_id, lambda log: self._erase(log, command), lambda: command
        )

    async def hold_when_free(self, stack: AsyncExitStack, owner: str, name: str) -> SessionLog:
        while True:
            self._store.check_writable()
            try:
                return await stack.enter_async_context(self._holds.hold(owner, name))
            except HeldElsewhereError:
                await asyncio.sleep(RETRY_SECONDS)

    async def _at_holder(
        self,
        owner: str,
        session_id: str,
        here: Callable[[SessionLog], Awaitable[T]],
        command: Callable[[], _Command],
        is_new: bool = False,
    ) -> T | None:
        """Gives what `here` does, or None if another replica did the command."""
        while True:
            self._store.check_writable()
            try:
                async with self._holds.hold(owner, session_id, is_new) as log:
                    return await here(log)
            except HeldElsewhereError as held:
                assert self.mail is not None
                if await self.mail.ask(held.replica, msgspec.msgpack.encode(command())):
                    return None
            await asyncio.sleep(RETRY_SECONDS)

    async def _execute(self, encoded: bytes) -> None:
        """Does another replica's command, and returns once what it did is durable."""
        command = msgspec.msgpack.decode(encoded, type=_Admit | _Cancel | _Delete)
        ticket = None
        async with self._holds.hold(command.owner, command.session_id) as log:
            if isinstance(command, _Delete):
                await self._erase(log, command)
            elif isinstance(command, _Cancel):
                await self._cancel(log, command)
            elif (ticket := await self._admitted(log, command.ticket)) is None:
                ticket, request = command.ticket, v1.ChatRequest.FromString(command.request)
                self._runner.admit(log, ticket, request, check_chat(request, self._limits))
        if ticket is not None:
            await self._tracker.until_stored(log, ticket)

    async def _admitted(self, log: SessionLog, ticket: Ticket) -> Ticket | None:
        """What became of a ticket, if an earlier sending of its command got through."""
        key = ticket.key
        if key in self._runner.by_request or await self._store.backend.knows_request(key):
            return await self._tracker.find(log, ticket.turn_id, key)
        return None

    async def _first(
        self, owner: str, request: v1.ChatRequest, identity: RequestIdentity
    ) -> tuple[SessionLog, Ticket] | None:
        request_id, backend = request.request_id, self._store.backend
        if live := self._runner.by_request.get(identity.key):
            log, ticket = live
            fingerprint = ticket.fingerprint
        elif not (request.after_seq or await backend.knows_request(identity.key)):
            return None
        elif found := await backend.request(identity.key):
            session_id, saved = found
            if (stored := await self._store.log(owner, session_id)) is None:
                raise _request_not_found(request_id)
            log, fingerprint = stored, saved.fingerprint
            ticket = await self._tracker.find(log, saved.turn_id, saved.key)
        else:
            raise _request_not_found(request_id)
        if not identity.repeats(fingerprint, log.row.id):
            message = f"the request_id {request_id} was used for a different request"
            raise Refusal(v1.ERROR_REASON_REQUEST_ID_REUSED, message, request_id=request_id)
        return log, ticket

    async def _cancel(self, log: SessionLog, command: _Cancel) -> None:
        if command.paused_at:
            self._runner.stop_waiting(log, command.paused_at)
        else:
            self._runner.cancel(log, command.turn_id)

    async def _erase(self, log: SessionLog, command: _Delete) -> None:
        running, idle_since = self._runner.running.get(log), command.if_idle_since_us
        in_use = idle_since is not None and (running or log.row.active_us >= idle_since)
        if log.row.key != command.key or in_use:
            return
        log.erased = True
        log.wake()
        try:
            if running:
                running.stop(v1.TURN_END_REASON_CANCELLED)
                await running.stored.wait()
            for keeper in list(self._resources.keepers.values()):
                await keeper.forget(log.row.owner, log.row.id)
        except BaseException:
            # It stays, so that the caller can try again.
            log.erased = False
            raise
        await self._store.erase(log)


def _request_not_found(request_id: str) -> Refusal:
    message = f"the request {request_id} has no turn, or its session was deleted"
    return Refusal(v1.ERROR_REASON_REQUEST_NOT_FOUND, message, request_id=request_id)
