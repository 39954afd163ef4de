"""How the adapters use the network."""

import asyncio
import os
from base64 import b64encode

import pytest
from yarl import URL

from tests.models.support import Collected, ask, each_format, failure_of
from tests.support.providers import (
    KEY,
    AnthropicProvider,
    ChatProvider,
    Drop,
    Http,
    Raw,
    ResponsesProvider,
    sse,
)
from tests.support.providers.chat import chunk
from tests.support.turns import eventually
from turnwire import SetupError
from turnwire.proxies import proxy_for
from turnwire.testing import Wait


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@each_format
async def test_one_connection_serves_call_after_call(provider_type):
    async with provider_type("one", Http(503), "two") as provider:
        model = provider.model()
        await ask(model)
        await failure_of(ask(model))
        await ask(model)
    assert len(provider.connections) == 1


async def test_a_reply_ends_at_its_last_event_and_its_connection_is_still_reused():
    body_ends = asyncio.Event()
    first = [Raw(sse(chunk("stop", content="one"), "[DONE]")), Wait(body_ends)]
    async with ChatProvider(first, "two", "three", "four") as provider:
        model = provider.model()
        assert (await ask(model)).said == "one"
        body_ends.set()
        await ask(model)
        await asyncio.gather(ask(model), ask(model))
    assert len(provider.connections) == 2
    assert not provider.hung_up.is_set()


async def test_a_kept_connection_that_was_closed_is_replaced_once():
    async with ChatProvider("one", Drop(), "two", Drop(), Drop(), Drop()) as provider:
        model = provider.model()
        assert [(await ask(model)).said for _ in range(2)] == ["one", "two"]
        assert (await failure_of(ask(model))).retryable
        assert (await failure_of(ask(model))).retryable
    assert len(provider.requests) == 6


async def test_the_replacement_is_a_new_connection_however_many_are_kept():
    all_arrived = asyncio.Event()
    async with ChatProvider(*[[Wait(all_arrived), "ok"]] * 3, Drop(), "new") as provider:
        model = provider.model()
        calls = asyncio.gather(*(ask(model) for _ in range(3)))
        await eventually(lambda: len(provider.requests) == 3)
        all_arrived.set()
        await calls
        assert (await ask(model)).said == "new"
    assert len(provider.connections) == 4


async def test_calls_do_not_queue_for_a_connection():
    all_arrived = asyncio.Event()
    async with ChatProvider(respond=lambda _: [Wait(all_arrived), "ok"]) as provider:
        model = provider.model()
        calls = asyncio.gather(*(ask(model) for _ in range(150)))
        await eventually(lambda: len(provider.requests) == 150)
        all_arrived.set()
        assert {reply.said for reply in await calls} == {"ok"}


@each_format
@pytest.mark.parametrize("before", [[], ["Hel"]], ids=["before the headers", "in the stream"])
async def test_a_cancel_hangs_up(provider_type, before):
    reply = Collected()
    async with provider_type([*before, Wait()]) as provider:
        call = asyncio.create_task(ask(provider.model(), reply=reply))
        await eventually(lambda: provider.requests and reply.said == "".join(before))
        call.cancel()
        await asyncio.wait_for(provider.hung_up.wait(), 1.5)
        assert call.cancelled()


@pytest.mark.parametrize("before", [[], ["Hel"]], ids=["before the headers", "in the stream"])
async def test_silence_ends_a_call(before):
    async with ChatProvider([*before, Wait()]) as provider:
        failure = await failure_of(ask(provider.model(), silence_timeout=0.1))
    assert (failure.reason, failure.retryable) == ("connection", True)
    assert "silent for 0.1 s" in str(failure)


async def test_waiting_for_room_is_not_the_providers_silence():
    class Slow(Collected):
        def text(self, piece):
            super().text(piece)
            self.full = piece == "a"

        async def drain(self):
            await asyncio.sleep(0.6)
            self.full = False
            room.set()

    room = asyncio.Event()
    async with ChatProvider(["a", Wait(room), "b"]) as provider:
        assert (await ask(provider.model(), reply=Slow(), silence_timeout=0.5)).said == "ab"


