"""The store's own promises, which a client cannot see from outside."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from turnwire.events import kinds
from turnwire.events.queue import Block, EventQueue
from turnwire.store import cadence
from turnwire.store.opening import open_store
from turnwire.store.rows import TurnRow
from turnwire.store.sqlite import backend


@pytest.fixture
async def store(tmp_path):
    store = await open_store(tmp_path / "store.db")
    yield store
    await store.aclose()


def rows(tmp_path, table):
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def begin_text(store, session_id):
    log = await store.acquire("owner", session_id)
    queue = EventQueue(session_id, "turn", 0)
    store.attach(log, TurnRow(log.row.key, 1, "turn"), queue, lambda log: None)
    queue.put(kinds.TURN_START)
    queue.put(kinds.USER_MESSAGE)
    queue.put(kinds.TEXT_START, stream_id="stream")
    return log, queue, Block(kinds.TEXT_DELTA, "stream", 0)


async def test_every_commit_is_synced(store):
    assert store.backend._database.writer.execute("PRAGMA synchronous").fetchone() == (2,)


async def test_readers_see_nothing_until_it_is_committed(store, tmp_path):
    log, queue, _ = await begin_text(store, "s")
    woken = asyncio.get_running_loop().create_future()
    log.waiters.add(woken)
    assert log.last_seq == 0
    await woken
    assert (log.last_seq, rows(tmp_path, "journal")) == (queue.last_seq, 1)


async def test_many_turns_share_one_row_and_deltas_merge(store, tmp_path):
    turns = [await begin_text(store, f"s{n}") for n in range(100)]
    for _, queue, block in turns:
        for piece in "abc":
            queue.put_delta(block, piece)
    await asyncio.gather(*(queue.committed() for _, queue, _ in turns))
    assert rows(tmp_path, "journal") == 1
    assert [event.delta for event in (await turns[7][0].read(3)).events()] == ["abc"]


async def test_a_quiet_turn_does_not_keep_the_journal_from_shrinking(store, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_JOURNAL_BYTES", 50_000)
    quiet, _, _ = await begin_text(store, "quiet")
    _, queue, block = await begin_text(store, "busy")
    for _ in range(100):
        queue.put_delta(block, "x" * 5000)
        await queue.committed()
    assert rows(tmp_path, "journal") < 10
    assert (await store.backend.frame_after(quiet.row.key, 0, 3)).last_seq == 3


async def test_a_full_queue_makes_its_producer_wait_for_a_commit(store):
    log, queue, block = await begin_text(store, "s")
    queue.put_delta(block, "x" * 1000)
    await queue.room()
    assert log.last_seq == 0
    queue.put_delta(block, "x" * 1_000_000)
    await queue.room()
    assert log.last_seq == queue.last_seq > 4


async def test_what_is_put_later_joins_the_commit_that_it_asked_for(store):
    log, queue, block = await begin_text(store, "s")
    await queue.committed()
    queue.put_later(lambda: queue.put_delta(block, "late"))
    await store.next_change(log, watching=False)
    assert [event.delta for event in (await log.read(3)).events()] == ["late"]


async def test_a_crowd_of_turns_gets_fuller_frames_and_none_is_left_behind(store, monkeypatch):
    monkeypatch.setattr(cadence, "_FRAMES_PER_SECOND", 10)
    turns = [await begin_text(store, f"s{n}") for n in range(20)]
    for _ in range(2):
        for _, queue, block in turns:
            queue.put_delta(block, "x")
        await store.next_change(turns[-1][0], watching=False)
    log, queue, block = turns[0]
    loop = asyncio.get_running_loop()
    began, stored = loop.time(), store.next_change(log, watching=False)
    queue.put_delta(block, "waited")
    await stored
    assert loop.time() - began >= cadence._LONGEST_WAIT / 2
    assert [event.delta for event in (await log.read(5)).events()] == ["waited"]


async def test_lazy_deltas_of_all_turns_share_one_late_commit(store, tmp_path):
    turns = [await begin_text(store, f"s{n}") for n in range(3)]
    await asyncio.gather(*(queue.committed() for _, queue, _ in turns))
    loop, block = asyncio.get_running_loop(), Block(kinds.TEXT_DELTA, "stream", 0, lazy=True)
    began, before = loop.time(), rows(tmp_path, "journal")
    for _, queue, _ in turns:
        queue.put_delta(block, "x")
    await store.next_change(turns[0][0], watching=False)
    assert loop.time() - began >= cadence._LAZY_WAIT * 0.9
    assert [log.last_seq for log, _, _ in turns] == [4, 4, 4]
    assert rows(tmp_path, "journal") == before + 1
