import asyncio
import random
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.turns import connect, eventually, refused, served
from turnwire import Agent, Limits
from turnwire.events import kinds
from turnwire.models.messages import UserMessage
from turnwire.testing import Call, Say, ScriptedModel, Wait

pytestmark = pytest.mark.usefixtures("store")


def on_disk(folder):
    # In another process: closing a file drops all of this one's locks on it.
    return subprocess.run(["cat", *folder.glob("*.db*")], capture_output=True, check=True).stdout


def stored_secrets(store):
    with closing(sqlite3.connect(store)) as db:
        return {secret for (secret,) in db.execute("SELECT secret FROM secrets")}


async def test_a_delete_cancels_the_turn_ends_the_readers_and_outlasts_a_retry():
    cancelled = asyncio.Event()

    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    model = ScriptedModel("first", Call("work"), "afresh")
    async with served(Agent(model, tools=[work])) as caller:
        await caller.chat(session_id="s", request_id="old", labels={"a": "b"})
        chat = caller.start(session_id="s", request_id="running")
        follower = caller.follow(session_id="s", follow=True)
        for stream in (chat, follower):
            await stream.until(kinds.TOOL_EXECUTION_START)
        await caller.delete("s")
        await cancelled.wait()
        for call in (
            chat.to_end(),
            follower.to_end(),
            caller.turn(**chat.events.ids),
            caller.delete("s"),
            caller.chat(session_id="s", request_id="old", labels={"a": "b"}),
            caller.chat(session_id="s", request_id="running"),
        ):
            assert (await refused(call)).code == "NOT_FOUND"
        assert not (await caller.sessions()).sessions
        assert not (await caller.sessions(labels={"a": "b"})).sessions
        assert (await caller.chat("again", session_id="s"))[0].seq == 1
    assert model.requests[-1].messages == [UserMessage("again")]


async def test_a_cursor_with_its_turn_does_not_fit_a_new_session_of_the_same_id():
    async with served(Agent(ScriptedModel(respond=lambda request: "ok"))) as caller:

        def after(event, **fields):
            cursor = {"after_seq": event.seq, "after_turn_id": event.turn_id} | fields
            return caller.follow(session_id="s", **cursor).to_end()

        old = await caller.chat(session_id="s") + await caller.chat(session_id="s")
        for event in old:
            assert await after(event) == old[event.seq :]
        assert (await refused(after(old[0], after_seq=0))).metadata == {"field": "after_turn_id"}
        await caller.delete("s")
        await caller.chat(session_id="s")
        for event in (old[0], old[-1]):
            assert (await refused(after(event))).reason == "SESSION_NOT_FOUND"


async def test_a_chat_that_meets_a_delete_starts_a_new_session():
    async with served(Agent(ScriptedModel(respond=lambda request: "ok"))) as caller:
        await caller.chat(session_id="s")
        follower = caller.follow(session_id="s", follow=True)
        await follower.until(kinds.TURN_END)
        deleting = asyncio.create_task(caller.delete("s"))
        await refused(follower.to_end())
        assert (await caller.chat(session_id="s"))[0].seq == 1
        await deleting


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
async def test_neither_a_deleted_sessions_text_nor_its_secret_stays_on_disk(store, tmp_path):
    rng = random.Random(3)

    def login(name: str):
        return {"password": f"{name}-Pw-7731"}

    def respond(request):
        last = request.messages[-1]
        if not isinstance(last, UserMessage):
            return "ok"
        name, *how = last.text.split()
        words = Say(*(f"{name}{rng.random()}" for _ in range(rng.choice([1, 10, 60, 3000]))))
        return [words, Wait() if how else Call("login", {"name": name})]

    names = [f"gone{n:02}x" for n in range(60)]
    agent = Agent(ScriptedModel(respond=respond), tools=[login])
    async with served(agent) as caller:

        def start(name, how=""):
            return caller.start(f"{name} {how}", session_id=name, labels={name: name})

        bystander = start("bystander", "stall")
        await bystander.until(kinds.TEXT_DELTA)
        for _ in range(3):
            await asyncio.gather(*(start(name).finish() for name in rng.sample(names, len(names))))
        for name in names[:10]:
            await start(name, "stall").until(kinds.TEXT_DELTA)
        # The running turns are in the journal, which is the one place that is not sealed.
        assert names[0].encode() in on_disk(tmp_path)
        for name in rng.sample(names, len(names)):
            secrets = stored_secrets(store)
            await caller.delete(name)
            [secret] = secrets - stored_secrets(store)
            left = on_disk(tmp_path)
            assert name.encode() not in left
            assert secret not in left
        await caller.cancel(session_id="bystander")
        await caller.finish(bystander)


async def test_a_delete_leaves_other_running_turns_durable(process):
    async with connect(process.address) as caller:
        other = caller.start("drip", session_id="other")
        await other.until(kinds.TEXT_DELTA, 3)
        await caller.start("stall", session_id="s").until(kinds.TEXT_DELTA)
        await caller.delete("s")
        await other.until(kinds.TEXT_DELTA, len(other.events) + 10)
        process.kill()
    process.start()
    async with connect(process.address) as caller:
        await caller.cancel(session_id="other")
        await caller.replay("other", seen_before_crash=other.events)
        assert (await refused(caller.turns("s"))).code == "NOT_FOUND"


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_no_table_of_postgres_keeps_a_row_of_a_deleted_session(postgres):
    def login():
        return {"password": "hunter2-x9"}

    model = ScriptedModel(Call("login"), ["So far", Wait()])
    async with served(Agent(model, tools=[login]), store=postgres.url) as caller:
        fields = {"session_id": "s", "labels": {"a": "b"}, "context": {"c": "d"}}
        await caller.start(request_id="r", **fields).until(kinds.TEXT_DELTA)
        await caller.start(on_busy="ON_BUSY_QUEUE", **fields).call.initial_metadata()
        await caller.delete("s")
    tables = await postgres.run("SELECT tablename FROM pg_tables WHERE schemaname = 'turnwire'")
    filled = [name for (name,) in tables if await postgres.run(f"SELECT 1 FROM turnwire.{name}")]
    assert set(filled) - {"holds"} == {"format", "erased_requests"}


async def test_retention_erases_idle_sessions_and_spares_a_running_one():
    model = ScriptedModel(Wait(), "ok")
    async with served(Agent(model), limits=Limits(retention_days=0.3 / 86400)) as caller:
        await caller.start(session_id="running").until(kinds.USER_MESSAGE)
        await eventually(lambda: model.requests)
        await caller.start(session_id="idle").finish()

        async def only_the_running_one():
            return [item.session_id for item in (await caller.sessions()).sessions] == ["running"]

        await eventually(only_the_running_one)
