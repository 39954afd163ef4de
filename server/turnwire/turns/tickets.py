"""An admitted request: what its caller is reading, or waiting for."""

import time
from typing import Self

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.caller import Caller
from turnwire.events.pending import Effect, SaveRequest, SetState
from turnwire.store.rows import TurnRow

INBOX = "inbox/"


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
    """It came after the pending input was asked for, so it does not wait for an answer."""
    cancelled: bool = False
    unsaved_changes: int = 0
    turn: TurnRow | None = None
    """Set when it is taken in."""
    first_seq: int = 0

    @classmethod
    def of_turn(cls, turn: TurnRow, first_seq: int = 0) -> Self:
        first_seq = first_seq or turn.first_seq
        return cls(turn.id, steers=first_seq != turn.first_seq, turn=turn, first_seq=first_seq)

    @classmethod
    def load(cls, stored: bytes) -> Self:
        return msgspec.msgpack.decode(stored, type=cls)

    def wait(self, request: v1.ChatRequest, *, busy: bool) -> None:
        interrupts = request.on_busy == v1.ON_BUSY_INTERRUPT
        self.request = request.SerializeToString()
        self.place = (not interrupts, time.time_ns())
        self.steers = busy and request.on_busy == v1.ON_BUSY_STEER
        self.declines = interrupts or not busy

    def take_in(self, turn: TurnRow, first_seq: int) -> list[Effect]:
        """Gives what must be committed with its USER_MESSAGE."""
        effects: list[Effect] = [SetState(INBOX + self.turn_id, None)] if self.request else []
        self.turn, self.turn_id, self.first_seq, self.request = turn, turn.id, first_seq, b""
        self.steers = first_seq != turn.first_seq
        return effects + self._request_row()

    def while_waiting(self) -> list[Effect]:
        stored = msgspec.msgpack.encode(msgspec.structs.replace(self, unsaved_changes=0))
        return [SetState(INBOX + self.turn_id, stored), *self._request_row()]

    def _request_row(self) -> list[Effect]:
        return [SaveRequest(self.key, self.fingerprint, self.turn_id, self.first_seq)] * bool(
            self.key
        )
