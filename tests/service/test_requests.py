"""Admission: repeats, busy sessions, agents and limits."""

import asyncio

import pytest
from google.rpc import error_details_pb2

from tests.support.turns import refused, served
from turnwire import Agent, Limits, v1
from turnwire.events import kinds
from turnwire.models.base import UnsupportedError
from turnwire.models.messages import Attachment
from turnwire.testing import ScriptedModel, Wait

pytestmark = pytest.mark.usefixtures("store")


def echo(word):
    return Agent(ScriptedModel(respond=lambda request: word))


async def test_one_request_id_makes_one_turn_however_often_it_is_sent(store):
    release = asyncio.Event()
    model = ScriptedModel(["once", Wait(release)])
    labels = {str(n): "x" for n in range(20)}
    async with served(Agent(model), store=store) as caller:
        streams = [caller.start(request_id="r", labels=labels) for _ in range(10)]
        for stream in streams:
            await stream.until(kinds.TEXT_DELTA)
        release.set()
        first, *others = [await stream.finish() for stream in streams]
    async with served(Agent(model), store=store) as caller:
        repeat = {
            "request_id": "r",
            "labels": dict(reversed(labels.items())),
            "session_id": first[0].session_id,
            "context": {"token": "fresh"},
            "on_disconnect": v1.ON_DISCONNECT_CANCEL,
        }
        assert await caller.chat(**repeat) == first
        assert await caller.chat(**repeat, after_seq=3) == first[3:]
        assert await caller.start(**repeat, after_seq=len(first)).to_end() == []
    assert others == [first] * 9
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"message": "other"},
        {"session_id": "other"},
        {"session_id": ""},
        {"labels": {"a": "b"}},
        {"thinking": v1.THINKING_LOW},
        {"history": [v1.HistoryMessage(role=v1.ROLE_USER, text="x")]},
    ],
)
async def test_a_request_id_cannot_be_used_for_a_different_request(change):
    async with served(echo("hi")) as caller:
        await caller.chat(request_id="r", session_id="s")
        refusal = await refused(caller.chat(**{"request_id": "r", "session_id": "s", **change}))
    assert (refusal.code, refusal.reason) == ("ALREADY_EXISTS", "REQUEST_ID_REUSED")


async def test_a_busy_session_refuses_and_is_free_as_soon_as_its_turn_has_ended():
    release = asyncio.Event()
    async with served(Agent(ScriptedModel(Wait(release), "next"))) as caller:
        stream = caller.start(session_id="s")
        events = await stream.until(kinds.TURN_START)
        refusal = await refused(caller.chat(session_id="s", labels={"not": "kept"}))
        assert (refusal.code, refusal.metadata) == ("FAILED_PRECONDITION", events.ids)
        release.set()
        await stream.until(kinds.TURN_END)
        assert (await caller.chat(session_id="s")).text == "next"
        assert not (await caller.sessions()).sessions[0].labels


async def test_a_full_server_says_when_to_retry():
    async with served(
        Agent(ScriptedModel(Wait(), "ok")), limits=Limits(max_running_turns=1)
    ) as caller:
        events = await caller.start().until(kinds.TURN_START)
        refusal = await refused(caller.chat())
        await caller.cancel(**events.ids)
        await caller.chat()
    retry = error_details_pb2.RetryInfo()
    assert refusal.code == "RESOURCE_EXHAUSTED"
    assert refusal.status.details[1].Unpack(retry)
    assert retry.retry_delay.ToMilliseconds() > 0


async def test_a_session_stays_with_the_agent_that_it_last_asked_for():
    async with served({"first": echo("1"), "second": echo("2")}) as caller:
        said = [
            (await caller.chat(session_id=session, agent=agent)).text
            for session, agent in [("a", ""), ("a", "second"), ("a", ""), ("b", "")]
        ]
        agents = (await caller.stub.ListAgents(v1.ListAgentsRequest())).agents
    assert said == ["1", "2", "2", "1"]
    assert [agent.name for agent in agents] == ["first", "second"]


async def test_attachments_and_thinking_reach_the_model_and_events_only_describe_them():
    model = ScriptedModel("I see.", "Still.")
    files = [
        v1.Attachment(media_type="image/png", name="a.png", data=b"PIXELS" * 2_000_000),
        v1.Attachment(media_type="application/pdf", url="https://example.com/b.pdf?sig=1"),
    ]
    async with served(Agent(model, thinking="high")) as caller:
        events = await caller.chat(
            "",
            session_id="s",
            attachments=files,
            thinking="THINKING_OFF",
            secrets=["PIXELS", "sig="],
        )
        await caller.chat(session_id="s")
    assert events[1].user_message.attachments == [
        v1.AttachmentInfo(media_type="image/png", name="a.png", size_bytes=12_000_000),
        v1.AttachmentInfo(media_type="application/pdf"),
    ]
    assert model.requests[1].messages[0].attachments == (
        Attachment("image/png", "a.png", files[0].data),
        Attachment("application/pdf", url=files[1].url),
    )
    assert [request.thinking for request in model.requests] == ["off", "high"]


async def test_what_the_model_cannot_do_is_refused_by_name():
    class Plain(ScriptedModel):
        def check(self, request):
            if request.thinking:
                raise UnsupportedError("thinking", "It cannot reason.")

    async with served(Agent(Plain())) as caller:
        refusal = await refused(caller.chat(thinking=v1.THINKING_HIGH))
        assert not (await caller.sessions()).sessions
    assert refusal.reason == "UNSUPPORTED_BY_MODEL"
    assert refusal.metadata == {"field": "thinking", "model": "scripted"}
