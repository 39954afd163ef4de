import re
from contextlib import suppress

from tests.support.turns import served
from turnwire import Agent, HandOffEnded, v1
from turnwire.models.messages import ToolResult, UserMessage
from turnwire.testing import Call, Fail, ScriptedModel, Usage, check_guarantees

WINDOW = 3000


def text_of(request):
    return " ".join(getattr(m, "text", None) or getattr(m, "content", "") for m in request.messages)


def small_model(answer):
    """Has a small window. Its summaries keep the words that begin with `fact`."""

    def respond(request):
        if len(text_of(request)) > WINDOW:
            return Fail("context", "The prompt is too long.")
        if "You summarise" in request.instructions:
            facts = dict.fromkeys(re.findall(r"fact\d+\.", text_of(request)))
            return [f"Summary: {' '.join(facts)}", Usage(input_tokens=1)]
        return answer(request)

    return ScriptedModel(respond=respond)


async def test_a_long_session_goes_on_and_its_log_stays_whole(tmp_path):
    model = small_model(lambda request: "Noted.")
    agent, store = Agent(model), tmp_path / "store.db"
    turns = []
    for start in (0, 15):
        async with served(agent, store=store) as caller:
            for n in range(start, start + 15):
                turns.append(await caller.chat(f"fact{n}. " + "x" * 400, session_id="s"))
            await caller.replay("s", replayed=[event for turn in turns for event in turn])

    assert {(turn.reason, turn.text) for turn in turns} == {("COMPLETED", "Noted.")}
    assert re.findall(r"fact(\d+)", text_of(model.requests[-1])) == [str(n) for n in range(30)]
    # Between summaries the prompt only grows, so a provider's cache goes on hitting.
    summarised = [turn for turn in turns if turn.model_calls[0].discarded]
    assert 3 <= len(summarised) <= 7
    assert summarised[0].outcome.usage.input_tokens >= 1


async def test_one_long_turn_is_cut_between_rounds_and_keeps_its_request():
    pages = iter(range(12))

    def read():
        return f"fact{next(pages)}. " + "y" * 700

    model = small_model(lambda request: "Done." if "fact11." in text_of(request) else Call("read"))
    async with served(Agent(model, tools=[read])) as caller:
        events = await caller.chat("Read it all.")
    check_guarantees(events, prompts=model.requests)
    assert (events.reason, len(events.tool_ends)) == ("COMPLETED", 12)
    assert UserMessage("Read it all.") in model.requests[-1].messages
    assert len(re.findall("fact", text_of(model.requests[-1]))) == 12


async def test_a_result_far_larger_than_the_window_is_summarised_in_pieces():
    def read():
        return "fact1. " + "z" * 90_000 + " fact2."

    model = small_model(lambda request: "Done." if "fact2." in text_of(request) else Call("read"))
    async with served(Agent(model, tools=[read])) as caller:
        events = await caller.chat()
    assert events.text == "Done."
    assert "fact1. fact2." in text_of(model.requests[-1])
    assert not any(isinstance(message, ToolResult) for message in model.requests[-1].messages)
    assert len(model.requests) < 30


async def test_a_message_that_can_never_fit_fails_and_costs_the_session_nothing():
    model = small_model(lambda request: "Noted.")
    async with served(Agent(model)) as caller:
        await caller.chat("Keep these very words.", session_id="s")
        events = await caller.chat("w" * 2 * WINDOW, session_id="s")
        await caller.chat("Go on.", session_id="s")
    assert events.outcome.error.reason == v1.TURN_ERROR_REASON_CONTEXT
    assert text_of(model.requests[-1]) == "Keep these very words. Noted. Go on."


async def test_a_summary_can_follow_the_withdrawal_of_an_earlier_turns_message():
    rejecting = Agent(ScriptedModel(respond=lambda request: Fail("bad_request")))
    small = Agent(small_model(lambda request: "Noted."))

    async def function(turn):
        if turn.message == "both":
            with suppress(HandOffEnded):
                await turn.hand_off(rejecting)
        if turn.message == "long":
            await turn.say("x" * 2 * WINDOW)
        elif turn.message != "unanswered":
            await turn.hand_off(small)

    async with served(function) as caller:
        for message in ("long", "unanswered", "both", "next"):
            assert (await caller.chat(message, session_id="s")).reason == "COMPLETED"
