"""Starting, health, reflection and stopping."""

import asyncio
import sqlite3
import stat
from contextlib import closing

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

from tests.support.turns import connect, eventually, refused, served
from turnwire import Agent, Server, SetupError
from turnwire.events import kinds
from turnwire.testing import ScriptedModel

AGENT = Agent(ScriptedModel(respond=lambda request: "hi"))


async def health(caller, service=""):
    stub = health_pb2_grpc.HealthStub(caller.channel)
    response = await stub.Check(health_pb2.HealthCheckRequest(service=service))
    return health_pb2.HealthCheckResponse.ServingStatus.Name(response.status)


async def fails_to_start(cause, agents=AGENT, listen="127.0.0.1:0", **options):
    with pytest.raises(SetupError, match=cause):
        async with Server(agents, listen=listen, **options):
            pass


async def test_a_taken_port_or_store_is_a_clear_error_that_harms_nothing(tmp_path):
    store, link, other = tmp_path / "store.db", tmp_path / "link.db", tmp_path / "other.db"
    link.symlink_to(store)
    async with served(AGENT, store=store) as caller:
        await fails_to_start("Address already in use", listen=caller.address, store=other)
        await fails_to_start("in use by another server", store=store)
        await fails_to_start("in use by another server", store=link)
        await caller.chat()
    assert not other.exists()


async def test_a_store_that_cannot_be_used_is_named_and_left_alone(tmp_path):
    text, foreign, newer = tmp_path / "notes.txt", tmp_path / "other.db", tmp_path / "newer.db"
    text.write_text("Not a database. " * 100)
    async with served(AGENT, store=newer):
        pass
    for path, statement in ((foreign, "CREATE TABLE t (a)"), (newer, "PRAGMA user_version = 99")):
        with closing(sqlite3.connect(path)) as db:
            db.execute(statement)
    for path, cause in (
        (text, "not a database"),
        (foreign, "not a turnwire"),
        (newer, "format 99"),
    ):
        before = path.read_bytes()
        await fails_to_start(cause, store=path)
        assert path.read_bytes() == before
    await fails_to_start("No such file or directory", store=tmp_path / "missing" / "store.db")
    await fails_to_start("Is a directory", store=tmp_path)
    await fails_to_start("must be the path of a file", store=":memory:")


@pytest.mark.parametrize("listen", ["50051", "localhost", ":50051", "127.0.0.1:70000", "a b:1"])
async def test_a_malformed_address_is_named(listen, tmp_path):
    await fails_to_start("must be HOST:PORT", listen=listen, store=tmp_path / "store.db")


async def test_agents_that_cannot_be_served_are_named():
    await fails_to_start("no agent", {})
    await fails_to_start("name must match", {"a b": AGENT})
    await fails_to_start("a must be an Agent, .* not str", {"a": "openai:x"})


async def test_only_the_owner_can_read_the_stores_files(tmp_path):
    async with served(AGENT, store=tmp_path / "store.db") as caller:
        await caller.chat()
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    assert modes == {f"store.db{end}": 0o600 for end in ("", "-wal", "-shm", ".lock")}


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
async def test_reflection_describes_the_service(version):
    async with served(AGENT) as caller:
        call = caller.channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            reflection_pb2.ServerReflectionRequest.SerializeToString,
            reflection_pb2.ServerReflectionResponse.FromString,
        )
        questions = [{"list_services": ""}, {"file_containing_symbol": "turnwire.v1.ChatService"}]
        requests = (reflection_pb2.ServerReflectionRequest(**fields) for fields in questions)
        listed, described = [response async for response in call(requests)]
    assert "turnwire.v1.ChatService" in [
        item.name for item in listed.list_services_response.service
    ]
    assert b"ChatRequest" in described.file_descriptor_response.file_descriptor_proto[0]


@pytest.mark.parametrize("process", [["--shutdown-grace", "2"]], indirect=True)
async def test_sigterm_lets_turns_finish_for_a_while_and_interrupts_those_that_cannot_go_on(
    process,
):
    async with connect(process.address) as caller:
        finishing, stuck = caller.start("until go"), caller.start("function", session_id="s")
        await finishing.until(kinds.TOOL_EXECUTION_START)
        await stuck.until(kinds.TEXT_DELTA)
        follower = caller.follow(session_id="s", follow=True)
        await follower.until(kinds.TEXT_DELTA)
        assert await health(caller) == await health(caller, "turnwire.v1.ChatService") == "SERVING"

        async def not_serving():
            return await health(caller) == "NOT_SERVING"

        process.process.terminate()
        await eventually(not_serving)
        assert (await refused(caller.chat())).reason == "SHUTTING_DOWN"
        attached = caller.follow(**finishing.events.ids)
        await attached.until(kinds.TURN_START)
        (process.folder / "go").touch()
        assert (await finishing.finish(replayed=await attached.to_end())).reason == "COMPLETED"
        assert (await stuck.finish()).reason == "INTERRUPTED"
        assert (await refused(follower.to_end())).code == "UNAVAILABLE"
        assert follower.events == stuck.events
        assert await asyncio.to_thread(process.wait) == 0
    assert "Traceback" not in process.log
    assert not (process.folder / "turnwire.db-wal").exists()


@pytest.mark.parametrize("process", [["--shutdown-grace", "600"]], indirect=True)
async def test_a_second_signal_ends_the_grace_period(process):
    async with connect(process.address) as caller:
        stuck = caller.start("stall")
        await stuck.until(kinds.TEXT_DELTA)

        async def not_serving():
            return await health(caller) == "NOT_SERVING"

        process.process.terminate()
        await eventually(not_serving)
        process.process.terminate()
        assert (await stuck.finish()).reason == "INTERRUPTED"
        assert await stuck.call.code() == grpc.StatusCode.OK
