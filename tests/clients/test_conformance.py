import tomllib
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict

from tests.clients.harness import (
    drive,
    message_for,
    new_session,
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
    return v1.TurnEndReason.Name(events[-1].outcome.reason).removeprefix("TURN_END_REASON_")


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

    async with Proxy(scripted_server, faults) as proxy:
        jobs = [job | {"address": proxy.address, "request": request}]
        [report] = await drive(language, jobs, scenario.get("abort") and proxy.has_struck)
    stored = await stored_events(stub, session_id)

    error = status_of(report)
    if expect.get("error") == "broken":
        assert error[1] == "UNSPECIFIED"
    else:
        assert error == expect.get("error")
    assert proxy.struck == faults
    assert outcome_of(stored) == expect["outcome"]
    assert sum(event.kind == v1.STREAM_KIND_TURN_START for event in stored) <= 1

    events, unseen = report["events"], stored[request.get("afterSeq", 0) :]
    assert events == unseen[: len(events)]
    if job.get("do") in ("abort", "leave"):
        assert any(line.startswith(job["at"]) for line in transcript(events))
    elif "turn" in report and "call" not in job:
        assert events == unseen
    if expect["outcome"] == "RUNNING":
        await stub.CancelTurn(v1.CancelTurnRequest(session_id=session_id))
    elif stored:
        check_guarantees(stored)

    if "turn" in report:
        lookup = v1.GetTurnRequest(session_id=session_id, turn_id=stored[0].turn_id)
        assert report["turn"] == (await stub.GetTurn(lookup)).turn
    if job.get("call") == "text":
        answer = ""
        for text, withdrawn in report["changes"]:
            assert answer.endswith(withdrawn)
            answer = answer.removesuffix(withdrawn) + text
        assert answer == report["turn"].text

    observe = {
        "connections": lambda: proxy.connections,
        "events": lambda: transcript(events),
        "metadata": lambda: report["error"]["metadata"],
        "text": lambda: report["turn"].text,
        "withdrawn": lambda: [withdrawn for _, withdrawn in report["changes"] if withdrawn],
    }
    for key in expect.keys() - {"outcome", "error", "summaries"}:
        assert observe[key]() == expect[key]
    if "summaries" in expect:
        assert report["summaries"] == [expand(summary) for summary in expect["summaries"]]


async def test_a_repeat_gives_the_rest_of_its_turn(language, scripted_server, stub):
    request = {"message": message_for("every_kind"), "requestId": new_session()}
    call = stub.Chat(ParseDict(request, v1.ChatRequest()))
    events = [event async for frame in call for event in frame.events]
    cursors = range(len(events) + 1)
    jobs = [{"address": scripted_server, "request": request | {"afterSeq": k}} for k in cursors]
    for seen, report in zip(cursors, await drive(language, jobs), strict=True):
        assert report["events"] == events[seen:]
        assert report["turn"].turn_id == events[0].turn_id


def test_the_scenarios_cover_every_kind():
    covered = {line.split()[0] for line in SCENARIOS["every_kind"]["expect"]["events"]}
    kinds = {name.removeprefix("STREAM_KIND_") for name in v1.StreamKind.keys()}  # noqa: SIM118
    assert covered == kinds - {"UNSPECIFIED"}
