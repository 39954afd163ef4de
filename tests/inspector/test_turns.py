"""The inspector in Chromium, on the real server."""

import asyncio

import pytest

from tests.http.serving import served
from tests.inspector.driving import ended, open_inspector, send, texts
from tests.inspector.shop import QUESTION, shop
from tests.support.proxy import Fault, Proxy
from turnwire import Agent, ToolContext, ToolError, tool, v1
from turnwire.events import kinds
from turnwire.testing import Call, Fail, Say, ScriptedModel, Wait

pytestmark = pytest.mark.slow


async def test_a_turn_with_a_sub_agent_and_an_approval_by_keyboard_alone(page):
    async with served(shop()) as server:
        await open_inspector(page, server)
        await page.keyboard.type(QUESTION)
        await page.keyboard.press("Enter")
        await ended(page, "Input required")
        assert await texts(page, ".status") == ["done", "done", "done", "waiting"]
        assert not await page.locator("#welcome").is_visible()
        assert await texts(page, ".tool .tool .summary") == ["No scan for 12 days"]
        assert not await page.get_by_text("Check it first.").is_visible()
        assert await texts(page, ".timeline .name") == [
            *("scripted", "find_order", "scripted", "shipping"),
            *("scripted", "track", "scripted", "scripted"),
        ]
        assert (await texts(page, ".timeline .usage"))[0] == "612 in · 54 out"
        first_call = await page.locator(".timeline li .time").first.text_content()
        assert first_call.endswith(" s") or int(first_call.removesuffix(" ms")) >= 390

        for _ in ("Timeline", "Fork here", "Approve"):
            await page.keyboard.press("Shift+Tab")
        assert await texts(page, ":focus") == ["Approve"]
        await page.keyboard.press("Enter")
        await ended(page, "Completed")
        assert await texts(page, ".status") == ["done"] * 4
        assert await texts(page, ".card figcaption") == ["receipt"]
        assert await page.locator(".question").count() == 0
        await page.get_by_role("cell", name="Walnut desk lamp").wait_for()
        await page.locator("#sessions [aria-current]").wait_for()


async def test_a_reload_in_mid_turn_picks_up_where_it_was(page):
    go_on = asyncio.Event()

    async def search(ctx: ToolContext):
        await ctx.progress("halfway")
        await go_on.wait()
        return "found"

    model = ScriptedModel([Say("One, ", "two."), Call("search")], "Three.")
    async with served(Agent(model, tools=[search])) as server:
        await open_inspector(page, server)
        await send(page, "Count")
        await page.get_by_text("halfway").wait_for()
        await page.reload()
        await page.get_by_text("halfway").wait_for()
        assert await texts(page, ".status") == ["running"]
        assert await page.get_by_role("button", name="Stop").is_visible()
        go_on.set()
        await ended(page, "Completed")
        assert await texts(page, ".user, .prose, .summary") == [
            *("Count", "One, two.", "found", "Three.")
        ]


async def test_a_cut_connection_loses_and_repeats_nothing(page):
    model = ScriptedModel([Say("Before "), Wait(0.05), Say("the cut"), Wait(0.05), Say(", after.")])
    async with served(Agent(model)) as server:
        await server.grpc.chat(session_id="s")
        async with Proxy(server.address, [Fault("cut", "the cut")] * 8) as proxy:
            await page.goto(f"http://{proxy.address}/#s")
            await page.get_by_text("Reconnecting").wait_for()
            await ended(page, "Completed")
            assert await texts(page, ".prose") == ["Before the cut, after."]


