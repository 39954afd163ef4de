"""Connects to PostgreSQL, sets up its schema, and gives its failures as `StoreError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any
from urllib.parse import unquote, urlsplit

import asyncpg

from turnwire.errors import SetupError
from turnwire.store.errors import StoreError, UnreachableError

FORMAT_VERSION = 1
_CONNECT_SECONDS = 5.0
_STATEMENT_SECONDS = 30.0
_MIGRATION_LOCK = int.from_bytes(b"turnwire")

_FAILURES = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
    ValueError,
)


class Connector:
    def __init__(self, url: str) -> None:
        self._url = url

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            # Only the first line: the detail can quote a row.
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise UnreachableError(self._without_password(cause)) from None

    async def connect(self) -> "asyncpg.Connection[Any]":
        with self.failures():
            return await asyncpg.connect(
                self._url, timeout=_CONNECT_SECONDS, command_timeout=_STATEMENT_SECONDS
            )

    async def pool(self, size: int) -> "Pool":
        async def keep_as_it_is(connection: object) -> None:
            """No statement of ours changes a session, so the round trip to reset one is saved."""

        with self.failures():
            pool = await asyncpg.create_pool(
                self._url,
                min_size=0,
                max_size=size,
                timeout=_CONNECT_SECONDS,
                command_timeout=_STATEMENT_SECONDS,
                reset=keep_as_it_is,
            )
        return Pool(self, pool)

    async def migrate(self) -> None:
        connection = await self.connect()
        try:
            with self.failures():
                async with connection.transaction(isolation="read_committed"):
                    await _migrate(connection)
        finally:
            connection.terminate()

    def _without_password(self, text: str) -> str:
        try:
            password = urlsplit(self._url).password
        except ValueError:
            return "the URL is malformed"
        for form in (password, unquote(password)) if password else ():
            text = text.replace(form, "[REDACTED]")
        return text


async def _migrate(connection: "asyncpg.Connection[Any]") -> None:
    # Replicas that start together take turns, and all but the first find the work done.
    await connection.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
    query = "SELECT FROM pg_tables WHERE schemaname = 'turnwire' AND tablename = 'format'"
    if await connection.fetchrow(query) is None:
        await connection.execute(files(__package__).joinpath("schema.sql").read_text())
        await connection.execute("INSERT INTO turnwire.format VALUES ($1)", FORMAT_VERSION)
    version = await connection.fetchval("SELECT version FROM turnwire.format")
    if version > FORMAT_VERSION:
        raise SetupError(
            f"the store has format {version}, and this turnwire reads up to {FORMAT_VERSION}:"
            " upgrade turnwire"
        )


class Pool:
    def __init__(self, connector: Connector, pool: "asyncpg.Pool[Any]") -> None:
        self._connector = connector
        self._pool = pool

    async def fetch(self, query: str, *values: object) -> list[Any]:
        """Tries twice, since a connection can have been cut. Only for what is safe to repeat."""
        try:
            return await self.fetch_once(query, *values)
        except StoreError:
            return await self.fetch_once(query, *values)

    async def fetch_once(self, query: str, *values: object) -> list[Any]:
        with self._connector.failures():
            return await self._pool.fetch(query, *values)

    def close(self) -> None:
        self._pool.terminate()
