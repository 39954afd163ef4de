"""Opens the store's file: its lock, its permissions and its schema."""

import fcntl
import os
import sqlite3
from contextlib import ExitStack, closing
from importlib.resources import files
from pathlib import Path

from turnwire.errors import SetupError

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"turn")


class Database:
    """The connections to one store, which no other server may hold."""

    def __init__(self, path: Path) -> None:
        # Two names for one file must meet at one lock.
        self._path = path.resolve()
        with ExitStack() as self._resources:
            try:
                self._lock()
                self.writer = self._connect()
                self._prepare()
                self.loop_reader = self._connect()
                self.thread_reader = self._connect()
            except (OSError, sqlite3.Error) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                raise SetupError(f"cannot open the store {path}: {cause}") from None
            self._resources = self._resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def _lock(self) -> None:
        # The lock has its own file: closing any descriptor of the database drops SQLite's locks.
        lock = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        self._resources.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"the store {self._path} is in use by another server") from None
        os.close(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        return self._resources.enter_context(closing(connection))

    def _prepare(self) -> None:
        application, version, tables = self.writer.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_schema)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise SetupError(f"{self._path} is a database, but not a turnwire store")
        if version > FORMAT_VERSION:
            raise SetupError(
                f"the store {self._path} has format {version}, and this turnwire reads up to"
                f" {FORMAT_VERSION}: upgrade turnwire"
            )
        if not tables:
            # SQLite gives its side files the same mode.
            self._path.chmod(0o600)
        self.writer.executescript(
            """
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA fullfsync = ON;
            PRAGMA secure_delete = ON;
            PRAGMA journal_size_limit = 16777216;
            """
        )
        if not tables:
            self.writer.executescript(
                f"""
                BEGIN;
                {files("turnwire.store.sqlite").joinpath("schema.sql").read_text()}
                PRAGMA application_id = {APPLICATION_ID};
                PRAGMA user_version = {FORMAT_VERSION};
                COMMIT;
                """
            )
