"""The travel example, against a provider that refuses what a real one would."""

import json
import runpy
from pathlib import Path

import pytest

from tests.support.providers import ChatProvider
from tests.support.turns import served
from turnwire.events import kinds
from turnwire.testing import Call

APP = Path(__file__).parents[2] / "examples/travel/app.py"


def cards(events):
    return {event.card.name: json.loads(event.card.data_json) for event in events.of(kinds.CARD)}


@pytest.mark.parametrize(
    ("answer", "approved"),
    [({"approved": True}, True), ({"result_json": '"Yes"'}, True), ({"approved": False}, False)],
)
async def test_a_booking_needs_approval_and_all_routes_share_the_conversation(
    answer, approved, monkeypatch, tmp_path
):
    search = Call("search_flights", {"origin": "oslo", "destination": "Lisbon"})
    book = Call("book_flight", {"number": "TW105", "day": "2027-05-03", "passenger": "A. N. Other"})
    replies = ["flights", search, "Two flights.", "flights", book, "Noted.", "advice", "A coat."]
    async with ChatProvider(*replies) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        app = runpy.run_path(str(APP))
        async with served(app["agent"], store=tmp_path / "db") as caller:
            found = await caller.chat("Oslo to Lisbon?", session_id="trip")
            asked = await caller.chat("The cheaper one, on 3 May.", session_id="trip")
        assert app["BOOKINGS"] == {}
        async with served(app["agent"], store=tmp_path / "db") as caller:
            answered = await caller.answer(asked, answer)
            advice = await caller.chat("What should I pack?", session_id="trip")
            await caller.replay("trip")

    assert list(cards(found)["flights"]) == ["TW101", "TW105"]
    assert json.loads(asked.requests[0].value_json)["booking"]["price_eur"] == 142
    assert ("ticket" in cards(answered), len(app["BOOKINGS"])) == (approved, int(approved))
    assert (cards(advice), advice.text) == ({"route": {"route": "advice"}}, "A coat.")
    assert answered.tool_ends[0].result_summary in json.dumps(provider.requests[-1])
