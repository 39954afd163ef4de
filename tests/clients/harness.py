"""Runs jobs through a language's driver, and reads what the server stored with the raw stub."""

import asyncio
import contextlib
import json
import uuid
from pathlib import Path

import grpc
from google.protobuf.json_format import ParseDict

from tests.clients.toolchains import driver_command
from tests.support.process import ServerProcess
from turnwire import v1

APP = str(Path(__file__).with_name("app.py"))


def serving(folder, *flags):
    return ServerProcess(folder, APP, "--heartbeat-interval", "0.1", *flags)


def new_session():
    return f"session-{uuid.uuid4()}"


def message_for(script):
    return f"script:{script}:{uuid.uuid4()}"


async def drive(language, jobs, abort_when=None):
    """Gives the jobs' reports, with their events and turns parsed."""
    defaults = {"call": "chat", "reconnectMs": 30_000, "answerMs": 30_000}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *driver_command(language), stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(60):
            process.stdin.write(json.dumps([defaults | job for job in jobs]).encode() + b"\n")
            if abort_when:
                await abort_when.wait()
                process.stdin.write(b"null\n")
            output, errors = await asyncio.gather(process.stdout.read(), process.stderr.read())
            assert await process.wait() == 0, errors.decode()
    finally:
        process.stdin.close()
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    assert b"Traceback" not in errors, errors.decode()
    reports = json.loads(output)
    for report in reports:
        report["events"] = [ParseDict(e, v1.StreamEvent()) for e in report.get("events", ())]
        report["handled"] = sorted(report.get("handled", ()))
        if "turn" in report:
            report["turn"] = ParseDict(report["turn"], v1.Turn())
    return reports


def status_of(report):
    """A report's error as its code and reason by name, if it is a status."""
    error = report.get("error")
    if not isinstance(error, dict):
        return error
    code = next(code for code in grpc.StatusCode if code.value[0] == error["code"])
    return [code.name, v1.ErrorReason.Name(error["reason"]).removeprefix("ERROR_REASON_")]


@contextlib.asynccontextmanager
async def raw_stub(address):
    options = [("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(address, options) as channel:
        yield v1.ChatServiceStub(channel)


async def say(stub, session_id, message):
    call = stub.Chat(v1.ChatRequest(message=message, session_id=session_id))
    return [event async for frame in call for event in frame.events]


async def start_turn(stub, session_id, script):
    call = stub.Chat(v1.ChatRequest(message=message_for(script), session_id=session_id))
    # Only a steer that comes after the first model call has begun is certain to wait.
    async for frame in call:
        if any(event.kind == v1.STREAM_KIND_MODEL_CALL_END for event in frame.events):
            break
    call.cancel()


async def open_gate(stub, session_id, when=None):
    if when:
        await when.wait()
    async for _ in stub.Chat(v1.ChatRequest(message=session_id, agent="opener")):
        pass


async def stored_events(stub, session_id):
    frames = stub.Watch(v1.WatchRequest(session_id=session_id))
    try:
        return [event async for frame in frames for event in frame.events]
    except grpc.aio.AioRpcError as error:
        if error.code() != grpc.StatusCode.NOT_FOUND:
            raise
        return []
