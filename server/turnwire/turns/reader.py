"""A reader: a position in a session's log, which sends what comes after it."""

import asyncio
from collections.abc import Awaitable, Callable

from turnwire.store.log import SessionLog
from turnwire.turns.tickets import Ticket
from turnwire.turns.tracking import Tracker

Send = Callable[[bytes], Awaitable[object]]
"""Sends one serialized frame."""


class Reader:
    """Holds one frame at a time, however far behind it is."""

    def __init__(
        self, log: SessionLog, tracker: Tracker, heartbeat_interval: float, *, watching: bool
    ) -> None:
        self._watching = watching
        self._log = log
        self._tracker = tracker
        self._interval = heartbeat_interval
        self._loop = asyncio.get_running_loop()
        self._last_sent = self._loop.time()
        self._waiter: asyncio.Future[None] | None = None
        self._heartbeat_due = False

    async def send_all(self, send: Send, after_seq: int, until: Ticket | int | None) -> None:
        """Sends the events of a ticket's turn, those up to a `seq`, or all that ever come."""
        log, clock = self._log, self._loop.time
        ticket, last_seq = (until, None) if isinstance(until, Ticket) else (None, until)
        self._timer = self._loop.call_later(self._interval, self._check_heartbeat)
        try:
            while True:
                if ticket is not None:
                    if ticket.log_version != log.version:
                        ticket = await self._tracker.refresh(log, ticket)
                    if ticket.turn is not None:
                        last_seq = ticket.turn.last_seq
                        if after_seq < ticket.first_seq:
                            after_seq = ticket.first_seq - 1
                if last_seq is not None and after_seq >= last_seq:
                    return
                if after_seq < log.last_seq and (ticket is None or ticket.turn is not None):
                    frame = await log.read(after_seq, last_seq)
                    after_seq, data = frame.last_seq, frame.data
                elif self._heartbeat_due:
                    data = b""
                else:
                    self._waiter = self._tracker.changed(log, self._watching)
                    await self._waiter
                    continue
                await send(data)
                self._last_sent, self._heartbeat_due = clock(), False
        finally:
            self._timer.cancel()
            if self._waiter is not None:
                log.forget(self._waiter)

    def _check_heartbeat(self) -> None:
        # One timer for each interval is far cheaper than one for each frame.
        wait = self._last_sent + self._interval - self._loop.time()
        if wait < 0.002:
            wait, self._heartbeat_due = self._interval, True
            if self._waiter is not None and not self._waiter.done():
                self._log.forget(self._waiter)
                self._waiter.set_result(None)
        self._timer = self._loop.call_later(wait, self._check_heartbeat)
