"""The clients behind a gateway that ends TLS, wants a token, and plays a newer server."""

import grpc
import pytest
import trustme
from google.rpc import status_pb2
from google.rpc.error_details_pb2 import RetryInfo

from tests.clients.harness import drive, message_for, new_session, say, status_of, stored_events
from turnwire import v1
from turnwire.v1 import chat_pb2_grpc

FUTURE_KIND = 99


class Gateway(chat_pb2_grpc.ChatServiceServicer):
    def __init__(self, stub):
        self.stub = stub
        self.traces = []
        self.pages = 0

    async def authorize(self, context):
        metadata = dict(context.invocation_metadata())
        self.traces.append(metadata.get("traceparent"))
        if metadata.get("authorization") != "Bearer sesame":
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "no token")

    async def Chat(self, request, context):
        await self.authorize(context)
        call = self.stub.Chat(request)
        await context.send_initial_metadata(await call.initial_metadata())
        async for frame in call:
            for event in frame.events:
                if event.kind == v1.STREAM_KIND_CARD:
                    event.kind = FUTURE_KIND
            await context.write(frame)

    async def Watch(self, request, context):
        """A call from the start breaks, and meanwhile its session is deleted and made again."""
        await self.authorize(context)
        session_id = request.session_id
        try:
            async for frame in self.stub.Watch(request):
                await context.write(frame)
        except grpc.aio.AioRpcError as error:
            await context.abort(error.code(), error.details(), tuple(error.trailing_metadata()))
        if not request.after_seq:
            await self.stub.DeleteSession(v1.DeleteSessionRequest(session_id=session_id))
            await say(self.stub, session_id, "hi")
            await context.abort(grpc.StatusCode.UNAVAILABLE, "cut")

    async def GetTurn(self, request, context):
        await self.authorize(context)
        return await self.stub.GetTurn(request)

    async def ListTurns(self, request, context):
        """Every second call is over a rate limit."""
        self.pages += 1
        if self.pages % 2 == 0:
            status = status_pb2.Status(code=grpc.StatusCode.RESOURCE_EXHAUSTED.value[0])
            status.details.add().Pack(RetryInfo(retry_delay={"nanos": 10_000_000}))
            trailer = ("grpc-status-details-bin", status.SerializeToString())
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "", (trailer,))
        return await self.stub.ListTurns(request)

    async def CancelTurn(self, request, context):
        await self.authorize(context)
        return await self.stub.CancelTurn(request)


@pytest.fixture
def servicer(stub):
    return Gateway(stub)


@pytest.fixture
async def gateway(servicer):
    authority = trustme.CA()
    leaf = authority.issue_cert("localhost", "127.0.0.1")
    credentials = grpc.ssl_server_credentials(
        [(leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes())]
    )
    server = grpc.aio.server()
    chat_pb2_grpc.add_ChatServiceServicer_to_server(servicer, server)
    port = server.add_secure_port("127.0.0.1:0", credentials)
    await server.start()
    yield {"address": f"127.0.0.1:{port}", "roots": authority.cert_pem.bytes().decode()}
    await server.stop(None)


async def test_token_tls_and_unknown_kinds(language, gateway, stub):
    session_id = new_session()
    job = gateway | {"token": "sesame", "request": {"message": "hi", "sessionId": session_id}}
    other_roots = trustme.CA().cert_pem.bytes().decode()
    jobs = [job, job | {"token": "wrong"}, job | {"roots": other_roots, "reconnectMs": 0}]
    accepted, refused, distrusted = await drive(language, jobs)

    stored = await stored_events(stub, session_id)
    assert len(accepted["events"]) == len(stored) - 1
    assert accepted["events"] == [event for event in stored if event.kind != v1.STREAM_KIND_CARD]
    assert status_of(accepted) is None
    assert status_of(refused) == ["UNAUTHENTICATED", "UNSPECIFIED"]
    assert status_of(distrusted) == ["UNAVAILABLE", "UNSPECIFIED"]


async def test_a_token_goes_in_the_clear_only_to_loopback(language, scripted_server):
    job = {"token": "sesame", "request": {"message": "hi"}, "reconnectMs": 0}
    # The clients do not know this spelling for loopback, so it stands in for another machine.
    elsewhere = scripted_server.replace("127.0.0.1", "LOCALHOST")
    local, remote, remote_without_token = await drive(
        language,
        [
            job | {"address": scripted_server},
            job | {"address": elsewhere},
            job | {"address": elsewhere, "token": ""},
        ],
    )
    assert status_of(local) is None
    assert status_of(remote) == ["UNAVAILABLE", "UNSPECIFIED"]
    assert status_of(remote_without_token) is None


async def test_a_watch_does_not_resume_in_a_new_session_of_the_same_id(language, gateway, stub):
    session_id = new_session()
    old = await say(stub, session_id, message_for("hello"))
    job = gateway | {"token": "sesame", "call": "watch", "request": {"sessionId": session_id}}
    [report] = await drive(language, [job])
    assert (report["events"], status_of(report)) == (old, ["NOT_FOUND", "SESSION_NOT_FOUND"])


async def test_metadata_goes_with_every_call_for_a_turn(language, gateway, servicer):
    parent = f"00-{'1' * 32}-{'2' * 16}-01"
    job = gateway | {"token": "sesame", "metadata": {"Traceparent": parent}, "handlers": ["tools"]}
    job |= {"at": "TOOL_EXECUTION_UPDATE", "do": "leave"}
    await drive(language, [job | {"request": {"message": message_for("locating_then_held")}}])
    # Chat, GetTurn, Watch for earlier answers, Chat with the answers, and CancelTurn.
    assert servicer.traces == [parent] * 5


async def test_a_listing_waits_out_a_rate_limit_between_pages(language, gateway, stub):
    session_id = new_session()
    turns = [await say(stub, session_id, message_for("hello")) for _ in range(3)]
    job = gateway | {"call": "turns", "request": {"sessionId": session_id, "pageSize": 1}}
    [report] = await drive(language, [job])
    assert status_of(report) is None
    assert report["turn"].turn_id == turns[-1][0].turn_id


async def test_plain_text_to_a_tls_server_gets_a_hint(language, gateway):
    job = {"address": gateway["address"], "request": {"message": "hi"}, "reconnectMs": 0}
    [report] = await drive(language, [job])
    assert "if the server uses TLS" in report["error"]["message"]
