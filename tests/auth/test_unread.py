"""A caller with no token cannot make the server hold what it sends."""

import pytest
from grpc_health.v1 import health_pb2

from tests.auth.support import AUTH, obedient, running
from tests.support.turns import connect, refused
from turnwire.transports.grpc import handlers


@pytest.fixture
async def channel():
    async with running(obedient(), auth=AUTH) as server, connect(server.address) as caller:
        yield caller.channel


@pytest.mark.parametrize("method", ["Chat", "GetTurn"])
async def test_a_token_is_checked_before_the_request_has_come(channel, method):
    call = channel.stream_stream(f"/turnwire.v1.ChatService/{method}")()
    assert (await refused(call.read())).code == "UNAUTHENTICATED"


@pytest.mark.parametrize("method", ["Check", "Watch"])
async def test_a_health_request_must_be_short_and_prompt(channel, method, monkeypatch):
    monkeypatch.setattr(handlers, "_HEALTH_REQUEST_SECONDS", 0.2)
    call = channel.stream_stream(f"/grpc.health.v1.Health/{method}")
    long = health_pb2.HealthCheckRequest(service="x" * 2000).SerializeToString()
    assert "too long to arrive" in (await refused(call().read())).message
    assert "is too long" in (await refused(call(iter([long])).read())).message
    assert "is missing" in (await refused(call(iter([])).read())).message
