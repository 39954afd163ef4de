import asyncio
import contextlib
import random
import socket

import pytest

from tests.clients.harness import (
    drive,
    message_for,
    new_session,
    raw_stub,
    serving,
    start_turn,
    status_of,
    stored_events,
)
from tests.support.proxy import Fault, Proxy
from turnwire import v1
from turnwire.testing import check_guarantees


def random_cuts(rng):
    """The first can fall anywhere up to the first frames, in either direction."""
    early = rng.choice([("request", 500), ("response", 500)])
    return [
        Fault(rng.choice(["cut", "reset"]), rng.randrange(within), direction)
        for direction, within in [early, *[("response", 2500)] * 5]
    ]


async def test_a_thousand_cuts_lose_and_repeat_nothing(language, scripted_server, stub):
    rng, cuts, labels, turns = random.Random(language), 0, {"run": new_session()}, 0
    for _ in range(10):
        async with contextlib.AsyncExitStack() as stack:
            proxies = [
                await stack.enter_async_context(Proxy(scripted_server, random_cuts(rng)))
                for _ in range(100)
            ]
            # With no session id, a request that ran twice would make a second session.
            jobs = [
                {
                    "address": p.address,
                    "handlers": ["tools"],
                    "request": {"message": message_for("paced"), "labels": labels},
                }
                for p in proxies
            ]
            reports = await drive(language, jobs)
        for report in reports:
            assert status_of(report) is None
            check_guarantees(report["events"])
            assert report["events"] == await stored_events(stub, report["turn"].session_id)
            assert (report["turn"].text, report["handled"]) == ("It has shipped.", ["locate"])
        turns += len(reports)
        cuts += sum(len(proxy.struck) for proxy in proxies)
        if cuts >= 1000:
            break
    assert cuts >= 1000
    listing = await stub.ListSessions(v1.ListSessionsRequest(labels=labels, page_size=1000))
    assert len(listing.sessions) == turns


async def start_held_turn(language, proxy, session_id, **job):
    request = {"message": message_for("held"), "sessionId": session_id}
    jobs = [{"address": proxy.address, "request": request, **job}]
    driving = asyncio.create_task(drive(language, jobs))
    await asyncio.wait_for(proxy.has_struck.wait(), 60)
    return driving


@pytest.mark.parametrize("stop", ["kill", "terminate"])
async def test_a_restart_in_mid_turn(language, stop, tmp_path):
    session_id = new_session()
    with serving(tmp_path, "--shutdown-grace", "0") as server:
        async with Proxy(server.address, [Fault("delay", "held-until-cancelled")]) as proxy:
            driving = await start_held_turn(language, proxy, session_id)
            await asyncio.to_thread(getattr(server, stop))
            await asyncio.to_thread(server.start)
            [report] = await driving
        async with raw_stub(server.address) as stub:
            assert report["events"] == await stored_events(stub, session_id)
    check_guarantees(report["events"])
    assert (status_of(report), report["turn"].text) == (None, "Taken over.")
    assert {event.turn_id for event in report["events"]} == {report["turn"].turn_id}


async def test_a_restart_while_the_answers_are_on_their_way(language, tmp_path):
    with serving(tmp_path) as server:
        async with Proxy(server.address, [Fault("stall", "answers:", "request")]) as proxy:
            job = {"address": proxy.address, "request": {"message": message_for("locating")}}
            driving = asyncio.create_task(drive(language, [job | {"handlers": ["tools"]}]))
            await asyncio.wait_for(proxy.has_struck.wait(), 60)
            await asyncio.to_thread(server.kill)
            await asyncio.to_thread(server.start)
            [report] = await driving
    check_guarantees(report["events"])
    assert (report["turn"].text, report["handled"]) == ("In Oslo.", ["locate"])


async def test_an_outage_past_the_reconnect_timeout(language, scripted_server, stub):
    session_id = new_session()
    faults = [Fault("cut", "held-until-cancelled"), *[Fault("reset", 0)] * 100]
    async with Proxy(scripted_server, faults) as proxy:
        [report] = await (await start_held_turn(language, proxy, session_id, reconnectMs=300))
    assert status_of(report) == ["UNAVAILABLE", "UNSPECIFIED"]
    assert 2 <= proxy.connections <= 12
    outcome = (await stub.CancelTurn(v1.CancelTurnRequest(session_id=session_id))).outcome
    assert outcome.reason == v1.TURN_END_REASON_CANCELLED


async def test_a_wrong_address_fails_without_waiting_for_the_reconnect_timeout(language):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        job = {"address": address, "request": {"message": "hi"}, "reconnectMs": 3_600_000}
        [report] = await drive(language, [job])
    assert status_of(report) == ["UNAVAILABLE", "UNSPECIFIED"]
    assert "TLS" not in report["error"]["message"]


async def test_a_full_server_says_when_to_come_back(language, tmp_path):
    with serving(tmp_path, "--max-running-turns", "1", "--shutdown-grace", "0") as server:
        async with raw_stub(server.address) as stub:
            await start_turn(stub, new_session(), "held")
        [report] = await drive(language, [{"address": server.address, "request": {"message": "x"}}])
    assert status_of(report) == ["RESOURCE_EXHAUSTED", "TOO_MANY_TURNS"]
    assert report["error"]["metadata"] == {"limit": "1"}
    assert report["error"]["retryMs"] > 0
