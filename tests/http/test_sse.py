import asyncio
import json

import pytest

from tests.http.serving import RPC, checked, refusal_of, served, sse_events, sse_messages
from tests.support.turns import eventually
from turnwire import Agent, Limits, v1
from turnwire.events import kinds
from turnwire.testing import Say, ScriptedModel, Wait
from turnwire.transports.http.refusals import STATUSES
from turnwire.transports.status import CODES

JSON = {"Content-Type": "application/json"}


def saying(*steps):
    return Agent(ScriptedModel(respond=lambda request: steps))


async def test_headers_come_before_the_model_answers_and_heartbeats_are_comments():
    go_on = asyncio.Event()
    async with (
        served(saying(Wait(go_on), "Hello."), limits=Limits(heartbeat_interval=0.02)) as server,
        server.chat(sessionId="s") as response,
    ):
        messages = sse_messages(response)
        start, _, heartbeat = [await anext(messages) for _ in range(3)]
        go_on.set()
        rest = await sse_events(response)
    assert heartbeat == {"": "heartbeat"}
    assert rest[-1]["outcome"]["reason"] == "TURN_END_REASON_COMPLETED"
    assert response.content_type == "text/event-stream"
    assert response.headers["X-Accel-Buffering"] == "no"
    assert response.headers["Cache-Control"] == "no-cache, no-store, no-transform"
    assert response.headers["turnwire-turn-id"] == json.loads(start["data"])["turnId"]
    assert response.headers["turnwire-session-id"] == "s"


async def test_last_event_id_resumes_from_every_position_and_the_end_is_a_204():
    async with served(saying("Line\r\n\r\ndata: two\u2028")) as server:
        events = await sse_events(await server.chat(sessionId="s", requestId="r"))
        turn_id = checked(events).ids["turn_id"]
        path = f"/sessions/s/events?after_seq=1&after_turn_id={turn_id}&turn_id={turn_id}"
        for seen in range(len(events)):
            cursor = {"Last-Event-ID": str(seen)}
            assert await sse_events(await server.http.get(path, headers=cursor)) == events[seen:]
            repeat = await server.chat(cursor, sessionId="s", requestId="r")
            assert await sse_events(repeat) == events[seen:]
        cursor = {"Last-Event-ID": str(len(events))}
        for ended in (path, "/sessions/s/events?follow=false"):
            assert (await server.http.get(ended, headers=cursor)).status == 204
        assert not (await server.chat(cursor)).ok
        assert len((await server.grpc.sessions()).sessions) == 1


async def test_a_get_follows_its_session_until_a_refusal_ends_it():
    async with served(saying("Hello.")) as server:
        first = await server.grpc.chat(session_id="s")
        async with server.http.get(f"/sessions/s/events?after_seq={len(first)}") as response:
            second, messages = await server.grpc.chat(session_id="s"), sse_messages(response)
            assert checked([json.loads((await anext(messages))["data"]) for _ in second]) == second
            await server.grpc.delete("s")
            [last] = [message async for message in messages]
        assert last["event"] == "refusal"
        assert json.loads(last["data"])["error"]["reason"] == "ERROR_REASON_SESSION_NOT_FOUND"
        again = await server.http.get("/sessions/s/events", headers={"Last-Event-ID": "3"})
        assert await refusal_of(again) == (404, "SESSION_NOT_FOUND")


@pytest.mark.parametrize("cancels", [False, True])
async def test_on_disconnect(cancels):
    go_on = asyncio.Event()
    async with served(saying(Wait(go_on), "Hello.")) as server:
        response = await server.chat(onDisconnect="ON_DISCONNECT_CANCEL" if cancels else 0)
        ids = {
            f"{name}_id": response.headers[f"turnwire-{name}-id"] for name in ("session", "turn")
        }
        response.close()
        if not cancels:
            await server.rpc("ListAgents")
            go_on.set()
        events = await server.grpc.finish(server.grpc.follow(**ids))
    assert events.reason == ("CANCELLED" if cancels else "COMPLETED")


async def test_a_stopping_server_sends_the_end_of_the_turn_and_says_why_it_goes():
    async def cannot_be_taken_over(turn):
        await asyncio.Event().wait()

    async with served(cannot_be_taken_over, limits=Limits(shutdown_grace=0)) as server:
        chat = await server.chat(sessionId="s")
        follower = await server.http.get("/sessions/s/events")
        await server.server.__aexit__()
        assert checked(await sse_events(chat)).reason == "INTERRUPTED"
        assert "SHUTTING_DOWN" in [message async for message in sse_messages(follower)][-1]["data"]


