"""Decides when commits are due, by how busy the server is.

Committing and sending a frame cost far more than adding a token to one. So while frames come fast
or the event loop is nearly full, events wait a little longer, which puts more in each frame.
"""

import time

_SHORTEST_GAP = 0.007
_LONGEST_WAIT = 0.072
_LAZY_WAIT = 0.045
_FRAMES_PER_SECOND = 6000
_FULL_LOOP = 0.8
# A burst should not move the wait much.
_GAIN = 0.2
# What is urgent waits for nothing, unless so much is that it must share the groups' commits.
_URGENT_GAP = 0.005
_URGENT_BURST = 20


class Cadence:
    """Times are the event loop's."""

    def __init__(self) -> None:
        self.wait = 0.0
        """How long a turn's events are left to gather before they join a group."""
        self.next_group = 0.0
        self.next_urgent = 0.0
        """When there may be a commit between two groups."""
        self.next_lazy = 0.0
        """When a group takes all the lazy deltas."""
        self._for_frames = self._for_loop = self._last_group = 0.0
        self._last_cpu = time.thread_time()

    def group_began(self, now: float, frames: int, running_turns: int) -> None:
        cpu, elapsed = time.thread_time(), now - self._last_group
        self._for_frames = _steered(self._for_frames, frames / _FRAMES_PER_SECOND - elapsed)
        self._for_loop = _steered(self._for_loop, (cpu - self._last_cpu) / _FULL_LOOP - elapsed)
        self._last_group, self._last_cpu = now, cpu
        self.wait = max(self._for_frames, self._for_loop)
        # A full loop with few frames has small groups, which can as well be fewer.
        self.next_group = now + max(_SHORTEST_GAP, (self._for_loop - self._for_frames) / 5)
        # A turn that runs alone has nobody to share a commit with.
        if self.wait > _SHORTEST_GAP and running_turns > 1:
            self.next_urgent = max(self.next_urgent, self.next_group)

    def lazy_began(self, now: float) -> None:
        self.next_lazy = now + max(_LAZY_WAIT, self.wait)

    def urgent_began(self, now: float) -> None:
        self.next_urgent = max(self.next_urgent, now - _URGENT_BURST * _URGENT_GAP) + _URGENT_GAP


def _steered(wait: float, excess: float) -> float:
    return min(max(wait + excess * _GAIN, 0), _LONGEST_WAIT)
