"""What becomes of a request that is queued behind a turn whose handlers do not answer."""

import asyncio

from tests.clients.harness import drive, message_for, new_session, open_gate, say, status_of
from tests.support.proxy import Fault, Proxy
from turnwire import v1


async def queue_behind(stub, session_id):
    """Queues a request while the session's next turn is at the gate, and gives its turn's ids."""
    watch = stub.Watch(v1.WatchRequest(session_id=session_id, follow=True))
    async for frame in watch:
        if any(event.delta == "at-the-gate" for event in frame.events):
            break
    watch.cancel()
    request = v1.ChatRequest(message="hi", session_id=session_id, on_busy=v1.ON_BUSY_QUEUE)
    call = stub.Chat(request)
    turn_id = (await call.initial_metadata())["turnwire-turn-id"]
    call.cancel()
    await open_gate(stub, session_id)
    return v1.GetTurnRequest(session_id=session_id, turn_id=turn_id)


async def drive_with_queues(language, stub, jobs, abort_when=None):
    """Gives each job's error, and whether the request behind it has left the queue."""
    sessions = [new_session() for _ in jobs]
    for session_id, job in zip(sessions, jobs, strict=True):
        await say(stub, session_id, message_for("hello"))
        message = message_for(f"gated_then_{job.pop('script')}")
        job["request"] = {"sessionId": session_id, "message": message}
    reports, *queued = await asyncio.gather(
        drive(language, jobs, abort_when), *(queue_behind(stub, name) for name in sessions)
    )
    return [
        (status_of(report), (await stub.GetTurn(ids)).turn.state != v1.TURN_STATE_QUEUED)
        for report, ids in zip(reports, queued, strict=True)
    ]


async def test_the_queue_goes_on_when_the_caller_gives_up(language, scripted_server, stub):
    job = {"address": scripted_server, "script": "lingering", "handlers": ["tools"]}
    cases = [
        (job | {"linger": "abort"}, ("aborted", True)),
        (job | {"linger": "cancel"}, ("input", True)),
        (job | {"at": "TURN_END", "do": "leave"}, (None, True)),
        (job | {"linger": "abort", "detach": True}, ("aborted", False)),
        # These callers may be going to answer by hand.
        (job | {"script": "paying"}, ("input", False)),
        (
            job | {"script": "paying", "handlers": [], "at": "TURN_END", "do": "leave"},
            (None, False),
        ),
    ]
    jobs, expected = zip(*cases, strict=True)
    assert await drive_with_queues(language, stub, jobs) == list(expected)


async def test_the_queue_goes_on_when_the_answers_are_lost_and_the_caller_leaves(
    language, scripted_server, stub
):
    async with Proxy(scripted_server, [Fault("stall", "answers:", "request")]) as proxy:
        job = {"address": proxy.address, "script": "locating", "handlers": ["tools"]}
        ends = await drive_with_queues(language, stub, [job | {"answerMs": 700}], proxy.has_struck)
    assert ends == [("aborted", True)]