@each_format
@pytest.mark.parametrize("ending", [Drop(), Raw(b""), Raw(b'data: {"ty')])
async def test_a_stream_that_stops_early_is_broken(provider_type, ending):
    async with provider_type(["Hel", ending]) as provider:
        failure = await failure_of(ask(provider.model()))
    assert (failure.reason, failure.retryable) == ("connection", True)


@pytest.mark.parametrize("provider_type", [AnthropicProvider, ResponsesProvider])
async def test_done_alone_does_not_end_a_format_that_has_its_own_ending(provider_type):
    async with provider_type(["Hel", Raw(sse("[DONE]"))]) as provider:
        assert (await failure_of(ask(provider.model()))).reason == "connection"


@pytest.mark.parametrize("ending", [Drop(), Raw(b'data: {"usa')])
async def test_a_break_after_the_finish_reason_loses_only_the_usage(ending):
    async with ChatProvider([Raw(sse(chunk("stop", content="Hi"))), ending]) as provider:
        reply = await ask(provider.model())
    assert (reply.said, reply.usage) == ("Hi", None)


@each_format
async def test_status_200_with_no_stream_says_what_is_wrong(provider_type):
    quota = {"error": {"code": "insufficient_quota", "message": "No credit."}}
    async with provider_type(Http(200, "<html>\n\n</html>\n\n"), Http(200, quota)) as provider:
        page = await failure_of(ask(provider.model()))
        assert (await failure_of(ask(provider.model()))).reason == "quota"
    assert (page.retryable, "check the base URL" in str(page)) == (False, True)


async def test_a_server_that_is_down_is_named_without_its_credentials():
    async with ChatProvider() as provider:
        url = f"http://me:hunter2-hunter2@{provider.address}/v1?key=in-the-query"
        model = provider.model(base_url=url, api_key=None)
    failure = await failure_of(ask(model))
    await model.aclose()
    assert (failure.reason, failure.retryable) == ("connection", True)
    assert provider.address in str(failure)
    assert sorted(model.keys) == ["hunter2-hunter2", "in-the-query"]
    assert not any(key in str(failure) for key in model.keys)


@each_format
async def test_a_redirect_is_not_followed(provider_type):
    async with provider_type() as elsewhere:
        redirect = Http(307, "", {"Location": f"http://{elsewhere.address}{elsewhere.path}"})
        async with provider_type(redirect) as provider:
            failure = await failure_of(ask(provider.model()))
    assert (failure.retryable, "redirect" in str(failure)) == (False, True)
    assert not elsewhere.connections


async def test_a_request_goes_through_the_proxy(monkeypatch):
    async with ChatProvider("ok") as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@{proxy.address}")
        assert (await ask(proxy.model(base_url="http://models.test/v1"))).said == "ok"
    assert proxy.headers[0]["Host"] == "models.test"
    assert proxy.headers[0]["Proxy-Authorization"] == f"Basic {b64encode(b'me:secret').decode()}"


async def test_a_tunnels_proxy_is_not_shown_the_key(monkeypatch):
    async def refuse(reader, writer):
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        writer.close()

    seen = []
    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy, ChatProvider() as provider:
        monkeypatch.setenv("https_proxy", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        failure = await failure_of(ask(provider.model(base_url="https://models.test/v1")))
    assert seen[0].startswith(b"CONNECT models.test:443")
    assert KEY.encode() not in seen[0]
    assert (failure.retryable, "through a proxy: 407" in str(failure)) == (False, True)


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("localhost:11434", "", True),
        ("127.0.0.2", "", True),
        ("[::1]:8080", "", True),
        ("api.models.test", "", False),
        ("api.models.test", "*", True),
        ("api.models.test", "other.test, .MODELS.test", True),
        ("models.test", "*.models.test", True),
        ("mymodels.test", "models.test", False),
        ("api.models.test:8443", "models.test:8443", True),
        ("models.test", "models.test:8443", False),
        ("192.0.2.7", "models.test,192.0.2.0/24", True),
        ("192.0.2.7", "192.0.2.70", False),
    ],
)
def test_which_hosts_go_direct(monkeypatch, host, no_proxy, direct):
    monkeypatch.setenv("ALL_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(URL(f"https://{host}")) == (None if direct else URL("http://proxy.test:3128"))


def test_a_proxy_that_cannot_be_used_is_not_bypassed(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://proxy.test:1080")
    with pytest.raises(SetupError, match="ALL_PROXY"):
        proxy_for(URL("https://models.test"))
