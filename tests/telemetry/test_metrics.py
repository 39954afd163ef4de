"""What Prometheus scrapes."""

import asyncio

import aiohttp
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.auth.support import KEYS, guarded, obedient, running
from tests.support.turns import connect, eventually, refused
from turnwire import Agent, v1
from turnwire.events import kinds
from turnwire.models.base import Usage
from turnwire.telemetry import metrics
from turnwire.testing import Call, ScriptedModel, Wait


async def get(server, path):
    async with aiohttp.request("GET", f"http://{server.metrics_address}{path}") as response:
        return response.status, await response.text()


async def scrape(server):
    """Each sample under its name and the values of its labels, in the labels' order by name."""
    _, text = await get(server, "/metrics")
    return {
        " ".join([sample.name.removeprefix("turnwire_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_turns_tokens_tools_and_streams_are_counted():
    async def find():
        """Find."""

    usage = Usage(input_tokens=10, output_tokens=3)
    model = ScriptedModel([Call("find"), usage], ["Found.", usage], Wait())
    async with guarded(Agent(model=model, tools=[find]), metrics="127.0.0.1:0") as bearing:
        alice, server = bearing(KEYS["alice"]), bearing.server
        await alice.chat(session_id="s")
        await refused(bearing.nothing.sessions())
        turn, watch = alice.start(session_id="s"), alice.follow(session_id="s", follow=True)
        await watch.until(kinds.TURN_START, 2)
        during = await scrape(server)
        await alice.cancel(session_id="s")
        await turn.finish()
        watch.call.cancel()

        async def settled():
            now = await scrape(server)
            return now["event_loop_lag_seconds_count"] and not now["open_streams Watch"] and now

        after = await eventually(settled)

    live = {"running_turns": 1, "open_streams Chat": 1, "open_streams Watch": 1}
    assert during.items() >= live.items()
    assert after.items() >= {
        ("running_turns", 0),
        ("open_streams Chat", 0),
        ("turns_total agent completed", 1),
        ("turns_total agent cancelled", 1),
        ("turn_duration_seconds_count agent", 2),
        ("tokens_total input scripted", 20),
        ("tokens_total output scripted", 6),
        ("time_to_first_token_seconds_count scripted", 2),
        ("tool_duration_seconds_count done find", 1),
        ("refusals_total unauthenticated", 1),
    }
    assert after["commit_duration_seconds_count"] >= 4


async def test_no_label_holds_what_a_caller_or_a_model_chose():
    model = ScriptedModel([Call("chosen_by_model"), Call("chosen_by_client")], "Done.")
    theirs = v1.ClientTool(name="chosen_by_client", parameters_json='{"type": "object"}')
    async with guarded(Agent(model=model), metrics="127.0.0.1:0") as bearing:
        alice = bearing(KEYS["alice"])
        asked = await alice.chat(
            session_id="chosen", labels={"chosen": "chosen"}, client_tools=[theirs]
        )
        await alice.answer(asked, {"result_json": "1"})
        await refused(alice.chat(agent="chosen"))
        samples = await scrape(bearing.server)

    assert samples["tool_duration_seconds_count error (other)"] == 1
    assert samples["tool_duration_seconds_count done (other)"] == 1
    assert not [name for name in samples if "chosen" in name or "alice" in name]


async def test_a_label_takes_only_so_many_values(monkeypatch):
    monkeypatch.setattr(metrics, "MOST_VALUES", 2)
    agents = {name: Agent(model=ScriptedModel("Hi", name=name)) for name in "abcd"}
    async with running(agents, metrics="127.0.0.1:0") as server, connect(server.address) as caller:
        for name in agents:
            await caller.chat(agent=name)
        samples = await scrape(server)

    calls = {name.split()[-1]: n for name, n in samples.items() if "model_calls_total" in name}
    assert calls == {"a": 1, "b": 1, "(other)": 2}


async def test_both_kinds_of_health_follow_the_store_and_the_drain():
    async def health(server, caller):
        stub = health_pb2_grpc.HealthStub(caller.channel)
        answers = [
            await stub.Check(health_pb2.HealthCheckRequest(service=service))
            for service in ("", "turnwire.v1.ChatService", "liveness")
        ]
        assert answers.pop().status == health_pb2.HealthCheckResponse.SERVING
        status, _ = await get(server, "/healthz")
        return status, *(answer.status == answer.SERVING for answer in answers)

    async with (
        running(obedient(), metrics="127.0.0.1:0") as server,
        connect(server.address) as caller,
    ):
        server._service.on_health(False)
        assert await health(server, caller) == (503, False, False)
        server._service.on_health(True)
        assert await health(server, caller) == (200, True, True)

        turn = caller.start("wait")
        ids = (await turn.until(kinds.USER_MESSAGE)).ids
        draining = asyncio.create_task(server.__aexit__())
        await asyncio.sleep(0)
        server._service.on_health(True)
        assert await health(server, caller) == (503, False, False)
        await caller.cancel(**ids)
        await turn.finish()
        await draining


async def test_a_malformed_scrape_is_not_logged(caplog):
    async with running(obedient(), metrics="127.0.0.1:0") as server:
        reader, writer = await asyncio.open_connection(*server.metrics_address.split(":"))
        writer.write(b"GET /metrics HTTP/1.1\r\nAuthorization: Bearer scrapers-token\r\r\n\r\n")
        assert b" 400 " in await reader.read()
        writer.close()
    assert "scrapers-token" not in caplog.text
