"""Any conversation, and any setting, is written in a form that each provider takes."""

import json
from base64 import b64encode
from typing import Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from tests.models.support import HELLO, ask, each_format, each_preset, provider_for
from tests.support.providers import ChatProvider, Raw, sse
from tests.support.providers.chat import chunk
from turnwire.models.base import ModelRequest, ToolSpec, UnsupportedError
from turnwire.models.chat_completions.request import request_body
from turnwire.models.messages import (
    AssistantMessage,
    Attachment,
    ProviderState,
    ToolCall,
    ToolResult,
    UserMessage,
)
from turnwire.models.presets import PRESETS
from turnwire.models.replay import Author
from turnwire.testing import Call, Stop, Think, Wait

ADD = ToolSpec("add", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}})


def called(number, provider_id, name="add"):
    return ToolCall(f"call_{number:024x}", name, '{"a": 1}', provider_id)


def round_of(*calls, text=""):
    state = ProviderState("elsewhere", "mock-model", b'"for nobody else"')
    results = [ToolResult(call.id, "", is_error=True) for call in calls]
    return [AssistantMessage(text, calls, state), *results]


AWKWARD = [
    AssistantMessage("An opening line."),
    UserMessage("first"),
    AssistantMessage(" \n"),
    UserMessage("second"),
    AssistantMessage("Cut o"),
    *round_of(called(1, "functions.add:0"), called(2, "functions.add:0"), text="\n"),
    *round_of(called(3, ""), called(4, "x" * 100, "multi_tool_use.parallel"), called(5, "0", "")),
    UserMessage("third"),
    AssistantMessage(),
    UserMessage("fourth"),
]


@each_preset
async def test_an_awkward_history_is_made_legal_and_loses_nothing(preset):
    async with provider_for(preset, "ok", "ok") as provider:
        for _ in range(2):
            await ask(provider.model(), *AWKWARD, tools=[ADD], instructions="Half \ud83d a pair.")
    sent = json.dumps(provider.requests[0])
    assert provider.requests[0] == provider.requests[1]
    assert "for nobody else" not in sent
    said = ["An opening line.", "first", "second", "Cut o", "third", "fourth"]
    assert sorted(said, key=sent.index) == said


@each_preset
async def test_each_request_begins_with_the_one_before(preset):
    replies = [Think("hm"), Call("add")], [Think("so"), "Done."], [Call("add"), Call("add")], "ok"
    history = [HELLO]
    async with provider_for(preset, *replies) as provider:
        for _ in replies:
            reply = await ask(provider.model(), *history, tools=[ADD], instructions="Be brief.")
            history += reply.messages() + ([] if reply.calls else [HELLO])
    lists = [body.pop("messages", None) or body.pop("input") for body in provider.requests]
    assert all(body == provider.requests[0] for body in provider.requests)
    assert all(lists[-1][: len(earlier)] == earlier for earlier in lists)


async def test_a_providers_own_id_is_kept_once():
    call = {"index": 0, "id": "functions.add:0", "function": {"name": "add"}}
    same_id = Raw(sse(chunk("tool_calls", tool_calls=[call])))
    async with ChatProvider(same_id, same_id, "ok") as provider:
        replies = [await ask(provider.model()) for _ in range(2)]
        await ask(provider.model(), HELLO, *replies[0].messages(), *replies[1].messages())
    first, second = (m["tool_call_id"] for m in provider.requests[2]["messages"][2::2])
    assert first == "functions.add:0" != second


@pytest.mark.parametrize("preset", ["anthropic", "openai", "openrouter"])
@pytest.mark.parametrize("after", [Stop("length"), Wait(0)])
async def test_thinking_that_lacks_its_signature_is_not_sent(preset, after):
    async with provider_for(preset, ["Well.", Think("unsigned"), after, "So."], "ok") as provider:
        reply = await ask(provider.model())
        await ask(provider.model(), HELLO, *reply.messages(), HELLO)
    sent = json.dumps(provider.requests[1])
    assert (reply.thought, "unsigned" in sent, "Well." in sent) == ("unsigned", False, True)


@each_format
async def test_state_goes_to_no_other_address_or_model(provider_type):
    async with provider_type([Think("private"), Call("add")], "ok") as maker:
        history = [HELLO, *(await ask(maker.model())).messages()]
        await ask(maker.model("another-model"), *history)
        async with provider_type("ok") as other:
            await ask(other.model(), *history)
    assert "private" not in json.dumps([maker.requests, other.requests])


@each_preset
async def test_each_thinking_level_makes_its_own_request(preset):
    levels = [None, "off", "low", "medium", "high"]
    async with provider_for(preset, respond=lambda _: "ok") as provider:
        for level in levels:
            await ask(provider.model(), thinking=level)
    sent = [json.dumps(body) for body in provider.requests]
    assert len(set(sent)) == len(levels)
    assert not provider.requests[0].keys() & {"thinking", "reasoning", "reasoning_effort"}
    assert '"none"' in sent[1] or '"disabled"' in sent[1]


