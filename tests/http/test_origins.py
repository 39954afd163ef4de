"""A page from another origin, or under a rebound name, can neither start a turn nor read one."""

import aiohttp
import pytest

from tests.http.serving import RPC, refusal_of, served
from turnwire import Agent, SetupError
from turnwire.testing import ScriptedModel

APP = "https://app.test"
OPTIONS = {"cors_origins": ["HTTPS://App.test:443/"], "allowed_hosts": ["Agents.test"]}

FOREIGN = [
    {"Origin": "https://other.test"},
    {"Origin": "null"},
    {"Origin": "http://app.test"},
    {"Origin": "https://app.test.other.test"},
    {"Origin": "http://localhost:1", "Host": "localhost:2"},
    {"Origin": "http://agents.test", "Host": "agents.test", "Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-site"},
    {"Host": "rebound.test"},
    {"Host": "rebound.test", "Origin": "http://rebound.test", "Sec-Fetch-Site": "same-origin"},
    {"Host": "127.0.0.1.rebound.test"},
    {"Host": "localhost@rebound.test"},
]
OWN = [
    {},
    {"Host": "LOCALHOST:9"},
    {"Host": "[::1]:9", "Origin": "http://[::1]:9"},
    {"Host": "agents.test", "Origin": "https://agents.test"},
    # Behind a proxy that rewrites the host.
    {"Origin": "https://agents.test", "Sec-Fetch-Site": "same-origin"},
]


def agent():
    return Agent(ScriptedModel("Private."))


async def test_foreign_pages_are_refused():
    async with served(agent(), **OPTIONS) as server:
        await server.grpc.chat(session_id="s")
        for headers in FOREIGN:
            for response in (
                await server.chat(headers),
                await server.rpc("ListTurns", headers, sessionId="s"),
                await server.http.get("/sessions/s/events", headers=headers),
                await server.http.options("/chat/stream", headers=headers),
            ):
                assert await refusal_of(response) == (403, "FORBIDDEN_ORIGIN"), headers
                assert "Access-Control-Allow-Origin" not in response.headers
            with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                await server.http.ws_connect("/ws", headers=headers)
        assert len((await server.grpc.sessions()).sessions) == 1


async def test_programs_its_own_page_and_listed_origins_are_served():
    async with served(agent(), **OPTIONS) as server:
        for headers in OWN:
            assert (await server.rpc("ListAgents", headers)).ok, headers
        listed = {"Origin": APP, "Sec-Fetch-Site": "cross-site"}
        for response, status in (
            (await server.http.options(RPC + "ListAgents", headers=listed), 204),
            (await server.chat(listed), 200),
            (await server.chat(listed, agent="nobody"), 404),
        ):
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (
                status,
                APP,
            )


async def test_a_link_opens_the_inspector_which_cannot_be_framed():
    async with served(agent()) as server:
        page = await server.http.get("/", headers={"Sec-Fetch-Site": "cross-site"})
        assert (page.status, page.content_type) == (200, "text/html")
        assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
        assert (await server.http.get("/inspector/main.js")).content_type == "text/javascript"


@pytest.mark.parametrize(
    "option",
    [
        {"cors_origins": ["*"]},
        {"cors_origins": ["null"]},
        {"cors_origins": ["app.test"]},
        {"cors_origins": ["https://app.test/path"]},
        {"allowed_hosts": ["*"]},
        {"allowed_hosts": ["https://agents.test"]},
    ],
)
async def test_a_setting_that_would_never_match_stops_the_start(option):
    with pytest.raises(SetupError, match="must look like"):
        async with served(agent(), **option):
            pass
