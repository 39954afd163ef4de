"""The checker must fail on a record that breaks each guarantee, and name the right one."""

import copy

import pytest

from tests.support.turns import served
from turnwire import Agent, ToolContext, ToolError, v1
from turnwire.events import kinds
from turnwire.events.closing import Why, close_open
from turnwire.events.queue import EventQueue
from turnwire.models.base import ModelRequest
from turnwire.testing import Call, GuaranteeBroken, ScriptedModel, Think, check_guarantees

STARTS_AND_ENDS = [
    kind for name, kind in vars(kinds).items() if name.endswith(("_START", "_END", "_MESSAGE"))
]


@pytest.fixture
async def record():
    async def look(ctx: ToolContext):
        await ctx.progress("looking")
        await ctx.card("found", 1)
        return "found"

    def fail():
        raise ToolError("no")

    model = ScriptedModel([Think("hm"), "Well", Call("look"), Call("fail")], "Done", "Again")
    async with served(Agent(model, tools=[look, fail])) as caller:
        events = await caller.chat(session_id="s", request_id="a")
        events += await caller.chat(session_id="s", request_id="b")
        history = list((await caller.turns("s")).turns)
    check_guarantees(events, replayed=events, history=history, prompts=model.requests)
    return events, history, model.requests[1]


def broken(events, **evidence):
    with pytest.raises(GuaranteeBroken) as raised:
        check_guarantees(events, **evidence)
    return raised.value.guarantee


def renumbered(events):
    events = [copy.deepcopy(event) for event in events]
    for seq, event in enumerate(events, 1):
        event.seq = seq
    return events


def changed(events, event, **fields):
    events = renumbered(events)
    events[event.seq - 1].MergeFrom(v1.StreamEvent(**fields))
    return events


async def test_ordered(record):
    events, _, _ = record
    for wrong in (events[1:], events[:5] + events[6:], events[:5] + events[4:], events[::-1]):
        assert broken(wrong) == "Ordered"


async def test_closed(record):
    events, _, _ = record
    for event in events:
        if event.kind in STARTS_AND_ENDS:
            at = event.seq - 1
            assert broken(renumbered(events[:at] + events[at + 1 :])) == "Closed"
            assert broken(renumbered(events[: at + 1] + events[at:])) in ("Closed", "Once")
    for kind in (kinds.TEXT_DELTA, kinds.TOOL_EXECUTION_UPDATE, kinds.CARD):
        assert broken(changed(events, events.of(kind)[0], stream_id="other")) == "Closed"
    first_call = events.of(kinds.MODEL_CALL_END)[0]
    assert broken(changed(events, first_call, model_call={"discarded": True})) == "Closed"


async def test_once(record):
    events, _, _ = record
    second = events.of(kinds.USER_MESSAGE)[1]
    assert broken(changed(events, second, user_message={"request_id": "a"})) == "Once"
    start = events.of(kinds.TOOL_EXECUTION_START)[0]
    assert broken(renumbered([*events[:-1], start, events[-1]])) == "Once"


async def test_honest(record):
    events, _, _ = record
    done, failed = events.tool_ends
    for event, fields in [
        (done, {"result_summary": ""}),
        (done, {"result_summary": "x" * 501}),
        (done, {"error_summary": "no"}),
        (done, {"phase": v1.TOOL_PHASE_RUNNING}),
        (failed, {"result_summary": "no"}),
        (events[0], {"result_summary": "early"}),
    ]:
        assert broken(changed(events, event, **fields)) == "Honest"


async def test_scrubbed_even_across_deltas(record):
    events, _, _ = record
    delta = events.of(kinds.TEXT_DELTA)[0]
    split = renumbered(events[: delta.seq] + events[delta.seq - 1 :])
    assert broken(events, secrets=["found"]) == broken(split, secrets=["llWe"]) == "Scrubbed"


async def test_durable_and_replayable(record):
    events, history, _ = record
    other = changed(events, events.of(kinds.TEXT_DELTA)[0], delta="Ill")
    assert broken(events, seen_before_crash=other) == "Durable"
    assert broken(events[: history[0].last_seq], seen_before_crash=events) == "Durable"
    assert broken(events, replayed=other) == broken(other, history=history) == "Replayable"


async def test_paired(record):
    events, _, prompt = record
    user, asked, first, second = prompt.messages
    for messages in (
        [user, asked, first],
        [user, asked, first, second, second],
        [user, asked, first, user, second],
        [user, first],
    ):
        assert broken(events, prompts=[ModelRequest(messages=messages)]) == "Paired"


async def test_bounded_and_isolated(record):
    events, _, _ = record
    assert broken(events, while_stalled=v1.Turn(state=v1.TURN_STATE_RUNNING)) == "Bounded"
    assert broken(changed(events, events[3], session_id="theirs")) == "Isolated"


async def test_the_table_closes_a_turn_from_every_position(record):
    events, history, _ = record
    for length in range(2, history[0].last_seq):
        queue = EventQueue("s", events[0].turn_id, length)
        for event in events[:length]:
            queue.order.accept(event)
        close_open(queue, Why())
        queue.put(kinds.TURN_END, outcome=v1.Outcome(reason=v1.TURN_END_REASON_INTERRUPTED))
        [closing] = queue.take().frames
        check_guarantees([*events[:length], *closing.events()])
