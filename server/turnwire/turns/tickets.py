"""An admitted request: what its caller is reading, or waiting for."""

import os
import time
from collections.abc import Mapping
from operator import attrgetter
from typing import Self

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.caller import Caller
from turnwire.events.pending import Effect, SaveRequest, SetState
from turnwire.scrubbing import Secrets
from turnwire.store.rows import TurnRow

_INBOX = "inbox/"
CANCELLED = v1.Outcome(reason=v1.TURN_END_REASON_CANCELLED)


class Ticket(Struct):
    """It is stored while it waits: add fields with defaults, and rename none."""

    turn_id: str
    caller: Caller = Caller()
    key: bytes = b""
    """The hash of its request id, if it has one."""
    fingerprint: bytes = b""
    request: bytes = b""
    place: tuple[bool, int] = (False, 0)
    """Interrupts come first, and then all goes by time."""
    steers: bool = False
    declines: bool = False
    """It came after the pending input was asked for or given up, so it waits for no answer."""
    cancelled: bool = False
    unsaved_changes: int = 0
    turn: TurnRow | None = None
    """Set when it is taken in."""
    first_seq: int = 0
    log_version: int = 0
    """The version of its session's log that it is true of."""

    @classmethod
    def of_turn(cls, turn: TurnRow, log_version: int, first_seq: int = 0) -> Self:
        first_seq = first_seq or turn.first_seq
        steers = first_seq != turn.first_seq
        return cls(turn.id, steers=steers, turn=turn, first_seq=first_seq, log_version=log_version)

    def is_stale(self, log_version: int) -> bool:
        ended = self.turn is not None and self.turn.last_seq is not None
        return self.log_version != log_version and not ended

    def as_turn(self, session_id: str, request: bytes, secrets: Secrets) -> v1.Turn:
        """How it is listed while it waits."""
        return v1.Turn(
            turn_id=self.turn_id,
            session_id=session_id,
            state=v1.TURN_STATE_ENDED if self.cancelled else v1.TURN_STATE_QUEUED,
            outcome=CANCELLED if self.cancelled else None,
            user_messages=[describe_message(v1.ChatRequest.FromString(request), secrets)],
            parts=[v1.TurnPart(user_message_index=0)],
        )

    def wait(self, request: v1.ChatRequest, *, busy: bool) -> None:
        interrupts = request.on_busy == v1.ON_BUSY_INTERRUPT
        # Its readers on other replicas find it by its key once it has left the inbox.
        self.key = self.key or os.urandom(16)
        self.request = request.SerializeToString()
        self.place = (not interrupts, time.time_ns())
        self.steers = busy and request.on_busy == v1.ON_BUSY_STEER
        self.declines = interrupts or not busy

    def take_in(self, turn: TurnRow, first_seq: int) -> list[Effect]:
        """Gives what must be committed with its USER_MESSAGE."""
        effects: list[Effect] = [SetState(_INBOX + self.turn_id, None)] if self.request else []
        self.turn, self.turn_id, self.first_seq, self.request = turn, turn.id, first_seq, b""
        self.steers = first_seq != turn.first_seq
        return effects + self._request_row()

    def while_waiting(self) -> list[Effect]:
        stored = msgspec.msgpack.encode(msgspec.structs.replace(self, unsaved_changes=0))
        return [SetState(_INBOX + self.turn_id, stored), *self._request_row()]

    def _request_row(self) -> list[Effect]:
        if not self.key:
            return []
        return [SaveRequest(self.key, self.fingerprint, self.turn_id, self.first_seq)]


by_place = attrgetter("place")


def stored_tickets(states: Mapping[str, bytes], log_version: int) -> list[Ticket]:
    """A session's inbox, in the order in which it is taken in."""
    tickets = [
        msgspec.structs.replace(msgspec.msgpack.decode(value, type=Ticket), log_version=log_version)
        for name, value in states.items()
        if name.startswith(_INBOX)
    ]
    return sorted(tickets, key=by_place)


def describe_message(request: v1.ChatRequest, secrets: Secrets) -> v1.UserMessage:
    message = v1.UserMessage(text=secrets.redact(request.message), request_id=request.request_id)
    for item in request.attachments:
        name, size = secrets.redact(item.name), len(item.data) or None
        message.attachments.add(media_type=item.media_type, name=name, size_bytes=size)
    return message
