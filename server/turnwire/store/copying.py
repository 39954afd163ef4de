"""Copies a SQLite store into PostgreSQL."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec

from turnwire.errors import SetupError
from turnwire.events.pending import Remember, SetState
from turnwire.store.batch import Batch
from turnwire.store.errors import HeldElsewhereError, StoreError
from turnwire.store.opening import is_postgres, open_store
from turnwire.store.rows import SessionRow
from turnwire.store.sqlite.backend import SqliteBackend
from turnwire.store.store import Store

_ALL = 2**31 - 1
_BATCH_BYTES = 8 * 1024 * 1024


async def copy_store(source: Path, url: str, on_skip: Callable[[str], None]) -> int:
    """Gives the number of sessions copied. Each is copied whole or not at all.

    A session whose id is taken is skipped, so a copy that was cut short can be run again.
    """
    if not is_postgres(url):
        raise SetupError("the destination must be a postgresql:// URL")
    async with AsyncExitStack() as cleanup:
        old = await SqliteBackend.open(source)
        cleanup.push_async_callback(old.aclose)
        new = await open_store(url)
        cleanup.push_async_callback(new.aclose)
        try:
            return await _copy(old, new, on_skip)
        except StoreError as error:
            raise SetupError(f"the copy stopped, and can be run again: {error}") from None


async def _copy(old: SqliteBackend, new: Store, on_skip: Callable[[str], None]) -> int:
    unfinished = set(await old.orphans())
    copied = after_key = 0
    batch = Batch()
    batch.erased_requests = await old.erased_requests()
    while rows := await old.idle_sessions(2**63 - 1, after_key, 200):
        for row in rows:
            if await _add(old, new, row, batch, (row.owner, row.id) in unfinished):
                copied += 1
            else:
                on_skip(row.id)
            if batch.size > _BATCH_BYTES or row is rows[-1]:
                await new.backend.commit(batch)
                batch = Batch()
        after_key = rows[-1].key
    await new.backend.commit(batch)
    return copied


async def _add(
    old: SqliteBackend, new: Store, row: SessionRow, batch: Batch, unfinished: bool
) -> bool:
    assert new.peers is not None
    try:
        token = await new.peers.acquire(row.owner, row.id)
    except HeldElsewhereError:
        return False
    taken = await new.backend.session(row.owner, row.id) is not None
    batch.released.append((row.owner, row.id, token, unfinished or taken))
    if taken:
        return False
    key = await new.backend.new_session_key()
    turns = await old.turns(row.key, 0, False, _ALL)
    states, credentials = await old.private(row.key)
    replace = msgspec.structs.replace
    batch.save(replace(row, key=key), *(replace(turn, session=key) for turn in turns))
    batch.copy(key, await old.chunks(row.key, 2**32))
    batch.apply(key, [Remember(credentials), *map(SetState, states, states.values())])
    batch.apply(key, await old.requests(row.key))
    return True
