"""`turnwire backup` and `turnwire copy-store`."""

import asyncio
import stat
import subprocess
import sys

import pytest

from tests.support.turns import connect, refused
from turnwire.events import kinds

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


async def turnwire(*arguments):
    command = [sys.executable, "-m", "turnwire", *map(str, arguments)]
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)


async def test_a_backup_taken_while_serving_has_all_that_was_seen_before_it(process, store):
    copy = store.with_name("copy.db")
    async with connect(process.address) as caller:
        seen = await caller.start("drip", session_id="s").until(kinds.TEXT_DELTA, 5)
        assert (await turnwire("backup", copy, "--store", store)).returncode == 0
        assert "exists already" in (await turnwire("backup", copy, "--store", store)).stderr
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    process.kill()
    for file in store.parent.glob(f"{store.name}*"):
        file.unlink()
    copy.rename(store)
    process.start()
    async with connect(process.address) as caller:
        await caller.cancel(session_id="s")
        await caller.replay("s", seen_before_crash=seen)


async def test_a_store_copied_to_postgres_goes_on_where_it_stood(process, store, postgres):
    async with connect(process.address) as caller:
        done = await caller.chat("busy", session_id="done", request_id="r", labels={"a": "b"})
        asked = await caller.chat("pay", session_id="paused", context={"user": "u"})
        await caller.chat(session_id="deleted", request_id="gone")
        await caller.delete("deleted")
        seen = await caller.start("stall", session_id="open").until(kinds.TEXT_DELTA)
        sessions = (await caller.sessions()).sessions
        assert "in use" in (await turnwire("copy-store", postgres.url, "--store", store)).stderr
    process.kill()
    assert (
        await turnwire("copy-store", postgres.url, "--store", store)
    ).stdout == "copied 3 sessions\n"
    again = await turnwire("copy-store", postgres.url, "--store", store)
    assert (again.stdout, again.stderr.count("skipped")) == ("copied 0 sessions\n", 3)

    (process.folder / "go").touch()
    with type(process)(process.folder, *process._args, "--store", postgres.url) as moved:
        async with connect(moved.address) as caller:
            assert (await caller.sessions(labels={"a": "b"})).sessions == sessions[-1:]
            assert (
                await caller.chat("busy", session_id="done", request_id="r", labels={"a": "b"})
                == done
            )
            assert (
                await refused(caller.chat(session_id="deleted", request_id="gone"))
            ).code == "NOT_FOUND"
            assert (await caller.answer(asked, {"approved": True})).text == "ok"
            events = await caller.follow(**seen.ids).finish(seen_before_crash=seen)
    assert events.reason == "COMPLETED"
