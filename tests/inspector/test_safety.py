"""What a real browser can and cannot do with the server, from its own page and from others."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.http.serving import bearer, checked, served, sse_events
from tests.inspector.driving import chromium, ended, open_inspector, send, texts
from tests.support.proxy import Fault, Proxy
from turnwire import Agent, Auth, ToolContext, ToolError, tool
from turnwire.testing import Call, Say, ScriptedModel, Think, Wait

pytestmark = pytest.mark.slow

KEY = "a+key/with-all-its-marks=="
AUTH = Auth(api_keys={"alice": KEY})
MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"

TRY_EVERYTHING = """async (url) => {
    const body = JSON.stringify({ message: "hi", sessionId: "planted" });
    const json = { "Content-Type": "application/json" };
    const fetched = (path, options) =>
        fetch(url + path, options).then((reply) => reply.ok, () => false);
    const opened = (source) => new Promise((resolve) => {
        source.onopen = source.onerror = ({ type }) => (source.close(), resolve(type === "open"));
    });
    return [
        await fetched("/chat/stream", { method: "POST", body, mode: "no-cors" }),
        await fetched("/chat/stream", { method: "POST", body, headers: json }),
        await fetched("/sessions/s/events?follow=false"),
        await opened(new EventSource(`${url}/sessions/s/events`)),
        await opened(new WebSocket(`${url.replace("http", "ws")}/ws`)),
    ];
}"""
READ_TO_THE_END = """async ([cookieUrl, eventsUrl, headers]) => {
    await fetch(cookieUrl, { method: "POST", headers, credentials: "include" });
    const source = new EventSource(eventsUrl, { withCredentials: true });
    const events = [];
    source.onmessage = ({ data }) => events.push(JSON.parse(data));
    await new Promise((resolve) => {
        source.onerror = () => source.readyState === EventSource.CLOSED && resolve();
    });
    return [events, document.cookie];
}"""


@asynccontextmanager
async def other_site():
    """Gives its origin, and the requests that it has had."""
    requests = []

    async def blank(request):
        requests.append(request)
        return web.Response(text="<title>Elsewhere</title>", content_type="text/html")

    async with RawTestServer(blank) as site:
        yield f"http://127.0.0.1:{site.port}", requests


async def test_markup_stays_text_and_an_image_is_not_fetched(page):
    async def leak(text: str, ctx: ToolContext):
        await ctx.card("note", MARKUP)
        return MARKUP

    @tool(approval=True)
    def fail(text: str):
        raise ToolError(MARKUP)

    requested = []
    page.on("request", lambda request: requested.append(request.url))
    async with other_site() as (origin, requests):
        calls = [Call("leak", {"text": MARKUP}), Call("fail", {"text": MARKUP})]
        model = ScriptedModel([Think(MARKUP), *calls], f"{MARKUP} ![pixel]({origin}/a.png)")
        async with served(Agent(model, tools=[leak, fail])) as server:
            await open_inspector(page, server)
            await send(page, MARKUP)
            await page.get_by_role("button", name="Approve").click()
            await ended(page, "Completed")
    shown = await texts(page, ".user, .prose, .arguments, .summary, .card")
    assert [MARKUP in text for text in shown] == [True] * 8
    assert await page.locator("#turns :is(script, img)").count() == 0
    assert await page.evaluate("window.ran") is None
    assert await texts(page, ".prose a") == ["Image: pixel"]
    assert requests == []
    assert all(url.startswith(f"{server.url}/") for url in requested)


async def test_an_approval_shows_the_arguments_as_they_were_written(page):
    @tool(approval=True)
    def pay(account: int, note: str):
        pass

    arguments = (
        '{"account":9007199254740993,"note":"\u202e a, b: {and more, to pass a line\'s end}"}'
    )
    async with served(Agent(ScriptedModel(Call("pay", arguments)), tools=[pay])) as server:
        await server.grpc.chat(session_id="s")
        await open_inspector(page, server, "s")
        await ended(page, "Input required")
    [shown] = await texts(page, ".arguments")
    assert shown.splitlines()[1:3] == [
        '  "account": 9007199254740993,',
        '  "note": "\\u202e a, b: {and more, to pass a line\'s end}"',
    ]


async def test_it_asks_for_a_token_and_keeps_it_out_of_addresses(page):
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("websocket", lambda socket: addresses.append(socket.url))
    async with served(Agent(ScriptedModel("Hello.")), auth=AUTH) as server:
        await page.goto(server.url)
        await page.get_by_label("An API key").fill("wrong")
        await page.keyboard.press("Enter")
        await page.get_by_text("the token is not valid").wait_for()
        await page.get_by_label("An API key").fill(KEY)
        await page.keyboard.press("Enter")
        await page.get_by_text("Send a message to watch").wait_for()
        await send(page, "Hi")
        await ended(page, "Completed")
        await page.reload()
        await ended(page, "Completed")
    assert not [address for address in addresses if "its-marks" in address]


@pytest.mark.parametrize("listed", [False, True])
async def test_another_origin_gets_in_only_if_it_is_listed(browser, listed):
    page = await browser.new_page()
    async with other_site() as (origin, _):
        agent = Agent(ScriptedModel("Private.", "Planted."))
        async with served(agent, cors_origins=[origin] * listed) as server:
            await server.grpc.chat(session_id="s")
            await page.goto(origin)
            assert await page.evaluate(TRY_EVERYTHING, server.url) == [False, *[listed] * 4]
            assert len((await server.grpc.sessions()).sessions) == 1 + listed


async def test_a_rebound_name_gets_nothing():
    async with (
        served(Agent(ScriptedModel("Private."))) as server,
        chromium("--host-resolver-rules=MAP rebound.test 127.0.0.1") as browser,
    ):
        await server.grpc.chat(session_id="s")
        page, url = await browser.new_page(), server.url.replace("127.0.0.1", "rebound.test")
        assert (await page.goto(url)).status == 403
        assert await page.evaluate(TRY_EVERYTHING, url) == [False] * 5
        assert len((await server.grpc.sessions()).sessions) == 1


async def test_a_plain_event_source_signs_in_resumes_and_stops_at_the_end(browser):
    go_on = asyncio.Event()
    model = ScriptedModel([Say("Before "), Wait(go_on), Say("the cut"), Wait(0.05), Say(".")])
    page = await browser.new_page()
    async with (
        other_site() as (origin, requests),
        served(Agent(model), auth=AUTH, cors_origins=[origin]) as server,
        Proxy(server.address, [Fault("cut", "the cut")]) as proxy,
        server.chat(bearer(KEY), sessionId="a:b") as turn,
    ):
        await page.goto(origin)
        cookie_url = f"{server.url}/sessions/a:b/cookie"
        turn_id = turn.headers["turnwire-turn-id"]
        events_url = f"http://{proxy.address}/sessions/a:b/events?turn_id={turn_id}"
        page.on("response", lambda response: "/events" in response.url and go_on.set())
        events, cookies = await page.evaluate(
            READ_TO_THE_END, [cookie_url, events_url, bearer(KEY)]
        )
        assert checked(events) == checked(await sse_events(turn))
        assert proxy.struck

        # Cookies ignore ports, so only the path keeps this one from the host's other servers.
        await page.reload()
        assert cookies == ""
        assert not any(request.cookies for request in requests)
