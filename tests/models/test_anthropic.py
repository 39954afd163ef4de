"""What is particular to Anthropic's format."""

import pytest

from tests.models.support import HELLO, Collected, ask, failure_of, read
from tests.support.providers import AnthropicProvider, Raw, sse
from tests.support.providers.anthropic import block, message_end, message_start
from turnwire.models.anthropic import MAX_PAUSES
from turnwire.models.base import ToolSpec, UnsupportedError, Usage
from turnwire.models.messages import UserMessage
from turnwire.testing import Call, Think

ADD = ToolSpec("add", "Adds.", {"type": "object"})
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
CITATION = {"type": "web_search_result_location", "encrypted_index": "abc"}


def text(index, piece, *deltas):
    return block(
        index, {"type": "text", "text": ""}, *deltas, {"type": "text_delta", "text": piece}
    )


def pause():
    query = {"type": "input_json_delta", "partial_json": '{"query": "q"}'}
    events = [*text(0, "Looking. "), *block(1, SEARCH, query)]
    start = message_start(input_tokens=10, cache_read_input_tokens=100)
    return Raw(sse(start, *events, *message_end("pause_turn", output_tokens=3)))


async def test_a_paused_reply_is_continued_and_sent_back_whole():
    rest = [*block(0, FOUND), *text(1, "Found.", {"type": "citations_delta", "citation": CITATION})]
    second = Raw(
        sse(message_start(input_tokens=20), *rest, *message_end("end_turn", output_tokens=4))
    )
    async with AnthropicProvider(pause(), second, "ok") as provider:
        model = provider.model(extra_body={"tools": [{"type": "web_search", "name": "web_search"}]})
        reply = await ask(model, tools=[ADD])
        await ask(model, HELLO, *reply.messages(), HELLO, tools=[ADD])
    assert (reply.said, reply.calls, reply.completion.finish) == ("Looking. Found.", [], "stop")
    assert reply.usage == Usage(input_tokens=130, output_tokens=7, cached_input_tokens=100)
    first, resumed, later = provider.requests
    assert [tool["name"] for tool in first["tools"]] == ["add", "web_search"]
    begun = [{"type": "text", "text": "Looking. "}, {**SEARCH, "input": {"query": "q"}}]
    assert resumed["messages"] == [*first["messages"], {"role": "assistant", "content": begun}]
    answer = {"type": "text", "text": "Found.", "citations": [CITATION]}
    assert later["messages"][1]["content"] == [*begun, FOUND, answer]


async def test_a_reply_that_pauses_for_ever_is_cut_off():
    async with AnthropicProvider(respond=lambda _: pause()) as provider:
        reply = await ask(provider.model())
    assert (reply.completion.finish, len(provider.requests)) == ("length", 1 + MAX_PAUSES)


async def test_an_error_in_mid_stream_keeps_the_text_and_usage_so_far():
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    reply = Collected()
    stream = Raw(sse(message_start(input_tokens=8), *text(0, "Hel")[:2], error))
    async with AnthropicProvider(stream) as provider:
        failure = await failure_of(ask(provider.model(), reply=reply))
    assert (failure.reason, failure.retryable) == ("overload", True)
    assert (reply.said, reply.usage.input_tokens) == ("Hel", 8)


async def test_content_that_comes_whole_in_a_start_event_is_kept():
    call = {"type": "tool_use", "id": "t", "name": "add", "input": {"a": 1}}
    events = [*block(0, {"type": "text", "text": "Hi"}), *block(1, call)]
    reply = await read(AnthropicProvider, message_start(), *events, *message_end("tool_use"))
    assert (reply.said, reply.calls) == ("Hi", [["add", '{"a":1}']])


async def test_a_call_can_come_inside_message_start():
    call = {"type": "tool_use", "id": "t", "name": "add", "input": {"a": 1}}
    start = {"type": "message_start", "message": {"content": [call], "stop_reason": "tool_use"}}
    reply = await read(AnthropicProvider, start, {"type": "message_stop"})
    assert reply.calls == [["add", '{"a":1}']]


