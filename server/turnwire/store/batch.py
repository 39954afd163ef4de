"""One transaction's worth of writes, and the SQL that makes them."""

import sqlite3
from collections.abc import Iterable, Sequence

import msgspec
from zstandard import ZstdCompressor

from turnwire.events.frames import Frame, merge
from turnwire.events.pending import Effect, Remember, SetState
from turnwire.store.rows import Chunk, JournalEntry, SessionRow, TurnRow, now_us

ERASED_REQUESTS_KEPT_US = 24 * 3600 * 1_000_000

# Only one batch is written at a time.
_compress = ZstdCompressor(level=1, write_checksum=True).compress


class Batch:
    """Collects writes without touching the database, so that a failed commit can be repeated."""

    def __init__(self, journal_position: int) -> None:
        self.journal_position = journal_position
        self.entries: list[JournalEntry] = []
        self.drop_journal_before: int | None = None
        self.erased: list[int] = []
        self.size = 0
        self._sessions: list[SessionRow] = []
        self._turns: list[tuple[object, ...]] = []
        self._chunks: list[tuple[int, Frame, bytes]] = []
        self._copies: list[tuple[int, Chunk]] = []
        self._credentials: list[tuple[int, str]] = []
        self._states: dict[tuple[int, str], bytes | None] = {}
        self._requests: list[tuple[object, ...]] = []

    def save(self, session: SessionRow, *turns: TurnRow) -> None:
        self._sessions.append(msgspec.structs.replace(session))
        self._turns += map(msgspec.structs.astuple, turns)

    def pack(self, session: int, frames: Iterable[Frame], record: bytes, last_seq: int) -> None:
        """Stores as chunks all that a turn has written since it was last packed."""
        for frame in list(merge(frames)) or [Frame(last_seq + 1, last_seq, b"")]:
            self._chunks.append((session, frame, record))
            record = b""

    def copy(self, session: int, chunks: Sequence[Chunk]) -> None:
        self._copies += [(session, chunk) for chunk in chunks]
        self.size += sum(len(chunk.record or b"") + len(chunk.events or b"") for chunk in chunks)

    def apply(self, session: int, effects: list[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Remember):
                self._credentials += [(session, value) for value in effect.credentials]
            elif isinstance(effect, SetState):
                self._states[session, effect.name] = effect.value
                self.size += len(effect.value or b"")
            else:
                self._requests.append((*msgspec.structs.astuple(effect), session))

    def write(self, db: sqlite3.Connection) -> None:
        """Begins the transaction and makes the writes. The caller commits."""
        db.execute("BEGIN IMMEDIATE")
        if self.drop_journal_before is not None:
            db.execute("DELETE FROM journal WHERE position < ?", (self.drop_journal_before,))
        if self.entries:
            entries = msgspec.msgpack.encode(self.entries)
            db.execute("INSERT INTO journal VALUES (?, ?)", (self.journal_position, entries))
        if self._sessions:
            self._write_rows(db)
        if self._chunks or self._copies:
            self._write_chunks(db)
        if self._credentials:
            db.executemany("INSERT INTO credentials VALUES (?, ?)", self._credentials)
        if self._requests:
            db.executemany("INSERT OR REPLACE INTO requests VALUES (?, ?, ?, ?, ?)", self._requests)
        for (session, name), value in self._states.items():
            db.execute("DELETE FROM states WHERE session = ? AND name = ?", (session, name))
            if value is not None:
                db.execute("INSERT INTO states VALUES (?, ?, ?)", (session, name, value))
        for session in self.erased:
            _erase(db, session)

    def _write_rows(self, db: sqlite3.Connection) -> None:
        db.executemany(
            """INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key) DO UPDATE
               SET agent = ?4, labels = ?5, active_us = ?7, last_seq = ?8, record_from = ?9""",
            [
                (
                    *(row.key, row.owner, row.id, row.agent, msgspec.json.encode(row.labels)),
                    *(row.created_us, row.active_us, row.last_seq, row.record_from),
                )
                for row in self._sessions
            ],
        )
        labels = [
            (row.key, name, value, row.owner, row.active_us)
            for row in self._sessions
            for name, value in row.labels.items()
        ]
        if labels:
            db.executemany("INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?, ?)", labels)
        db.executemany(
            """INSERT INTO turns VALUES (?, ?, ?, ?, ?) ON CONFLICT (session, first_seq)
               DO UPDATE SET last_seq = ?4, content_bytes = ?5""",
            self._turns,
        )

    def _write_chunks(self, db: sqlite3.Connection) -> None:
        db.executemany(
            "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)",
            [
                (
                    *(session, frame.first_seq, frame.last_seq, self.journal_position),
                    _compress(record) if record else None,
                    _compress(frame.data) if frame.data else None,
                )
                for session, frame, record in self._chunks
            ]
            + [
                (session, chunk.first_seq, chunk.last_seq, 0, chunk.record, chunk.events)
                for session, chunk in self._copies
            ],
        )


def _erase(db: sqlite3.Connection, session: int) -> None:
    now = now_us()
    db.execute("DELETE FROM erased_requests WHERE expires_us <= ?", (now,))
    db.execute(
        """INSERT OR REPLACE INTO erased_requests
           SELECT request_key, ? FROM requests WHERE session = ?""",
        (now + ERASED_REQUESTS_KEPT_US, session),
    )
    for table in ("chunks", "credentials", "labels", "requests", "states", "turns"):
        db.execute(f"DELETE FROM {table} WHERE session = ?", (session,))
    db.execute("DELETE FROM sessions WHERE key = ?", (session,))
