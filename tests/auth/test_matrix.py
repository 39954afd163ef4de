"""Every RPC that the server offers, against every wrong credential."""

import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

from tests.auth.support import KEYS, guarded, obedient, token
from tests.support.turns import refused
from turnwire.events import kinds
from turnwire.v1 import chat_pb2

RPCS = list(chat_pb2.DESCRIPTOR.services_by_name["ChatService"].methods)
REFLECTION = ["grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"]
LIST_SERVICES = reflection_pb2.ServerReflectionRequest(list_services="*").SerializeToString()

WRONG = {
    "no token": None,
    "another scheme": f"Basic {KEYS['alice']}",
    "an unknown key": "Bearer carol-0123456789abcdef",
    "the start of a key": f"Bearer {KEYS['alice'][:-1]}",
    "no JWT": "Bearer a.b.c",
    "another secret": f"Bearer {token('another-secret-' * 3)}",
    "another algorithm": f"Bearer {token(algorithm='HS512')}",
    "alg none": f"Bearer {token(None, 'none')}",
    "expired": f"Bearer {token(exp=time.time() - 1)}",
    "long expired": f"Bearer {token(exp=1)}",
    "no expiry": f"Bearer {token(exp=None)}",
    "an endless expiry": f"Bearer {token(exp=float('inf'))}",
    "an expiry that is a list": f"Bearer {token(exp=[1])}",
    "not yet valid": f"Bearer {token(nbf=time.time() + 3600)}",
    "another audience": f"Bearer {token(aud='other')}",
    "no audience": f"Bearer {token(aud=None)}",
    "another issuer": f"Bearer {token(iss='https://id.exampl')}",
    "no issuer": f"Bearer {token(iss=None)}",
    "no subject": f"Bearer {token(sub=None)}",
    "an empty subject": f"Bearer {token(sub='')}",
    "a subject with a NUL": f"Bearer {token(sub='a' + chr(0))}",
    "a claim that cannot be stored": f"Bearer {token(name=chr(0xD800))}",
}


async def send(channel, path, request, authorization):
    """On the wire, every kind of RPC is a stream."""
    metadata = [("authorization", authorization)] if authorization else []
    return [reply async for reply in channel.unary_stream(path)(request, metadata=metadata)]


def request_for(rpc, **values):
    fields = rpc.input_type.fields_by_name
    request = getattr(chat_pb2, rpc.input_type.name)
    return request(**{k: v for k, v in values.items() if k in fields}).SerializeToString()


def path_of(rpc):
    return f"/{rpc.containing_service.full_name}/{rpc.name}"


@pytest.mark.parametrize("case", WRONG)
async def test_no_rpc_takes_a_wrong_credential(case):
    calls = {path_of(rpc): request_for(rpc, message="hi", session_id="s") for rpc in RPCS}
    calls |= {f"/{name}/ServerReflectionInfo": LIST_SERVICES for name in REFLECTION}
    agent = obedient()
    async with guarded(agent) as bearing:
        for path, request in calls.items():
            refusal = await refused(send(bearing.nothing.channel, path, request, WRONG[case]))

            assert refusal.code == "UNAUTHENTICATED", path
            assert refusal.reason == ("TOKEN_EXPIRED" if "expired" in case else "UNAUTHENTICATED")
    assert not agent.model.requests


async def test_health_needs_no_token_and_no_other_service_is_left_out():
    async with guarded(obedient()) as bearing:
        channel = bearing.nothing.channel
        health = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        for name in REFLECTION:
            path = f"/{name}/ServerReflectionInfo"
            [reply] = await send(channel, path, LIST_SERVICES, f"bearer  {token()}")
            listed = reflection_pb2.ServerReflectionResponse.FromString(
                reply
            ).list_services_response

            others = {service.name for service in listed.service} - set(REFLECTION)
            assert others == {"turnwire.v1.ChatService", "grpc.health.v1.Health"}
    assert health.status == health.SERVING


@pytest.mark.parametrize("rpc", RPCS, ids=lambda rpc: rpc.name)
@pytest.mark.parametrize("stranger", [KEYS["bob"], token(sub="alice")], ids=["key", "jwt"])
async def test_another_callers_session_looks_like_none(rpc, stranger):
    async def answer(bearing, turn_id):
        # With a cursor, Chat attaches to a request and starts no turn.
        ids = {"session_id": "s", "turn_id": turn_id, "request_id": "r", "after_seq": 1}
        request = request_for(rpc, message="wait", new_session_id="copy", **ids)
        try:
            return await send(bearing.nothing.channel, path_of(rpc), request, f"Bearer {stranger}")
        except grpc.aio.AioRpcError as error:
            return error.code(), error.details(), error.trailing_metadata()

    async with guarded(obedient()) as bearing, guarded(obedient()) as empty:
        alice = bearing(KEYS["alice"])
        await alice.chat(session_id="s")
        turn = alice.start("wait", session_id="s", request_id="r")
        turn_id = (await turn.until(kinds.USER_MESSAGE))[0].turn_id

        assert await answer(bearing, turn_id) == await answer(empty, turn_id)

        assert not (await alice.turn(session_id="s", turn_id=turn_id)).HasField("outcome")
        await alice.cancel(session_id="s")
        await alice.finish(turn)
        assert [item.session_id for item in (await alice.sessions()).sessions] == ["s"]
