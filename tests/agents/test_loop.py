import asyncio
import sqlite3
from contextlib import closing

from tests.support.turns import served
from turnwire import Agent, Limits, ToolContext, v1
from turnwire.agents.loop.rounds import MOST_REPEATS
from turnwire.events import kinds
from turnwire.models.messages import AssistantMessage, ToolResult, UserMessage
from turnwire.testing import Call, Say, ScriptedModel, Stop, Think, Usage, Wait, check_guarantees


async def find_order(order_id: str, ctx: ToolContext) -> dict[str, str]:
    await ctx.progress("searching")
    await ctx.card("order", {"id": order_id})
    return {"status": "shipped"}


async def test_a_turn_with_a_tool_gives_its_events_in_order():
    model = ScriptedModel(
        [Think("Look ", "it up."), Say("One moment."), Call("find_order", {"order_id": "7"})],
        "It has shipped.",
    )
    async with served(Agent(model, tools=[find_order])) as caller:
        events = await caller.chat("Where is order 7?")
        turn = await caller.turn(**events.ids)

    assert events.kinds == [
        *("TURN_START", "USER_MESSAGE"),
        *("THINKING_START", "THINKING_DELTA", "THINKING_END"),
        *("TEXT_START", "TEXT_DELTA", "TEXT_END"),
        *("TOOL_CALL_START", "TOOL_CALL_DELTA", "TOOL_CALL_END", "MODEL_CALL_END"),
        *("TOOL_EXECUTION_START", "TOOL_EXECUTION_UPDATE", "CARD", "TOOL_EXECUTION_END"),
        *("TEXT_START", "TEXT_DELTA", "TEXT_END", "MODEL_CALL_END", "TURN_END"),
    ]
    assert [event.HasField("time") for event in events] == [
        not kind.endswith("_DELTA") for kind in events.kinds
    ]
    assert events.reason == "COMPLETED"
    assert [call.finish_reason for call in events.model_calls] == [
        v1.FINISH_REASON_TOOL_CALLS,
        v1.FINISH_REASON_STOP,
    ]
    assert (turn.text, turn.thinking) == ("One moment.\n\nIt has shipped.", "Look it up.")
    assert turn.tool_calls == [
        v1.ToolCall(
            id=events.tool_ends[0].id,
            tool="find_order",
            arguments_json='{"order_id": "7"}',
            phase=v1.TOOL_PHASE_DONE,
            result_summary='{"status":"shipped"}',
        )
    ]
    assert turn.cards == [v1.Card(name="order", data_json='{"id":"7"}')]
    assert [part.WhichOneof("part") for part in turn.parts] == [
        *("user_message_index", "thinking", "text", "tool_call_index", "card_index", "text")
    ]


async def test_the_model_remembers_history_and_earlier_turns_across_a_restart(tmp_path):
    model = ScriptedModel(Call("find_order", {"order_id": "7"}), "Shipped.", "You asked about 7.")
    agent, store = Agent(model, tools=[find_order]), tmp_path / "store.db"
    history = [
        v1.HistoryMessage(role=v1.ROLE_USER, text="Earlier"),
        v1.HistoryMessage(role=v1.ROLE_ASSISTANT, text="Elsewhere"),
    ]
    async with served(agent, store=store) as caller:
        await caller.chat("Order 7?", session_id="s", history=history, secrets=["Elsewhere"])
    async with served(agent, store=store) as caller:
        await caller.chat("What did I ask?", session_id="s")

    *before, answer, question = model.requests[2].messages
    assert before == model.requests[1].messages
    assert before[:3] == [
        UserMessage("Earlier"),
        AssistantMessage("Elsewhere"),
        UserMessage("Order 7?"),
    ]
    assert before[4] == ToolResult(before[3].calls[0].id, '{"status":"shipped"}')
    assert (answer, question) == (AssistantMessage("Shipped."), UserMessage("What did I ask?"))


async def test_context_reaches_instructions_and_tools_and_is_not_kept(tmp_path):
    seen = []

    async def instructions(turn):
        return f"Serve {turn.context['user']} in {turn.session_id}."

    def whoami(ctx: ToolContext):
        seen.append((dict(ctx.context), ctx.session_id, ctx.turn_id, ctx.call_id))

    model = ScriptedModel(Call("whoami"), "ok")
    agent = Agent(model, instructions=instructions, tools=[whoami])
    async with served(agent, store=tmp_path / "store.db") as caller:
        context = {"user": "user-31337"}
        events = await caller.chat(session_id="s", context=context, secrets=["user-31337"])
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        assert db.execute("SELECT * FROM states").fetchall() == []

    assert {request.instructions for request in model.requests} == {"Serve user-31337 in s."}
    assert seen == [(context, "s", events[0].turn_id, events.tool_ends[0].id)]


async def test_instructions_that_raise_end_the_turn_and_show_only_the_type(caplog):
    agent = Agent(ScriptedModel(), instructions=lambda turn: turn.context["tenant"])
    async with served(agent) as caller:
        events = await caller.chat()
    assert events.outcome.error.reason == v1.TURN_ERROR_REASON_AGENT
    assert events.outcome.error.message == "The agent raised KeyError."
    assert "KeyError: 'tenant'" in caplog.text


