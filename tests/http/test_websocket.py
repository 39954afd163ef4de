import asyncio

import aiohttp
import pytest

from tests.http.serving import checked, served
from tests.support.turns import eventually
from turnwire import Agent, Limits
from turnwire.testing import Say, ScriptedModel, Wait
from turnwire.transports.http.websocket import MAX_OPEN_CALLS


def echo():
    def respond(request):
        text = request.messages[-1].text
        return Wait() if text == "wait" else Say(*["x" * 100_000] * 120) if text == "long" else text

    return Agent(ScriptedModel(respond=respond))


async def test_every_subscriber_of_a_session_gets_its_events_and_nobody_else_does():
    async with served(echo()) as server, server.socket() as one, server.socket() as two:
        before = {name: await server.grpc.chat("old", session_id=name) for name in "ab"}
        for socket, name in ((one, "a"), (two, "a"), (two, "b")):
            await socket.start(
                name, "Watch", sessionId=name, afterSeq=len(before[name]), follow=True
            )
            await socket.reply(name, "started")
        await one.start("chat", "Chat", sessionId="a", message="for a")
        assert await one.reply("chat") == {"id": "chat", "done": True}
        other = await server.grpc.chat("for b", session_id="b")
        for socket, name in ((one, "a"), (two, "a"), (two, "b")):
            await socket.event(name, "TURN_END")
        await one.call("ListAgents")
    assert checked(one.events("chat")).text == "for a"
    assert one.events("chat") == one.events("a") == two.events("a")
    assert checked(two.events("b")) == other
    assert "for b" not in str(one.received)


async def test_it_starts_a_turn_and_cancels_it_and_a_quiet_call_has_heartbeats():
    limits = Limits(heartbeat_interval=0.02)
    async with served(echo(), limits=limits) as server, server.socket() as socket:
        await socket.start("1", "Chat", message="wait")
        ids = (await socket.reply("1", "started"))["started"]
        assert ids.pop("heartbeatMs") == 20
        await socket.until(lambda message: message == {"id": "1", "events": []})
        cancelled = await socket.call("CancelTurn", **ids)
        await socket.reply("1")
    assert checked(socket.events("1")).reason == "CANCELLED"
    assert cancelled["response"] == {"outcome": socket.events("1")[-1]["outcome"]}


async def test_leaving_a_call_ends_its_events_and_frees_its_id():
    async with served(echo()) as server, server.socket() as socket:
        first = await server.grpc.chat(session_id="s")
        await socket.start("1", "Watch", sessionId="s", follow=True)
        await socket.event("1", "TURN_END")
        await socket.raw.send_json({"id": "1", "leave": True})
        assert await socket.reply("1") == {"id": "1", "done": True}
        await server.grpc.chat(session_id="s")
        await socket.start("1", "ListAgents")
        await socket.reply("1", "response")
    assert checked(socket.events("1")) == first


async def test_closing_the_socket_cancels_only_the_turns_that_asked_for_it():
    async with served(echo()) as server:
        async with server.socket() as socket:
            for name in ("CONTINUE", "CANCEL"):
                choice = f"ON_DISCONNECT_{name}"
                await socket.start(
                    name, "Chat", message="wait", sessionId=name, onDisconnect=choice
                )
                started = (await socket.reply(name, "started"))["started"]
        turn = server.grpc.follow(session_id="CANCEL", turn_id=started["turnId"])
        assert (await turn.finish()).reason == "CANCELLED"
        assert not (await server.grpc.turns("CONTINUE")).turns[0].HasField("outcome")


@pytest.mark.parametrize(
    ("text", "named", "cause"),
    [
        ("{", False, "not a command"),
        ('{"method": "Chat"}', False, "`id`"),
        ('{"id": "2", "metod": "Chat"}', False, "metod"),
        ('{"id": "open", "method": "ListAgents"}', False, "still open"),
        ('{"id": "2", "method": "Sing"}', True, "Chat, Watch"),
        ('{"id": "2", "method": "Chat", "request": []}', True, "JSON object"),
        ('{"id": "2", "method": "Chat", "request": {"mesage": ""}}', True, "mesage"),
    ],
)
async def test_a_bad_message_is_refused_and_the_other_calls_go_on(text, named, cause):
    async with served(echo()) as server, server.socket() as socket:
        await socket.start("open", "Chat", message="wait", sessionId="s")
        await socket.reply("open", "started")
        await socket.raw.send_str(text)
        refusal = await socket.until(lambda message: "error" in message)
        await socket.call("CancelTurn", sessionId="s")
        assert "done" in await socket.reply("open")
    assert (refusal.get("id"), refusal["error"]["code"]) == (
        named * "2" or None,
        "INVALID_ARGUMENT",
    )
    assert cause in refusal["error"]["message"]


async def test_its_limits():
    limits = Limits(max_request_bytes=1000)
    async with served(echo(), limits=limits) as server, server.socket() as socket:
        last_seq = len(await server.grpc.chat(session_id="s"))
        for number in range(MAX_OPEN_CALLS + 1):
            await socket.start(str(number), "Watch", sessionId="s", follow=True, afterSeq=last_seq)
        refusal = await socket.until(lambda message: "error" in message)
        assert refusal["id"] == str(MAX_OPEN_CALLS)
        assert refusal["error"]["reason"] == "ERROR_REASON_TOO_MANY_STREAMS"
        await socket.raw.send_str(" " * 1001)
        [_ async for _ in socket.raw]
        assert socket.raw.close_code == aiohttp.WSCloseCode.MESSAGE_TOO_BIG


async def test_a_stalled_socket_holds_little_and_leaving_one_call_spares_the_rest():
    async with served(echo()) as server, server.socket() as socket:
        events = await server.grpc.chat("long", session_id="s")
        for name in ("left", "kept"):
            await socket.start(name, "Watch", sessionId="s")
        [stalled] = await eventually(server.stalled_transports)
        await socket.raw.send_json({"id": "left", "leave": True})
        await server.rpc("ListAgents")
        assert stalled.get_write_buffer_size() < 2_000_000
        assert "done" in await socket.reply("kept")
    assert checked(socket.events("kept")) == events


async def test_a_stopping_server_sends_the_end_of_the_turn_and_then_closes():
    async def cannot_be_taken_over(turn):
        await asyncio.Event().wait()

    limits = Limits(shutdown_grace=0)
    async with served(cannot_be_taken_over, limits=limits) as server, server.socket() as socket:
        await socket.start("1", "Chat", message="wait")
        await socket.reply("1", "started")
        await server.server.__aexit__()
        await socket.reply("1")
        assert (await socket.raw.receive()).data == aiohttp.WSCloseCode.GOING_AWAY
    assert checked(socket.events("1")).reason == "INTERRUPTED"
