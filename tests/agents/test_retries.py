import asyncio

import pytest

from tests.support.turns import eventually, served
from turnwire import Agent, Router, v1
from turnwire.events import kinds
from turnwire.models.base import UnsupportedError
from turnwire.models.messages import AssistantMessage, UserMessage
from turnwire.testing import Call, Fail, Say, ScriptedModel, Usage, Wait

BREAKS = Fail("connection", "The connection was reset.", retryable=True)


def agent(model, **options):
    return Agent(model, retry_delay=0, **options)


async def test_a_stream_that_breaks_is_discarded_and_the_text_is_the_retrys_alone():
    ran = []

    def pay():
        ran.append("pay")

    broken = [Say("First try"), Call("pay"), Usage(input_tokens=5), BREAKS]
    model = ScriptedModel(broken, ["Second try", Usage(input_tokens=5)], "ok")
    async with served(agent(model, tools=[pay])) as caller:
        events = await caller.chat(session_id="s")
        turn = await caller.turn(**events.ids)
        await caller.chat(session_id="s")
    assert [call.discarded for call in events.model_calls] == [True, False]
    assert events.model_calls[0].error.reason == v1.TURN_ERROR_REASON_CONNECTION
    assert (turn.text, list(turn.tool_calls), ran) == ("Second try", [], [])
    assert events.outcome.usage.input_tokens == 10
    assert model.requests[2].messages[1:-1] == [AssistantMessage("Second try")]


async def test_a_tool_runs_once_though_the_model_then_fails_twice():
    ran = []

    def pay():
        ran.append("pay")

    model = ScriptedModel(Call("pay"), BREAKS, [Say("Pa"), BREAKS], "Paid.")
    async with served(agent(model, tools=[pay])) as caller:
        events = await caller.chat()
    assert (events.reason, ran) == ("COMPLETED", ["pay"])
    assert model.requests[1] == model.requests[3]


async def test_retries_are_bounded_and_the_last_attempt_is_kept():
    model = ScriptedModel(respond=lambda request: [Say("Partial"), Call("pay"), BREAKS])
    async with served(agent(model, max_retries=3)) as caller:
        events = await caller.chat()
        turn = await caller.turn(**events.ids)
    assert [call.discarded for call in events.model_calls] == [True, True, True, False]
    assert events.outcome.error == v1.TurnError(
        reason=v1.TURN_ERROR_REASON_CONNECTION, message=BREAKS.message, retryable=True
    )
    assert turn.text == "Partial"
    assert turn.tool_calls[0].error_summary == "Not run: the turn ended first."


@pytest.mark.parametrize(
    "failure",
    [Fail("key"), Fail("quota"), Fail("bad_request"), Fail("rate", "", True, retry_after=3600)],
)
async def test_what_waiting_cannot_cure_is_not_retried(failure):
    model = ScriptedModel(failure, "never")
    async with served(agent(model)) as caller:
        error = (await caller.chat()).outcome.error
    assert v1.TurnErrorReason.Name(error.reason) == f"TURN_ERROR_REASON_{failure.reason.upper()}"
    assert (error.retryable, len(model.requests)) == (failure.retryable, 1)


async def test_retry_after_is_waited_out_and_a_cancel_does_not_wait_for_it():
    times = []

    def respond(request):
        times.append(asyncio.get_running_loop().time())
        return Fail("rate", retryable=True, retry_after=0.1 if len(times) == 1 else 59)

    async with served(agent(ScriptedModel(respond=respond))) as caller:
        stream = caller.start()
        events = await stream.until(kinds.USER_MESSAGE)
        await eventually(lambda: len(times) == 2)
        await asyncio.wait_for(caller.cancel(**events.ids), 20)
        assert (await caller.finish(stream)).reason == "CANCELLED"
    assert times[1] - times[0] >= 0.099


class Unable(ScriptedModel):
    def check(self, request):
        raise UnsupportedError("attachments", "It cannot.")


async def test_a_fallback_takes_over_for_the_rest_of_the_turn_only():
    def ping(): ...

    down = ScriptedModel(BREAKS, BREAKS, BREAKS, "Back.", name="down")
    unable, spare = Unable(), ScriptedModel(Call("ping"), "Spare.", name="spare")
    async with served(agent(down, fallback_models=[unable, spare], tools=[ping])) as caller:
        first, second = await caller.chat(session_id="s"), await caller.chat(session_id="s")
    assert [call.model for call in first.model_calls] == ["spare", "spare"]
    assert (first.text, second.text, unable.requests) == ("Spare.", "Back.", [])


@pytest.mark.parametrize(("reason", "kept"), [("bad_request", False), ("overload", True)])
async def test_a_message_that_the_provider_rejects_does_not_spoil_the_session(reason, kept):
    model = ScriptedModel(Fail(reason), "ok")
    async with served(agent(model)) as caller:
        await caller.chat("first", session_id="s")
        await caller.chat("second", session_id="s")
    assert (UserMessage("first") in model.requests[1].messages) == kept


@pytest.mark.parametrize("how", ["cancelled first", "in history", "by a router"])
async def test_nor_does_one_that_is_rejected_later_or_elsewhere(how):
    def respond(request):
        if how == "cancelled first" and len(model.requests) == 1:
            return Wait()
        return Fail("bad_request") if "poison" in repr(request.messages) else "ok"

    model = ScriptedModel(respond=respond)
    history = [{"role": "ROLE_USER", "text": "poison"}, {"role": "ROLE_ASSISTANT", "text": "Hm."}]
    async with served(
        Router(model, {"a": agent(model)}) if "router" in how else agent(model)
    ) as caller:
        if how == "cancelled first":
            await caller.cancel(
                **(await caller.start("poison", session_id="s").until(kinds.USER_MESSAGE)).ids
            )
        message = "poison" if "router" in how else "hi"
        events = await caller.chat(message, session_id="s", history=history * ("history" in how))
        assert events.reason == "ERROR"
        assert (await caller.chat(session_id="s")).reason == "COMPLETED"


async def test_nor_does_one_that_a_function_has_spoken_after():
    def respond(request):
        return Fail("bad_request") if "poison" in repr(request.messages) else "ok"

    async def greet(turn):
        await turn.say("One moment.")
        await turn.hand_off(writer)

    writer = agent(model := ScriptedModel(respond=respond))
    async with served(greet) as caller:
        reasons = [(await caller.chat(m, session_id="s")).reason for m in ("a", "poison", "b")]
    assert reasons == ["COMPLETED", "ERROR", "COMPLETED"]
    texts = [message.text for message in model.requests[-1].messages]
    assert texts[:5] == ["a", "One moment.", "ok", "b", "One moment."]


async def test_an_attachment_whose_url_has_expired_does_not_end_its_session():
    def respond(request):
        expired = len(request.messages) > 1 and request.messages[0].attachments
        return Fail("bad_request", "Unable to download the file.") if expired else "ok"

    model = ScriptedModel(respond=respond)
    link = {"media_type": "image/png", "name": "a.png", "url": "https://example.com/a.png"}
    async with served(agent(model)) as caller:
        await caller.chat("Look.", session_id="s", attachments=[link])
        calls = [len((await caller.chat(session_id="s")).model_calls) for _ in range(2)]
    assert calls == [2, 1]
    assert model.requests[-1].messages[0] == UserMessage("Look.\n[a.png is no longer attached]")
