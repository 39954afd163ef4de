"""Erases the sessions that have been idle for too long."""

import asyncio
import logging

from turnwire.store.rows import now_us
from turnwire.store.store import Store
from turnwire.turns.changes import Changes

logger = logging.getLogger("turnwire")

_LONGEST_PAUSE = 3600.0
_AT_ONCE = 200


async def keep_erasing(store: Store, changes: Changes, days: float) -> None:
    seconds = days * 24 * 3600
    while True:
        try:
            await _erase_idle(store, changes, int(max(now_us() - seconds * 1e6, 0)))
        except Exception as error:
            logger.error("idle sessions could not be erased this time: %r", error)
        await asyncio.sleep(min(seconds / 4, _LONGEST_PAUSE))


async def _erase_idle(store: Store, changes: Changes, before_us: int) -> None:
    after_key = 0
    while rows := await store.backend.idle_sessions(before_us, after_key, _AT_ONCE):
        await asyncio.gather(
            *(changes.delete(row.owner, row.id, row.key, before_us) for row in rows)
        )
        after_key = rows[-1].key
