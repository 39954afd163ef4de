"""Commits to a SQLite store, and keeps its journal short."""

import logging
import os
import sqlite3
from itertools import takewhile
from pathlib import Path
from typing import Self

import msgspec

from turnwire.errors import SetupError
from turnwire.store.batch import INLINE_BYTES, Batch
from turnwire.store.errors import StoreError
from turnwire.store.rows import Entry
from turnwire.store.sqlite.database import Database
from turnwire.store.sqlite.reads import SqliteReads
from turnwire.store.sqlite.sealing import SECRET_BYTES
from turnwire.store.sqlite.worker import Worker
from turnwire.store.sqlite.writes import write_batch

logger = logging.getLogger("turnwire")

# A turn that has been quiet for this much of the journal is packed, so that the journal can shrink.
_JOURNAL_BYTES = 32 * 1024 * 1024
_SECRETS_AT_ONCE = 64


class SqliteBackend(SqliteReads):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._db = database.writer
        self._committing = Worker("turnwire-commit")
        self._last_key = self._last_secret = 0
        # Positions count bytes, and only ever grow.
        self._journal_start = self._journal_end = 0
        # Each session with entries in the journal, and the position of its first. Oldest first.
        self._in_journal: dict[int, int] = {}

    @classmethod
    async def open(cls, path: Path) -> Self:
        backend = cls(Database(path))
        try:
            backend._find_ends()
            await backend._pack_journal()
        except StoreError as error:
            await backend.aclose()
            raise SetupError(f"cannot open the store {path}: {error}") from None
        return backend

    async def aclose(self) -> None:
        self._committing.close()
        self._reading.close()
        self._database.close()

    async def new_session_key(self) -> int:
        self._last_key += 1
        if self._last_key > self._last_secret:
            self._last_secret += _SECRETS_AT_ONCE
            for key in range(self._last_key, self._last_secret + 1):
                self._unsaved_secrets[key] = os.urandom(SECRET_BYTES)
                self._seal(key)
        return self._last_key

    def must_pack(self, *, erasing: bool) -> list[int]:
        # The journal's rows are shared and not sealed, so an erasure empties it.
        oldest_kept = self._journal_end - (0 if erasing else _JOURNAL_BYTES)
        return list(takewhile(lambda key: self._in_journal[key] < oldest_kept, self._in_journal))

    async def commit(self, batch: Batch) -> None:
        db, position = self._db, self._journal_end
        for session in batch.packed:
            self._in_journal.pop(session, None)
        for entry in batch.entries:
            self._in_journal.setdefault(entry.session, position)
        start = next(iter(self._in_journal.values()), position)
        secrets = list(self._unsaved_secrets.items())
        seals = {session: self._seal(session) for session in (*batch.sessions, *batch.packed)}

        def write() -> None:
            db.execute("BEGIN IMMEDIATE")
            if secrets:
                db.executemany("INSERT INTO secrets VALUES (?, ?)", secrets)
            if start == position and (start > self._journal_start or batch.erased):
                db.execute("DELETE FROM journal")
            elif start > self._journal_start:
                db.execute("DELETE FROM journal WHERE position < ?", (start,))
            write_batch(db, batch, seals, position)

        try:
            if batch.size > INLINE_BYTES or batch.erased:
                await self._committing.run(write)
            else:
                write()
            await self._committing.run(db.commit)
        except sqlite3.Error as error:
            db.rollback()
            raise StoreError(_cause(error)) from error
        self._journal_start, self._journal_end = start, position + batch.size + 1
        for session, _ in secrets:
            del self._unsaved_secrets[session]
        if batch.erased:
            self._seal.cache_clear()
            await self._committing.run(self._empty_write_ahead_log)

    def _find_ends(self) -> None:
        [(self._last_key, last_position)] = self._lookup(
            """SELECT (SELECT coalesce(max(session), 0) FROM secrets), max(
                   (SELECT coalesce(max(position), 0) FROM journal),
                   coalesce((SELECT journal_position FROM chunks ORDER BY rowid DESC), 0))"""
        )
        self._last_secret, self._journal_end = self._last_key, last_position + 1

    async def _pack_journal(self) -> None:
        """Moves to chunks what the last server left in the journal."""
        decoder = msgspec.msgpack.Decoder(list[Entry])
        found: dict[int, list[tuple[int, Entry]]] = {}
        for position, entries in self._lookup("SELECT * FROM journal ORDER BY position"):
            for entry in decoder.decode(entries):
                found.setdefault(entry.session, []).append((position, entry))
        batch = Batch()
        for session, positioned in found.items():
            newest = self._lookup(
                """SELECT journal_position FROM chunks WHERE session = ?
                   ORDER BY last_seq DESC, rowid DESC LIMIT 1""",
                session,
            )
            packed_through = newest[0][0] if newest else 0
            if unpacked := [entry for position, entry in positioned if position > packed_through]:
                batch.pack(unpacked)
        await self.commit(batch)

    def _empty_write_ahead_log(self) -> None:
        try:
            [(busy, _, _)] = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            cause = "another program is reading it" if busy else None
        except sqlite3.Error as error:
            cause = _cause(error)
        if cause:
            logger.warning("a deleted session stays in the write-ahead log for now: %s", cause)


def _cause(error: sqlite3.Error) -> str:
    # SQLite says that a disk is full only for ENOSPC.
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_IOERR_WRITE:
        return f"{error} (a quota may be full, or the file at its size limit)"
    return str(error)
