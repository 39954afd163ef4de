"""Refuses new turns while the server cannot keep up with those that it has."""

import time
from collections import OrderedDict

from turnwire import v1
from turnwire.limits import Limits
from turnwire.turns.refusals import Refusal

# Lag must have lasted this long, so that a burst is served and not refused.
_PATIENCE_SECONDS = 2.0
# One long stall, such as a paused machine, is not overload.
_MOST_FROM_ONE_SAMPLE = _PATIENCE_SECONDS / 5


class Overload:
    def __init__(self, limits: Limits) -> None:
        self.refusing = False
        self.arrivals = 0
        self.start_wait = 0.0
        """How long a new call last had to wait to be seen."""
        self.waiting_since: float | None = None
        """When the call that will give the next `start_wait` was made."""
        self._limits = limits
        self._late_seconds = 0.0
        self._recent_requests: OrderedDict[tuple[str, str], None] = OrderedDict()

    def note_lag(self, lag: float, period: float) -> None:
        """Takes how late a timer was that had been set for `period`."""
        late = 0 < self._limits.max_loop_lag < lag or self._starts_are_late()
        # It runs down slowly, so lag that comes straight back is met at once.
        change = min(lag + period, _MOST_FROM_ONE_SAMPLE) if late else -period
        self._late_seconds = min(max(self._late_seconds + change, 0), 2 * _PATIENCE_SECONDS)
        self.refusing = late and self._late_seconds >= _PATIENCE_SECONDS

    def check(self, owner: str, request: v1.ChatRequest) -> None:
        """A caller that attaches again is let through: its turn is running anyway."""
        self.arrivals += 1
        recent, key = self._recent_requests, (owner, request.request_id[:128])
        if request.after_seq or key in recent:
            return
        if self.refusing:
            raise Refusal(v1.ERROR_REASON_OVERLOADED, "the server is too busy to start a turn")
        if request.request_id:
            recent[key] = None
            if len(recent) > self._limits.max_running_turns:
                recent.popitem(last=False)

    def _starts_are_late(self) -> bool:
        limit, wait = self._limits.max_start_wait, self.start_wait
        if self._late_seconds >= _PATIENCE_SECONDS:
            # The overload is real, so the queue is kept short: refusals stand in it too.
            limit /= 4
            if self.waiting_since is not None:
                wait = max(wait, time.monotonic() - self.waiting_since)
        return 0 < limit < wait
