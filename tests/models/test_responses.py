"""What is particular to the Responses format."""

import pytest

from tests.models.support import HELLO, ask, failure_of, read
from tests.support.providers import Raw, ResponsesProvider, sse
from tests.support.providers.responses import event
from turnwire.testing import Call, Think

COMPLETED = event("completed", response={"status": "completed", "output": []})
MESSAGE = {"type": "message", "id": "m", "role": "assistant"}
CALL = {"type": "function_call", "id": "f", "call_id": "c", "name": "add"}
WHOLE = [
    {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "hm"}]},
    {**MESSAGE, "content": [{"type": "output_text", "text": "Hi"}]},
    {**CALL, "arguments": '{"a":1}'},
]
DONE_ITEMS = [event("output_item.done", output_index=i, item=item) for i, item in enumerate(WHOLE)]
WITHOUT_DELTAS = {
    "done items": [*DONE_ITEMS, COMPLETED],
    "the final output": [event("completed", response={"output": WHOLE})],
    "every form at once": [
        event("reasoning_summary_text.done", output_index=0, text="hm"),
        event("output_text.done", output_index=1, text="Hi"),
        event("output_item.added", output_index=2, item=CALL),
        event("function_call_arguments.done", output_index=2, arguments='{"a":1}'),
        *DONE_ITEMS,
        event("completed", response={"output": WHOLE}),
    ],
    "ids in place of indexes": [
        event("output_item.done", item=WHOLE[0]),
        event("output_item.added", item=MESSAGE),
        event("output_text.delta", item_id="m", delta="Hi"),
        event("output_item.added", item=CALL),
        event("function_call_arguments.delta", item_id="f", delta='{"a":1}'),
        *(event("output_item.done", item=item) for item in WHOLE[1:]),
        COMPLETED,
    ],
    "one index for every item": [
        *(event("output_item.done", output_index=0, item=item) for item in WHOLE),
        event("output_item.done", output_index=0, item=WHOLE[2]),
        COMPLETED,
    ],
    "arguments before their item": [
        *DONE_ITEMS[:2],
        event("function_call_arguments.delta", output_index=2, delta='{"a":1}'),
        DONE_ITEMS[2],
        COMPLETED,
    ],
}


@pytest.mark.parametrize("events", WITHOUT_DELTAS.values(), ids=WITHOUT_DELTAS)
async def test_content_is_taken_once_from_wherever_it_comes(events):
    reply = await read(ResponsesProvider, *events)
    assert (reply.thought, reply.said, reply.calls) == ("hm", "Hi", [["add", '{"a":1}']])


@pytest.mark.parametrize(
    "failure",
    [
        {"type": "error", "code": "context_length_exceeded", "message": "Too long."},
        {"type": "error", "error": {"code": "context_length_exceeded", "message": "Too long."}},
        event("failed", response={"error": {"message": "It exceeds the context window."}}),
    ],
)
async def test_each_form_of_error_is_read(failure):
    assert (await failure_of(read(ResponsesProvider, failure))).reason == "context"


async def test_items_go_back_as_they_were_given():
    async with ResponsesProvider([Think("hm"), "Adding.", Call("add", {"a": 1})], "ok") as provider:
        reply = await ask(provider.model())
        await ask(provider.model(), HELLO, *reply.messages())
    _, reasoning, message, call, result = provider.requests[1]["input"]
    assert reasoning == provider.issued[0]
    assert message["phase"] == "final_answer"
    assert (call["arguments"], call["call_id"]) == ('{"a": 1}', reply.ids[0])
    assert result["call_id"] == reply.ids[0]


async def test_reasoning_that_is_not_encrypted_is_left_out_with_the_ids_that_point_to_it():
    async with ResponsesProvider(Raw(sse(*DONE_ITEMS, COMPLETED)), "ok") as provider:
        provider.followers["r"] = "m"
        reply = await ask(provider.model())
        await ask(provider.model(), HELLO, *reply.messages())
    sent = provider.requests[1]["input"][1:]
    assert [item["type"] for item in sent] == ["message", "function_call", "function_call_output"]
    assert not any("id" in item for item in sent)


async def test_a_new_event_is_ignored_whatever_its_fields_hold():
    new = event("new", output_index="a", item="b", response=1)
    assert (await read(ResponsesProvider, new, DONE_ITEMS[1], COMPLETED)).said == "Hi"


async def test_commentary_stays_out_of_a_structured_answer_and_is_sent_back():
    items = [
        {**MESSAGE, "id": phase, "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in [("commentary", "Looking."), ("final_answer", "{}")]
    ]
    events = [event("output_item.done", output_index=i, item=item) for i, item in enumerate(items)]
    sent = []

    def respond(body):
        sent.append(body["input"])
        return Raw(sse(*events, COMPLETED))

    async with ResponsesProvider(respond=respond) as provider:
        model = provider.model()
        reply = await ask(model, output_schema={"type": "object"})
        plain = await ask(model, HELLO, *reply.messages(), HELLO)
    assert (reply.thought, reply.said) == ("Looking.", "{}")
    assert plain.said == "Looking.{}"
    assert sent[1][1:3] == items
