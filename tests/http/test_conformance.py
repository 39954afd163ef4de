"""The clients' scenarios give the same events and refusals over gRPC, SSE and WebSocket.

Their faults and aborts are left out: those try what a client library does about them.
"""

import asyncio

import pytest
from google.protobuf.json_format import MessageToDict

from tests.clients.app import agent
from tests.clients.harness import new_session, open_gate, start_turn, stored_events
from tests.clients.test_conformance import SCENARIOS, transcript
from tests.http.carriers import CARRIERS, STARTED, Refused
from tests.http.serving import parsed, served
from turnwire.testing import check_guarantees

LOCATE = {"name": "locate", "parametersJson": '{"type": "object"}'}
CLIENT_TOOLS = [LOCATE, {"name": "explode"}, {"name": "linger"}]


def distinct_scenarios():
    found = {}
    for name, scenario in SCENARIOS.items():
        job = scenario.get("job", {})
        if "abort" not in scenario and job.get("call") not in ("cancel", "delete"):
            key = [scenario.get("script"), scenario.get("given"), job.get("request")]
            found.setdefault(str([*key, job.get("call") == "watch"]), name)
    return list(found.values())


def answer(asked):
    if asked["kind"] == "INPUT_KIND_APPROVAL":
        return {"id": asked["id"], "approved": True}
    return {"id": asked["id"], "resultJson": '"Oslo 😀"'}


async def read(stream, server, session_id, scenario):
    events = []
    async for event in stream:
        if event is STARTED:
            if "open" in scenario:
                await open_gate(server.grpc.stub, session_id)
            continue
        events.append(event)
        if event.get("delta") == "held-until-cancelled":
            await server.grpc.cancel(session_id=session_id)
        if "outcome" in event and scenario.get("job", {}).get("call") == "watch":
            await stream.aclose()
    return events


async def play(carry, server, scenario):
    """Answers all that it is asked, and gives what must be the same on every carrier."""
    session_id, job = new_session(), scenario.get("job", {})
    method = "Watch" if job.get("call") == "watch" else "Chat"
    request = {"sessionId": session_id, **job.get("request", {})}
    if "script" in scenario:
        request["message"] = f"script:{scenario['script']}:{session_id}"
    if "tools" in job.get("handlers", ()):
        request["clientTools"] = CLIENT_TOOLS
    if "given" in scenario:
        await start_turn(server.grpc.stub, session_id, scenario["given"])
    events = []
    try:
        while request:
            events += (
                turn := await read(carry(server, method, request), server, session_id, scenario)
            )
            answers = [answer(event["inputRequest"]) for event in turn if "inputRequest" in event]
            if scenario.get("script") == "lingering":
                break  # Its script has no reply to an answer.
            request = answers and {"sessionId": session_id, "answers": answers}
    except Refused as refusal:
        code, reason, metadata = refusal.args
        assert [code, reason] == scenario["expect"]["error"]
        assert metadata.items() >= scenario["expect"].get("metadata", {}).items()
        return code, reason, metadata.keys()

    stored = await stored_events(server.grpc.stub, session_id)
    check_guarantees(stored)
    assert events == [MessageToDict(event) for event in stored[events[0]["seq"] - 1 :]]
    lines = [line.replace(session_id, "") for line in transcript(parsed(events))]
    assert lines == scenario["expect"].get("events", lines)
    summaries = [(e.get("resultSummary"), e.get("errorSummary")) for e in events if "phase" in e]
    return lines, summaries, events[-1]["outcome"]


@pytest.mark.parametrize("name", distinct_scenarios())
async def test_scenario(name):
    async with served(agent) as server:
        plays = [play(carry, server, SCENARIOS[name]) for carry in CARRIERS]
        grpc, sse, websocket = await asyncio.gather(*plays)
    assert grpc == sse == websocket
