"""Every read of a SQLite store.

Lookups by key run on the event loop, where they take microseconds. Reads that grow with the data
run in a thread.
"""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import msgspec
from zstandard import ZstdDecompressor

from turnwire.events.frames import Frame, merge
from turnwire.events.pending import PAUSE, SaveRequest
from turnwire.store.backend import Backend
from turnwire.store.errors import StoreError
from turnwire.store.rows import Chunk, SessionRow, TurnRow, decompress, digest, now_us
from turnwire.store.sqlite.database import Database
from turnwire.store.sqlite.sealing import Seal
from turnwire.store.sqlite.worker import Worker

T = TypeVar("T")

_SESSION = "SELECT secret, details FROM sessions JOIN secrets ON secrets.session = key"
_REQUEST = "request_key, fingerprint, turn_id, first_seq"
_decode_session = msgspec.msgpack.Decoder(SessionRow).decode


def _session(secret: bytes, details: bytes) -> SessionRow:
    return _decode_session(Seal(secret).open(details))


class SqliteReads(Backend):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._reading = Worker("turnwire-read")
        self._zstd_in_thread = ZstdDecompressor()
        self._unsaved_secrets: dict[int, bytes] = {}
        self._seal = lru_cache(maxsize=2048)(self._load_seal)

    async def orphans(self) -> list[tuple[str, str]]:
        rows = self._lookup(
            f"""{_SESSION} WHERE key IN (
                SELECT session FROM turns INDEXED BY open_turns WHERE last_seq IS NULL
                UNION SELECT session FROM states WHERE name != ?)""",
            PAUSE,
        )
        return [(session.owner, session.id) for session in (_session(*row) for row in rows)]

    async def session(self, owner: str, session_id: str) -> tuple[SessionRow, int] | None:
        rows = self._lookup(
            """SELECT key, details, (SELECT max(last_seq) FROM chunks WHERE session = key)
               FROM sessions WHERE name = ?""",
            digest(owner, session_id),
        )
        for key, details, last_seq in rows:
            return _decode_session(self._seal(key).open(details)), last_seq
        return None

    async def private(self, session: int) -> tuple[dict[str, bytes], list[str]]:
        rows = self._lookup(
            """SELECT name, value FROM states WHERE session = ?1
               UNION ALL SELECT NULL, value FROM credentials WHERE session = ?1""",
            session,
        )
        values = [(name, self._seal(session).open(value)) for name, value in rows]
        states = {name: value for name, value in values if name}
        return states, [value.decode() for name, value in values if not name]

    async def turn(self, session: int, turn_id: str) -> TurnRow | None:
        rows = self._lookup("SELECT * FROM turns WHERE session = ? AND id = ?", session, turn_id)
        return TurnRow(*rows[0]) if rows else None

    async def open_turn(self, session: int) -> TurnRow | None:
        query = "SELECT * FROM turns INDEXED BY open_turns WHERE session = ? AND last_seq IS NULL"
        return next((TurnRow(*row) for row in self._lookup(query, session)), None)

    async def request(self, request_key: bytes) -> tuple[str, SaveRequest] | None:
        rows = self._lookup(
            f"""SELECT key, details, {_REQUEST} FROM requests JOIN sessions ON key = session
                WHERE request_key = ?""",
            request_key,
        )
        for key, details, *saved in rows:
            return _decode_session(self._seal(key).open(details)).id, SaveRequest(*saved)
        return None

    async def requests(self, session: int) -> list[SaveRequest]:
        rows = self._lookup(f"SELECT {_REQUEST} FROM requests WHERE session = ?", session)
        return [SaveRequest(*row) for row in rows]

    async def knows_request(self, request_key: bytes) -> bool:
        query = """SELECT 1 FROM requests WHERE request_key = ?1 UNION ALL
                   SELECT 1 FROM erased_requests WHERE request_key = ?1 AND expires_us > ?2"""
        return bool(self._lookup(query, request_key, now_us()))

    async def erased_requests(self) -> list[tuple[bytes, int]]:
        return self._lookup("SELECT * FROM erased_requests")

    async def frame_after(self, session: int, after_seq: int, last_seq: int) -> Frame | None:
        seal = self._seal(session)

        def frames(rows: sqlite3.Cursor) -> Iterator[Frame]:
            for first, last, events in rows:
                yield Frame(first, last, self._zstd_in_thread.decompress(seal.open(events)))
                if last >= last_seq:
                    return

        def read(db: sqlite3.Connection) -> Frame | None:
            query = """SELECT first_seq, last_seq, events FROM chunks
                       WHERE session = ? AND last_seq > ? AND events NOT NULL ORDER BY last_seq"""
            with closing(db.execute(query, (session, after_seq))) as rows:
                return next(merge(frames(rows)), None)

        return await self._in_thread(read)

    async def chunks(self, session: int, last_seq: int) -> list[Chunk]:
        unseal = self._seal(session).open
        query = """SELECT first_seq, last_seq, record, events FROM chunks
                   WHERE session = ? AND last_seq <= ? ORDER BY last_seq, rowid"""
        return await self._in_thread(
            lambda db: [
                Chunk(first, last, record and unseal(record), events and unseal(events))
                for first, last, record, events in db.execute(query, (session, last_seq))
            ]
        )

    async def record(self, session: int, from_seq: int, last_seq: int) -> bytes:
        unseal = self._seal(session).open
        # One row, because fetching each further one would wait for the GIL again.
        [(sealed, sizes)] = await self._fetch(
            """SELECT CAST(group_concat(record, '') AS BLOB), group_concat(length(record)) FROM (
                   SELECT record FROM chunks WHERE session = ? AND last_seq BETWEEN ? AND ?
                   ORDER BY last_seq, rowid)""",
            *(session, from_seq, last_seq),
        )
        ends = accumulate(map(int, sizes.split(",") if sizes else ()), initial=0)
        return decompress(b"".join([unseal(sealed[start:end]) for start, end in pairwise(ends)]))

    async def turns(
        self, session: int, beyond_seq: int, newest_first: bool, limit: int
    ) -> list[TurnRow]:
        beyond, order = ("<", "DESC") if newest_first else (">", "ASC")
        rows = await self._fetch(
            f"""SELECT * FROM turns WHERE session = ? AND first_seq {beyond} ?
                ORDER BY first_seq {order} LIMIT ?""",
            *(session, beyond_seq, limit),
        )
        return [TurnRow(*row) for row in rows]

    async def sessions(
        self, owner: str, labels: Mapping[str, str], before: Sequence[int], limit: int
    ) -> list[SessionRow]:
        if not labels:
            rows = await self._fetch(
                f"""{_SESSION} WHERE owner = ? AND (active_us, key) < (?, ?)
                    ORDER BY active_us DESC, key DESC LIMIT ?""",
                *(owner, *before, limit),
            )
            return [_session(*row) for row in rows]
        wanted = [digest(owner, *label) for label in labels.items()]
        if len(wanted) > 1:
            # The index is walked for the rarest label, and the others are looked up.
            count = "SELECT count(*) FROM (SELECT 1 FROM labels WHERE label = ? LIMIT 5000)"
            wanted.sort(
                key={label: await self._fetch(count, label) for label in wanted}.__getitem__
            )
        also = "AND EXISTS (SELECT 1 FROM labels WHERE session = key AND +label = ?)"
        rows = await self._fetch(
            f"""SELECT secret, details FROM labels AS rarest
                CROSS JOIN sessions ON key = rarest.session JOIN secrets ON secrets.session = key
                WHERE (rarest.active_us, rarest.session) < (?, ?)
                AND label = ? {also * (len(wanted) - 1)}
                ORDER BY rarest.active_us DESC, rarest.session DESC LIMIT ?""",
            *(*before, *wanted, limit),
        )
        return [_session(*row) for row in rows]

    async def idle_sessions(self, before_us: int, after_key: int, limit: int) -> list[SessionRow]:
        query = f"{_SESSION} WHERE key > ? AND active_us < ? ORDER BY key LIMIT ?"
        return [_session(*row) for row in await self._fetch(query, after_key, before_us, limit)]

    def _load_seal(self, session: int) -> Seal:
        query = "SELECT secret FROM secrets WHERE session = ?"
        return Seal(self._unsaved_secrets.get(session) or self._lookup(query, session)[0][0])

    def _lookup(self, query: str, *values: object) -> list[Any]:
        try:
            return self._database.loop_reader.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error

    async def _fetch(self, query: str, *values: object) -> list[Any]:
        return await self._in_thread(lambda db: db.execute(query, values).fetchall())

    async def _in_thread(self, read: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return await self._reading.run(partial(read, self._database.thread_reader))
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error
