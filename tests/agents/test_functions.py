"""A plain async function as an agent."""

import asyncio

import pytest

from tests.support.turns import refused, served
from turnwire import (
    Agent,
    FunctionAgent,
    HandOffEnded,
    Limits,
    Router,
    SetupError,
    ToolError,
    Turn,
    tool,
    v1,
)
from turnwire.events import kinds
from turnwire.testing import Call, Fail, ScriptedModel, Stop, Usage, Wait


async def test_a_function_reads_its_turn_and_writes_text_thinking_and_cards():
    async def echo(turn: Turn):
        """Repeats things."""
        await turn.think("hm")
        await turn.say("You said ")
        await turn.say(turn.message)
        await turn.card("who", {"user": turn.context["user"], "password": "hunter2-x9"})
        return f"Before: {[message.text for message in turn.history]}"

    async with served(echo) as caller:
        await caller.chat("one", session_id="s", context={"user": "u"})
        events = await caller.chat(
            "two", session_id="s", context={"user": "u"}, secrets=["hunter2"]
        )
        turn = await caller.turn(**events.ids)
        [listed] = (await caller.stub.ListAgents(v1.ListAgentsRequest())).agents
    assert turn.text == "You said two\n\nBefore: ['one', 'You said one', 'Before: []']"
    assert (turn.thinking, turn.cards[0].name, events.model_calls) == ("hm", "who", [])
    assert listed.description == "Repeats things."


async def test_producers_side_by_side_keep_their_words_apart():
    async def count(turn, word):
        for _ in range(3):
            await turn.say(word)
            await asyncio.sleep(0)
        return word

    async def both(turn):
        return str(await turn.gather(count(turn, "a"), count(turn, "b")))

    async with served(both) as caller:
        events = await caller.chat()
        assert (await caller.turn(**events.ids)).text == "aaa\n\nbbb\n\n['a', 'b']"
    assert events.text.startswith("ababab")


async def test_it_can_ask_a_model_call_an_agent_and_hand_off():
    class Keyed(ScriptedModel):
        keys = ("late-key-9f8e7d6c",)

    judge = Keyed(["late-key-9f8e7d6c yes", Usage(input_tokens=3)])
    helper, writer = Agent(ScriptedModel("Notes.")), Agent(ScriptedModel('{"ok": true}'))

    async def pipeline(turn):
        await turn.think(await turn.ask(judge, "Is it?", instructions="Be brief."))
        await turn.think(await turn.call(helper, "Research.", name="research"))
        await turn.hand_off(writer)

    async with served(pipeline) as caller:
        events = await caller.chat("Go.", output_schema_json='{"required": ["ok"]}')
        turn = await caller.turn(**events.ids)
    assert turn.thinking == "[REDACTED] yes\n\nNotes."
    assert (turn.tool_calls[0].tool, turn.tool_calls[0].result_summary) == ("research", "Notes.")
    assert (turn.outcome.output_json, turn.outcome.usage.input_tokens) == ('{"ok": true}', 3)
    assert [message.text for message in writer.model.requests[0].messages] == ["Go."]


async def raises(turn):
    await turn.say("Half")
    raise LookupError("detail")


async def asks_a_model_that_fails(turn):
    await turn.ask(ScriptedModel(Fail("quota")), "hi")


async def hands_off_to_one_cut_short(turn):
    await turn.hand_off(Agent(ScriptedModel(Stop("length"))))


async def returns_a_number(turn):
    return 7


async def calls_itself(turn):
    await turn.call(calls_itself, "again")


