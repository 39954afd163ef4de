import resource
import sqlite3
from contextlib import closing

import pytest

from tests.support.turns import connect, eventually, refused
from turnwire.events import kinds

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")


def limit_file_size(process, size):
    resource.prlimit(process.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("then", ["space returns", "the server is stopped"])
async def test_a_full_disk_fails_calls_by_name_and_harms_nothing(process, then):
    async with connect(process.address) as caller:
        ended = await caller.chat(session_id="ended")
        quiet, writing = caller.start("stall", session_id="q"), caller.start("drip", session_id="w")
        await quiet.until(kinds.TEXT_DELTA)
        await writing.until(kinds.TEXT_DELTA, 5)

        limit_file_size(process, (process.folder / "turnwire.db-wal").stat().st_size + 100_000)
        for call in (writing.to_end(), quiet.to_end(), caller.chat(), caller.delete("ended")):
            refusal = await refused(call)
            assert (refusal.code, refusal.reason) == ("UNAVAILABLE", "STORE_UNAVAILABLE")
            assert "disk" in refusal.metadata["cause"]
        await caller.replay("ended", replayed=ended)

    if then == "space returns":
        limit_file_size(process, resource.RLIM_INFINITY)
        await eventually(lambda: "can be written again" in process.log)
    else:
        process.terminate()
        process.start()
        async with connect(process.address) as caller:
            # Their ends were never stored, so the new server goes on with them.
            for stream in (quiet, writing):
                await caller.cancel(**stream.events.ids)
    async with connect(process.address) as caller:
        for stream in (quiet, writing):
            events = await caller.follow(**stream.events.ids).finish(
                seen_before_crash=stream.events
            )
            assert events.reason == ("INTERRUPTED" if then == "space returns" else "CANCELLED")
            assert (await caller.chat(session_id=events[0].session_id)).text == "ok"
    with closing(sqlite3.connect(process.store)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
