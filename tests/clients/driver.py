"""The Python conformance driver. The Go and TypeScript ones speak the same protocol.

The first line of input is a JSON list of jobs, which run at once, each with its own client. A
second line aborts them. The output is a JSON list of reports.

A job has `address`, `token`, `roots` (PEM), `reconnectMs`, `answerMs`, `call` (chat, text, ask,
watch, cancel or delete), `request` (ProtoJSON) and `detach`. At an event of the kind `at`, the
driver does `do`: cancel (and read on), abort, or leave the loop.

A report has `events` and `turn` (ProtoJSON), `summaries` (each execution's, read as the language
would, or null), `changes` (pairs of text and withdrawn) and `error`: "failed", "aborted", or a
status with `code`, `reason`, `metadata` and `retryMs`.
"""

import asyncio
import json
import sys

import grpc
from google.protobuf.json_format import MessageToDict, ParseDict

from turnwire import v1
from turnwire.client import Client, TurnFailed, TurnwireError


def arguments(job, request):
    return {field.name: value for field, value in ParseDict(job["request"], request).ListFields()}


def record(event, job, report):
    report["events"].append(MessageToDict(event))
    if event.kind == v1.STREAM_KIND_TOOL_EXECUTION_END:
        present = event.HasField("result_summary")
        report["summaries"].append(event.result_summary if present else None)
    return job["do"] if v1.StreamKind.Name(event.kind) == f"STREAM_KIND_{job.get('at')}" else None


async def perform(job, client, report):
    match job["call"]:
        case "ask":
            return await client.ask(**arguments(job, v1.ChatRequest()))
        case "cancel":
            await client.cancel_turn(**arguments(job, v1.CancelTurnRequest()))
        case "delete":
            await client.delete_session(**arguments(job, v1.DeleteSessionRequest()))
        case "watch":
            async with client.watch(**arguments(job, v1.WatchRequest())) as events:
                async for event in events:
                    if record(event, job, report) == "leave":
                        break
        case _:
            return await chat(job, client, report)
    return None


async def chat(job, client, report):
    request = {"message": "", **arguments(job, v1.ChatRequest())}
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
        return await turn.result()


async def run(job):
    report = {"events": [], "summaries": []}
    client = Client(
        job["address"],
        token=job.get("token"),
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
            "metadata": error.metadata,
            "retryMs": round((error.retry_delay or 0) * 1000),
        }
    except TurnFailed as error:
        report.update(turn=MessageToDict(error.turn), error="failed")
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
