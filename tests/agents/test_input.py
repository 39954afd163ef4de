"""Approvals and client-run tools."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.turns import refused, served
from turnwire import Agent, SetupError, ToolContext, tool, v1
from turnwire.events import kinds
from turnwire.models.messages import UserMessage
from turnwire.testing import Call, ScriptedModel

YES, NO = {"approved": True}, {"approved": False}
LOCATE = v1.ClientTool(
    name="locate", parameters_json='{"type": "object", "properties": {"who": {"type": "string"}}}'
)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(approval=lambda amount: amount > 10)
    def pay(amount: int, ctx: ToolContext):
        paid.append((amount, dict(ctx.context)))
        return f"paid {amount}"

    return pay


def payments(*amounts):
    return [Call("pay", {"amount": amount}) for amount in amounts]


async def test_approvals_survive_a_restart_and_answers_in_any_order_reach_their_calls(
    pay, paid, tmp_path
):
    model = ScriptedModel(payments(5, 20, 30, 40), "Done.")
    agent, store = Agent(model, tools=[pay]), tmp_path / "store.db"
    async with served(agent, store=store) as caller:
        asked = await caller.chat(session_id="s", context={"user": "u-4711", "token": "old"})
        turn = await caller.turn(**asked.ids)
    assert (asked.reason, len(asked.tool_ends), len(paid)) == ("INPUT_REQUIRED", 1, 1)
    assert [json.loads(item.arguments_json)["amount"] for item in turn.pending] == [20, 30, 40]
    assert [call.phase for call in turn.tool_calls] == [v1.TOOL_PHASE_DONE, 0, 0, 0]

    twenty, thirty, forty = (request.id for request in asked.requests)
    answers = [{"id": forty, "error": "Too much."}, {"id": thirty, **YES}, {"id": twenty, **NO}]
    async with served(agent, store=store) as caller:
        done = await caller.chat("", session_id="s", answers=answers, context={"token": "new"})
        again = await refused(caller.chat("", session_id="s", answers=answers))
        history = (await caller.turns("s")).turns
        await caller.replay("s", history=history, prompts=model.requests)
    assert paid[1:] == [(30, {"user": "u-4711", "token": "new"})]
    assert (done.text, again.reason) == ("Done.", "NOTHING_PENDING")
    assert {call.id: call.phase for call in history[1].tool_calls} == {
        twenty: v1.TOOL_PHASE_ERROR,
        thirty: v1.TOOL_PHASE_DONE,
        forty: v1.TOOL_PHASE_ERROR,
    }
    assert [result.content for result in model.requests[1].messages[2:]] == [
        "paid 5",
        "Not run: the user declined.",
        "paid 30",
        "Not run: the user declined. Too much.",
    ]
    with closing(sqlite3.connect(store)) as db:
        assert db.execute("SELECT * FROM states").fetchall() == []


async def test_an_approval_is_spent_once_and_the_count_of_rounds_goes_on(pay, paid):
    model = ScriptedModel(respond=lambda request: payments(20))
    async with served(Agent(model, tools=[pay], max_rounds=3)) as caller:
        events = await caller.chat()
        for approved in range(3):
            assert (events.reason, len(paid)) == ("INPUT_REQUIRED", approved)
            events = await caller.answer(events, YES)
    assert (events.reason, len(paid)) == ("MAX_ROUNDS", 3)


async def test_a_plain_message_declines_what_is_pending(pay, paid):
    model = ScriptedModel(payments(20), "As you wish.")
    async with served(Agent(model, tools=[pay])) as caller:
        asked = await caller.chat(session_id="s")
        events = await caller.chat("Never mind.", session_id="s")
        await caller.replay("s", prompts=model.requests)
        assert (await refused(caller.answer(asked, YES))).code == "FAILED_PRECONDITION"
    assert (events.tool_ends[0].id, paid) == (asked.requests[0].id, [])
    *_, result, message = model.requests[1].messages
    assert (result.is_error, message) == (True, UserMessage("Never mind."))


async def test_wrong_answers_are_refused_and_leave_the_requests_pending(pay):
    model = ScriptedModel([*payments(20), Call("locate")], "ok")
    async with served({"a": Agent(model, tools=[pay]), "b": Agent(model)}) as caller:
        asked = await caller.chat(session_id="s", client_tools=[LOCATE])
        approval, client = ({"id": request.id} for request in asked.requests)
        good = [approval | YES, client | {"result_json": "1"}]
        for fields, field in [
            ({"answers": good[:1]}, "answers"),
            ({"answers": [*good, good[0]]}, "answers[2].id"),
            ({"answers": [{"id": "other", **YES}]}, "answers[0].id"),
            ({"answers": [approval, good[1]]}, "answers[0]"),
            ({"answers": [approval | {"result_json": "true"}, good[1]]}, "answers[0]"),
            ({"answers": [good[0], client | YES]}, "answers[1]"),
            ({"answers": [good[0], client | {"result_json": "{"}]}, "answers[1].result_json"),
            ({"answers": good, "agent": "b"}, "agent"),
        ]:
            refusal = await refused(caller.chat("", session_id="s", **fields))
            assert refusal.metadata == {"field": field}
        assert (await caller.chat("", session_id="s", answers=good)).text == "ok"


async def test_a_call_that_could_not_run_or_be_judged_fails_without_asking(pay):
    broken = tool(lambda: pytest.fail("it ran"), name="broken", approval=lambda: 1 / 0)
    model = ScriptedModel([Call("pay", {"amount": "all"}), Call("broken")], "ok")
    async with served(Agent(model, tools=[pay, broken])) as caller:
        events = await caller.chat()
    assert (events.reason, events.tool_ends[1].error_summary) == ("COMPLETED", "ZeroDivisionError")
    with pytest.raises(SetupError, match="no parameter total"):
        tool(lambda amount: 0, name="pay", approval=lambda total: True)


async def test_a_client_tools_result_is_summarised_and_the_settings_are_inherited():
    model = ScriptedModel(Call("locate", {"who": "me"}), Call("locate"), '{"city": "Oslo"}')
    async with served(Agent(model)) as caller:
        first = await caller.chat(client_tools=[LOCATE], output_schema_json='{"type": "object"}')
        result = '{"city": "Oslo", "api_key": "abcd1234efgh"}'
        second = await caller.answer(first, {"result_json": result}, secrets=["abcd1234"])
        third = await caller.answer(second, {"error": "No signal."})
        await caller.replay(first[0].session_id, prompts=model.requests)
    assert first.requests == [
        v1.InputRequest(
            id=first.of(kinds.TOOL_CALL_START)[0].id,
            kind=v1.INPUT_KIND_CLIENT_TOOL,
            tool="locate",
            arguments_json='{"who": "me"}',
        )
    ]
    assert second.tool_ends[0].result_summary == '{"city":"Oslo","api_key":"[REDACTED]"}'
    assert third.tool_ends[0].error_summary == "No signal."
    assert third.outcome.output_json == '{"city": "Oslo"}'


@pytest.mark.parametrize(
    ("who", "cause"),
    [(7, "Invalid arguments"), ("hunter2-x9", "hold a credential"), ("x" * 2**20, "the limit")],
    ids=["invalid", "credential", "oversized"],
)
async def test_a_client_call_that_cannot_be_sent_as_it_is_fails(who, cause):
    def login():
        return {"password": "hunter2-x9"}

    model = ScriptedModel(Call("login"), Call("locate", {"who": who}), "ok")
    async with served(Agent(model, tools=[login])) as caller:
        events = await caller.chat(client_tools=[LOCATE], secrets=["hunter2"])
    assert events.reason == "COMPLETED"
    assert cause in events.tool_ends[1].error_summary


@pytest.mark.parametrize(
    ("tools", "field"),
    [
        ([{"name": "pay"}], "client_tools"),
        ([{"name": "a b"}], "client_tools[0].name"),
        ([{"name": "a"}, {"name": "a"}], "client_tools[1].name"),
        ([{"name": "a", "parameters_json": "{"}], "client_tools[0].parameters_json"),
        (
            [{"name": "a", "parameters_json": '{"type":"string"}'}],
            "client_tools[0].parameters_json",
        ),
    ],
)
async def test_bad_client_tools_are_refused(pay, tools, field):
    async with served(Agent(ScriptedModel(), tools=[pay])) as caller:
        assert (await refused(caller.chat(client_tools=tools))).metadata == {"field": field}
