"""The commands that work on a store directly."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from turnwire.cli.commands import DEFAULT_STORE, option
from turnwire.cli.text import printable
from turnwire.errors import SetupError

Store = Annotated[str, option("store", "The SQLite store to read.", metavar="PATH")]


def backup(
    destination: Annotated[Path, typer.Argument(help="A file that does not exist yet.")],
    store: Store = DEFAULT_STORE,
) -> None:
    """Copy a SQLite store, also while it is being served."""
    from turnwire.store.sqlite.backup import back_up

    back_up(_file(store), destination)


def copy_store(
    destination: Annotated[
        str, typer.Argument(envvar="TURNWIRE_DESTINATION", help="A postgresql:// URL.")
    ],
    store: Store = DEFAULT_STORE,
) -> None:
    """Copy a SQLite store that is not being served into PostgreSQL."""
    import asyncio

    from turnwire.store.copying import copy_store

    def on_skip(session_id: str) -> None:
        print(f"skipped {printable(session_id)}: the destination has that id", file=sys.stderr)

    print(f"copied {asyncio.run(copy_store(_file(store), destination, on_skip))} sessions")


def _file(store: str) -> Path:
    if "://" in store:
        raise SetupError("--store must be a SQLite file here. For PostgreSQL, use pg_dump")
    if not Path(store).is_file():
        raise SetupError(f"there is no store {store}")
    return Path(store)
