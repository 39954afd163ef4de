"""The SQL that stores a batch."""

import sqlite3
from collections.abc import Mapping

import msgspec

from turnwire.store.batch import Batch
from turnwire.store.rows import digest
from turnwire.store.sqlite.sealing import SECRET_BYTES, Seal

_encode = msgspec.msgpack.encode


def write_batch(
    db: sqlite3.Connection, batch: Batch, seals: Mapping[int, Seal], journal_position: int
) -> None:
    if batch.entries:
        db.execute("INSERT INTO journal VALUES (?, ?)", (journal_position, _encode(batch.entries)))
    if batch.sessions:
        _write_sessions(db, batch, seals)
    if batch.chunks:
        db.executemany(
            "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)",
            [
                (
                    *(session, chunk.first_seq, chunk.last_seq, journal_position),
                    chunk.record and seals[session].close(chunk.record),
                    chunk.events and seals[session].close(chunk.events),
                )
                for session, chunk in batch.chunks
            ],
        )
    for session in batch.erased:
        _erase(db, session, *batch.erasure_times())


def _write_sessions(db: sqlite3.Connection, batch: Batch, seals: Mapping[int, Seal]) -> None:
    db.executemany(
        """INSERT INTO sessions VALUES (?, ?, ?, ?, ?)
           ON CONFLICT (key) DO UPDATE SET active_us = ?4, details = ?5""",
        [
            (
                key,
                row.owner,
                digest(row.owner, row.id),
                row.active_us,
                seals[key].close(_encode(row)),
            )
            for key, row in batch.sessions.items()
        ],
    )
    if labels := [
        label for row in batch.sessions.values() if row.labels for label in row.label_rows()
    ]:
        db.executemany("INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?)", labels)
    db.executemany(
        """INSERT INTO turns VALUES (?, ?, ?, ?, ?)
           ON CONFLICT (session, first_seq) DO UPDATE SET last_seq = ?4, content_bytes = ?5""",
        batch.turns,
    )
    if batch.requests:
        db.executemany(
            "INSERT OR REPLACE INTO requests VALUES (?, ?, ?, ?, ?)", batch.request_rows()
        )
    for session, value in batch.credentials:
        sealed = seals[session].close(value.encode())
        db.execute("INSERT INTO credentials VALUES (?, ?)", (session, sealed))
    for (session, name), state in batch.states.items():
        if state is None:
            db.execute("DELETE FROM states WHERE session = ? AND name = ?", (session, name))
        else:
            sealed = seals[session].close(state)
            db.execute("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", (session, name, sealed))


def _erase(db: sqlite3.Connection, session: int, now_us: int, forget_at_us: int) -> None:
    db.execute("UPDATE secrets SET secret = ? WHERE session = ?", (bytes(SECRET_BYTES), session))
    db.execute("DELETE FROM erased_requests WHERE expires_us <= ?", (now_us,))
    db.execute(
        """INSERT OR REPLACE INTO erased_requests
           SELECT request_key, ? FROM requests WHERE session = ?""",
        (forget_at_us, session),
    )
    for table in ("chunks", "credentials", "labels", "requests", "states", "turns"):
        db.execute(f"DELETE FROM {table} WHERE session = ?", (session,))
    db.execute("DELETE FROM sessions WHERE key = ?", (session,))
