import asyncio
import tomllib
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict

from tests.clients.harness import (
    drive,
    message_for,
    new_session,
    open_gate,
    start_turn,
    status_of,
    stored_events,
)
from tests.support.proxy import Fault, Proxy
from turnwire import v1
from turnwire.testing import check_guarantees

SCENARIOS = tomllib.loads(Path(__file__).with_name("scenarios.toml").read_text())


def transcript(events):
    """One line for each event, with a block's deltas joined: how they are split is not fixed."""
    lines, previous = [], None
    for event in events:
        kind = v1.StreamKind.Name(event.kind).removeprefix("STREAM_KIND_")
        if kind == previous and kind.endswith("_DELTA"):
            lines[-1] += event.delta
        else:
            lines.append(" ".join(filter(None, [kind, event.tool, event.delta])))
        previous = kind
    return lines


def outcome_of(events):
    if not events:
        return "NONE"
    if events[-1].kind != v1.STREAM_KIND_TURN_END:
        return "RUNNING"
    return standing(events[-1].outcome)


def standing(outcome):
    name = v1.TurnEndReason.Name(outcome.reason).removeprefix("TURN_END_REASON_")
    return name if outcome.reason else "RUNNING"


def owed(stored, request):
    """The events that a request's stream should have: a steer's begin at its message."""
    if "onBusy" not in request:
        return stored[request.get("afterSeq", 0) :]
    for at, event in enumerate(stored):
        if event.user_message.text == request["message"]:
            return stored[at - (stored[at - 1].kind == v1.STREAM_KIND_TURN_START) :]
    return []


def added_up(changes):
    answer = ""
    for text, withdrawn in changes:
        assert answer.endswith(withdrawn)
        answer = answer.removesuffix(withdrawn) + text
    return answer


def expand(summary):
    if isinstance(summary, dict):
        return summary["repeat"] * summary["times"] + summary.get("then", "")
    return None if summary is False else summary


@pytest.mark.parametrize("name", SCENARIOS)
async def test_scenario(name, language, scripted_server, stub):
    scenario, session_id = SCENARIOS[name], new_session()
    job, expect = scenario.get("job", {}), scenario["expect"]
    request = {"sessionId": session_id, **job.get("request", {})}
    if "script" in scenario:
        request["message"] = message_for(scenario["script"])
    if "given" in scenario:
        await start_turn(stub, session_id, scenario["given"])
    faults = [Fault(**fault) for fault in scenario.get("faults", ())]

    async with Proxy(scripted_server, faults) as proxy, asyncio.TaskGroup() as tasks:
        if "open" in scenario:
            tasks.create_task(open_gate(stub, session_id, proxy.has_struck))
        jobs = [job | {"address": proxy.address, "request": request}]
        [report] = await drive(language, jobs, scenario.get("abort") and proxy.has_struck)
    stored = await stored_events(stub, session_id)
    listing = v1.ListTurnsRequest(session_id=session_id)
    turns = []
    while stored and (not turns or listing.page_token):
        page = await stub.ListTurns(listing)
        turns, listing.page_token = [*turns, *page.turns], page.next_page_token

    error = status_of(report)
    if expect.get("error") == "broken":
        assert error[1] == "UNSPECIFIED"
    else:
        assert error == expect.get("error")
    assert proxy.struck == faults
    assert outcome_of(stored) == expect["outcome"]
    only = [expect["outcome"]] if stored else []
    assert [standing(turn.outcome) for turn in turns] == expect.get("turns", only)
    assert report["handled"] == expect.get("handled", [])

    events, unseen = report["events"], owed(stored, request)
    assert events == unseen[: len(events)]
    if job.get("do") in ("abort", "leave"):
        assert any(line.startswith(job["at"]) for line in transcript(events))
    elif "turn" in report and "call" not in job:
        assert events == unseen
    if expect["outcome"] == "RUNNING":
        await stub.CancelTurn(v1.CancelTurnRequest(session_id=session_id))
    elif stored:
        check_guarantees(stored)

    text = None
    if "turn" in report:
        text = report["turn"].text
        assert report["turn"] == turns[-1]
    if job.get("call") == "text":
        text = added_up(report["changes"])
        assert text == "\n\n".join(turn.text for turn in turns)

    observe = {
        "connections": lambda: proxy.connections,
        "events": lambda: transcript(events),
        "metadata": lambda: report["error"]["metadata"],
        "output": lambda: report["turn"].outcome.output_json,
        "pending": lambda: [request.tool for request in report["turn"].pending],
        "results": lambda: sorted(
            filter(None, (e.result_summary or e.error_summary for e in events))
        ),
        "summaries": lambda: report["summaries"],
        "text": lambda: text,
        "withdrawn": lambda: [withdrawn for _, withdrawn in report["changes"] if withdrawn],
    }
    for key in expect.keys() - {"outcome", "error", "turns", "handled"}:
        are_summaries = key in ("summaries", "results")
        assert observe[key]() == (list(map(expand, expect[key])) if are_summaries else expect[key])


