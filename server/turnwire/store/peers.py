"""What a store that replicas share does besides storing."""

from abc import ABC, abstractmethod
from typing import Protocol

from turnwire.events.frames import Frame


class PeerEvents(Protocol):
    """How a replica hears from the database."""

    def fenced(self) -> None:
        """Its lease is gone, and all its holds with it."""

    def reachable(self, failure: str | None) -> None: ...

    def orphaned(self) -> None:
        """There may be orphans."""

    def mail(self, sender: int, body: bytes) -> None: ...

    def followed(self) -> dict[int, int]:
        """The last `seq` known of each session that readers here wait on and others may write."""

    def advanced(self, session: int, head: tuple[int, int] | None, frame: Frame | None) -> None:
        """A followed session's `active_us` and last `seq`, or None if it is gone."""


class Peers(ABC):
    @abstractmethod
    def listen(self, events: PeerEvents) -> None: ...

    @abstractmethod
    async def acquire(self, owner: str, name: str) -> int:
        """Makes this replica a session's one writer, and gives the hold's token.

        Raises `HeldElsewhereError` if another one is.
        """

    @abstractmethod
    async def send(self, replica: int, body: bytes) -> None:
        """Mail can be lost, and is never delivered twice."""

    @abstractmethod
    def follow_now(self) -> None:
        """Says that `followed` has grown."""

    @property
    @abstractmethod
    def others(self) -> int:
        """How many other replicas there were a moment ago."""
