"""The Python conformance driver. The Go and TypeScript ones speak the same protocol.

The first line of input is a JSON list of jobs, which run at once, each with its own client. A
second line aborts them. The output is a JSON list of reports.

A job has `address`, `token` (or `tokens`, for a function that gives them in turn, then the last,
and fails at an empty one), `roots` (PEM), `reconnectMs`, `answerMs`,
`call` (chat, text, ask, watch, cancel, delete, fork or turns),
`request` (ProtoJSON), `metadata` and `detach`. At an event of the kind `at`, the driver does `do`:
cancel (and read on), abort, or leave the loop. `handlers` names some of those in `handlers` below.
The tool linger does what `linger` says, abort or cancel, and waits to be stopped.

The call turns goes through all pages, and reports the last turn.

A report has `events`, `turn` and `session` (ProtoJSON), `summaries` (each execution's, read as the
language would, or null), `changes` (pairs of text and withdrawn), `handled` (a line for each run
of a handler) and `error`: "failed", "input", "aborted", "handler", or a status with `code`,
`reason`, `message`, `metadata`, `retryMs` and `noToken` (the token function's error is its cause).
"""

import asyncio
import json
import sys

import grpc
from google.protobuf.json_format import MessageToDict, ParseDict

from turnwire import v1
from turnwire.client import Client, InputRequired, TurnFailed, TurnwireError


class HandlerError(Exception):
    pass


def handlers(job, report, cancel=None):
    note, caller = report["handled"].append, asyncio.current_task()

    def locate(who: str):
        note("locate")
        return {who[:9]: "Oslo 😀"}

    def explode():
        note("explode")
        raise HandlerError("no signal 📡")

    def flood(size: int):
        note("flood")
        return "é" * (size // 2)

    async def linger():
        note("linger")
        try:
            (cancel if job["linger"] == "cancel" else caller.cancel)()
            await asyncio.Event().wait()
        finally:
            note("linger stopped")

    def decide(word):
        return lambda request: note(f"{word} {request.tool}") or word == "approve"

    async def interrupt(request):
        note("interrupt")
        return [json.loads(request.value_json), 12]

    def failing(request):
        note("failing")
        raise HandlerError("no signal 📡")

    options = {
        "tools": {"tools": [locate, explode, flood, linger]},
        "approve": {"approve": decide("approve")},
        "decline": {"approve": decide("decline")},
        "interrupt": {"on_interrupt": interrupt},
        "failing": {"approve": failing, "on_interrupt": failing},
    }
    return {key: value for name in job.get("handlers", ()) for key, value in options[name].items()}


def arguments(job, request):
    fields = ParseDict(job["request"], request).ListFields()
    return {field.name: value for field, value in fields} | {"metadata": job.get("metadata", {})}


def record(event, job, report):
    report["events"].append(MessageToDict(event))
    if event.kind == v1.STREAM_KIND_TOOL_EXECUTION_END:
        present = event.HasField("result_summary")
        report["summaries"].append(event.result_summary if present else None)
    return job["do"] if v1.StreamKind.Name(event.kind) == f"STREAM_KIND_{job.get('at')}" else None


async def perform(job, client, report):
    match job["call"]:
        case "ask":
            return await client.ask(**arguments(job, v1.ChatRequest()), **handlers(job, report))
        case "fork":
            session = await client.fork_session(**arguments(job, v1.ForkSessionRequest()))
            report["session"] = MessageToDict(session)
        case "cancel":
            await client.cancel_turn(**arguments(job, v1.CancelTurnRequest()))
        case "delete":
            await client.delete_session(**arguments(job, v1.DeleteSessionRequest()))
        case "turns":
            turns = [
                turn async for turn in client.list_turns(**arguments(job, v1.ListTurnsRequest()))
            ]
            return turns[-1]
        case "watch":
            async with client.watch(**arguments(job, v1.WatchRequest())) as events:
                async for event in events:
                    if record(event, job, report) == "leave":
                        break
        case _:
            return await chat(job, client, report)
    return None


async def chat(job, client, report):
    cancels = []
    request = arguments(job, v1.ChatRequest())
    request |= handlers(job, report, lambda: cancels.append(asyncio.create_task(turn.cancel())))
    async with client.chat(**request, detach=job.get("detach", False)) as turn:
        if job["call"] == "text":
            report["changes"] = [change async for change in turn.text()]
        async for event in turn:
            match record(event, job, report):
                case "leave":
                    return None
                case "abort":
                    asyncio.current_task().cancel()
                case "cancel":
                    await turn.cancel()
        await asyncio.gather(*cancels)
        return await turn.result()


async def run(job):
    report = {"events": [], "summaries": [], "handled": []}
    tokens = iter(job.get("tokens", ()))

    def token():
        if text := next(tokens, job["tokens"][-1]):
            return text
        raise HandlerError

    client = Client(
        job["address"],
        token=token if "tokens" in job else job.get("token"),
        tls=grpc.ssl_channel_credentials(job["roots"].encode()) if "roots" in job else None,
        reconnect_timeout=job["reconnectMs"] / 1000,
        answer_timeout=job["answerMs"] / 1000,
    )
    try:
        async with client:
            if turn := await perform(job, client, report):
                report["turn"] = MessageToDict(turn)
    except TurnwireError as error:
        report["error"] = {
            "code": error.code.value[0],
            "reason": error.reason,
            "message": error.message,
            "noToken": isinstance(error.__cause__, HandlerError),
            "metadata": error.metadata,
            "retryMs": round((error.retry_delay or 0) * 1000),
        }
    except TurnFailed as error:
        report.update(turn=MessageToDict(error.turn), error="failed")
    except InputRequired as error:
        report.update(turn=MessageToDict(error.turn), error="input")
    except HandlerError:
        report["error"] = "handler"
    except asyncio.CancelledError:
        report["error"] = "aborted"
    return report


async def main():
    tasks = [asyncio.create_task(run(job)) for job in json.loads(input())]

    def abort():
        loop.remove_reader(sys.stdin)
        for task in tasks:
            task.cancel()

    loop = asyncio.get_running_loop()
    loop.add_reader(sys.stdin, abort)
    print(json.dumps(await asyncio.gather(*tasks)))


if __name__ == "__main__":
    asyncio.run(main())
