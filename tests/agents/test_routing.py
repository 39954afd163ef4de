import json

import pytest

from tests.support.turns import served
from turnwire import Agent, Router, SetupError, tool, v1
from turnwire.events import kinds
from turnwire.testing import Call, Fail, ScriptedModel


def says(word):
    return Agent(ScriptedModel(respond=lambda request: word), description=f"About {word}.")


def routes_taken(events):
    return [json.loads(event.card.data_json)["route"] for event in events.of(kinds.CARD)]


def front_desk(outer, inner=None, **options):
    billing = Router(inner or ScriptedModel(), {"invoices": says("inv"), "refunds": says("ref")})
    return Router(outer, {"billing": billing, "other": says("oth")}, default="other", **options)


async def test_routers_nest_and_each_choice_is_a_card():
    outer, inner = ScriptedModel(" **Billing**."), ScriptedModel('{"route": "refunds"}')
    async with served(front_desk(outer, inner)) as caller:
        events = await caller.chat("My money back!")
    assert (events.text, routes_taken(events)) == ("ref", ["billing", "refunds"])
    [request] = outer.requests
    assert "- billing: About inv. About ref.\n- other: About oth." in request.instructions
    assert (request.messages[0].text, request.thinking) == ("User: My money back!", "off")


@pytest.mark.parametrize("answer", ["", "I cannot tell.", "billing or other", "billings"])
async def test_an_answer_that_names_no_one_route_gets_the_default(answer):
    async with served(front_desk(ScriptedModel(answer))) as caller:
        assert routes_taken(await caller.chat()) == ["other"]


async def test_a_hint_or_else_the_last_route_is_preferred_but_does_not_bind(tmp_path):
    outer, inner = ScriptedModel(*["other"] * 3, "billing"), ScriptedModel("invoices")
    for context in ({}, {}, {"route": "nonsense"}, {"route": "refunds"}):
        async with served(front_desk(outer, inner), store=tmp_path / "store.db") as caller:
            events = await caller.chat(session_id="s", context=context)
    preferred = [request.instructions.partition("\n\nPick ")[2][:5] for request in outer.requests]
    assert preferred == ["", "other", "other", "billi"]
    assert "Pick refunds unless" in inner.requests[0].instructions
    assert events.text == "inv"


async def test_naming_a_route_skips_the_choice_but_not_the_routers_guardrails():
    outer = ScriptedModel()
    router = front_desk(outer, input_guardrails=[lambda text, turn: text != "bad"])
    async with served({"desk": router, "other": says("top")}) as caller:
        listed = (await caller.stub.ListAgents(v1.ListAgentsRequest())).agents
        named = await caller.chat(session_id="s", agent="refunds")
        assert (await caller.chat(session_id="s")).text == named.text == "ref"
        assert (await caller.chat("bad", agent="refunds")).reason == "GUARDRAIL"
        assert (await caller.chat(agent="desk.other")).text == "oth"
    assert [agent.name for agent in listed] == [
        *("desk", "other", "billing", "invoices", "refunds", "desk.other")
    ]
    assert not outer.requests


async def test_answers_go_to_the_route_that_asked_without_another_choice():
    book = tool(lambda: "booked", name="book", approval=True)
    booker = Agent(ScriptedModel(Call("book"), "Done."), tools=[book])
    router = Router(ScriptedModel("booker"), {"other": says("oth"), "booker": booker})
    async with served(router) as caller:
        events = await caller.answer(await caller.chat(), {"approved": True})
    assert (events.text, routes_taken(events)) == ("Done.", [])


async def test_a_routing_model_that_is_down_ends_the_turn_with_its_reason():
    async with served(front_desk(ScriptedModel(Fail("key")))) as caller:
        assert (await caller.chat()).outcome.error.reason == v1.TURN_ERROR_REASON_KEY


def test_a_bad_router_is_named():
    with pytest.raises(SetupError, match="not one of its routes"):
        Router("m", {"a": says("a")}, default="b")
    with pytest.raises(SetupError, match="the route a must be"):
        Router("m", {"a": "b"})
