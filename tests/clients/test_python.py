"""What only the Python client has, or can get wrong."""

import asyncio
import sys

import pytest

from tests.clients.harness import message_for, new_session, start_turn, stored_events
from tests.clients.toolchains import run
from tests.support.proxy import Fault, Proxy
from turnwire import tool, v1
from turnwire.client import Client, InputRequired, Tool, TurnFailed, TurnwireError
from turnwire.testing import check_guarantees


@pytest.fixture
async def client(scripted_server):
    async with Client(scripted_server) as client:
        yield client


def test_it_imports_no_server_code():
    modules = run(sys.executable, "-c", "import sys, turnwire.client; print(*sys.modules)").split()
    ours = {name.split(".")[1] for name in modules if name.startswith("turnwire.")}
    assert ours <= {"client", "v1", "errors"}
    assert not {"aiohttp", "pydantic", "sqlite3"} & set(modules)


async def test_listings_go_through_all_pages(client):
    labels = {"run": new_session()}
    first, second = [await client.ask("hi", labels=labels) for _ in range(2)]
    third = await client.ask("hi", session_id=first.session_id)

    assert [turn async for turn in client.list_turns(first.session_id, page_size=1)] == [
        first,
        third,
    ]
    sessions = [s.session_id async for s in client.list_sessions(labels=labels, page_size=1)]
    assert sessions == [first.session_id, second.session_id]
    assert await client.get_turn(third.session_id, third.turn_id) == third
    assert (await client.list_agents())[0].name == "agent"


async def test_reading_goes_on_after_a_break_or_a_timeout(client, stub):
    events = []
    async with client.chat(message_for("held")) as turn:
        while not events or events[-1].kind != v1.STREAM_KIND_TOOL_EXECUTION_UPDATE:
            events.append(await anext(aiter(turn)))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(aiter(turn)), 0.05)
        assert (await turn.cancel()).reason == v1.TURN_END_REASON_CANCELLED
        events += [event async for event in turn]
    check_guarantees(events)
    assert events == await stored_events(stub, turn.session_id)


async def test_batches_go_on_from_the_last_event(client, stub):
    async with client.chat(message_for("paying"), approve=lambda request: True) as turn:
        events = [await anext(aiter(turn))]
        events += [event async for batch in turn.batches() for event in batch]
    assert events == await stored_events(stub, turn.session_id)


async def test_a_new_process_picks_a_turn_up_by_its_request_id(client):
    message = message_for("order")
    async with client.chat(message, detach=True) as turn:
        first = await anext(aiter(turn))
    async with client.chat(message, request_id=turn.request_id, after_seq=first.seq) as again:
        events = [first] + [event async for event in again]
    check_guarantees(events)

    # Calls that end at once race with their own headers.
    for seen in [len(events), len(events) - 1, 0] * 20:
        async with client.chat(message, request_id=turn.request_id, after_seq=seen) as again:
            assert again.turn_id == turn.turn_id
            assert [event async for event in again] == events[seen:]


@pytest.mark.parametrize("moment", ["turnwire-turn-id", "held-until-cancelled"])
async def test_a_caller_that_is_cancelled_at_every_await_still_cancels(
    moment, scripted_server, client
):
    """Starlette does this to a handler whose browser has gone."""
    session_id = new_session()

    async def handle(address):
        async with Client(address) as own:
            await own.ask(message_for("held"), session_id=session_id)

    async with Proxy(scripted_server, [Fault("delay", moment)]) as proxy:
        handler = asyncio.create_task(handle(proxy.address))
        await proxy.has_struck.wait()
        while handler.cancel():
            await asyncio.sleep(0)
        [turn] = [turn async for turn in client.list_turns(session_id)]
        async with asyncio.timeout(20), client.watch(session_id, turn_id=turn.turn_id) as watch:
            events = [event async for event in watch]
    check_guarantees(events)
    assert events[-1].outcome.reason == v1.TURN_END_REASON_CANCELLED


async def test_leaving_while_another_task_reads_cancels(client):
    async with client.chat(message_for("held")) as turn:
        reader = asyncio.create_task(turn.result())
        await asyncio.sleep(0)
    await asyncio.gather(reader, return_exceptions=True)
    ended = await client.get_turn(turn.session_id, turn.turn_id)
    assert ended.outcome.reason == v1.TURN_END_REASON_CANCELLED


