"""Opens the store that a location names."""

from os import PathLike
from pathlib import Path

from turnwire.errors import SetupError
from turnwire.limits import Limits
from turnwire.store.sqlite.backend import SqliteBackend
from turnwire.store.store import Store


def is_postgres(location: str | PathLike[str]) -> bool:
    return str(location).startswith(("postgresql://", "postgres://"))


async def open_store(location: str | PathLike[str], limits: Limits | None = None) -> Store:
    if is_postgres(location):
        try:
            from turnwire.store.postgres.backend import PostgresBackend
        except ModuleNotFoundError:
            raise SetupError("PostgreSQL needs an extra: install turnwire[postgres]") from None
        backend = await PostgresBackend.open(str(location), (limits or Limits()).lease_seconds)
        return Store(backend, backend.replica)
    if "://" in str(location) or str(location) in ("", ":memory:"):
        raise SetupError("the store must be the path of a file, or a postgresql:// URL")
    return Store(await SqliteBackend.open(Path(location)))
