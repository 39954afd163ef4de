"""Finds out what has become of a request or a turn, wherever it runs."""

import asyncio
from collections.abc import Callable

from turnwire import v1
from turnwire.store.log import SessionLog
from turnwire.store.store import Store
from turnwire.turns.refusals import Refusal, shutting_down
from turnwire.turns.runner import Runner
from turnwire.turns.tickets import Ticket, stored_tickets


class Tracker:
    def __init__(self, store: Store, runner: Runner) -> None:
        self.stopped = False
        self._store = store
        self._runner = runner

    def changed(self, log: SessionLog, watching: bool = False) -> asyncio.Future[None]:
        """A future for the log's next change. Raises if none can come."""
        log.check_present()
        if self.stopped:
            raise shutting_down()
        return self._store.next_change(log, watching)

    async def waiting(self, log: SessionLog) -> list[Ticket]:
        if log in self._runner.inboxes or log in self._runner.running:
            return self._runner.inboxes.get(log, [])
        version = log.version
        states, _ = await self._store.backend.private(log.row.key)
        return stored_tickets(states, version)

    async def find(self, log: SessionLog, turn_id: str, key: bytes = b"") -> Ticket:
        """The ticket with that key, or else that of the turn."""
        version, backend, first_seq = log.version, self._store.backend, 0
        if live := self._runner.by_request.get(key):
            return live[1]
        # A request moves from the inbox to a turn, so they are searched in that order.
        for ticket in await self.waiting(log):
            if ticket.turn_id == turn_id:
                return ticket
        if key and (found := await backend.request(key)):
            turn_id, first_seq = found[1].turn_id, found[1].first_seq
        running = self._runner.running.get(log)
        if running and running.row.id == turn_id:
            return Ticket.of_turn(running.row, log.version, first_seq)
        if turn := await backend.turn(log.row.key, turn_id):
            return Ticket.of_turn(turn, version, first_seq)
        log.check_present()
        message = f"the session {log.row.id} has no turn {turn_id}"
        reason = v1.ERROR_REASON_TURN_NOT_FOUND
        raise Refusal(reason, message, session_id=log.row.id, turn_id=turn_id)

    async def refresh(self, log: SessionLog, ticket: Ticket) -> Ticket:
        """Reads a ticket again until the log has not changed under it."""
        while ticket.is_stale(log.version):
            if ticket.turn is None:
                ticket = await self.find(log, ticket.turn_id, ticket.key)
            else:
                fresh = await self.find(log, ticket.turn_id)
                assert fresh.turn is not None, "a turn does not go back to the inbox"
                ticket = Ticket.of_turn(fresh.turn, fresh.log_version, ticket.first_seq)
        return ticket

    async def until(
        self, log: SessionLog, ticket: Ticket, reached: Callable[[Ticket], bool]
    ) -> Ticket:
        while True:
            log.check_present()
            if ticket.is_stale(log.version):
                ticket = await self.refresh(log, ticket)
            if reached(ticket):
                return ticket
            await self.changed(log)

    async def until_stored(self, log: SessionLog, ticket: Ticket) -> Ticket:
        return await self.until(
            log,
            ticket,
            lambda ticket: not ticket.unsaved_changes and log.last_seq >= ticket.first_seq,
        )
