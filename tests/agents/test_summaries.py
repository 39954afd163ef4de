"""Summaries and scrubbing as a client sees them. `chat` compares each stream with its history."""

import asyncio
import json

import pytest

from tests.support.turns import served
from turnwire import Agent, ToolContext, ToolError, tool, v1
from turnwire.events import kinds
from turnwire.testing import Call, Fail, Say, ScriptedModel, Stop, Think, Wait

TOKEN = "ghp" + "_" + "Zx81Kq0Lm3Vb7Nc5" * 2 + "Tt42"
OWN_KEY = "own-" + "9f8e7d6c5b4a3210"


def summaries(item):
    return tuple(
        getattr(item, name) if item.HasField(name) else None
        for name in ("result_summary", "error_summary")
    )


async def raises(error):
    raise error


async def returns(value):
    return value


CASES = {
    "success": (lambda: returns({"città": "東京"}), '{"città":"東京"}', None),
    "zero": (lambda: returns(0), "0", None),
    "false": (lambda: returns(False), "false", None),
    "empty list": (lambda: returns([]), "[]", None),
    "none": (lambda: returns(None), None, None),
    "blank": (lambda: returns(" \n"), None, None),
    "long": (lambda: returns("😀" * 501), "😀" * 499 + "…", None),
    "deliberate failure": (lambda: raises(ToolError("No such order.")), None, "No such order."),
    "failure": (lambda: raises(ValueError("table orders_v2")), None, "ValueError"),
    "timeout": (
        lambda: asyncio.Event().wait(),
        None,
        "The tool timed out after 0.2 s, so its outcome is unknown.",
    ),
    "cancel": (
        lambda: asyncio.Event().wait(),
        None,
        "The turn was cancelled, so the outcome is unknown.",
    ),
}


@pytest.mark.parametrize("case", CASES)
async def test_a_summary_is_present_only_when_the_tool_returned_something(case):
    body, result_summary, error_summary = CASES[case]

    @tool(timeout=0.2 if case == "timeout" else 60)
    async def work():
        return await body()

    async with served(Agent(ScriptedModel(Call("work"), "ok"), tools=[work])) as caller:
        stream = caller.start()
        if case == "cancel":
            await caller.cancel(**(await stream.until(kinds.TOOL_EXECUTION_START)).ids)
        events = await caller.finish(stream)
        [listed] = (await caller.turns(events[0].session_id)).turns

    [end], [call] = events.tool_ends, listed.tool_calls
    assert summaries(end) == summaries(call) == (result_summary, error_summary)
    assert end.phase == call.phase == (v1.TOOL_PHASE_ERROR if error_summary else v1.TOOL_PHASE_DONE)


async def test_a_tools_own_choice_of_summary_comes_before_its_agents():
    order = {"status": "shipped", "address": "1 High St"}

    def plain():
        return order

    tools = [plain, tool(plain, name="own", summarizer=lambda order: f"{order['status']} {TOKEN}")]
    model = ScriptedModel(Call("plain"), Call("own"), "ok")
    async with served(Agent(model, tools=tools, summary_fields=["status"])) as caller:
        events = await caller.chat(secrets=["High St", TOKEN])
    assert [end.result_summary for end in events.tool_ends] == [
        '{"status":"shipped"}',
        "shipped [REDACTED]",
    ]
    assert json.loads(model.requests[1].messages[-1].content) == order


class KeyedModel(ScriptedModel):
    keys = (OWN_KEY,)


@pytest.mark.parametrize("secret", [TOKEN, OWN_KEY])
async def test_a_planted_key_is_in_no_event_history_or_log(secret, caplog):
    async def leaks(how: str, ctx: ToolContext):
        if how == "progress":
            await ctx.progress(f"using {secret}")
        elif how == "card":
            await ctx.card("login", {"note": f"use {secret}"})
        elif how == "result":
            return {"note": f"use {secret}"}
        else:
            raise (ToolError if how == "deliberate" else RuntimeError)(f"{secret} was refused")
        return None

    ways = ["progress", "card", "result", "deliberate", "exception"]
    replies = [reply for how in ways for reply in (Call("leaks", {"how": how}), "ok")]
    model = KeyedModel(*replies, Fail("key", f"Incorrect API key: {secret}"))
    caplog.set_level("DEBUG", "turnwire")
    async with served(Agent(model, tools=[leaks])) as caller:
        turns = [await caller.chat(secrets=[secret]) for _ in range(len(ways) + 1)]
    assert turns[-1].outcome.error.message == "Incorrect API key: [REDACTED]"
    assert turns[2].tool_ends[0].result_summary == '{"note":"use [REDACTED]"}'
    assert "RuntimeError: [REDACTED] was refused" in caplog.text
    assert secret not in caplog.text
    # The model needs a tool's credentials to pass them on, and never needs the server's.
    assert (secret in model.requests[5].messages[-1].content) == (secret == TOKEN)


