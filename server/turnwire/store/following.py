"""The logs that readers here are waiting on while another replica may be writing them."""

from turnwire.events.frames import Frame
from turnwire.store.log import SessionLog
from turnwire.store.peers import Peers

# A reader that is sending a frame is not waiting, so a log is kept for a while after its last wait.
_KEPT_SECONDS = 5.0


class Following:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._logs: dict[int, tuple[SessionLog, float]] = {}

    def add(self, log: SessionLog, now: float) -> None:
        if log.row.key not in self._logs:
            self._peers.follow_now()
        self._logs[log.row.key] = log, now

    def remove(self, log: SessionLog) -> None:
        self._logs.pop(log.row.key, None)

    def positions(self, now: float) -> dict[int, int]:
        self._logs = {
            key: (log, waited)
            for key, (log, waited) in self._logs.items()
            if log.waiters or log.watchers or now - waited < _KEPT_SECONDS
        }
        return {key: log.last_seq for key, (log, _) in self._logs.items()}

    def advance(self, session: int, head: tuple[int, int] | None, frame: Frame | None) -> None:
        if session in self._logs:
            log, _ = self._logs[session]
            if head is not None:
                log.catch_up(*head, frame)
            else:
                log.erased = True
                log.wake()
