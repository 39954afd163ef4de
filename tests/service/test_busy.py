"""Requests for a session that is running a turn."""

import asyncio
from contextlib import nullcontext

import pytest

from tests.support.turns import connect, refused, served
from turnwire import Agent, Limits, tool, v1
from turnwire.events import kinds
from turnwire.models.messages import UserMessage
from turnwire.testing import Call, ScriptedModel, Wait

pytestmark = pytest.mark.usefixtures("store")

QUEUE, INTERRUPT, STEER = v1.ON_BUSY_QUEUE, v1.ON_BUSY_INTERRUPT, v1.ON_BUSY_STEER


class Desk:
    """An agent that echoes. A message of `think`, `work` or `ask` makes it wait for `release`."""

    def __init__(self, **options):
        self.release = asyncio.Event()
        self.model = ScriptedModel(respond=self.respond)

        async def work():
            await self.release.wait()

        tools = [work, tool(lambda: "done", name="risky", approval=True)]
        self.agent = Agent(self.model, tools=tools, **options)

    def respond(self, request):
        text = getattr(request.messages[-1], "text", "after the tool")
        waits = {"think": ["hm", Wait(self.release)], "ask": [Wait(self.release), Call("risky")]}
        return Call("work") if text == "work" else waits.get(text, text)


async def admitted(caller, message, on_busy=0, **fields):
    stream = caller.start(message, session_id="s", on_busy=on_busy, **fields)
    stream.turn_id = (await stream.call.initial_metadata()).get("turnwire-turn-id")
    return stream


def said(turns):
    return [turn.user_messages[0].text for turn in turns]


async def test_queued_turns_are_listed_bounded_and_run_in_order():
    desk = Desk()
    limits = Limits(max_queued_requests=2, heartbeat_interval=0.02)
    async with served(desk.agent, limits=limits) as caller:
        streams = [
            await admitted(caller, text, QUEUE, request_id=text) for text in ("think", "b", "c")
        ]
        assert (await refused(caller.chat(session_id="s", on_busy=QUEUE))).reason == "QUEUE_FULL"
        await streams[1].read_frame()
        assert not streams[1].events

        turns = (await caller.turns("s")).turns
        assert [turn.state for turn in turns] == [
            v1.TURN_STATE_RUNNING,
            *[v1.TURN_STATE_QUEUED] * 2,
        ]
        assert turns[2] == await caller.turn(session_id="s", turn_id=streams[2].turn_id)
        first = await caller.turns("s", newest_first=True, page_size=1)
        rest = await caller.turns("s", newest_first=True, page_token=first.next_page_token)
        assert said([*first.turns, *rest.turns]) == ["c", "b", "think"]

        repeat = await admitted(caller, "c", request_id="c")
        watcher = caller.follow(session_id="s", turn_id=streams[2].turn_id)
        desk.release.set()
        turns = [await caller.finish(stream) for stream in streams]
        assert await repeat.to_end() == await watcher.to_end() == turns[2]
        await caller.replay("s", replayed=[event for turn in turns for event in turn])
    assert [turn.text for turn in turns] == ["hm", "b", "c"]


@pytest.mark.parametrize("how", ["CancelTurn", "disconnect"])
async def test_a_queued_turn_can_be_cancelled_and_its_message_reaches_no_model(how):
    desk = Desk()
    async with served(desk.agent) as caller:
        await admitted(caller, "think")
        queued = await admitted(caller, "never", QUEUE, on_disconnect=v1.ON_DISCONNECT_CANCEL)
        ids = {"session_id": "s", "turn_id": queued.turn_id}
        if how == "disconnect":
            queued.call.cancel()
        else:
            assert (await caller.cancel(**ids)).reason == v1.TURN_END_REASON_CANCELLED
        last = await admitted(caller, "last", QUEUE)
        assert (await caller.turn(**ids)).state == v1.TURN_STATE_ENDED
        desk.release.set()
        await caller.finish(last)
        events = await caller.follow(**ids).finish()
    assert (events.kinds, events.reason) == (
        ["TURN_START", "USER_MESSAGE", "TURN_END"],
        "CANCELLED",
    )
    assert "never" not in repr(desk.model.requests)


async def test_an_interrupt_cancels_the_running_turn_and_goes_before_the_queue():
    async with served(Desk().agent) as caller:
        running, queued = await admitted(caller, "work"), await admitted(caller, "later", QUEUE)
        await caller.chat("now", session_id="s", on_busy=INTERRUPT)
        await caller.finish(queued)
        assert (await caller.finish(running)).reason == "CANCELLED"
        assert said((await caller.turns("s")).turns) == ["work", "now", "later"]


async def test_a_steer_joins_the_turn_before_the_next_model_call(store):
    desk = Desk()
    async with served(desk.agent, store=store) as caller:
        running = await admitted(caller, "work")
        await running.until(kinds.TOOL_EXECUTION_START)
        steer = await admitted(caller, "go left", STEER, request_id="r")
        desk.release.set()
        events, joined = await caller.finish(running), await steer.finish()
        [turn] = (await caller.turns("s")).turns
    async with served(desk.agent, store=store) as caller:
        assert await caller.start("go left", session_id="s", request_id="r").to_end() == joined
    assert (steer.turn_id, joined[0].user_message.text) == (None, "go left")
    assert joined == events[joined[0].seq - 1 :]
    assert [message.text for message in turn.user_messages] == ["work", "go left"]
    assert (turn.text, desk.model.requests[1].messages[-1]) == ("go left", UserMessage("go left"))


