"""Opens the store that a location names."""

from os import PathLike
from pathlib import Path

from turnwire.errors import SetupError
from turnwire.store.rows import StoreError
from turnwire.store.store import Store


async def open_store(location: str | PathLike[str]) -> Store:
    if "://" in str(location) or str(location) in ("", ":memory:"):
        raise SetupError("the store must be the path of a file")
    try:
        return Store(Path(location))
    except StoreError as error:
        raise SetupError(f"cannot open the store {location}: {error}") from None