async def test_a_cancel_that_fails_is_reported(scripted_server, client):
    faults = [Fault("cut", "held-until-cancelled"), *[Fault("cut", 0)] * 100]
    async with (
        Proxy(scripted_server, faults) as proxy,
        Client(proxy.address, reconnect_timeout=0.1) as cut_off,
    ):
        turn = cut_off.chat(message_for("held"))
        with pytest.raises(TurnwireError, match="may still be running"):
            async with turn:
                await proxy.has_struck.wait()
    await client.cancel_turn(turn.session_id)


async def test_a_read_that_times_out_leaves_its_handler_running(client):
    runs, began, release = [], asyncio.Event(), asyncio.Event()

    async def locate(call):
        runs.append(call.id)
        began.set()
        await release.wait()

    tools = [Tool("locate", locate, parameters={"type": "object"})]
    async with client.chat(message_for("locating"), tools=tools) as turn:
        reading = asyncio.create_task(turn.result())
        await began.wait()
        reading.cancel()
        await asyncio.wait([reading])
        release.set()
        finished = await turn.result()
    assert runs == [finished.tool_calls[0].id]


@pytest.mark.parametrize(
    ("result", "shown"),
    [({"at": float("nan")}, '{"at":null}'), (object(), "serialize"), ("\ud800", "surrogate")],
)
async def test_a_result_that_json_cannot_hold_is_still_answered(client, result, shown):
    def locate(who: str):
        return result

    [call] = (await client.ask(message_for("locating"), tools=[locate])).tool_calls
    assert shown in call.result_summary + call.error_summary


async def test_a_tool_that_raises_stop_iteration_fails(client):
    def locate(who: str):
        return next(iter([]))

    turn = await asyncio.wait_for(client.ask(message_for("locating"), tools=[locate]), 20)
    assert "StopIteration" in turn.tool_calls[0].error_summary


async def test_only_true_approves(client):
    turn = await client.ask(message_for("paying"), approve=lambda request: "no")
    assert turn.tool_calls[0].phase == v1.TOOL_PHASE_ERROR


async def test_pending_requests_are_not_a_failure(client):
    with pytest.raises(InputRequired, match="waits for answers: pay") as asked:
        await client.ask(message_for("paying"))
    assert not isinstance(asked.value, TurnFailed)
    assert [request.arguments_json for request in asked.value.pending] == ['{"amount": 20}']


async def test_cancelling_a_waiting_steer_spares_the_running_turn(client, stub):
    session_id = new_session()
    await start_turn(stub, session_id, "held")
    async with client.chat("left", session_id=session_id, on_busy=v1.ON_BUSY_STEER) as steer:
        with pytest.raises(TurnwireError, match="not been taken in"):
            await steer.cancel()
    assert [turn.state async for turn in client.list_turns(session_id)] == [v1.TURN_STATE_RUNNING]
    await client.delete_session(session_id)


async def test_a_failed_turn_names_its_cause(client):
    with pytest.raises(TurnFailed, match=r"the turn ended with ERROR: \w"):
        await client.ask(message_for("broken"))


async def test_misuse_is_refused_by_name(client):
    with pytest.raises(ValueError, match="token"):
        Client(token="secret\n")
    with pytest.raises(ValueError, match="on_disconnect"):
        client.chat("hi", on_disconnect=v1.ON_DISCONNECT_CANCEL)
    with pytest.raises(TypeError, match="plain function"):
        client.chat("hi", tools=[tool(lambda: 1, name="pay", approval=True)])
    with pytest.raises(RuntimeError, match="async with"):
        await anext(aiter(client.chat("hi")))
    await client.close()
    with pytest.raises(RuntimeError, match="closed"):
        await client.list_agents()


@pytest.mark.parametrize("metadata", [{"user": "José"}, {"a b": "c"}, {"key-bin": "text"}])
async def test_invalid_metadata_fails_at_once(client, metadata):
    for call in (client.ask("hi", metadata=metadata), client.list_agents(metadata=metadata)):
        with pytest.raises(ValueError, match="the metadata"):
            await call


async def test_a_second_task_is_refused_and_the_first_reads_on(client):
    async with client.chat(message_for("paced"), tools=[Tool("locate", lambda _: 1)]) as turn:
        first, second = await asyncio.gather(turn.result(), turn.result(), return_exceptions=True)
    assert first.text == "It has shipped."
    assert "already being read" in str(second)
