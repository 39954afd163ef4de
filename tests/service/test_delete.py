import asyncio
import random

import zstandard

from tests.support.turns import connect, refused, served
from turnwire import Agent
from turnwire.events import kinds
from turnwire.models.messages import UserMessage
from turnwire.store import batch
from turnwire.testing import Call, Say, ScriptedModel, Wait


def on_disk(folder):
    return b"".join(file.read_bytes() for file in folder.glob("*.db*") if "-shm" not in file.name)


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


async def test_a_chat_that_meets_a_delete_starts_a_new_session():
    async with served(Agent(ScriptedModel(respond=lambda request: "ok"))) as caller:
        await caller.chat(session_id="s")
        follower = caller.follow(session_id="s", follow=True)
        await follower.until(kinds.TURN_END)
        deleting = asyncio.create_task(caller.delete("s"))
        await refused(follower.to_end())
        assert (await caller.chat(session_id="s"))[0].seq == 1
        await deleting


async def test_no_byte_of_a_deleted_session_stays_on_disk(tmp_path, monkeypatch):
    # Stored without compression, so that a search of the files finds any part that is left.
    plain = zstandard.ZstdCompressor(level=-(2**17))
    monkeypatch.setattr(batch, "_compress", plain.compress)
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
    async with served(agent, store=tmp_path / "store.db") as caller:

        def start(name, how=""):
            return caller.start(f"{name} {how}", session_id=name, labels={name: name})

        bystander = start("bystander", "stall")
        await bystander.until(kinds.TEXT_DELTA)
        for _ in range(3):
            await asyncio.gather(*(start(name).finish() for name in rng.sample(names, len(names))))
        for name in names[:10]:
            await start(name, "stall").until(kinds.TEXT_DELTA)
        for name in rng.sample(names, len(names)):
            assert name.encode() in on_disk(tmp_path)
            await caller.delete(name)
            assert name.encode() not in on_disk(tmp_path)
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
        await caller.replay("other", seen_before_crash=other.events)
        assert (await refused(caller.turns("s"))).code == "NOT_FOUND"
