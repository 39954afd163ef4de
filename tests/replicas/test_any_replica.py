"""Every call, on a replica other than the one that runs the turn."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.service.test_busy import INTERRUPT, QUEUE, STEER, Desk, admitted, said
from tests.service.test_lifecycle import health
from tests.support.turns import connect, eventually, refused, served
from turnwire import Limits, Server, SetupError, v1
from turnwire.events import kinds
from turnwire.store.postgres import backend, connections, replica


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def pair(postgres, desk):
    async with (
        served(desk.agent, store=postgres.url) as one,
        served(desk.agent, store=postgres.url) as other,
    ):
        yield one, other


async def test_replicas_that_start_together_make_one_schema(postgres, desk):
    async with AsyncExitStack() as stack:
        starts = (
            stack.enter_async_context(served(desk.agent, store=postgres.url)) for _ in range(4)
        )
        for n, caller in enumerate(await asyncio.gather(*starts)):
            assert (await caller.chat(str(n), session_id="s")).text == str(n)
    assert len(desk.model.requests[-1].messages) == 7
    assert len(await postgres.run("SELECT * FROM turnwire.format")) == 1


@pytest.mark.parametrize("notifications", ["arrive", "are lost"])
async def test_following_resuming_and_cancelling(postgres, desk, notifications, monkeypatch):
    if notifications == "are lost":
        monkeypatch.setattr(replica.Replica, "_on_notification", lambda *notification: None)
    options = {"store": postgres.url, "limits": Limits(lease_seconds=2)}
    async with served(desk.agent, **options) as one, served(desk.agent, **options) as other:
        live = await admitted(one, "think", request_id="r")
        ids = (await live.until(kinds.TEXT_DELTA)).ids
        follower = other.follow(session_id="s", follow=True)
        resumed = other.start("think", session_id="s", request_id="r", after_seq=2)
        await follower.until(kinds.TEXT_DELTA)
        assert await other.turn(**ids) == await one.turn(**ids)
        assert (await refused(other.chat(session_id="s"))).metadata == ids
        assert (await other.cancel(session_id="s")).reason == v1.TURN_END_REASON_CANCELLED
        events = await other.finish(live)
        assert await resumed.to_end() == events[2:]
        events += await other.chat(session_id="s") + await one.chat(session_id="s")
        assert await follower.until(kinds.TURN_END, 3) == events


async def test_queueing_steering_and_interrupting(pair, desk):
    one, other = pair
    running = await admitted(one, "work")
    await running.until(kinds.TOOL_EXECUTION_START)
    steer, dropped = await admitted(other, "left", STEER), await admitted(other, "no", QUEUE)
    queued, last = await admitted(other, "think", QUEUE), await admitted(other, "last", QUEUE)
    await other.cancel(session_id="s", turn_id=dropped.turn_id)
    assert said((await other.turns("s")).turns) == ["work", "no", "think", "last"]
    desk.release.set()
    desk.release.clear()
    assert (await steer.finish()).text == (await running.finish()).text == "left"
    await queued.until(kinds.TEXT_DELTA)
    await other.chat("now", session_id="s", on_busy=INTERRUPT)
    reasons = [(await other.finish(stream)).reason for stream in (dropped, queued, last)]
    assert reasons == ["CANCELLED", "CANCELLED", "COMPLETED"]
    await one.replay("s", history=(await other.turns("s")).turns, prompts=desk.model.requests)


async def test_answering_forking_and_deleting(pair, desk):
    one, other = pair
    desk.release.set()
    asked = await one.chat("ask", session_id="s")
    yes = {"approved": True}
    results = await asyncio.gather(
        one.answer(asked, yes), other.answer(asked, yes), return_exceptions=True
    )
    assert sum(isinstance(result, Exception) for result in results) == 1
    fork = (await other.fork(session_id="s")).session_id
    desk.release.clear()
    running, follower = await admitted(one, "think"), other.follow(session_id="s", follow=True)
    await follower.until(kinds.TURN_START, 3)
    await other.delete("s")
    for stream in (running, follower):
        assert (await refused(stream.to_end())).code == "NOT_FOUND"
    assert len((await one.replay(fork)).of(kinds.TURN_END)) == 2


async def test_a_replay_that_a_delete_overtakes_is_not_found(pair, monkeypatch):
    one, other = pair
    await one.chat("hello", session_id="s")
    read = backend.PostgresBackend.frame_after

    async def delete_then_read(*arguments):
        await one.delete("s")
        return await read(*arguments)

    monkeypatch.setattr(backend.PostgresBackend, "frame_after", delete_then_read)
    assert (await refused(other.follow(session_id="s").to_end())).code == "NOT_FOUND"


@pytest.mark.parametrize("session_id", ["", "s"])
async def test_one_request_sent_to_all_replicas_at_once_makes_one_turn(pair, desk, session_id):
    for n in range(10):
        fields = {"request_id": f"r{n}", "session_id": session_id}
        first, *rest = await asyncio.gather(*(c.start(**fields).finish() for c in pair * 2))
        assert rest == [first] * 3
    assert len(desk.model.requests) == 10


async def test_a_draining_replica_hands_over_at_once_all_that_loses_nothing(postgres, desk):
    async with served(desk.agent, store=postgres.url) as other:
        server = Server(desk.agent, listen="127.0.0.1:0", store=postgres.url)
        async with connect((await server.__aenter__()).address) as one:
            thinking, working = one.start("think", context={"a": "b"}), one.start("work")
            await thinking.until(kinds.TEXT_DELTA)
            await working.until(kinds.TOOL_EXECUTION_START)
            draining = asyncio.create_task(server.__aexit__(None, None, None))
            follower = other.follow(**thinking.events.ids)
            await follower.until(kinds.TEXT_DELTA, 2)
            assert not draining.done()
            desk.release.set()
            await draining
        assert (await other.finish(follower)).model_calls[0].discarded
        events = await other.follow(**working.events.ids).finish()
    assert (events.tool_ends[0].phase, events.reason) == (v1.TOOL_PHASE_DONE, "COMPLETED")


async def test_a_commit_whose_reply_is_lost_is_stored_once(postgres, desk, monkeypatch):
    fetch_once, lost = connections.Pool.fetch_once, set()

    async def lose_first_reply(pool, query, *values):
        rows = await fetch_once(pool, query, *values)
        if "store_batch" in query and values[1] not in lost:
            lost.add(values[1])
            raise connections.UnreachableError("the connection was cut")
        return rows

    monkeypatch.setattr(connections.Pool, "fetch_once", lose_first_reply)
    desk.release.set()
    async with served(desk.agent, store=postgres.url) as caller:
        await caller.chat("work", session_id="s")
        await caller.chat(session_id="s")
        await caller.replay("s", prompts=desk.model.requests)
    assert len(lost) > 3
    assert len(desk.model.requests[-1].messages) == 5


async def test_an_outage_holds_delivery_and_then_the_turn_goes_on(postgres, desk):
    async def is_(status):
        return await health(caller) == status

    async with served(desk.agent, store=postgres.url, limits=Limits(lease_seconds=1)) as caller:
        stream = caller.start("think")
        seen = len(await stream.until(kinds.TEXT_DELTA))
        postgres.crash()
        try:
            desk.release.set()
            rest = asyncio.create_task(stream.to_end())
            await eventually(lambda: is_("NOT_SERVING"))
            assert (await refused(caller.chat())).reason == "STORE_UNAVAILABLE"
            assert len(stream.events) == seen
        finally:
            await asyncio.to_thread(postgres.start)
        await rest
        await eventually(lambda: is_("SERVING"))
        events = await caller.finish(stream)
    assert (events.reason, len(events.model_calls)) == ("COMPLETED", 1)


async def test_a_database_that_cannot_be_used_stops_start_up(postgres, desk):
    async with served(desk.agent, store=postgres.url):
        pass
    await postgres.run("UPDATE turnwire.format SET version = 99")
    stranger = postgres.url.replace("test@", "Pw-77aa31:Pw-77aa31@")
    for url, cause in [
        (postgres.url, "format 99"),
        (postgres.url.replace("/postgres?", "/missing?"), '"missing" does not exist'),
        (stranger, r'role "\[REDACTED\]" does not exist'),
        ("postgresql://127.0.0.1:port/db", "cannot open the store"),
    ]:
        with pytest.raises(SetupError, match=cause):
            async with served(desk.agent, store=url):
                pass