FILES = {
    "image": Attachment("image/png", data=b"\x89PNG image"),
    "image-url": Attachment("image/png", url="https://files.test/a.png"),
    "pdf": Attachment("application/pdf", "a.pdf", data=b"%PDF document"),
    "pdf-url": Attachment("application/pdf", url="https://files.test/a.pdf"),
}
REFUSED = {
    "openai-chat": {"pdf-url"},
    "gemini": {"pdf-url"},
    "deepseek": set(FILES),
    "groq": {"pdf", "pdf-url"},
    "xai": {"pdf", "pdf-url"},
    "ollama": {"image-url", "pdf", "pdf-url"},
    "llamacpp": {"image-url", "pdf", "pdf-url"},
}


@each_preset
async def test_an_attachment_is_sent_or_refused_by_name(preset):
    async with provider_for(preset, respond=lambda _: "ok") as provider:
        for kind, file in FILES.items():
            call = ask(provider.model(), HELLO, UserMessage("", (file,)))
            if kind in REFUSED.get(preset, ()):
                with pytest.raises(UnsupportedError, match=f"{provider.spec} takes") as raised:
                    await call
                assert raised.value.field == "attachments"
            else:
                await call
                content = file.url or b64encode(file.data).decode()
                assert content in json.dumps(provider.requests.pop())
    assert not provider.requests


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    type: str | None


class Home(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")


class Optional(BaseModel):
    note: str = ""


class Counts(BaseModel):
    by_name: dict[str, int]


class Tree(BaseModel):
    children: list["Tree"]


class Forest(BaseModel):
    trees: list[Tree]


class Either(BaseModel, json_schema_extra={"anyOf": [Optional.model_json_schema()]}):
    name: str


def enforcement(body):
    if "format" in body.get("output_config", {}):
        return "strict"
    chat_format = body.get("response_format", {})
    if form := body.get("text", {}).get("format") or chat_format.get("json_schema"):
        return "strict" if form["strict"] else "loose"
    return chat_format.get("type", "prompt")


def schema_in_prompt(body):
    system = body.get("system", [{}])[0].get("text")
    instructions = system or body.get("instructions") or body["messages"][0]["content"]
    assert instructions.startswith("Be brief.")
    return json.loads(instructions.rpartition("\n")[2])


@each_format
@pytest.mark.parametrize(
    ("output_type", "at_openai", "at_anthropic"),
    [
        (Home, "strict", "strict"),
        (Optional, "loose", "strict"),
        (Counts, "loose", "prompt"),
        (Either, "loose", "prompt"),
        (Forest, "strict", "prompt"),
        (list[int], "prompt", "strict"),
    ],
)
async def test_a_schema_is_enforced_where_it_can_be(
    provider_type, output_type, at_openai, at_anthropic
):
    schema = TypeAdapter(output_type).json_schema()
    async with provider_type("{}") as provider:
        await ask(provider.model(), output_schema=schema, instructions="Be brief.")
    (body,) = provider.requests
    assert enforcement(body) == (at_anthropic if provider.preset == "anthropic" else at_openai)
    assert schema_in_prompt(body) == schema == TypeAdapter(output_type).json_schema()


@each_preset
async def test_every_provider_is_told_the_schema_and_can_still_call_tools(preset):
    fields = {"output_schema": Cat.model_json_schema(), "instructions": "Be brief."}
    async with provider_for(preset, "{}", "{}") as provider:
        await ask(provider.model(), **fields)
        await ask(provider.model(), **fields, tools=[ADD])
    alone, with_tools = provider.requests
    assert schema_in_prompt(alone) == schema_in_prompt(with_tools) == Cat.model_json_schema()
    assert enforcement(alone) == ("json_object" if preset in ("deepseek", "groq") else "strict")
    assert enforcement(with_tools) == ("strict" if preset in ("anthropic", "openai") else "prompt")


@pytest.mark.parametrize(
    "preset", ["openai-chat", "openrouter", "deepseek", "xai", "groq", "mistral", "gemini"]
)
def test_a_vendor_takes_the_format_that_its_preset_sends_beside_tools(preset):
    request = ModelRequest(
        messages=[HELLO], tools=[ADD], output_schema=Cat.model_json_schema(), instructions="JSON"
    )
    body = request_body(request, Author("vendor", "model"), PRESETS[preset])
    ChatProvider(preset=preset).check(body, {})
    assert ("response_format" in body) == (preset not in ("groq", "mistral", "gemini"))


async def test_a_long_run_of_one_role_is_one_chat_message():
    texts = [str(number) for number in range(20_000)]
    sent = []

    def respond(body):
        sent.extend(body["messages"])
        return "ok"

    async with ChatProvider(respond=respond) as provider:
        await ask(provider.model(), *map(UserMessage, texts))
    assert sent == [{"role": "user", "content": "\n\n".join(texts)}]
