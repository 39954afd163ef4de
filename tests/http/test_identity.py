"""The carriers have the gRPC port's identity and limits."""

import json
import logging
import ssl
import time

import aiohttp
import jwt
import pytest
import trustme

from tests.http.serving import RPC, bearer, checked, refusal_of, served, sse_events, sse_messages
from tests.support.turns import eventually
from turnwire import Agent, Auth, Limits, Tls, ToolError
from turnwire.testing import Call, Say, ScriptedModel, Wait

SECRET, ALICE, BOB = "s" * 32, "alice+key/0123456789==", "bob-key-0123456789"
AUTH = Auth(
    api_keys={"alice": ALICE, "bob": BOB},
    jwt_secret=SECRET,
    jwt_issuer="https://issuer.test",
    jwt_audience="turnwire",
)


def token(seconds=600):
    claims = {"iss": AUTH.jwt_issuer, "aud": "turnwire", "sub": "carol"}
    return jwt.encode(claims | {"exp": int(time.time() + seconds)}, SECRET)


def agent(*steps):
    return Agent(ScriptedModel(respond=lambda request: steps or "Hello."))


async def test_a_summary_arrives_over_a_socket_equal_to_history_and_is_absent_on_failure():
    async def find():
        return {"status": "shipped", "password": "hunter2-hunter2"}

    async def fail():
        raise ToolError("No such order.")

    loop = Agent(ScriptedModel(Call("find"), Call("fail"), "Done."), tools=[find, fail])
    async with (
        served(loop, auth=AUTH) as server,
        server.socket(protocols=["turnwire.v1", f"bearer.{token()}"]) as socket,
    ):
        assert socket.raw.protocol == "turnwire.v1"
        await socket.start("1", "Chat", message="hi")
        await socket.reply("1")
        events = socket.events("1")
        history = await socket.call("GetTurn", **checked(events).ids)
    ends = [event for event in events if event["kind"] == "STREAM_KIND_TOOL_EXECUTION_END"]
    for found, failed in (ends, history["response"]["turn"]["toolCalls"]):
        assert found["resultSummary"] == ends[0]["resultSummary"]
        assert json.loads(found["resultSummary"]) == {"status": "shipped", "password": "[REDACTED]"}
        assert ("resultSummary" in failed, failed["errorSummary"]) == (False, "No such order.")


async def test_every_route_needs_a_token_and_hides_other_callers_sessions():
    async with served(agent(), auth=AUTH) as server:
        await sse_events(await server.chat(bearer(ALICE), sessionId="s"))
        routes = ["POST /chat/stream", f"POST {RPC}ListAgents", "POST /sessions/s/cookie"]
        for route in [*routes, "GET /sessions/s/events", "GET /ws"]:
            method, path = route.split()
            for headers in ({}, bearer("wrong")):
                query = {"token": ALICE, "access_token": ALICE}
                response = await server.http.request(method, path, headers=headers, params=query)
                assert await refusal_of(response) == (401, "UNAUTHENTICATED")
                assert response.headers["WWW-Authenticate"] == "Bearer"
        events = await server.http.get("/sessions/s/events", headers=bearer(BOB))
        assert await refusal_of(events) == (404, "SESSION_NOT_FOUND")
        async with server.socket(headers=bearer(BOB)) as socket:
            assert (await socket.call("Watch", sessionId="s"))["error"]["code"] == "NOT_FOUND"


async def test_the_cookie_only_reads_events():
    async with served(agent(), auth=AUTH) as server:
        events = await sse_events(await server.chat(bearer(ALICE), sessionId="s"))
        given = await server.http.post("/sessions/s/cookie", headers=bearer(ALICE))
        value, *attributes = given.headers["Set-Cookie"].split("; ")
        assert attributes == ["HttpOnly", "SameSite=Strict"]
        cookie = {"Cookie": value}
        replay = await server.http.get("/sessions/s/events?follow=false", headers=cookie)
        assert await sse_events(replay) == events
        assert (await server.chat(cookie)).status == 401
        assert (await server.rpc("DeleteSession", cookie, sessionId="s")).status == 401
        assert (await server.http.get("/ws", headers=cookie)).status == 401
        assert "Max-Age=0" in (await server.http.delete("/sessions/s/cookie")).headers["Set-Cookie"]


async def test_streams_end_when_the_token_expires():
    async with served(agent(Wait()), auth=AUTH) as server:
        headers = bearer(token(3))
        async with server.chat(headers) as response, server.socket(headers=headers) as socket:
            assert "TOKEN_EXPIRED" in [m async for m in sse_messages(response)][-1]["data"]
            assert (await socket.raw.receive_json())["error"]["reason"].endswith("TOKEN_EXPIRED")
            assert (await socket.raw.receive()).data == aiohttp.WSCloseCode.POLICY_VIOLATION


@pytest.mark.slow
async def test_a_stalled_reader_is_cut_off_when_its_token_expires():
    async with served(agent(Say(*["x" * 100_000] * 120)), auth=AUTH) as server:
        headers = bearer(token(4))
        async with server.chat(headers), server.socket(headers=headers) as socket:
            await socket.start("1", "Chat", message="hi")
            await eventually(lambda: len(server.stalled_transports()) == 2)
            await eventually(lambda: not server.stalled_transports())


async def test_a_passing_refusal_does_not_make_an_event_source_give_up():
    limits, alice = Limits(max_streams_per_caller=1), bearer(ALICE)
    async with (
        served(agent(Wait()), auth=AUTH, limits=limits) as server,
        server.chat(alice, sessionId="s"),
    ):
        first = await server.http.get("/sessions/s/events", headers=alice)
        assert await refusal_of(first) == (429, "TOO_MANY_STREAMS")
        again = await server.http.get("/sessions/s/events", headers=alice | {"Last-Event-ID": "1"})
        [message] = [message async for message in sse_messages(again)]
        assert (again.status, message["event"]) == (200, "refusal")
        with pytest.raises(aiohttp.WSServerHandshakeError, match="429"):
            await server.http.ws_connect("/ws", headers=alice)


async def test_no_token_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    key, start = BOB.encode(), b"GET /ws?token=%b HTTP/1.1\r\nHost: localhost\r\n" % BOB.encode()
    upgrade = b"Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: bearer.%b"
    headers = [
        b"Authorization Bearer " + key,
        b"Authorization: Bearer " + key * 1000,
        upgrade % key,
    ]
    async with served(agent(), auth=AUTH) as server:
        for header in headers:
            async with server.raw(start + header + b"\r\n\r\n") as reply:
                assert b" 400 " in await reply.readline()
    assert BOB not in caplog.text


async def test_a_client_certificate_says_who_calls(tmp_path):
    authority = trustme.CA()
    identity, roots = tmp_path / "server.pem", tmp_path / "roots.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(identity)
    authority.cert_pem.write_to_path(roots)

    async def post(name, path, **request):
        context = ssl.create_default_context(cafile=roots)
        authority.issue_cert(f"{name}.test", common_name=name).configure_cert(context)
        async with aiohttp.ClientSession(f"https://{server.address}") as http:
            return await (await http.post(path, json=request, ssl=context)).text()

    async with served(agent(), tls=Tls(identity, identity, roots)) as server:
        assert "Hello." in await post("alice", "/chat/stream", message="hi", sessionId="s")
        assert "Hello." in await post("alice", RPC + "ListTurns", sessionId="s")
        assert "SESSION_NOT_FOUND" in await post("bob", RPC + "ListTurns", sessionId="s")