async def test_a_stalled_reader_holds_up_no_turn_and_little_memory():
    agent = saying(Say(*["x" * 100_000] * 120))
    request = b"GET /sessions/s/events HTTP/1.1\r\nHost: localhost\r\n\r\n"
    async with served(agent) as server:
        turn = server.grpc.start(session_id="s")
        await turn.until(kinds.TURN_START)
        async with server.raw(request):
            assert (await turn.finish()).reason == "COMPLETED"
            [stalled] = await eventually(server.stalled_transports)
            assert stalled.get_write_buffer_size() < 2_000_000


async def test_every_unary_call_is_a_json_post():
    async with served(saying("Hello.")) as server:
        events = await server.grpc.chat(session_id="s", labels={"team": "a"})

        async def call(method, **request):
            response = await server.rpc(method, **request)
            assert response.headers["Cache-Control"] == "no-store"
            return await response.json()

        turn = (await call("GetTurn", **events.ids))["turn"]
        assert (turn["text"], turn["lastSeq"]) == ("Hello.", len(events))
        assert await call("ListTurns", sessionId="s") == {"turns": [turn]}
        assert await call("CancelTurn", **events.ids) == {"outcome": turn["outcome"]}
        fork = await call("ForkSession", sessionId="s", newSessionId="t")
        assert await call("DeleteSession", sessionId="s") == {}
        assert await call("ListSessions", labels={"team": "a"}) == {"sessions": [fork["session"]]}
        assert (await (await server.http.post(RPC + "ListAgents")).json())["agents"]


async def test_refusals_are_statuses():
    async with served(saying(Wait()), limits=Limits(max_running_turns=1)) as server:
        async with server.chat(sessionId="s"):
            assert await refusal_of(await server.chat(sessionId="s")) == (409, "SESSION_BUSY")
            full = await server.chat()
            assert await refusal_of(full) == (429, "TOO_MANY_TURNS")
        assert full.headers["Retry-After"] == "1"
    assert set(CODES.values()) == STATUSES.keys()
    assert len(CODES) == len(v1.ErrorReason.keys()) - 1


async def test_bad_requests_are_refused_with_their_cause(caplog):
    async def chunks():
        for _ in range(5):
            yield b" " * 50_000

    chat, events = "POST /chat/stream", "GET /sessions/s/events"
    cases = [
        (chat, b"{", JSON, 400, "not a JSON object"),
        (chat, b"[]", JSON, 400, "not a JSON object"),
        (chat, b'{"message": "\xff"}', JSON, 400, "UTF-8"),
        (chat, b'{"message": "\\ud800"}', JSON, 400, "not a JSON object"),
        (chat, b'{"a":' * 30_000, JSON, 400, "not a JSON object"),
        (chat, b'{"mesage": "hi"}', JSON, 400, "mesage"),
        (chat, b'{"message": 7}', JSON, 400, "message"),
        (chat, b'{"history": [7], "labels": []}', JSON, 400, "history"),
        (chat, b'{"onBusy": "WAIT"}', JSON, 400, "WAIT"),
        (chat, b'{"onBusy": 1e99}', JSON, 400, "onBusy"),
        (chat, b"", JSON, 400, "message"),
        (chat, b'{"message": "hi"}', {"Content-Type": "text/plain"}, 415, "application/json"),
        (chat, b" " * 200_001, JSON, 413, "200000"),
        (chat, chunks(), JSON, 413, "200000"),
        (chat, b"plain", JSON | {"Content-Encoding": "gzip"}, 400, "cannot be decoded"),
        ("GET /chat/stream", None, {}, 405, "method"),
        (f"POST {RPC}Nothing", None, {}, 404, "path"),
        (events, None, {"Last-Event-ID": "4294967296"}, 400, "Last-Event-ID"),
        (events + "?follow=maybe", None, {}, 400, "follow"),
        (events + "?after_seq=-1", None, {}, 400, "after_seq"),
        (events + "?token=abc", None, {}, 400, "token"),
        ("GET /sessions/a%20b/events", None, {}, 400, "session_id"),
        ("GET /ws", None, {}, 400, "WebSocket"),
    ]
    async with served(saying("Hello."), limits=Limits(max_request_bytes=200_000)) as server:
        for line, body, headers, status, cause in cases:
            # The server closes a connection whose body it could not read.
            headers = headers | {"Connection": "close"}
            response = await server.http.request(*line.split(), data=body, headers=headers)
            message = (await response.json())["error"]["message"]
            assert (response.status, cause in message) == (status, True), (line, message)
        assert not (await server.grpc.sessions()).sessions
        untidy = b'\xef\xbb\xbf\r\n{"message": "hi", "session_id": "s"}' + b"\r\n" * 50_000
        assert await sse_events(await server.http.post("/chat/stream", data=untidy, headers=JSON))
    assert not [record for record in caplog.records if record.exc_info]
