"""Reads and commits on PostgreSQL."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

import msgspec

from turnwire.errors import SetupError
from turnwire.events.frames import Frame, merge
from turnwire.events.pending import SaveRequest
from turnwire.store.backend import Backend
from turnwire.store.batch import INLINE_BYTES, Batch
from turnwire.store.errors import FencedError, StoreError
from turnwire.store.postgres.connections import Connector, Pool
from turnwire.store.postgres.replica import Replica
from turnwire.store.rows import Chunk, SessionRow, TurnRow, decompress, digest, now_us

_READ_CONNECTIONS = 8
_KEYS_AT_ONCE = 64

_STORE_BATCH = f"SELECT turnwire.store_batch({', '.join(f'${n}' for n in range(1, 18))})"
# One statement, so that events are not missed while they move from tails to a chunk.
_EVENTS = """
    SELECT first_seq, last_seq, events, packed FROM (
        SELECT *, sum(length(events)) OVER (ORDER BY last_seq) - length(events) AS before FROM (
            (SELECT first_seq, last_seq, events, true AS packed FROM turnwire.chunks
             WHERE session = $1 AND last_seq > $2 AND events IS NOT NULL
             ORDER BY last_seq LIMIT 500)
            UNION ALL
            SELECT first_seq, last_seq, events, false FROM turnwire.tails
            WHERE session = $1 AND last_seq > $2 AND events <> ''
            ORDER BY last_seq LIMIT 500) AS pieces
        WHERE first_seq <= $3) AS measured
    WHERE before < 100000 ORDER BY last_seq"""

_decode_labels = msgspec.json.Decoder(dict[str, str]).decode


def _session(row: Sequence[Any]) -> SessionRow:
    session = SessionRow(*row[:8])
    session.labels = _decode_labels(row[4])
    return session


class PostgresBackend(Backend):
    def __init__(self, reads: Pool, commits: Pool, replica: Replica) -> None:
        self.replica = replica
        self._reads = reads
        self._commits = commits
        self._keys: list[int] = []
        self._batch: Batch | None = None
        self._batch_number = self._batch_replica = 0

    @classmethod
    async def open(cls, url: str, lease_seconds: float) -> Self:
        connector = Connector(url)
        try:
            with ExitStack() as on_failure:
                await connector.migrate()
                reads = await connector.pool(_READ_CONNECTIONS)
                on_failure.callback(reads.close)
                commits = await connector.pool(1)
                on_failure.callback(commits.close)
                replica = Replica(connector, reads, lease_seconds)
                await replica.join()
                on_failure.pop_all()
        except StoreError as error:
            raise SetupError(f"cannot open the store in PostgreSQL: {error}") from None
        return cls(reads, commits, replica)

    async def aclose(self) -> None:
        await self.replica.leave()
        self._reads.close()
        self._commits.close()

    async def commit(self, batch: Batch) -> None:
        if batch is not self._batch:
            # A repeat keeps its number and its replica, so it is stored once at most.
            self._batch, self._batch_replica = batch, self.replica.id
            self._batch_number += 1
        me, number, lease = self._batch_replica, self._batch_number, self.replica.lease
        rows = await asyncio.to_thread(_rows, batch) if batch.size > INLINE_BYTES else _rows(batch)
        while True:
            sent = time.monotonic()
            [(stored,)] = await self._commits.fetch(_STORE_BATCH, me, number, lease, *rows)
            if not stored:
                self.replica.lost_lease(me)
                raise FencedError
            # A reply that waited while this process was frozen proves no lease, so it asks again.
            if time.monotonic() - sent < lease.total_seconds() / 2:
                self._batch = None
                return
            rows = _rows(Batch())

    async def new_session_key(self) -> int:
        while not self._keys:
            query = "SELECT nextval('turnwire.session_keys') FROM generate_series(1, $1)"
            self._keys += [key for (key,) in await self._reads.fetch(query, _KEYS_AT_ONCE)]
        return self._keys.pop(0)

    async def orphans(self) -> list[tuple[str, str]]:
        query = "SELECT owner, name FROM turnwire.holds WHERE replica IS NULL ORDER BY random()"
        return [(owner, name) for owner, name in await self._reads.fetch(query)]

    async def session(self, owner: str, session_id: str) -> tuple[SessionRow, int] | None:
        query = (
            "SELECT *, turnwire.last_seq(key) FROM turnwire.sessions WHERE owner = $1 AND id = $2"
        )
        rows = await self._reads.fetch(query, owner, session_id)
        return (_session(rows[0]), rows[0][8]) if rows else None

    async def private(self, session: int) -> tuple[dict[str, bytes], list[str]]:
        rows = await self._reads.fetch(
            """SELECT name, value FROM turnwire.states WHERE session = $1
               UNION ALL SELECT NULL, value FROM turnwire.credentials WHERE session = $1""",
            session,
        )
        states = {name: value for name, value in rows if name}
        return states, [value.decode() for name, value in rows if not name]

    async def turn(self, session: int, turn_id: str) -> TurnRow | None:
        query = "SELECT * FROM turnwire.turns WHERE session = $1 AND id = $2"
        return next(
            (TurnRow(*row) for row in await self._reads.fetch(query, session, turn_id)), None
        )

    async def open_turn(self, session: int) -> TurnRow | None:
        newest = await self.turns(session, 2**32, True, 1)
        return next((turn for turn in newest if turn.last_seq is None), None)

    async def request(self, request_key: bytes) -> tuple[str, SaveRequest] | None:
        rows = await self._reads.fetch(
            """SELECT id, request_key, fingerprint, turn_id, first_seq
               FROM turnwire.requests JOIN turnwire.sessions ON key = session
               WHERE request_key = $1""",
            request_key,
        )
        return (rows[0][0], SaveRequest(*rows[0][1:])) if rows else None

    async def knows_request(self, request_key: bytes) -> bool:
        query = """SELECT FROM turnwire.requests WHERE request_key = $1 UNION ALL
                   SELECT FROM turnwire.erased_requests
                   WHERE request_key = $1 AND expires_us > $2"""
        return bool(await self._reads.fetch(query, request_key, now_us()))

    async def frame_after(self, session: int, after_seq: int, last_seq: int) -> Frame | None:
        rows = await self._reads.fetch(_EVENTS, session, after_seq, last_seq)
        frames = (
            Frame(first, last, decompress(events) if packed else events)
            for first, last, events, packed in rows
        )
        return next(merge(frames), None)

    async def chunks(self, session: int, last_seq: int) -> list[Chunk]:
        query = """SELECT first_seq, last_seq, record, events FROM turnwire.chunks
                   WHERE session = $1 AND last_seq <= $2 ORDER BY last_seq, position"""
        return [Chunk(*row) for row in await self._reads.fetch(query, session, last_seq)]

    async def record(self, session: int, from_seq: int, last_seq: int) -> bytes:
        [(packed,)] = await self._reads.fetch(
            """SELECT string_agg(record, '' ORDER BY last_seq, position) FROM turnwire.chunks
               WHERE session = $1 AND last_seq BETWEEN $2 AND $3""",
            *(session, from_seq, last_seq),
        )
        return decompress(packed or b"")

    async def turns(
        self, session: int, beyond_seq: int, newest_first: bool, limit: int
    ) -> list[TurnRow]:
        beyond, order = ("<", "DESC") if newest_first else (">", "ASC")
        rows = await self._reads.fetch(
            f"""SELECT * FROM turnwire.turns WHERE session = $1 AND first_seq {beyond} $2
                ORDER BY first_seq {order} LIMIT $3""",
            *(session, beyond_seq, limit),
        )
        return [TurnRow(*row) for row in rows]

    async def sessions(
        self, owner: str, labels: Mapping[str, str], before: Sequence[int], limit: int
    ) -> list[SessionRow]:
        if not labels:
            rows = await self._reads.fetch(
                """SELECT * FROM turnwire.sessions WHERE owner = $1 AND (active_us, key) < ($2, $3)
                   ORDER BY active_us DESC, key DESC LIMIT $4""",
                *(owner, *before, limit),
            )
            return [_session(row) for row in rows]
        # The index is walked for the rarest label, and the others are looked up.
        rows = await self._reads.fetch(
            """SELECT sessions.* FROM turnwire.labels AS rarest
               JOIN turnwire.sessions ON key = rarest.session
               WHERE label = (
                   SELECT wanted FROM unnest($1::bytea[]) AS wanted ORDER BY (
                       SELECT count(*) FROM (
                           SELECT FROM turnwire.labels WHERE label = wanted LIMIT 5000) AS found)
                   LIMIT 1)
               AND (rarest.active_us, rarest.session) < ($2, $3)
               AND $1 <@ ARRAY(SELECT label FROM turnwire.labels WHERE session = rarest.session)
               ORDER BY rarest.active_us DESC, rarest.session DESC LIMIT $4""",
            *([digest(owner, *label) for label in labels.items()], *before, limit),
        )
        return [_session(row) for row in rows]

    async def idle_sessions(self, before_us: int, after_key: int, limit: int) -> list[SessionRow]:
        query = """SELECT * FROM turnwire.sessions WHERE key > $1 AND active_us < $2
                   ORDER BY key LIMIT $3"""
        return [
            _session(row) for row in await self._reads.fetch(query, after_key, before_us, limit)
        ]


def _rows(batch: Batch) -> tuple[object, ...]:
    """The arguments of `store_batch` that follow the lease."""
    sessions = batch.sessions.values()
    return (
        [
            (
                entry.session,
                entry.frame.first_seq,
                entry.frame.last_seq,
                entry.record,
                entry.frame.data,
            )
            for entry in batch.entries
        ],
        list(batch.packed),
        batch.chunk_rows(),
        [
            (
                *(row.key, row.owner, row.id, row.agent, msgspec.json.encode(row.labels)),
                *(row.created_us, row.active_us, row.record_from),
            )
            for row in sessions
        ],
        [label for row in sessions for label in row.label_rows()],
        batch.turns,
        batch.request_rows(),
        [(*key, value) for key, value in batch.states.items()],
        [(session, value.encode()) for session, value in batch.credentials],
        batch.erased,
        *batch.erasure_times(),
        batch.erased_requests,
        batch.released,
    )