async def test_a_credential_that_the_model_repeats_is_redacted_however_it_is_split(tmp_path):
    password = 'hunter2"-x9'
    used = []

    def login():
        return {"password": password}

    def use(value: str):
        used.append(value)

    def repeat(at):
        halves = (f"It is {password[:at]}", f"{password[at:]}.")
        return [Think(*halves), Say(*halves), Call("use", {"value": password}), Wait(0)]

    cuts = range(len(password) + 1)
    model = ScriptedModel(Call("login"), "ok", *(r for at in cuts for r in (repeat(at), [])))
    agent, store = Agent(model, tools=[login, use]), tmp_path / "store.db"
    async with served(agent, store=store) as caller:
        await caller.chat(session_id="s")
    async with served(agent, store=store) as caller:
        for _ in cuts:
            events = await caller.chat(f"Is it {password}?", session_id="s", secrets=["hunter2"])
            turn = await caller.turn(**events.ids)
            assert turn.text == turn.thinking == "It is [REDACTED]."
            assert json.loads(turn.tool_calls[0].arguments_json) == {"value": "[REDACTED]"}
    assert used == [password] * len(cuts)


async def test_a_reply_that_is_cut_off_inside_a_key_does_not_show_its_beginning():
    model = KeyedModel([Say("It is ", OWN_KEY[:-1]), Stop("length")], [Say("Two"), Stop("length")])
    async with served(Agent(model)) as caller:
        assert (await caller.chat()).text == "It is "
        assert (await caller.chat()).text == "Two"


async def test_what_the_model_writes_is_scrubbed_of_nothing_else():
    text = f"Set API_KEY=abcd1234efgh5678, for example {TOKEN}."
    async with served(Agent(KeyedModel(text))) as caller:
        assert (await caller.chat()).text == text


async def test_reveal_secrets_hands_out_a_credential_but_never_the_servers_own():
    @tool(reveal_secrets=True)
    async def issue(ctx: ToolContext):
        await ctx.card("token", {"token": TOKEN, "own": OWN_KEY}, reveal_secrets=True)
        return f"{TOKEN} {OWN_KEY}"

    async with served(Agent(KeyedModel(Call("issue"), f"Use {TOKEN}"), tools=[issue])) as caller:
        events = await caller.chat(secrets=[OWN_KEY])
    assert json.loads(events.of(kinds.CARD)[0].card.data_json)["token"] == TOKEN
    assert events.tool_ends[0].result_summary == f"{TOKEN} [REDACTED]"
    assert events.text == f"Use {TOKEN}"


@pytest.mark.parametrize("between", [Think("hm"), Call("unknown")])
@pytest.mark.parametrize("second_half", [OWN_KEY, OWN_KEY[:-1] + "!"])
async def test_a_key_cannot_hide_in_two_blocks_and_what_is_no_key_is_not_lost(between, second_half):
    cuts = range(1, len(OWN_KEY))
    replies = ([f"a {OWN_KEY[:at]}", between, second_half[at:], Wait(0)] for at in cuts)
    model = KeyedModel(
        respond=lambda r: next(replies, [Say("a own-9f"), between]) if len(r.messages) == 1 else []
    )
    async with served(Agent(model)) as caller:
        for _ in cuts:
            text = (await caller.chat(secrets=[OWN_KEY])).text
            if second_half == OWN_KEY:
                assert text.endswith("[REDACTED]")
                assert len(text) <= len("a own[REDACTED]")
            else:
                assert text == f"a {second_half}"
        assert (await caller.chat()).text == "a own-9f"
