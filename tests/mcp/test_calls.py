"""Each test makes many calls, because a real server takes a second to start."""

import json
import logging

import pytest

from tests.mcp.shops import TOOLS, Shop, ask, call, obedient
from tests.support.turns import eventually, served
from turnwire import v1
from turnwire.events import kinds


@pytest.mark.parametrize("transport", ["stdio", "http", "legacy"])
async def test_results_progress_failures_cancel_and_timeout(tmp_path, transport):
    with Shop(tmp_path, transport) as shop:
        server = shop.server(tool_options={"hang": {"timeout": 0.5}})
        async with served(obedient(server)) as caller:
            [agent] = (await caller.stub.ListAgents(v1.ListAgentsRequest())).agents
            assert [tool.name for tool in agent.tools] == TOOLS  # from three pages
            assert agent.tools[0].description == "Look up an order."

            events = await caller.chat(ask("find_order", order_id=7))
            updates = events.of(kinds.TOOL_EXECUTION_UPDATE)
            assert [update.delta for update in updates] == ["searching (1/2)", "2"]
            order = {"id": 7, "status": "shipped", "address": "1 High St"}
            assert json.loads(events.tool_ends[0].result_summary) == order
            assert json.loads(events.text) == order

            assert (await call(caller, "refund", amount=5)).result_summary == "Refunded 5."
            end = await call(caller, "nothing")
            assert (end.phase, end.HasField("result_summary")) == (v1.TOOL_PHASE_DONE, False)
            assert (await call(caller, "photo")).result_summary.splitlines() == [
                "The parcel:",
                "[image not shown: image/png, 5 bytes]",
                "[resource file:///note.txt]",
                "Fragile.",
                "[link to label at file:///label.pdf]",
            ]
            events = await caller.chat(ask("long_text", size=2_000_000))
            assert events.text.endswith("[truncated: the whole has 2000000 characters]")

            end = await call(caller, "refuse")
            assert (end.phase, end.HasField("result_summary")) == (v1.TOOL_PHASE_ERROR, False)
            assert "the shop is closed" in end.error_summary
            end = await call(caller, "refund", amount="5")
            assert end.error_summary.startswith("Invalid arguments: amount")
            assert shop.notes == ["refund 5"]

            assert "timed out after 0.5 s" in (await call(caller, "hang")).error_summary
            await eventually(lambda: shop.notes.count("cancelled") == 1)
            stream = caller.start(ask("hang"))
            await caller.cancel(**(await stream.until(kinds.TOOL_EXECUTION_UPDATE)).ids)
            await caller.finish(stream)
            await eventually(lambda: shop.notes.count("cancelled") == 2)
            assert (await call(caller, "refund")).result_summary == "Refunded 500."


async def test_names_approvals_and_summaries(tmp_path):
    shop = Shop(tmp_path, "stdio")
    server = shop.server(
        tools=None,
        approval=True,
        summary_fields=["status"],
        tool_options={
            "find_order": {"approval": False},
            "refund": {"approval": lambda amount: amount > 100, "summarizer": str.upper},
            "1.mail.send": {"name": "other_mail"},
        },
    )
    async with served(obedient(server)) as caller:
        [agent] = (await caller.stub.ListAgents(v1.ListAgentsRequest())).agents
        mail, other, long = (tool.name for tool in agent.tools[-3:])
        assert (mail, other, long[:8], len(long)) == ("_1_mail_send", "other_mail", "longlong", 64)

        end = await call(caller, "find_order", order_id=7)
        assert json.loads(end.result_summary) == {"status": "shipped"}
        assert (await call(caller, "refund", amount=5)).result_summary == "REFUNDED 5."

        # The predicate sees the default that the server would apply.
        paused = await caller.chat(ask("refund"))
        assert (paused.reason, shop.notes) == ("INPUT_REQUIRED", ["refund 5"])
        await caller.answer(paused, {"approved": True})
        assert shop.notes == ["refund 5", "refund 500"]

        # Its pattern has a look-ahead, which only the server can check. Its type is checked here.
        assert "Invalid arguments: to" in (await call(caller, mail, to=1)).error_summary
        paused = await caller.chat(ask(mail, to="a@example.com"))
        assert (await caller.answer(paused, {"approved": True})).text == "Sent to a@example.com."


async def test_a_program_can_neither_leak_its_keys_nor_forge_the_log(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-children-1")
    caplog.set_level(logging.INFO)
    keys = ["correct-horse-7", "battery-staple-9"]
    env = {"SHOP_TOKEN": keys[0], "SHOP_WORD": keys[1], "SHOP_REGION": "eu-west-1"}
    server = Shop(tmp_path, "stdio").server(env=env, keys=keys[1:], reveal_secrets=True)
    async with served(obedient(server)) as caller:
        events = await caller.chat(ask("settings"), secrets=keys)
    assert events.text == "[REDACTED] and [REDACTED] and eu-west-1 and None"
    assert [message.partition("` wrote: ")[2] for message in caplog.messages if "`" in message] == [
        r"have [REDACTED] and [REDACTED] and eu-west-1\r2027-01-01T00:00:00Z ERROR \x1b[2Jforged",
        "second",
        "(a line too long to log)",
        "last",
    ]


async def test_headers_reach_the_server_and_nothing_else(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    keys = ["correct-horse-7", "q7Zk2Lm9Xw4Rt6Yb1Vc8"]
    with Shop(tmp_path, "http") as shop:
        server = shop.server(headers={"Authorization": f"Bearer {keys[0]}\n", "X-A": keys[1]})
        async with served(obedient(server)) as caller:
            events = await caller.chat(ask("settings"), secrets=keys)
    assert events.text == "[REDACTED] and [REDACTED]"
    assert not any(key in caplog.text for key in keys)
