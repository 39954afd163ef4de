"""Each authenticated caller's share of calls and streams."""

import time
from collections import Counter

from turnwire import v1
from turnwire.caller import LOCAL
from turnwire.limits import Limits
from turnwire.turns.refusals import Refusal

_BURST_SECONDS = 2.0
_SWEEP_SECONDS = 10.0


class Quotas:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._streams: Counter[str] = Counter()
        # When each caller's calls so far will have been paid for, at the rate that it is allowed.
        self._paid_until: dict[str, float] = {}
        self._next_sweep = 0.0

    def count_call(self, owner: str) -> None:
        if owner == LOCAL:
            return
        now, limit = time.monotonic(), self._limits.max_calls_per_second
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self._paid_until = {name: end for name, end in self._paid_until.items() if end > now}
        paid_until = max(self._paid_until.get(owner, now), now)
        if paid_until - now >= _BURST_SECONDS:
            message = f"the caller may make {limit} calls a second"
            raise Refusal(v1.ERROR_REASON_RATE_LIMITED, message, limit=limit)
        self._paid_until[owner] = paid_until + 1 / limit

    def open_stream(self, owner: str) -> None:
        limit = self._limits.max_streams_per_caller
        if owner != LOCAL and self._streams[owner] >= limit:
            message = f"the caller has its limit of {limit} streams open"
            raise Refusal(v1.ERROR_REASON_TOO_MANY_STREAMS, message, limit=limit)
        self._streams[owner] += 1

    def close_stream(self, owner: str) -> None:
        self._streams[owner] -= 1
        if not self._streams[owner]:
            del self._streams[owner]
