"""The clients against a server that checks tokens, and limits each caller."""

import asyncio
import time
from contextlib import AsyncExitStack

import jwt
import pytest

from tests.clients.harness import APP, drive, message_for, new_session, status_of
from tests.clients.toolchains import TYPESCRIPT, prepare, run
from tests.support.process import ServerProcess
from tests.support.proxy import Fault, Proxy
from turnwire.client import Client
from turnwire.testing import check_guarantees

SECRET = "a-secret-that-is-long-enough-for-HS256"


def token(subject, seconds=600):
    claims = {"sub": subject, "iss": "tests", "aud": "turnwire", "exp": time.time() + seconds}
    return jwt.encode(claims, SECRET)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    flags = ["--jwt-issuer", "tests", "--jwt-audience", "turnwire", "--heartbeat-interval", "0.1"]
    flags += ["--max-turns-per-caller", "1"]
    folder = tmp_path_factory.mktemp("tokens")
    with ServerProcess(folder, APP, *flags, env={"TURNWIRE_JWT_SECRET": SECRET}) as server:
        yield server.address


async def test_a_stream_outlasts_its_token_if_that_is_a_function(language, address):
    def job(**tokens):
        return {"address": address, "request": {"message": message_for("slow")}, **tokens}

    renewed, fixed, wrong = await drive(
        language,
        [
            job(tokens=[token(language, 2), token(language)]),
            job(token=token(new_session(), 2)),
            job(tokens=["not-a-token", token(language)]),
        ],
    )
    check_guarantees(renewed["events"])
    assert renewed["turn"].text == "Done."
    assert status_of(fixed) == ["UNAUTHENTICATED", "TOKEN_EXPIRED"]
    assert status_of(wrong) == ["UNAUTHENTICATED", "UNAUTHENTICATED"]


async def test_a_token_function_that_fails_in_mid_turn_is_asked_again(language, address):
    async def job(stack, cut_at, tokens, **more):
        proxy = await stack.enter_async_context(Proxy(address, [Fault("cut", cut_at)]))
        ours = token(new_session())
        request = {"message": message_for("order")}
        tokens = [ours if given else "" for given in tokens]
        return {"address": proxy.address, "request": request, "tokens": tokens, **more}

    async with AsyncExitStack() as stack:
        jobs = [
            await job(stack, "has shipped", [True, False, False, True]),
            await job(stack, "turnwire-turn-id", [True, False, True]),
            await job(stack, "has shipped", [True, False], reconnectMs=100),
            await job(stack, "has shipped", [False, True]),
        ]
        *resumed, given_up, never_begun = await drive(language, jobs)
    for report in resumed:
        assert status_of(report) is None
        check_guarantees(report["events"])
    assert status_of(given_up) == ["UNAVAILABLE", "UNSPECIFIED"]
    assert given_up["error"]["noToken"]
    assert status_of(never_begun) == "handler"


async def test_answers_wait_for_a_full_server(language, address):
    ours = token(new_session())
    # The first answers are lost, and the caller's one turn is taken before they are sent again.
    faults = [Fault("stall", "answers:", "request"), Fault("delay", "grpc-status-details-bin")]
    async with Proxy(address, faults) as proxy, Client(address, token=ours) as client:
        job = {"address": proxy.address, "token": ours, "handlers": ["tools"], "answerMs": 1500}
        job["request"] = {"message": message_for("locating")}
        driving = asyncio.create_task(drive(language, [job]))
        await asyncio.wait_for(proxy.has_struck.wait(), 60)
        proxy.has_struck.clear()
        async with client.chat(message_for("held")):
            await asyncio.wait_for(proxy.has_struck.wait(), 20)
        [report] = await driving
    assert (report["turn"].text, report["handled"]) == ("In Oslo.", ["locate"])


def test_an_abort_does_not_wait_for_the_token_in_typescript():
    prepare("typescript")
    program = """
        import { Client } from "turnwire";
        const client = new Client("127.0.0.1:1", { token: () => new Promise(() => {}) });
        const leaving = new AbortController();
        const { signal } = leaving;
        const calls = [
          client.listAgents({}, { signal }),
          client.watch({ sessionId: "s" }, { signal }).next(),
          client.ask({ message: "hi" }, { signal, detach: true }),
        ];
        leaving.abort("left");
        console.log(...(await Promise.allSettled(calls)).map(({ reason }) => reason));
    """
    assert run("node", "--input-type=module", "-e", program, cwd=TYPESCRIPT) == "left left left\n"
