import asyncio

import grpc
import pytest

from tests.support.turns import served
from turnwire import Agent, ToolContext, v1
from turnwire.events import kinds
from turnwire.models.messages import AssistantMessage, UserMessage
from turnwire.testing import Call, Say, ScriptedModel, Usage, Wait, check_guarantees

pytestmark = pytest.mark.usefixtures("store")


async def test_a_cancelled_turn_keeps_what_was_streamed_and_the_usage_known_so_far():
    def ping(): ...

    model = ScriptedModel(
        [Call("ping"), Usage(input_tokens=7, output_tokens=3)],
        [Usage(input_tokens=20), Say("Half an ans"), Wait()],
        "ok",
    )
    async with served(Agent(model, tools=[ping])) as caller:
        stream = caller.start(session_id="s")
        await stream.until(kinds.TEXT_DELTA)
        outcome = await caller.cancel(session_id="s")
        events = await caller.finish(stream)
        assert (await caller.turn(**events.ids)).text == "Half an ans"
        await caller.chat(session_id="s")
    assert (events.reason, events.outcome) == ("CANCELLED", outcome)
    assert outcome.usage == v1.Usage(input_tokens=27, output_tokens=3)
    assert events.model_calls[1].finish_reason == v1.FINISH_REASON_CANCELLED
    assert model.requests[2].messages[-2] == AssistantMessage("Half an ans")


async def test_a_model_call_that_has_written_nothing_is_closed_too():
    async with served(Agent(ScriptedModel(Wait()))) as caller:
        stream = caller.start()
        await caller.cancel(**(await stream.until(kinds.USER_MESSAGE)).ids)
        events = await caller.finish(stream)
    assert events.kinds == ["TURN_START", "USER_MESSAGE", "MODEL_CALL_END", "TURN_END"]


async def test_a_cancel_that_names_its_turn_can_be_repeated_and_spares_the_next():
    async with served(Agent(ScriptedModel("done", Wait()))) as caller:
        first = await caller.chat(session_id="s")
        second = await caller.start(session_id="s").until(kinds.USER_MESSAGE)
        assert await caller.cancel(**first.ids) == first.outcome
        assert (await caller.turn(**second.ids)).state == v1.TURN_STATE_RUNNING
        outcomes = await asyncio.gather(*(caller.cancel(**second.ids) for _ in range(3)))
    assert {outcome.reason for outcome in outcomes} == {v1.TURN_END_REASON_CANCELLED}


@pytest.mark.parametrize(
    ("on_disconnect", "reason"),
    [(v1.ON_DISCONNECT_UNSPECIFIED, "COMPLETED"), (v1.ON_DISCONNECT_CANCEL, "CANCELLED")],
)
async def test_a_turn_outlives_its_call_unless_asked_not_to(on_disconnect, reason, caplog):
    release = asyncio.Event()
    async with served(Agent(ScriptedModel(["a", Wait(release), "b"]))) as caller:
        stream = caller.start(on_disconnect=on_disconnect)
        ids = (await stream.until(kinds.TEXT_DELTA)).ids
        stream.call.cancel()
        if reason == "COMPLETED":
            # This follows the cancel on one connection, so the server has seen that by now.
            await caller.turn(**ids)
            release.set()
        assert (await caller.follow(**ids).finish()).reason == reason
    assert not caplog.records


async def test_a_cancel_that_races_a_new_message_leaves_each_result_before_that_message():
    async def work(ctx: ToolContext):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.005)

    def respond(request):
        return "ok" if request.messages[-1] == UserMessage("next") else [Call("work")] * 2

    async def send_until_taken(session_id):
        while True:
            try:
                return await caller.chat("next", session_id=session_id)
            except grpc.aio.AioRpcError as error:
                if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                    raise

    model = ScriptedModel(respond=respond)
    async with served(Agent(model, tools=[work])) as caller:
        for n in range(10):
            stream = caller.start(session_id=f"s{n}")
            ids = (await stream.until(kinds.TOOL_EXECUTION_START)).ids
            second, _ = await asyncio.gather(send_until_taken(f"s{n}"), caller.cancel(**ids))
            check_guarantees(await stream.finish() + second, prompts=model.requests)
            assert len(model.requests[-1].messages) == 5
