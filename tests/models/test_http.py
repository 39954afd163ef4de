"""The forms that an HTTP response can take, byte for byte."""

import asyncio
import gzip
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme
from aiohttp import connector

from tests.models.support import Collected, ask, failure_of
from tests.support.providers import sse
from tests.support.providers.chat import chunk
from turnwire.models import ChatCompletionsModel

HEL, LO = sse(chunk(content="Hel")), sse(chunk("stop", content="lo"), "[DONE]")
OK = b"HTTP/1.1 200 OK\r\n"


def sized(body, head=OK):
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)


def chunked(*pieces):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)
    return OK + b"Transfer-Encoding: chunked\r\n\r\n" + chunks


@asynccontextmanager
async def answering(answer, *, keep=False, tls=None):
    async def serve(reader, writer):
        connections.append(writer)
        while await reader.read(1 << 16):
            writer.write(answer)
            if not keep:
                break
        writer.close()

    connections = []
    async with await asyncio.start_server(serve, "127.0.0.1", ssl=tls) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        model = ChatCompletionsModel("mock", base_url=f"http{'s' * bool(tls)}://{address}/v1")
        model.connections = connections
        yield model
        await model.aclose()


@pytest.mark.parametrize(
    "answer",
    [
        sized(HEL + LO),
        chunked(HEL, LO, b""),
        b"HTTP/1.0 200 OK\r\n\r\n" + HEL + LO.removesuffix(sse("[DONE]")).rstrip(),
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + sized(HEL + LO),
        sized(gzip.compress(HEL + LO), OK + b"Content-Encoding: GZIP \r\n"),
        sized(HEL + LO).replace(b"\r\n", b"\n"),
    ],
    ids=["sized", "chunked", "until closed", "after hints", "compressed", "bare line feeds"],
)
async def test_a_reply_is_read_however_it_is_framed(answer):
    async with answering(answer) as model:
        assert [(await ask(model)).said for _ in range(2)] == ["Hello"] * 2


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (b"HTTP/1.1 101 Switching\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n", "not HTTP"),
        (OK + b"Endless: " + b"x" * 1_000_000, "no end"),
        (chunked(HEL) + b"0\r\n" + b"Trailer: x\r\n" * 100_000, "no end"),
        (OK + b"Content-", "disconnected"),
        (sized(HEL + LO)[: -len(LO)], "broke"),
        (chunked(b"da"), "broke"),
        (sized(HEL + LO, OK + b"Content-Encoding: gzip\r\n"), "decompressing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_broken_response_is_a_failure_that_names_its_cause(answer, cause):
    async with answering(answer) as model:
        failure = await failure_of(ask(model))
    assert (failure.reason, failure.retryable) == ("connection", True)
    assert cause in str(failure)


async def test_a_response_that_nobody_asked_for_reaches_no_call():
    stray = sized(sse(chunk("stop", content="stray"), "[DONE]"))
    async with answering(sized(HEL + LO) + stray, keep=True) as model:
        assert [(await ask(model)).said for _ in range(2)] == ["Hello"] * 2
    assert len(model.connections) == 2


async def test_tls_is_verified_and_its_connection_is_reused(monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    async with answering(chunked(*[HEL] * 5000, LO, b""), keep=True, tls=tls) as model:
        assert "CERTIFICATE_VERIFY_FAILED" in str(await failure_of(ask(model)))
        monkeypatch.setattr(connector, "_SSL_CONTEXT_VERIFIED", ssl.create_default_context())
        authority.configure_trust(connector._SSL_CONTEXT_VERIFIED)
        assert [(await ask(model)).said for _ in range(2)] == ["Hel" * 5000 + "lo"] * 2
    assert len(model.connections) == 1


async def test_a_reply_that_never_asks_for_more_still_gets_all_of_it():
    class Unhurried(Collected):
        def when_wanted(self, write):
            pass

    async with answering(chunked(*[HEL] * 20_000, LO, b"")) as model:
        assert (await ask(model, reply=Unhurried())).said == "Hel" * 20_000 + "lo"


async def test_a_compressed_flood_is_inflated_a_little_at_a_time():
    class Measured(Collected):
        def text(self, piece):
            sizes.append(len(piece))

    sizes, token = [], "x" * 1000
    body = gzip.compress(sse(chunk(content=token)) * 5000 + LO)
    async with answering(sized(body, OK + b"Content-Encoding: gzip\r\n")) as model:
        await ask(model, reply=Measured())
    assert sum(sizes) == 5000 * len(token) + len("lo")
    assert max(sizes) < 200_000
