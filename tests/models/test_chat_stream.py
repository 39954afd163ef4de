"""The ways in which Chat Completions servers differ on the wire."""

import json

import pytest

from tests.models.support import ask, failure_of, read
from tests.support.providers import ChatProvider, Raw, sse
from tests.support.providers.chat import chunk
from turnwire.models.base import Usage


def fragment(index=None, id=None, name=None, arguments=None):
    delta = {"id": id, "function": {"name": name, "arguments": arguments}}
    return chunk(tool_calls=[delta if index is None else {"index": index, **delta}])


A, B = ["a", '{"x":1}'], ["b", '{"y":2}']
CALL_STREAMS = {
    "a new id at a used index": ([(0, "1", *A), (0, "2", *B)], [A, B]),
    "ids take turns at one index": (
        [(0, "1", "a", '{"x"'), (0, "2", "b", '{"y"'), (0, "1", "", ":1}"), (0, "2", "", ":2}")],
        [A, B],
    ),
    "one id at two indexes": ([(0, "0", *A), (1, "0", *A)], [A, A]),
    "no index": ([(None, "1", "a", '{"x"'), (None, None, None, ":1}"), (None, "2", *B)], [A, B]),
    "no index and no id": ([(None, "", *A), (None, "", *A), (None, "", *B)], [A, A, B]),
    "no id at one index": ([(0, None, *A), (0, None, *B)], [A, B]),
    "an index at first only": ([(3, "1", "a", '{"x"'), (None, None, None, ":1}")], [A]),
    "the name repeats": (
        [(0, "", "a", '{"x":'), (0, "", "a", "{}"), (0, "", "a", "}")],
        [["a", '{"x":{}}']],
    ),
    "the name comes late": ([(0, "1", None, '{"x"'), (0, None, "a", ":1}")], [A]),
    "the id comes late": ([(0, None, "a", '{"x"'), (0, "1", None, ":1}")], [A]),
    "the name never comes": ([(0, "1", None, "{}")], [["", "{}"]]),
    "an empty fragment": ([(0, "1", *A), (1, "", "", "")], [A]),
    "a number as id and an object as arguments": ([(0, 7, "a", {"x": 1})], [A]),
}


@pytest.mark.parametrize(("fragments", "calls"), CALL_STREAMS.values(), ids=CALL_STREAMS)
async def test_fragments_are_sorted_into_calls(fragments, calls):
    reply = await read(ChatProvider, *(fragment(*f) for f in fragments), chunk("stop"))
    assert reply.calls == calls


async def test_the_older_function_call_field_is_a_call():
    reply = await read(
        ChatProvider,
        chunk(function_call={"name": "a", "arguments": '{"x"'}),
        chunk("function_call", function_call={"arguments": ":1}"}),
    )
    assert reply.calls == [A]


async def test_reasoning_in_several_fields_counts_once():
    details = [{"type": "reasoning.summary", "summary": "three"}]
    reply = await read(
        ChatProvider,
        chunk(reasoning="one ", reasoning_content="one "),
        chunk(reasoning="two ", reasoning_details=[{"type": "reasoning.text", "text": "two "}]),
        chunk("stop", reasoning_details=details, content="four"),
    )
    assert (reply.thought, reply.said) == ("one two three", "four")


async def test_reasoning_details_are_joined_by_block_and_an_unsigned_one_is_dropped():
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    encrypted = {"type": "reasoning.encrypted", "data": "b64", "id": "r1", "index": 0}
    fragments = [
        *({**text, "text": "a"}, {**text, "text": "b"}, {**text, "signature": "s1"}),
        *({**text, "text": "c"}, {**text, "signature": "s2"}, encrypted, encrypted),
        {**text, "text": "cut"},
    ]
    chunks = [chunk(reasoning_details=[entry]) for entry in fragments]
    reply = await read(ChatProvider, *chunks, chunk("stop", content="hi"))
    assert json.loads(reply.completion.state.data)["fields"]["reasoning_details"] == [
        {**text, "text": "ab", "signature": "s1"},
        {**text, "text": "c", "signature": "s2"},
        encrypted,
        encrypted,
    ]