@pytest.mark.parametrize(
    ("function", "reason", "error"),
    [
        (raises, "ERROR", v1.TURN_ERROR_REASON_AGENT),
        (asks_a_model_that_fails, "ERROR", v1.TURN_ERROR_REASON_QUOTA),
        (hands_off_to_one_cut_short, "TRUNCATED", 0),
        (returns_a_number, "ERROR", v1.TURN_ERROR_REASON_AGENT),
        (calls_itself, "ERROR", v1.TURN_ERROR_REASON_AGENT),
    ],
)
async def test_a_failure_ends_the_turn_with_its_reason(function, reason, error):
    async with served(function) as caller:
        events = await caller.chat(secrets=["detail"])
    assert (events.reason, events.outcome.error.reason) == (reason, error)


async def test_a_call_that_the_function_gives_up_on_is_closed():
    async def slow(turn):
        await turn.say("Working")
        await asyncio.Event().wait()

    async def impatient(turn):
        try:
            await asyncio.wait_for(turn.call(slow, "Work."), 0.05)
        except TimeoutError:
            return "Too slow."

    async with served(impatient) as caller:
        events = await caller.chat()
    assert "cancelled" in events.tool_ends[0].error_summary
    assert events.kinds.index("TOOL_EXECUTION_END") < len(events) - 4


async def test_a_function_that_ignores_a_cancel_cannot_write():
    stopped = asyncio.Event()

    async def stubborn(turn):
        await turn.say("a")
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            with pytest.raises(asyncio.CancelledError):
                await turn.say("b")
            stopped.set()

    async with served(stubborn) as caller:
        stream = caller.start()
        await caller.cancel(**(await stream.until(kinds.TEXT_DELTA)).ids)
        await stopped.wait()
        assert (await caller.finish(stream)).text == "a"


async def test_after_a_pause_it_runs_again_without_repeating_what_it_did(tmp_path):
    booked = []

    @tool(approval=True)
    def book(what: str):
        booked.append(what)

    def booker(what):
        return Agent(ScriptedModel(Call("book", {"what": what}), f"{what} booked"), tools=[book])

    planner, broken = ScriptedModel("a plan"), Agent(ScriptedModel(Fail("quota"), "second try"))
    flight, hotel, taxi = booker("flight"), booker("hotel"), booker("taxi")

    async def trip(turn):
        await turn.say(f"For {turn.message}: {await turn.ask(planner, 'Plan.')}.")
        with pytest.raises(ToolError):
            await turn.call(broken, "Try.")
        done = await turn.gather(turn.call(flight, "Fly."), turn.call(hotel, "Stay."))
        await turn.say(" and ".join(done))
        await turn.hand_off(taxi)

    turns, yes = [], {"approved": True}
    for answers in (None, [yes, yes], [yes]):
        async with served(trip, store=tmp_path / "store.db") as caller:
            start = caller.answer(turns[-1], *answers) if answers else caller.chat("Oslo")
            turns.append(await start)
            await caller.replay(turns[0][0].session_id)
            turns[-1].said = (await caller.turn(**turns[-1].ids)).text
    assert [turn.said for turn in turns] == [
        "For Oslo: a plan.",
        "flight booked and hotel booked",
        "taxi booked",
    ]
    assert (sorted(booked), turns[-1].reason) == (["flight", "hotel", "taxi"], "COMPLETED")


def test_a_function_of_the_wrong_shape_is_named():
    async def no_arguments(): ...

    with pytest.raises(SetupError, match="one argument"):
        FunctionAgent(no_arguments)
    with pytest.raises(SetupError, match="must be async"):
        FunctionAgent(lambda turn: "hi")


def payer(name, amount, paid):
    pay = tool(lambda amount: paid.append((name, amount)), name="pay", approval=True)
    return Agent(ScriptedModel(Call("pay", {"amount": amount}), "Paid."), tools=[pay])


async def test_steps_keep_their_answers_when_their_order_or_wording_changes():
    paid, runs = [], []
    agents = [payer("a", 1, paid), payer("b", 900, paid)]

    async def both(turn):
        runs.append(1)

        async def produce(n):
            await asyncio.sleep(0.001 * (n == len(runs) % 2))
            return await turn.call(agents[n], f"Pay, on run {len(runs)}.")

        await turn.gather(produce(0), produce(1))

    async with served(both) as caller:
        events = await caller.answer(await caller.chat(), *[{"approved": True}] * 2)
    assert (events.reason, sorted(paid)) == ("COMPLETED", [("a", 1), ("b", 900)])


