"""Empties a server of its turns before it stops."""

import asyncio
import time
from contextlib import suppress

from turnwire import v1
from turnwire.store.errors import StoreError
from turnwire.store.store import Store
from turnwire.turns.runner import Runner

_CHECK_SECONDS = 0.05
_LAST_COMMIT_SECONDS = 3.0
_CLEANUP_SECONDS = 1.0


async def drain(runner: Runner, store: Store, grace: float) -> None:
    """A turn that has not ended by then is left open for the next server, if it can go on there."""
    runner.draining = True
    deadline = time.monotonic() + grace
    # While the store is failing, no turn can finish.
    with suppress(StoreError):
        while runner.running and (left := deadline - time.monotonic()) > 0:
            store.check_writable()
            for turn in runner.running.values() if store.peers and store.peers.others else ():
                if turn.can_go_on_elsewhere(without_loss=True):
                    turn.run.abandon()
            await _wait_until_idle(runner, min(left, _CHECK_SECONDS))
    for turn in runner.running.values():
        if turn.can_go_on_elsewhere(without_loss=False):
            turn.run.abandon()
        else:
            turn.stop(v1.TURN_END_REASON_INTERRUPTED)
    await _wait_until_idle(runner, _LAST_COMMIT_SECONDS)
    if runner.tasks:
        await asyncio.wait(runner.tasks, timeout=_CLEANUP_SECONDS)


async def _wait_until_idle(runner: Runner, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for turn in list(runner.running.values()):
                await turn.stored.wait()
