"""Every read of the store.

Lookups by key run on the event loop: they take microseconds, and let a request be admitted with
no await between its checks. Reads that grow with the data run in a thread.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

import msgspec
from zstandard import ZstdDecompressor, ZstdError

from turnwire.events.frames import Frame, merge
from turnwire.events.pending import SaveRequest
from turnwire.store.database import Database
from turnwire.store.rows import Chunk, JournalEntry, SessionRow, StoreError, TurnRow, now_us

T = TypeVar("T")

_labels = msgspec.json.Decoder(dict[str, str]).decode


def _session(row: Sequence[Any]) -> SessionRow:
    session = SessionRow(*row)
    session.labels = _labels(row[4])
    return session


class Queries:
    def __init__(self, database: Database) -> None:
        self._on_loop = database.loop_reader
        self._in_thread = database.thread_reader
        self._thread = ThreadPoolExecutor(1, "turnwire-read")
        self._zstd = ZstdDecompressor()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def last_session_key(self) -> int:
        return int(self._lookup("SELECT coalesce(max(key), 0) FROM sessions")[0][0])

    def session(self, owner: str, session_id: str) -> SessionRow | None:
        rows = self._lookup("SELECT * FROM sessions WHERE owner = ? AND id = ?", owner, session_id)
        return _session(rows[0]) if rows else None

    def turn(self, session: int, turn_id: str) -> TurnRow | None:
        rows = self._lookup("SELECT * FROM turns WHERE session = ? AND id = ?", session, turn_id)
        return TurnRow(*rows[0]) if rows else None

    def request(self, request_key: bytes) -> tuple[str, SaveRequest] | None:
        """The id of a request's session, and what became of the request."""
        rows = self._lookup(
            """SELECT id, request_key, fingerprint, turn_id, first_seq
               FROM requests JOIN sessions ON key = session WHERE request_key = ?""",
            request_key,
        )
        return (rows[0][0], SaveRequest(*rows[0][1:])) if rows else None

    def state(self, session: int, name: str) -> bytes | None:
        query = "SELECT value FROM states WHERE session = ? AND name = ?"
        return next((value for (value,) in self._lookup(query, session, name)), None)

    def states(self, prefix: str) -> list[tuple[str, str, bytes]]:
        """The owner, the session id and the value of each state whose name begins so."""
        return self._lookup(
            """SELECT owner, id, value FROM states JOIN sessions ON key = session
               WHERE name >= ?1 AND name < ?1 || '~'""",
            prefix,
        )

    def request_was_erased(self, request_key: bytes) -> bool:
        query = "SELECT 1 FROM erased_requests WHERE request_key = ? AND expires_us > ?"
        return bool(self._lookup(query, request_key, now_us()))

    def credentials(self, session: int) -> list[str]:
        rows = self._lookup("SELECT value FROM credentials WHERE session = ?", session)
        return [value for (value,) in rows]

    def last_packed(self, session: int) -> tuple[int, int]:
        """The `last_seq` and the journal position of a session's newest chunk, or zeros."""
        rows = self._lookup(
            """SELECT last_seq, journal_position FROM chunks WHERE session = ?
               ORDER BY last_seq DESC, rowid DESC LIMIT 1""",
            session,
        )
        return rows[0] if rows else (0, 0)

    def open_turns(self) -> list[tuple[SessionRow, TurnRow]]:
        rows = self._lookup(
            """SELECT sessions.*, turns.* FROM turns INDEXED BY open_turns
               JOIN sessions ON key = session WHERE turns.last_seq IS NULL"""
        )
        return [(_session(row[:9]), TurnRow(*row[9:])) for row in rows]

    def journal(self) -> Iterator[tuple[int, JournalEntry]]:
        decoder = msgspec.msgpack.Decoder(list[JournalEntry])
        for position, entries in self._lookup("SELECT * FROM journal ORDER BY position"):
            for entry in decoder.decode(entries):
                yield position, entry

    async def frame_after(self, session: int, after_seq: int, last_seq: int) -> Frame | None:
        """One frame of packed events, beginning with the chunk that holds `after_seq + 1`."""

        def chunks(rows: sqlite3.Cursor) -> Iterator[Frame]:
            for first, last, events in rows:
                yield Frame(first, last, self._zstd.decompress(events))
                if last >= last_seq:
                    return

        def read(db: sqlite3.Connection) -> Frame | None:
            query = """SELECT first_seq, last_seq, events FROM chunks
                       WHERE session = ? AND last_seq > ? AND events NOT NULL ORDER BY last_seq"""
            with closing(db.execute(query, (session, after_seq))) as rows:
                return next(merge(chunks(rows)), None)

        return await self._read(read)

    async def chunks(self, session: int, last_seq: int) -> list[Chunk]:
        query = """SELECT first_seq, last_seq, record, events FROM chunks
                   WHERE session = ? AND last_seq <= ? ORDER BY last_seq, rowid"""
        rows = await self._read(lambda db: db.execute(query, (session, last_seq)).fetchall())
        return [Chunk(*row) for row in rows]

    async def record(self, session: int, from_seq: int, last_seq: int) -> bytes:
        """The private record in a session's chunks that end between two events, inclusive."""

        def read(db: sqlite3.Connection) -> bytes:
            # One row, because fetching each further one would wait for the GIL again.
            [(packed,)] = db.execute(
                """SELECT CAST(group_concat(record, '') AS BLOB) FROM (
                       SELECT record FROM chunks WHERE session = ? AND last_seq BETWEEN ? AND ?
                       ORDER BY last_seq, rowid)""",
                (session, from_seq, last_seq),
            )
            return self._zstd.decompressobj(read_across_frames=True).decompress(packed or b"")

        return await self._read(read)

    async def turns(
        self, session: int, beyond_seq: int, newest_first: bool, limit: int
    ) -> list[TurnRow]:
        """A session's turns, from the one after the turn that began at `beyond_seq`."""
        query = (
            "SELECT * FROM turns WHERE session = ? AND first_seq < ? ORDER BY first_seq DESC"
            if newest_first
            else "SELECT * FROM turns WHERE session = ? AND first_seq > ? ORDER BY first_seq"
        )
        values = (session, beyond_seq, limit)
        rows = await self._read(lambda db: db.execute(f"{query} LIMIT ?", values).fetchall())
        return [TurnRow(*row) for row in rows]

    async def sessions(
        self, owner: str, labels: Mapping[str, str], before: Sequence[int] | None, limit: int
    ) -> list[SessionRow]:
        """Sessions, last active first, from the one after the given `active_us` and `key`."""
        start = before or (2**63 - 1, 0)

        def matches(db: sqlite3.Connection, label: tuple[str, str]) -> int:
            [(count,)] = db.execute(
                """SELECT count(*) FROM (SELECT 1 FROM labels
                   WHERE owner = ? AND name = ? AND value = ? LIMIT 5000)""",
                (owner, *label),
            )
            return int(count)

        def read(db: sqlite3.Connection) -> list[Any]:
            if not labels:
                return db.execute(
                    """SELECT * FROM sessions WHERE owner = ? AND (active_us, key) < (?, ?)
                       ORDER BY active_us DESC, key DESC LIMIT ?""",
                    (owner, *start, limit),
                ).fetchall()
            wanted = list(labels.items())
            if len(wanted) > 1:
                # The index is walked for the rarest label, and the others are looked up.
                wanted.sort(key=lambda label: matches(db, label))
            also = (
                "AND EXISTS (SELECT 1 FROM labels WHERE session = key AND name = ? AND value = ?)"
            )
            return db.execute(
                f"""SELECT sessions.* FROM labels AS rarest CROSS JOIN sessions ON key = session
                    WHERE rarest.owner = ? AND (rarest.active_us, session) < (?, ?)
                    AND name = ? AND value = ? {also * (len(wanted) - 1)}
                    ORDER BY rarest.active_us DESC, session DESC LIMIT ?""",
                (owner, *start, *(part for label in wanted for part in label), limit),
            ).fetchall()

        return [_session(row) for row in await self._read(read)]

    def _lookup(self, query: str, *values: object) -> list[Any]:
        try:
            return self._on_loop.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error

    async def _read(self, read: Callable[[sqlite3.Connection], T]) -> T:
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._thread, read, self._in_thread)
        except (sqlite3.Error, ZstdError) as error:
            raise StoreError(str(error)) from error