async def test_a_hand_off_that_failed_is_not_made_again_after_a_pause():
    first, paid = Agent(ScriptedModel(Fail("quota"))), []
    second = payer("b", 1, paid)

    async def with_fallback(turn):
        try:
            await turn.hand_off(first)
        except HandOffEnded:
            await turn.hand_off(second)

    async with served(with_fallback) as caller:
        events = await caller.answer(await caller.chat(), {"approved": True})
    assert (events.text, len(first.model.requests), paid) == ("Paid.", 1, [("b", 1)])


@pytest.mark.parametrize("change", ["agent", "task in a task of its own"])
async def test_a_function_that_takes_another_path_fails_and_runs_nothing(change):
    paid, runs = [], []
    agents = [payer("a", 1, paid), Agent(ScriptedModel("Other."))]

    async def fickle(turn):
        runs.append(1)
        if change == "agent":
            await turn.call(agents[len(runs) - 1], "Pay.")
        else:
            await asyncio.create_task(turn.call(agents[0], f"Pay {len(runs)}."))

    async with served(fickle) as caller:
        events = await caller.answer(await caller.chat(), {"approved": True})
    assert ("than before" in events.outcome.error.message, paid) == (True, [])


@pytest.mark.parametrize("reply", [["Par", Wait()], Call("hang")])
async def test_a_hand_off_that_the_function_gives_up_on_is_closed_at_once(reply):
    async def hang():
        await asyncio.Event().wait()

    slow = Agent(ScriptedModel(reply), tools=[hang])

    async def impatient(turn):
        try:
            await asyncio.wait_for(turn.hand_off(slow), 0.05)
        except TimeoutError:
            return "Too slow."

    async with served(impatient) as caller:
        events = await caller.chat()
    assert events.kinds[-4:] == ["TEXT_START", "TEXT_DELTA", "TEXT_END", "TURN_END"]


async def test_what_was_said_before_a_pause_is_still_its_last_word_and_no_message_can_join():
    agent = payer("a", 1, [])

    async def function(turn):
        await turn.say('{"n": 1}')
        await turn.call(agent, "Pay.")

    async with served(function) as caller:
        asked = await caller.chat(session_id="s", output_schema_json="{}")
        answers = [{"id": asked.requests[0].id, "approved": True}]
        refusal = await refused(caller.chat("And this.", session_id="s", answers=answers))
        events = await caller.answer(asked, {"approved": True})
    assert (refusal.metadata, events.outcome.output_json) == ({"field": "message"}, '{"n": 1}')


async def test_a_cancelled_turn_does_not_stop_the_start_that_another_waits_for():
    starting, may_start = asyncio.Event(), asyncio.Event()

    class Slow(ScriptedModel):
        async def start(self):
            starting.set()
            await may_start.wait()
            self.name = "started"

    agent = Agent(Slow("ok"))

    async def function(turn):
        await turn.hand_off(agent)

    async with served(function) as caller:
        first = await caller.start().until(kinds.USER_MESSAGE)
        await starting.wait()
        await (second := caller.start()).until(kinds.USER_MESSAGE)
        await caller.cancel(**first.ids)
        may_start.set()
        assert (await second.finish()).model_calls[0].model == "started"