@pytest.mark.parametrize(
    ("reasons", "finish"),
    [
        (["stop"], "stop"),
        (["a reason of its own"], "stop"),
        (["model_length"], "length"),
        (["length", "stop"], "length"),
        (["content_filter: PROHIBITED_CONTENT"], "refused"),
    ],
)
async def test_finish_reasons(reasons, finish):
    assert (await read(ChatProvider, *map(chunk, reasons))).completion.finish == finish


@pytest.mark.parametrize(
    "reason",
    ["error", "insufficient_system_resource", "function_call_filter: MALFORMED_FUNCTION_CALL"],
)
async def test_a_finish_reason_can_be_a_failure(reason):
    error = await failure_of(read(ChatProvider, chunk(content="hi"), chunk(reason), "[DONE]"))
    assert (error.reason, error.retryable) == ("overload", True)
    assert reason in str(error)


async def test_an_error_inside_a_choice_is_read():
    error = {"code": 429, "message": "slow down"}
    last = {"choices": [{"delta": {}, "finish_reason": "error", "error": error}]}
    assert (await failure_of(read(ChatProvider, last))).reason == "rate"


async def test_a_flat_error_before_done_is_a_failure():
    error = {"object": "error", "message": "Over the maximum context length.", "code": 400}
    failure = await failure_of(read(ChatProvider, chunk(content="hi"), error, "[DONE]"))
    assert failure.reason == "context"


async def test_the_last_usage_is_kept_wherever_it_is():
    early = {"prompt_tokens": 9, "completion_tokens": 1}
    last = {"prompt_tokens": 9, "completion_tokens": 4, "prompt_cache_hit_tokens": 6}
    reply = await read(
        ChatProvider, {"usage": early}, {**chunk("stop"), "x_groq": {"usage": last}, "usage": None}
    )
    assert reply.usage == Usage(input_tokens=9, output_tokens=4, cached_input_tokens=6)


async def test_gemini_wraps_an_error_in_a_bare_array_after_its_events():
    error = [
        {"error": {"code": 503, "message": "The model is overloaded.", "status": "UNAVAILABLE"}}
    ]
    async with ChatProvider(
        Raw(sse(chunk(content="hi")), json.dumps(error, indent=2).encode()), preset="gemini"
    ) as provider:
        failure = await failure_of(ask(provider.model()))
    assert (failure.reason, failure.retryable) == ("overload", True)
    assert "The model is overloaded." in str(failure)


OVERLOADED = '{"error": {"code": 503, "message": "busy"}}'


@pytest.mark.parametrize(
    "error",
    [
        OVERLOADED,
        f"data: [{OVERLOADED}]",
        'error: {"code": 503, "message": "busy"}',
        'event: error\ndata: {"detail": "busy"}',
        "event: error\ndata: busy",
    ],
)
async def test_an_error_outside_the_format_fails_the_call_though_done_follows(error):
    body = sse(chunk(content="half")) + f"{error}\n\n".encode() + sse("[DONE]")
    async with ChatProvider(Raw(body)) as provider:
        failure = await failure_of(ask(provider.model()))
    assert (failure.reason, failure.retryable) == ("overload", True)
    assert str(failure).endswith(": busy")


async def test_text_that_quotes_an_error_is_no_error():
    text = f"\nerror: no\n\n{OVERLOADED}\nevent: error\ndata: no"
    assert (await read(ChatProvider, chunk("stop", content=text))).said == text


async def test_any_field_of_a_delta_can_be_an_empty_string():
    delta = {"content": "Hi", "tool_calls": "", "function_call": "", "reasoning_details": ""}
    assert (await read(ChatProvider, {"choices": [{"delta": delta}]}, "[DONE]")).said == "Hi"


async def test_usage_with_no_figures_does_not_replace_the_real_one():
    reply = await read(ChatProvider, {"usage": {"prompt_tokens": 3}}, {"usage": {}}, "[DONE]")
    assert reply.usage == Usage(input_tokens=3)
