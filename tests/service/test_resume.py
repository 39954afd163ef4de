"""Every reader is a position in the log."""

import asyncio
import random
import tracemalloc

import grpc
import pytest

from tests.support.turns import Events, connect, eventually, refused, served
from turnwire import Agent, Limits, ToolContext, v1
from turnwire.events import kinds
from turnwire.testing import Call, Say, ScriptedModel, Think, Wait, check_guarantees

pytestmark = pytest.mark.usefixtures("store")

MIB = 1024 * 1024


def slow_words(count):
    return [step for n in range(count) for step in (Say(f"{n} "), Wait(0.002))]


async def test_resuming_after_any_of_1000_events_gives_exactly_the_rest():
    async def burst(ctx: ToolContext):
        for n in range(991):
            await ctx.progress(str(n))

    async with served(Agent(ScriptedModel(Call("burst", ""), []), tools=[burst])) as caller:
        events = await caller.chat(session_id="s")
        assert len(events) == 1000
        for k in range(1001):
            stream = caller.follow(session_id="s", after_seq=k)
            rest = [event async for frame in stream.call for event in frame.events]
            assert rest == events[k:]


async def test_a_reader_that_keeps_reconnecting_sees_what_an_unbroken_one_does():
    async with served(Agent(ScriptedModel(slow_words(100)))) as caller:
        unbroken, broken = caller.start(request_id="r"), Events()
        ids = (await unbroken.until(kinds.TURN_START)).ids
        while not broken.of(kinds.TURN_END):
            after_seq = len(broken)
            by_chat = after_seq % 2
            stream = (
                caller.start(request_id="r", after_seq=after_seq)
                if by_chat
                else caller.follow(**ids, after_seq=after_seq)
            )
            await stream.read_frame()
            stream.call.cancel()
            broken += stream.events
        await unbroken.finish(replayed=broken)


async def test_a_new_server_gives_every_missed_event_from_any_cursor(store):
    rng = random.Random(1)

    def respond(request):
        size = rng.choice([1, 1, 200, 40_000, 700_000])
        return [Think("t" * size), Wait(0.002), Say("é" * size), Wait(0.002), Think("more")]

    agent = Agent(ScriptedModel(respond=respond))
    async with served(agent, store=store) as caller:
        turns = [await caller.chat(session_id="s") for _ in range(12)]
    live = [event for turn in turns for event in turn]
    async with served(agent, store=store) as caller:
        for k in [0, len(live), *rng.sample(range(len(live)), 15)]:
            await caller.replay("s", k, replayed=live[k:])
        assert await caller.follow(**turns[3].ids).to_end() == turns[3]


async def test_history_in_mid_turn_and_a_watch_from_its_last_seq_join_up():
    async with served(Agent(ScriptedModel(slow_words(100)))) as caller:
        stream = caller.start()
        ids = (await stream.until(kinds.TEXT_DELTA)).ids
        joins = []
        while (turn := await caller.turn(**ids)).state == v1.TURN_STATE_RUNNING:
            joins.append((turn, caller.follow(**ids, after_seq=turn.last_seq)))
            await stream.read_frame()
        events = await stream.finish(history=[turn for turn, _ in joins])
        assert joins
        for turn, rest in joins:
            assert turn.text + (await rest.to_end()).text == events.text


async def test_follow_stays_open_across_turns_and_a_plain_watch_ends():
    release = asyncio.Event()
    async with served(Agent(ScriptedModel("one", ["two", Wait(release)]))) as caller:
        first = await caller.chat(session_id="s")
        follower = caller.follow(session_id="s", follow=True)
        second = caller.start(session_id="s")
        await second.until(kinds.TEXT_DELTA)
        stored = await caller.follow(session_id="s").to_end()
        assert stored == first + second.events
        release.set()
        await follower.until(kinds.TURN_END, 2)
        check_guarantees(follower.events, replayed=first + await second.finish())
        assert not follower.call.done()


async def test_a_cursor_past_the_end_is_out_of_range():
    async with served(Agent(ScriptedModel("hi"))) as caller:
        events = await caller.chat(session_id="s", request_id="r")
        past = len(events) + 1
        for stream in (
            caller.follow(session_id="s", after_seq=past),
            caller.start(session_id="s", request_id="r", after_seq=past),
        ):
            refusal = await refused(stream.to_end())
            assert (refusal.code, refusal.metadata) == ("OUT_OF_RANGE", {"last_seq": str(past - 1)})