async def test_a_repeat_gives_the_rest_of_its_turn(language, scripted_server, stub):
    request = {"message": message_for("order"), "requestId": new_session()}
    call = stub.Chat(ParseDict(request, v1.ChatRequest()))
    events = [event async for frame in call for event in frame.events]
    cursors = range(len(events) + 1)
    jobs = [{"address": scripted_server, "request": request | {"afterSeq": k}} for k in cursors]
    for seen, report in zip(cursors, await drive(language, jobs), strict=True):
        assert report["events"] == events[seen:]
        assert report["turn"].turn_id == events[0].turn_id


async def test_a_new_process_follows_answers_and_runs_no_handler_again(language, scripted_server):
    request = {"message": message_for("two_rounds"), "requestId": new_session()}
    job = {"address": scripted_server, "request": request, "handlers": ["tools", "approve"]}
    [first] = await drive(language, [job])
    cursors = range(len(first["events"]) + 1)
    jobs = [job | {"request": request | {"afterSeq": seen}} for seen in cursors]
    for seen, report in zip(cursors, await drive(language, jobs), strict=True):
        assert (report["events"], report["turn"]) == (first["events"][seen:], first["turn"])
        assert report["handled"] == []


async def test_a_new_process_answers_what_is_still_pending(language, scripted_server):
    request = {"message": message_for("paying"), "requestId": new_session()}
    job = {"address": scripted_server, "request": request}
    [first] = await drive(language, [job])
    later = {"request": request | {"afterSeq": first["turn"].last_seq}, "handlers": ["approve"]}
    [report] = await drive(language, [job | later])
    assert (report["handled"], report["turn"].text) == (["approve pay"], "Paid.")


async def test_answers_by_hand_are_not_given_again(language, scripted_server):
    request = {"message": message_for("paying"), "requestId": new_session()}
    job = {"address": scripted_server, "request": request}
    [asked] = await drive(language, [job])
    answers = [{"id": asked["turn"].pending[0].id, "approved": True}]
    by_hand = {"sessionId": asked["turn"].session_id, "answers": answers}
    [paid] = await drive(language, [job | {"request": by_hand}])
    [late] = await drive(language, [job | {"handlers": ["approve"]}])
    assert (paid["summaries"], paid["turn"].text) == (["paid 20"], "Paid.")
    assert (late["handled"], late["events"]) == ([], asked["events"])


async def test_a_repeat_of_a_steer_gives_the_rest_of_its_turn(language, scripted_server, stub):
    session_id = new_session()
    await start_turn(stub, session_id, "gated")
    request = {"message": message_for("hello"), "sessionId": session_id}
    request |= {"requestId": session_id, "onBusy": "ON_BUSY_STEER"}
    call = stub.Chat(ParseDict(request, v1.ChatRequest()))
    await call.initial_metadata()
    await open_gate(stub, session_id)
    events = [event async for frame in call for event in frame.events]
    jobs = [{"address": scripted_server, "request": request | {"afterSeq": e.seq}} for e in events]
    for seen, report in enumerate(await drive(language, jobs), 1):
        assert (report["events"], report["turn"].text) == (events[seen:], "Hello.")


async def test_a_fork_whose_answer_is_lost_makes_one_copy(language, scripted_server, stub):
    labels = {"run": new_session()}
    call = stub.Chat(v1.ChatRequest(message="hi", labels=labels))
    source = [event async for frame in call for event in frame.events][-1].session_id
    async with Proxy(scripted_server, [Fault("cut", "application/grpc")]) as proxy:
        job = {"address": proxy.address, "call": "fork", "request": {"sessionId": source}}
        [report] = await drive(language, [job])
        taken = {"sessionId": source, "newSessionId": report["session"]["sessionId"]}
        [refused] = await drive(language, [job | {"request": taken}])
    sessions = (await stub.ListSessions(v1.ListSessionsRequest(labels=labels))).sessions
    [copy] = [session for session in sessions if session.session_id != source]
    assert (len(proxy.struck), ParseDict(report["session"], v1.Session())) == (1, copy)
    assert status_of(refused) == ["ALREADY_EXISTS", "SESSION_EXISTS"]


def test_the_scenarios_cover_every_kind():
    covered = {line.split()[0] for line in SCENARIOS["every_kind"]["expect"]["events"]}
    kinds = {name.removeprefix("STREAM_KIND_") for name in v1.StreamKind.keys()}  # noqa: SIM118
    assert covered == kinds - {"UNSPECIFIED"}