@pytest.mark.parametrize(("running", "fields"), [("think", {}), ("work", {"thinking": 2})])
async def test_a_steer_that_cannot_join_becomes_a_turn(running, fields):
    desk = Desk()
    async with served(desk.agent) as caller:
        await (await admitted(caller, running)).until(kinds.USER_MESSAGE)
        steer = await admitted(caller, "go left", STEER, **fields)
        desk.release.set()
        assert (await caller.finish(steer)).text == "go left"
        assert said((await caller.turns("s")).turns) == [running, "go left"]


async def test_a_steer_must_pass_the_input_guardrails():
    desk = Desk(input_guardrails=[lambda text, turn: text != "bad"])
    async with served(desk.agent) as caller:
        await (await admitted(caller, "work")).until(kinds.TOOL_EXECUTION_START)
        steer = await admitted(caller, "bad", STEER)
        desk.release.set()
        assert (await steer.finish()).reason == "GUARDRAIL"
        await caller.chat(session_id="s")
    assert UserMessage("bad") not in desk.model.requests[-1].messages


@pytest.mark.parametrize("then", ["answer", "message"])
async def test_a_request_that_was_already_queued_waits_for_pending_input(then):
    desk = Desk()
    async with served(desk.agent) as caller:
        asking, queued = await admitted(caller, "ask"), await admitted(caller, "queued", QUEUE)
        desk.release.set()
        asked = await caller.finish(asking)
        assert (await caller.turns("s")).turns[1].state == v1.TURN_STATE_QUEUED
        if then == "answer":
            await caller.answer(asked, {"approved": True})
        else:
            await caller.chat("new", session_id="s", on_busy=QUEUE)
        await caller.finish(queued)
        events = await caller.replay("s", prompts=desk.model.requests)
        order = said((await caller.turns("s")).turns)
    assert order == (["ask", "", "queued"] if then == "answer" else ["ask", "queued", "new"])
    assert events.tool_ends[0].HasField("result_summary") == (then == "answer")


async def test_cancelling_a_paused_turn_lets_the_queue_go_on(store):
    desk = Desk()
    async with served(desk.agent, store=store) as caller:
        streams = [await admitted(caller, text, QUEUE) for text in ("ask", "ask", "last")]
        desk.release.set()
        first = await caller.finish(streams[0])
        # The next call is to another replica, or else to the same server.
        shared = str(store).startswith("postgres")
        async with served(desk.agent, store=store) if shared else nullcontext(caller) as other:
            outcome = await other.cancel(**first.ids)
            assert (await other.turns("s")).turns[1].state != v1.TURN_STATE_QUEUED
            second = await streams[1].to_end()
            assert await other.cancel(**first.ids) == outcome == first[-1].outcome
            assert (await other.turns("s")).turns[2].state == v1.TURN_STATE_QUEUED
            await other.cancel(**second.ids)
            assert (await streams[2].to_end()).text == "last"
            events = await other.replay("s", prompts=desk.model.requests)
    assert [end.phase for end in events.tool_ends] == [v1.TOOL_PHASE_ERROR] * 2


async def test_cancelling_a_paused_turn_with_no_queue_leaves_it_pending():
    desk = Desk()
    desk.release.set()
    async with served(desk.agent) as caller:
        asked = await caller.chat("ask")
        await caller.cancel(**asked.ids)
        assert (await caller.answer(asked, {"approved": True})).reason == "COMPLETED"


async def test_answers_are_late_even_if_the_turn_that_declined_them_waits_too():
    desk = Desk()
    desk.release.set()
    async with served(desk.agent) as caller:
        first, second = [await caller.chat("ask", session_id="s", on_busy=QUEUE) for _ in range(2)]
        assert (await refused(caller.answer(first, {"approved": True}))).reason == "NOTHING_PENDING"
        assert (await caller.answer(second, {"approved": True})).reason == "COMPLETED"


async def test_a_delete_takes_the_queue_with_it():
    desk = Desk()
    async with served(desk.agent) as caller:
        await admitted(caller, "think")
        queued = await admitted(caller, "never", QUEUE, request_id="r")
        await caller.delete("s")
        assert (await refused(queued.to_end())).code == "NOT_FOUND"
        assert (
            await refused(caller.chat("never", session_id="s", request_id="r"))
        ).code == "NOT_FOUND"
    assert "never" not in repr(desk.model.requests)


async def test_an_acknowledged_request_survives_a_kill(process):
    async with connect(process.address) as caller:
        await admitted(caller, "function")
        await admitted(caller, "queued", QUEUE, request_id="r")
        process.kill()
    process.start()
    async with connect(process.address) as caller:
        events = await caller.chat("queued", session_id="s", request_id="r")
        assert (events.text, len((await caller.turns("s")).turns)) == ("ok", 2)