async def test_a_reader_that_never_reads_holds_up_nothing_and_can_go_on_later():
    # Far more than gRPC and the sockets buffer for a client that does not read.
    model = ScriptedModel(Say(*["x" * 50_000] * 800))
    async with served(Agent(model), limits=Limits(max_output_bytes=64 * MIB)) as caller:
        tracemalloc.start()
        try:
            async with connect(caller.address, [("grpc.http2.bdp_probe", 0)]) as slow:
                stalled = slow.start(session_id="s")
                turn_id = (await stalled.call.initial_metadata())["turnwire-turn-id"]
                async for frame in caller.follow(session_id="s", turn_id=turn_id).call:
                    del frame
                await eventually(lambda: tracemalloc.get_traced_memory()[0] < 5 * MIB)
                tracemalloc.stop()
                turn = await caller.turn(session_id="s", turn_id=turn_id)
                events = await stalled.finish(while_stalled=turn)
        finally:
            tracemalloc.stop()
    assert len(events.text) == 40_000_000
    assert max(frame.ByteSize() for frame in stalled.frames) < MIB


async def test_a_quiet_stream_gets_heartbeats_that_do_not_move_the_cursor():
    release = asyncio.Event()

    async def quiet():
        await release.wait()

    agent = Agent(ScriptedModel(Call("quiet"), "ok"), tools=[quiet])
    async with served(agent, limits=Limits(heartbeat_interval=0.02)) as caller:
        chat = caller.start()
        events = await chat.until(kinds.TOOL_EXECUTION_START)
        watch = caller.follow(**events.ids, after_seq=len(events))
        for stream in (chat, watch):
            assert (await stream.call.initial_metadata())["turnwire-heartbeat-ms"] == "20"
            for _ in range(3):
                await stream.read_frame()
                assert not stream.frames[-1].events
        release.set()
        await caller.finish(chat)
        assert (await watch.finish())[0].kind == kinds.TOOL_EXECUTION_END


@pytest.mark.parametrize(("heartbeat", "survives"), [(0.02, True), (60, False)])
async def test_a_quiet_tool_survives_a_proxy_that_closes_idle_streams(heartbeat, survives):
    idle, quiet_for_long, release = 0.5, asyncio.Event(), asyncio.Event()

    async def quiet():
        await asyncio.sleep(2 * idle)
        quiet_for_long.set()
        await release.wait()

    async def relay(request, context):
        call = caller.channel.unary_stream("/turnwire.v1.ChatService/Chat")(request)
        try:
            while (frame := await asyncio.wait_for(call.read(), idle)) is not grpc.aio.EOF:
                await context.write(frame)
        except TimeoutError:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "idle")

    proxy = grpc.aio.server()
    handlers = {"Chat": grpc.unary_stream_rpc_method_handler(relay)}
    proxy.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("turnwire.v1.ChatService", handlers)]
    )
    port = proxy.add_insecure_port("127.0.0.1:0")
    agent = Agent(ScriptedModel(Call("quiet"), "ok"), tools=[quiet])
    async with served(agent, limits=Limits(heartbeat_interval=heartbeat)) as caller:
        await proxy.start()
        try:
            async with connect(f"127.0.0.1:{port}") as behind:
                stream = behind.start()
                await quiet_for_long.wait()
                release.set()
                if survives:
                    assert (await stream.finish()).text == "ok"
                else:
                    with pytest.raises(grpc.aio.AioRpcError, match="idle"):
                        await stream.to_end()
        finally:
            await proxy.stop(0)


async def test_each_of_a_crowd_of_watchers_gets_every_event():
    release = asyncio.Event()
    async with served(Agent(ScriptedModel([Wait(release), *slow_words(20)]))) as caller:
        stream = caller.start()
        ids = (await stream.until(kinds.USER_MESSAGE)).ids
        watchers = [caller.follow(**ids) for _ in range(60)]
        for watcher in watchers:
            await watcher.until(kinds.USER_MESSAGE)
        release.set()
        events = await stream.finish()
        assert [await watcher.to_end() for watcher in watchers] == [events] * 60
