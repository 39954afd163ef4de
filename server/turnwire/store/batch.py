"""One transaction's worth of writes."""

import threading
from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec
from zstandard import ZstdCompressor

from turnwire.events.frames import Frame, merge
from turnwire.events.pending import Effect, Remember, SaveRequest, SetState
from turnwire.store.rows import Chunk, Entry, SessionRow, TurnRow, now_us

ERASED_REQUESTS_KEPT_US = 24 * 3600 * 1_000_000
# A thread waits for the GIL after every call into C, so only larger batches are worked on in one.
INLINE_BYTES = 1024 * 1024


class _Compressor(threading.local):
    def __init__(self) -> None:
        self.compress = ZstdCompressor(level=1, write_checksum=True).compress


_compressor = _Compressor()


def compress(data: bytes) -> bytes | None:
    return _compressor.compress(data) if data else None


class Batch:
    """Collects writes without touching a database, so that a failed commit can be repeated."""

    def __init__(self) -> None:
        self.sessions: dict[int, SessionRow] = {}
        self.turns: list[tuple[object, ...]] = []
        self.entries: list[Entry] = []
        self.packed: set[int] = set()
        """The sessions whose earlier entries are now in chunks."""
        self.credentials: list[tuple[int, str]] = []
        self.states: dict[tuple[int, str], bytes | None] = {}
        self.requests: dict[bytes, tuple[int, SaveRequest]] = {}
        self.erased: list[int] = []
        self.erased_requests: list[tuple[bytes, int]] = []
        self.released: list[tuple[str, str, int, bool]] = []
        """Owner, session id, the hold's token, and whether work is left for another replica."""
        self.size = 0
        self._uncompressed: list[tuple[int, Frame, bytes]] = []
        self._copies: list[tuple[int, Chunk]] = []

    def save(self, session: SessionRow, *turns: TurnRow) -> None:
        self.sessions[session.key] = msgspec.structs.replace(session)
        self.turns += map(msgspec.structs.astuple, turns)

    def pack(self, entries: Sequence[Entry]) -> None:
        """Stores as chunks all that one turn has written since it was last packed."""
        session = entries[0].session
        record = b"".join([entry.record for entry in entries])
        self.packed.add(session)
        frames = [entry.frame for entry in entries if entry.frame.data] or [entries[-1].frame]
        for frame in merge(frames):
            self._uncompressed.append((session, frame, record))
            record = b""

    def copy(self, session: int, chunks: Sequence[Chunk]) -> None:
        self._copies += [(session, chunk) for chunk in chunks]
        self.size += sum(len(chunk.record or b"") + len(chunk.events or b"") for chunk in chunks)

    def apply(self, session: int, effects: Iterable[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Remember):
                self.credentials += [(session, value) for value in effect.credentials]
            elif isinstance(effect, SetState):
                self.states[session, effect.name] = effect.value
                self.size += len(effect.value or b"")
            else:
                self.requests[effect.key] = session, effect

    @cached_property
    def chunks(self) -> list[tuple[int, Chunk]]:
        """Read it only once the batch is complete."""
        return self._copies + [
            (
                session,
                Chunk(frame.first_seq, frame.last_seq, compress(record), compress(frame.data)),
            )
            for session, frame, record in self._uncompressed
        ]

    def chunk_rows(self) -> list[tuple[object, ...]]:
        return [(session, *msgspec.structs.astuple(chunk)) for session, chunk in self.chunks]

    def request_rows(self) -> list[tuple[object, ...]]:
        return [
            (*msgspec.structs.astuple(saved), session) for session, saved in self.requests.values()
        ]

    @staticmethod
    def erasure_times() -> tuple[int, int]:
        """Now, and when the request ids of a session that is erased now may be forgotten."""
        now = now_us()
        return now, now + ERASED_REQUESTS_KEPT_US