async def test_each_of_several_questions_is_answered_before_any_is_sent(page):
    paid = []

    @tool(approval=True)
    def pay(amount: int):
        paid.append(amount)

    model = ScriptedModel(
        [Call("pay", {"amount": 1}), Call("pay", {"amount": 2}), Call("ask")], "Ok"
    )
    async with served(Agent(model, tools=[pay])) as server:
        await server.grpc.chat(session_id="s", client_tools=[v1.ClientTool(name="ask")])
        await open_inspector(page, server, "s")
        await page.get_by_role("button", name="Decline").first.click()
        await page.get_by_role("button", name="Approve").last.click()
        await page.get_by_role("textbox", name="Answer").fill("plain words")
        assert paid == []
        await page.get_by_role("button", name="Answer").click()
        await ended(page, "Completed")
        assert await texts(page, ".status") == ["error", "done", "done"]
        assert (paid, (await texts(page, ".summary"))[-1]) == ([2], "plain words")


async def test_stop_steer_and_fork(page):
    go_on = asyncio.Event()

    async def wait():
        await go_on.wait()

    model = ScriptedModel(Call("wait"), [Say("Turning left."), Wait()])
    async with served(Agent(model, tools=[wait])) as server:
        await open_inspector(page, server)
        await send(page, "Drive")
        await page.locator("#on-busy").select_option("Steer")
        async with page.expect_response("**/chat/stream"):
            await send(page, "Left!")
        go_on.set()
        await page.get_by_text("Turning left.").wait_for()
        await page.get_by_role("button", name="Stop").click()
        await ended(page, "Cancelled")
        assert await texts(page, ".turn:only-child .user") == ["Drive", "Left!"]

        await page.get_by_role("button", name="Fork here").click()
        await page.locator("#sessions li").nth(1).wait_for()
        fork, original = (await server.grpc.sessions()).sessions
        assert await texts(page, "#title") == [fork.session_id]
        page.on("dialog", lambda dialog: dialog.accept())
        await page.get_by_role("button", name="Delete").click()
        await page.locator("#welcome").wait_for()
        assert list((await server.grpc.sessions()).sessions) == [original]


async def test_a_session_keeps_its_agent_and_another_clients_turn_appears(page):
    agents = {name: Agent(ScriptedModel(*[f"I am {name}."] * 3)) for name in ("first", "second")}
    async with served(agents) as server:
        await open_inspector(page, server)
        await page.get_by_label("Agent").select_option("second")
        await send(page, "Who?")
        await ended(page, "Completed")
        await page.reload()
        await ended(page, "Completed")
        await send(page, "And now?")
        await page.locator(".outcome").nth(1).wait_for()
        await server.grpc.chat(session_id=page.url.partition("#")[2], agent="first")
        await page.get_by_text("I am first.").wait_for()
        assert await texts(page, ".prose") == ["I am second.", "I am second.", "I am first."]


async def test_failures_are_shown_and_a_discarded_stream_is_dropped(page):
    def fail():
        raise ToolError("No such order.")

    model = ScriptedModel(
        [Say("Half a"), Fail(retryable=True)], Call("fail"), Fail("quota", "No credit.")
    )
    async with served(Agent(model, tools=[fail], retry_delay=0.01)) as server:
        events = await server.grpc.chat(session_id="s")
        await open_inspector(page, server, "s")
        await ended(page, "Error")
        assert events.of(kinds.TEXT_DELTA)
        assert await texts(page, ".prose") == []
        assert await texts(page, ".summary, .failure") == ["No such order.", "No credit."]
        await open_inspector(page, server, "missing")
        await page.get_by_role("alert").get_by_text("there is no session missing").wait_for()


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_it_fits_a_phone(page, scheme):
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.emulate_media(color_scheme=scheme)
    async with served(shop()) as server:
        await server.grpc.chat("w" * 300, session_id="s" * 128)
        await open_inspector(page, server)
        await page.get_by_role("button", name="Sessions").click()
        await page.locator("#sessions a").click()
        await page.get_by_role("button", name="Approve").click()
        await ended(page, "Completed")
        widest = (
            "Math.max(...[...document.querySelectorAll('html, main > *')].map(e => e.scrollWidth))"
        )
        assert await page.evaluate(widest) == 360
        background = await page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (background == "rgb(255, 255, 255)") == (scheme == "light")