async def test_a_model_is_cued_after_a_functions_words_which_keep_their_place():
    def look():
        """Look."""

    model = ScriptedModel(Call("look"), "First.", "Second.")
    writer = Agent(model, tools=[look], input_guardrails=[lambda text, turn: text != "blocked"])

    async def noting(turn):
        histories.append([message.text for message in turn.history])
        await turn.say("Notes.")
        await turn.hand_off(writer)

    histories, cue = [], "Go on, and answer my last message."
    async with served(noting) as caller:
        for message in ("one", "blocked", "two"):
            await caller.chat(message, session_id="s")
    first, second, last = (
        [getattr(item, "text", None) for item in request.messages] for request in model.requests
    )
    assert first == second[:3] == last[:3] == ["one", "Notes.", cue]
    # What it said about the blocked message could quote it.
    assert last[-4:] == ["First.", "two", "Notes.", cue]
    assert cue not in histories[-1]


@pytest.mark.parametrize("failure", [Stop("refused"), Fail("bad_request")])
async def test_a_fallback_is_given_the_message_that_the_first_agent_would_not_take(failure):
    spare = ScriptedModel("Spare.")
    first, second = Agent(ScriptedModel("One.", failure, "Three.")), Agent(spare)

    async def with_fallback(turn):
        try:
            await turn.hand_off(first)
        except HandOffEnded:
            await turn.hand_off(second)

    async with served(with_fallback) as caller:
        for message in ("one", "two", "three"):
            await caller.chat(message, session_id="s")
    assert [item.text for item in spare.requests[0].messages] == ["one", "One.", "two"]
    assert [item.text for item in first.model.requests[2].messages[2:4]] == ["two", "Spare."]


async def test_hand_offs_side_by_side_are_refused():
    writer = Agent(ScriptedModel(respond=lambda _: Wait()))

    async def both(turn):
        await turn.gather(turn.hand_off(writer), turn.hand_off(writer))

    async with served(both) as caller:
        events = await caller.chat()
    assert events.reason == "ERROR"
    assert "turn.call" in events.outcome.error.message


async def test_producers_take_a_lock_in_the_same_order_after_a_pause():
    paid, asked = [], asyncio.Event()
    agents = {name: payer(name, 1, paid) for name in "ab"}
    planners = {"a": ScriptedModel([Wait(until=asked), "a"]), "b": ScriptedModel("b")}

    async def one_at_a_time(turn):
        lock = asyncio.Lock()

        async def leg(name):
            await turn.ask(planners[name], "Plan.")
            async with lock:
                asked.set()
                return await turn.call(agents[name], "Pay.")

        await turn.gather(leg("a"), leg("b"))

    async with served(one_at_a_time) as caller:
        events = await caller.chat()
        for _ in range(2):
            events = await caller.answer(events, {"approved": True})
    assert (events.reason, paid) == ("COMPLETED", [("b", 1), ("a", 1)])


async def test_a_function_that_cannot_reach_its_answered_step_fails():
    paid, runs = [], []
    agents = [payer("a", 1, paid), payer("b", 1, paid)]

    async def fickle(turn):
        runs.append(1)

        async def leg(n):
            if n != len(runs) - 1:
                await asyncio.Event().wait()
            await turn.call(agents[n], "Pay.")

        await turn.gather(leg(0), leg(1))

    async with served(fickle, limits=Limits(tool_timeout=0.05)) as caller:
        events = await caller.answer(await caller.chat(), {"approved": True})
    assert (events.reason, paid) == ("ERROR", [])
    assert "did not reach" in events.outcome.error.message


@pytest.mark.parametrize("now", ["function", "agent", "other routes"])
async def test_answers_to_an_agent_that_has_changed_fail_clearly(now, tmp_path):
    async def function(turn):
        return "Hello."

    def router(route):
        return Router(ScriptedModel(respond=lambda _: route), {route: payer("a", 1, paid)})

    paid, store = [], tmp_path / "store.db"
    async with served(router("old"), store=store) as caller:
        asked = await caller.chat()
    changed = {"function": function, "agent": payer("a", 1, paid), "other routes": router("new")}
    async with served(changed[now], store=store) as caller:
        events = await caller.answer(asked, {"approved": True})
    assert (events.reason, paid) == ("ERROR", [])
    assert "has changed" in events.outcome.error.message
