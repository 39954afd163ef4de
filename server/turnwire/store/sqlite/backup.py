"""Copies a SQLite store while a server is using it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import NamedTemporaryFile

from turnwire.errors import SetupError
from turnwire.store.sqlite.database import APPLICATION_ID


def back_up(store: Path, destination: Path) -> None:
    """The copy is of one moment, and gets its name only once it is whole and on disk."""
    if destination.exists():
        raise SetupError(f"{destination} exists already")
    try:
        with (
            closing(sqlite3.connect(f"{store.resolve().as_uri()}?mode=ro", uri=True)) as db,
            NamedTemporaryFile(dir=destination.parent, prefix=".turnwire-") as copy,
        ):
            if db.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise SetupError(f"{store} is not a turnwire store")
            with closing(sqlite3.connect(copy.name)) as target:
                db.backup(target)
            os.fsync(copy.fileno())
            os.link(copy.name, destination)
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SetupError(f"cannot back up {store} to {destination}: {cause}") from None