async def test_redacted_and_empty_signed_thinking_go_back_in_order():
    redacted = {"type": "redacted_thinking", "data": "opaque=="}
    empty = {"type": "thinking", "thinking": "", "signature": ""}
    signature = {"type": "signature_delta", "signature": "sig"}
    events = [*block(0, redacted), *block(1, empty, signature), *text(2, "\n"), *text(3, "Hi")]
    stream = Raw(sse(message_start(), *events, *message_end("end_turn")))
    async with AnthropicProvider(stream, "ok", model_name="claude-sonnet-4-6") as provider:
        provider.issued.append({**empty, "signature": "sig"})
        provider.prefixes["sig"] = None
        reply = await ask(provider.model())
        await ask(provider.model(), HELLO, *reply.messages(), HELLO)
    sent = provider.requests[1]["messages"][1]["content"]
    assert sent == [redacted, {**empty, "signature": "sig"}, {"type": "text", "text": "Hi"}]


@pytest.mark.parametrize(
    ("name", "kept"), [("claude-opus-5-5", False), ("claude-sonnet-4-6", True), ("kimi", True)]
)
@pytest.mark.parametrize("change", ["instructions", "tools", "summary"])
async def test_bound_thinking_is_left_out_once_its_prefix_changes(name, kept, change):
    first = UserMessage("a summary") if change == "summary" else HELLO
    fields = {"instructions": {"instructions": "New."}, "tools": {"tools": [ADD]}}.get(change, {})
    replies = [Think("one"), Call("add")], [Think("two"), Call("add")], "ok"
    async with AnthropicProvider(*replies, model_name=name) as provider:
        history = [first, *(await ask(provider.model())).messages()]
        history += (await ask(provider.model(), *history, **fields)).messages()
        await ask(provider.model(), *history, **fields)
    parts = [part for message in provider.requests[2]["messages"] for part in message["content"]]
    thoughts = [part["thinking"] for part in parts if part["type"] == "thinking"]
    assert thoughts == (["one", "two"] if kept else ["two"])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("claude-sonnet-4-5-20250929", "enabled"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "enabled"),
        ("claude-opus-4-6", "adaptive"),
        ("anthropic/claude-opus-4.7", "adaptive"),
        ("claude-fable-5", "adaptive"),
        ("claude-with-no-version", "adaptive"),
    ],
)
async def test_thinking_takes_the_form_that_the_model_knows(name, kind):
    async with AnthropicProvider("ok", model_name=name) as provider:
        await ask(provider.model(), thinking="high")
    (body,) = provider.requests
    assert body["thinking"]["type"] == kind
    assert body["thinking"]["display"] == "summarized"


async def test_a_thinking_budget_fits_under_max_tokens_or_is_refused():
    async with AnthropicProvider("ok", model_name="claude-haiku-4-5") as provider:
        await ask(provider.model(extra_body={"max_tokens": 1100}), thinking="high")
        with pytest.raises(UnsupportedError, match="max_tokens") as raised:
            await ask(provider.model(extra_body={"max_tokens": 1024}), thinking="low")
    assert provider.requests[0]["thinking"]["budget_tokens"] == 1024
    assert raised.value.field == "thinking"


async def test_a_tool_loop_that_began_without_thinking_goes_on_without_a_budget():
    async with AnthropicProvider(Call("add"), "3", "ok", model_name="claude-haiku-4-5") as provider:
        history = [HELLO, *(await ask(provider.model())).messages()]
        history += (await ask(provider.model(), *history, thinking="low")).messages()
        await ask(provider.model(), *history, HELLO, thinking="low")
    assert ["thinking" in body for body in provider.requests] == [False, False, True]


@pytest.mark.parametrize(
    ("extra_body", "mark"),
    [
        ({}, {"type": "ephemeral"}),
        ({"cache_control": {"ttl": "1h"}}, {"type": "ephemeral", "ttl": "1h"}),
        ({"cache_control": None}, None),
    ],
)
async def test_prompt_caching_is_on_unless_turned_off(extra_body, mark):
    async with AnthropicProvider("ok") as provider:
        await ask(provider.model(extra_body=extra_body), instructions="Be brief.")
    (body,) = provider.requests
    assert body.get("cache_control") == body["system"][0].get("cache_control") == mark


async def test_a_new_event_is_ignored_whatever_its_fields_hold():
    new = {"type": "new", "index": "a", "delta": "b", "message": 1}
    events = [message_start(), new, *text(0, "Hi"), *message_end("end_turn")]
    assert (await read(AnthropicProvider, *events)).said == "Hi"