async def test_max_rounds_ends_the_turn_after_the_last_rounds_tools():
    model = ScriptedModel(respond=lambda r: Call("find_order", {"order_id": str(len(r.messages))}))
    async with served(Agent(model, tools=[find_order], max_rounds=MOST_REPEATS + 2)) as caller:
        events = await caller.chat()
    assert events.reason == "MAX_ROUNDS"
    assert len(model.requests) == len(events.tool_ends) == MOST_REPEATS + 2


async def test_the_same_call_repeating_stops_the_loop_but_polling_that_advances_does_not():
    def poll(ctx: ToolContext):
        return next(percent)

    model = ScriptedModel(respond=lambda request: Call("poll"))
    async with served(Agent(model, tools=[poll])) as caller:
        percent = iter([*range(10), *[100] * 20])
        events = await caller.chat()
    assert events.reason == "TOOL_TERMINATED"
    assert len(events.tool_ends) == 10 + MOST_REPEATS


async def test_a_tool_can_end_the_turn():
    def hand_over(ctx: ToolContext):
        ctx.end_turn()
        return "A person will answer."

    model = ScriptedModel([Call("hand_over"), Call("find_order", {"order_id": "1"})])
    async with served(Agent(model, tools=[hand_over, find_order])) as caller:
        events = await caller.chat()
    assert events.reason == "TOOL_TERMINATED"
    assert [end.phase for end in events.tool_ends] == [v1.TOOL_PHASE_DONE] * 2


async def test_no_call_runs_from_a_reply_that_reached_the_token_limit():
    ran = []

    def pay(amount: int):
        ran.append(amount)

    cut = [Say("Paying."), Call("pay", {"amount": 1}), Call("pay", '{"amount": 10'), Stop("length")]
    model = ScriptedModel(cut, "Sorry.")
    async with served(Agent(model, tools=[pay])) as caller:
        events = await caller.chat(session_id="s")
        await caller.chat(session_id="s")
    assert (events.reason, ran) == ("TRUNCATED", [])
    assert [end.error_summary for end in events.tool_ends] == [
        "Not run: the model reached its token limit."
    ] * 2
    assert model.requests[1].messages[1] == AssistantMessage("Paying.")


async def test_a_refused_message_is_not_sent_again():
    model = ScriptedModel(Stop("refused"), "Hello.")
    async with served(Agent(model)) as caller:
        events = await caller.chat("something bad", session_id="s")
        await caller.chat("hello", session_id="s")
    assert events.reason == "REFUSED"
    assert model.requests[1].messages == [UserMessage("hello")]


async def test_usage_is_summed_and_unknown_stays_absent():
    model = ScriptedModel(
        [Call("find_order", {"order_id": "1"}), Usage(input_tokens=10, output_tokens=0)],
        ["Done.", Usage(input_tokens=25, cached_input_tokens=8)],
        "No usage.",
    )
    async with served(Agent(model, tools=[find_order])) as caller:
        counted, uncounted = await caller.chat(), await caller.chat()
    assert counted.outcome.usage == v1.Usage(
        input_tokens=35, output_tokens=0, cached_input_tokens=8
    )
    assert not uncounted.outcome.HasField("usage")
    assert not uncounted.model_calls[0].HasField("usage")


async def test_halves_of_an_emoji_are_joined_and_a_lone_half_is_replaced():
    model = ScriptedModel([Say("a\ud83d", "\ude00b", "\ude00", "\x00c\ud83d")], "ok")
    async with served(Agent(model)) as caller:
        events = await caller.chat(session_id="s")
        await caller.chat(session_id="s")
    assert (events.text, events.reason) == ("a😀b\ufffd\x00c\ufffd", "COMPLETED")
    assert model.requests[1].messages[1].text == events.text


async def test_a_turn_that_runs_too_long_times_out():
    model = ScriptedModel([Say("Well"), Wait()])
    async with served(Agent(model), limits=Limits(turn_timeout=0.1)) as caller:
        events = await caller.chat()
    assert events.reason == "TIMED_OUT"


async def test_a_turn_that_writes_too_much_is_stopped():
    async def chatter(ctx: ToolContext):
        while True:
            await ctx.progress("x" * 1000)

    model = ScriptedModel(Say(*["y" * 1000] * 1000), Call("chatter"))
    limits = Limits(max_output_bytes=50_000)
    async with served(Agent(model, tools=[chatter]), limits=limits) as caller:
        for _ in range(2):
            events = await caller.chat("z" * 100_000)
            assert events.outcome.error.reason == v1.TURN_ERROR_REASON_OUTPUT_LIMIT
            assert 40_000 < sum(len(event.delta) for event in events) <= 51_000


async def test_the_model_is_called_only_once_the_message_is_stored_and_the_headers_are_sent():
    release = asyncio.Event()
    async with served(Agent(ScriptedModel([Wait(release), "ok"]))) as caller:
        stream = caller.start("remember me")
        headers = await stream.call.initial_metadata()
        turn = await caller.turn(
            session_id=headers["turnwire-session-id"], turn_id=headers["turnwire-turn-id"]
        )
        release.set()
        events = await stream.to_end()
    assert (turn.state, turn.user_messages[0].text) == (v1.TURN_STATE_RUNNING, "remember me")
    check_guarantees(events, history=[turn])
    assert events.of(kinds.TEXT_DELTA)
