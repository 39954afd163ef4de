"""This server among the replicas: its lease, its holds, its mail, and news of what others store."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import timedelta
from itertools import count
from typing import Any

import asyncpg

from turnwire.events.frames import Frame
from turnwire.store.batch import Batch
from turnwire.store.errors import FencedError, HeldElsewhereError, StoreError
from turnwire.store.peers import PeerEvents, Peers
from turnwire.store.postgres.connections import Connector, Pool
from turnwire.store.rows import Entry

logger = logging.getLogger("turnwire")

_BEATS_PER_LEASE = 6
_RECONNECT_SECONDS = 0.25

_RENEW = """
    WITH renewed AS (
        UPDATE turnwire.replicas SET expires = clock_timestamp() + $2 WHERE id = $1 RETURNING id)
    SELECT EXISTS (SELECT FROM renewed),
        (SELECT count(*) FROM turnwire.replicas WHERE id <> $1 AND expires > clock_timestamp())"""
_REAP = """
    DELETE FROM turnwire.replicas WHERE id IN (
        SELECT id FROM turnwire.replicas WHERE expires < clock_timestamp()
        FOR UPDATE SKIP LOCKED)"""
_FOLLOW = """
    WITH gone AS (DELETE FROM turnwire.followers WHERE replica = $1 AND session <> ALL ($2))
    INSERT INTO turnwire.followers SELECT unnest($2), $1 ON CONFLICT DO NOTHING"""
_NEWS = """
    SELECT known.session, active_us, turnwire.last_seq(key), tail.*
    FROM unnest($1::bigint[], $2::bigint[]) AS known (session, seq)
    LEFT JOIN turnwire.sessions ON key = known.session, LATERAL (
        SELECT min(first_seq), max(last_seq), string_agg(events, '' ORDER BY last_seq)
        FROM turnwire.tails WHERE session = known.session AND last_seq > known.seq) AS tail"""
# The hold's row is locked, so the tails cannot have passed to yet another replica meanwhile.
_PACK = """
    WITH gone AS (
        DELETE FROM turnwire.tails WHERE session = $1 AND EXISTS (
            SELECT FROM turnwire.holds WHERE (owner, name, replica) = ($3, $4, $5) FOR SHARE)
        RETURNING session)
    INSERT INTO turnwire.chunks SELECT * FROM unnest($2::turnwire.piece[])
    WHERE EXISTS (SELECT FROM gone)"""


class Replica(Peers):
    def __init__(self, connector: Connector, pool: Pool, lease_seconds: float) -> None:
        self.id = 0
        self.lease = timedelta(seconds=lease_seconds)
        self._connector = connector
        self._pool = pool
        self._beat = lease_seconds / _BEATS_PER_LEASE
        self._others = 0
        self._tokens = count(1)
        self._events: PeerEvents | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._connection: asyncpg.Connection[Any] | None = None
        self._connected_at = 0.0
        self._news = asyncio.Event()
        self._mail = asyncio.Event()
        self._registered: tuple[int, set[int]] = (0, set())

    @property
    def others(self) -> int:
        return self._others

    async def join(self) -> None:
        await self._renew()
        self._tasks.append(asyncio.create_task(self._keep_lease()))

    def listen(self, events: PeerEvents) -> None:
        self._events = events
        self._tasks.append(asyncio.create_task(self._read_news(events)))
        self._tasks.append(asyncio.create_task(self._read_mail(events)))

    async def leave(self) -> None:
        """Gives up the lease, which makes orphans of the sessions that are still held."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(2):
                await self._pool.fetch(
                    """WITH gone AS (DELETE FROM turnwire.replicas WHERE id = $1)
                       SELECT pg_notify('turnwire', 'orphans')""",
                    self.id,
                )
        self._disconnect()

    def lost_lease(self, replica_id: int) -> None:
        """From now on it is nobody, until the next beat joins it again under a new id."""
        if replica_id == self.id != 0:
            self.id = 0
            if self._events is not None:
                self._events.fenced()

    async def acquire(self, owner: str, name: str) -> int:
        me, token = self.id, next(self._tokens)
        if not me:
            raise FencedError
        query = "SELECT * FROM turnwire.acquire($1, $2, $3, $4)"
        [(holder, tails_of)] = await self._pool.fetch(query, me, token, owner, name)
        if holder != me:
            raise HeldElsewhereError(holder or 0)
        if tails_of is not None:
            await self._pack_tails(tails_of, owner, name, me)
        return token

    async def send(self, replica: int, body: bytes) -> None:
        await self._pool.fetch_once(
            """WITH sent AS (INSERT INTO turnwire.mail
                   SELECT id, $2, $3 FROM turnwire.replicas WHERE id = $1 RETURNING recipient)
               SELECT pg_notify('turnwire_' || recipient, 'mail') FROM sent""",
            *(replica, self.id, body),
        )

    def follow_now(self) -> None:
        self._news.set()

    async def _pack_tails(self, session: int, owner: str, name: str, me: int) -> None:
        """Moves to chunks what the last holder left in tails."""
        rows = await self._pool.fetch(
            """SELECT first_seq, last_seq, events, record FROM turnwire.tails
               WHERE session = $1 ORDER BY batch""",
            session,
        )
        if rows:
            batch = Batch()
            batch.pack([Entry(session, Frame(*row[:3]), row[3]) for row in rows])
            await self._pool.fetch(_PACK, session, batch.chunk_rows(), owner, name, me)

    async def _keep_lease(self) -> None:
        failures = 0
        while True:
            await asyncio.sleep(_RECONNECT_SECONDS if failures or not self.id else self._beat)
            try:
                await self._renew()
            except StoreError as error:
                self._disconnect()
                # One failure is only a connection that was cut.
                if (failures := failures + 1) > 1 and self._events is not None:
                    self._events.reachable(str(error))
                continue
            failures = 0
            if self._events is not None:
                self._events.reachable(None)
                # A notification can be lost, so each beat stands in for all of them.
                self._events.orphaned()
                self._news.set()
                self._mail.set()

    async def _renew(self) -> None:
        with self._connector.failures():
            async with asyncio.timeout(self.lease.total_seconds()):
                if self._connection is None or not self.id:
                    await self._connect()
                assert self._connection is not None
                me = self.id
                [(renewed, self._others)] = await self._connection.fetch(_RENEW, me, self.lease)
                if not renewed:
                    self.lost_lease(me)
                # After an outage all leases are over, and each replica needs time to renew its own.
                elif time.monotonic() - self._connected_at > self.lease.total_seconds() / 2:
                    await self._connection.execute(_REAP)

    async def _connect(self) -> None:
        self._disconnect()
        self._connection = connection = await self._connector.connect()
        self._connected_at = time.monotonic()
        me = self.id or await connection.fetchval(
            "INSERT INTO turnwire.replicas (expires) VALUES (clock_timestamp() + $1) RETURNING id",
            self.lease,
        )
        for channel in ("turnwire", f"turnwire_{me}"):
            await connection.add_listener(channel, self._on_notification)
        self.id = me

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.terminate()
            self._connection = None

    def _on_notification(self, connection: object, pid: int, channel: str, what: object) -> None:
        if what == "news":
            self._news.set()
        elif what == "mail":
            self._mail.set()
        elif self._events is not None:
            self._events.orphaned()

    async def _read_news(self, events: PeerEvents) -> None:
        while await self._news.wait():
            self._news.clear()
            followed = events.followed()
            with suppress(StoreError):
                if self.id and (wanted := (self.id, set(followed))) != self._registered:
                    await self._pool.fetch(_FOLLOW, self.id, list(followed))
                    self._registered = wanted
                if followed:
                    rows = await self._pool.fetch(_NEWS, list(followed), list(followed.values()))
                    for session, active_us, last_seq, *tail in rows:
                        head = None if active_us is None else (active_us, last_seq)
                        events.advanced(session, head, Frame(*tail) if tail[2] else None)

    async def _read_mail(self, events: PeerEvents) -> None:
        query = "DELETE FROM turnwire.mail WHERE recipient = $1 RETURNING sender, body"
        while await self._mail.wait():
            self._mail.clear()
            with suppress(StoreError):
                for sender, body in await self._pool.fetch(query, self.id):
                    events.mail(sender, body)
