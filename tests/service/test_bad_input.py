import grpc
import pytest

from tests.support.turns import refused, served
from turnwire import Agent, v1
from turnwire.testing import ScriptedModel
from turnwire.transports.status import CODES

pytestmark = pytest.mark.usefixtures("store")

MIB = 1024 * 1024
PNG = {"media_type": "image/png", "data": b"x"}

BAD_CHATS = [
    ({"message": ""}, "INVALID_FIELD", "message"),
    ({"message": " \r\n"}, "INVALID_FIELD", "message"),
    ({"message": "é" * (MIB // 2 + 1)}, "TOO_LARGE", "message"),
    ({"session_id": "a b"}, "INVALID_FIELD", "session_id"),
    ({"session_id": "a\n"}, "INVALID_FIELD", "session_id"),
    ({"session_id": "a" * 129}, "INVALID_FIELD", "session_id"),
    ({"request_id": "é"}, "INVALID_FIELD", "request_id"),
    ({"agent": "x" * 100_000}, "INVALID_FIELD", "agent"),
    ({"agent": "nobody"}, "UNKNOWN_AGENT", "nobody"),
    ({"after_seq": 1}, "INVALID_FIELD", "after_seq"),
    ({"after_seq": 1, "request_id": "unknown"}, "REQUEST_NOT_FOUND", "unknown"),
    ({"on_disconnect": 9}, "INVALID_FIELD", "on_disconnect"),
    ({"thinking": 9}, "INVALID_FIELD", "thinking"),
    ({"history": [{"text": "no role"}]}, "INVALID_FIELD", "history[0].role"),
    ({"history": [{"role": "ROLE_USER"}]}, "INVALID_FIELD", "history[0].text"),
    ({"labels": {"": "x"}}, "INVALID_FIELD", "labels"),
    ({"labels": {"a": "x" * 257}}, "TOO_LARGE", "labels"),
    ({"labels": {str(n): "" for n in range(65)}}, "TOO_LARGE", "labels"),
    ({"attachments": [PNG] * 101}, "TOO_LARGE", "attachments"),
    ({"attachments": [PNG | {"name": "n" * 256}]}, "TOO_LARGE", "attachments[0].name"),
    ({"attachments": [PNG | {"media_type": "a/b"}]}, "INVALID_FIELD", "attachments[0].media_type"),
    ({"attachments": [PNG, PNG | {"data": b""}]}, "INVALID_FIELD", "attachments[1]"),
    (
        {"attachments": [{"media_type": "image/png", "url": "file:///a.png"}]},
        "INVALID_FIELD",
        "attachments[0].url",
    ),
    ({"output_schema_json": " " * 70_000}, "TOO_LARGE", "output_schema_json"),
]


async def test_a_bad_chat_is_refused_by_name_and_stores_nothing():
    model = ScriptedModel()
    async with served(Agent(model)) as caller:
        for fields, reason, cause in BAD_CHATS:
            refusal = await refused(caller.chat(**{"session_id": "s", **fields}))
            assert refusal.reason == reason
            assert cause in refusal.message
            assert cause in refusal.metadata.values()
        assert not (await caller.sessions()).sessions
        assert (await refused(caller.turns("s"))).code == "NOT_FOUND"
    assert not model.requests


async def test_the_largest_message_is_taken_and_a_larger_request_is_not():
    async with served(Agent(ScriptedModel("ok"))) as caller:
        assert (await caller.chat("x" * MIB)).reason == "COMPLETED"
        with pytest.raises(grpc.aio.AioRpcError, match="larger than max"):
            await caller.chat(attachments=[PNG | {"data": bytes(20 * MIB)}])


async def test_bytes_that_are_no_request_are_refused():
    async with served(Agent(ScriptedModel())) as caller:
        call = caller.channel.unary_stream("/turnwire.v1.ChatService/Chat")(b"\x0a\x02\xff\xfe")
        refusal = await refused(call.read())
    assert (refusal.code, refusal.metadata) == ("INVALID_ARGUMENT", {"field": "request"})


async def test_the_other_calls_name_what_is_wrong():
    async with served(Agent(ScriptedModel("a", "b", "c"))) as caller:
        for session_id in ("s", "s", "t"):
            turn_id = (await caller.chat(session_id=session_id))[0].turn_id
        token = (await caller.turns("s", page_size=1)).next_page_token
        for call, reason, cause in [
            (caller.follow().to_end(), "INVALID_FIELD", "session_id"),
            (caller.follow(session_id="x").to_end(), "SESSION_NOT_FOUND", "x"),
            (caller.follow(session_id="s", turn_id=turn_id).to_end(), "TURN_NOT_FOUND", turn_id),
            (
                caller.follow(session_id="t", turn_id=turn_id, follow=True).to_end(),
                "INVALID_FIELD",
                "follow",
            ),
            (caller.turn(session_id="s"), "INVALID_FIELD", "turn_id"),
            (caller.cancel(session_id="s"), "NO_RUNNING_TURN", "s"),
            (caller.cancel(session_id="s", turn_id="?"), "INVALID_FIELD", "turn_id"),
            (caller.delete("x"), "SESSION_NOT_FOUND", "x"),
            (caller.turns("s", page_size=-1), "INVALID_FIELD", "page_size"),
            (caller.turns("s", page_token="é"), "INVALID_FIELD", "page_token"),
            (caller.turns("s", page_token="AAAA"), "INVALID_FIELD", "page_token"),
            (caller.turns("t", page_token=token), "INVALID_FIELD", "page_token"),
            (caller.turns("s", page_token=token, newest_first=True), "INVALID_FIELD", "page_token"),
            (caller.sessions(page_token=token), "INVALID_FIELD", "page_token"),
        ]:
            refusal = await refused(call)
            assert refusal.reason == reason
            assert cause in refusal.metadata.values()
        assert (await caller.turns("s", page_token=token, page_size=2**31 - 1)).turns[0].text == "b"


def test_every_reason_that_can_be_sent_has_a_status_code():
    assert {*CODES, v1.ERROR_REASON_UNSPECIFIED} == set(v1.ErrorReason.values())
