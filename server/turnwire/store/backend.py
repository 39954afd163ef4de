"""What a database must do to be a store. Each method raises `StoreError` if it cannot."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from turnwire.events.frames import Frame
from turnwire.events.pending import SaveRequest
from turnwire.store.batch import Batch
from turnwire.store.rows import Chunk, SessionRow, TurnRow


class Backend(ABC):
    @abstractmethod
    async def aclose(self) -> None: ...

    @abstractmethod
    async def commit(self, batch: Batch) -> None:
        """Stores a batch durably, whole or not at all. A batch that failed is given again."""

    def must_pack(self, *, erasing: bool) -> list[int]:
        """The sessions whose entries the next batch must move to chunks."""
        return []

    @abstractmethod
    async def new_session_key(self) -> int: ...

    @abstractmethod
    async def orphans(self) -> list[tuple[str, str]]:
        """Owners and ids of sessions that may have work left, which no server is doing."""

    @abstractmethod
    async def session(self, owner: str, session_id: str) -> tuple[SessionRow, int] | None:
        """A session and its last `seq`."""

    @abstractmethod
    async def private(self, session: int) -> tuple[dict[str, bytes], list[str]]:
        """A session's states and credentials."""

    @abstractmethod
    async def turn(self, session: int, turn_id: str) -> TurnRow | None: ...

    @abstractmethod
    async def open_turn(self, session: int) -> TurnRow | None: ...

    @abstractmethod
    async def request(self, request_key: bytes) -> tuple[str, SaveRequest] | None:
        """The id of a request's session, and what became of the request."""

    @abstractmethod
    async def knows_request(self, request_key: bytes) -> bool:
        """Also true if its session was erased within the last day."""

    @abstractmethod
    async def frame_after(self, session: int, after_seq: int, last_seq: int) -> Frame | None:
        """One frame of stored events that holds `after_seq + 1`, and need not pass `last_seq`."""

    @abstractmethod
    async def chunks(self, session: int, last_seq: int) -> list[Chunk]: ...

    @abstractmethod
    async def record(self, session: int, from_seq: int, last_seq: int) -> bytes:
        """The private record in a session's chunks that end between two events, inclusive."""

    @abstractmethod
    async def turns(
        self, session: int, beyond_seq: int, newest_first: bool, limit: int
    ) -> list[TurnRow]:
        """A session's turns that began after `beyond_seq`, or before it if `newest_first`."""

    @abstractmethod
    async def sessions(
        self, owner: str, labels: Mapping[str, str], before: Sequence[int], limit: int
    ) -> list[SessionRow]:
        """Sessions, last active first, from the one after the given `active_us` and `key`."""

    @abstractmethod
    async def idle_sessions(self, before_us: int, after_key: int, limit: int) -> list[SessionRow]:
        """Any owner's sessions that were last active before a time, by key."""
