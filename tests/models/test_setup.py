"""Specs, variables and the options of an adapter."""

import subprocess
import sys

import pytest

from tests.models.support import ask, each_format, each_preset, failure_of, provider_for
from tests.support.providers import KEY, ChatProvider
from turnwire import SetupError
from turnwire.models import AnthropicModel, ChatCompletionsModel
from turnwire.models.base import ModelRequest, UnsupportedError
from turnwire.models.messages import Attachment, UserMessage
from turnwire.models.presets import PRESETS
from turnwire.models.specs import keys_in_environment, resolve_model


@pytest.fixture(autouse=True)
def no_provider_variables(monkeypatch):
    for preset in PRESETS.values():
        monkeypatch.delenv(preset.key_variable, raising=False)
        monkeypatch.delenv(preset.url_variable, raising=False)


@each_preset
async def test_a_spec_and_its_variables_reach_the_provider(preset, monkeypatch):
    async with provider_for(preset, "ok", model_name="vendor/name:tag") as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, f"{value}\r\n")
        model = resolve_model(provider.spec)
        assert (await ask(model)).said == "ok"
        await model.aclose()
    assert provider.requests[0]["model"] == "vendor/name:tag"
    assert (model.name, model.keys, keys_in_environment()) == (provider.spec, [KEY], [KEY])


@pytest.mark.parametrize(
    ("preset", "base", "path"),
    [
        ("openai-chat", "/proxy/?api-version=1", "/proxy/chat/completions"),
        ("openai", "/v1/", "/v1/responses"),
        ("anthropic", "", "/v1/messages"),
        ("anthropic", "/gateway/", "/gateway/v1/messages"),
        ("groq", "", "/openai/v1/chat/completions"),
        ("ollama", "", "/v1/chat/completions"),
    ],
)
async def test_a_base_url_means_what_it_does_in_the_vendors_sdk(preset, base, path):
    async with provider_for(preset, "ok") as provider:
        provider.path = path
        assert (await ask(provider.model(base_url=f"http://{provider.address}{base}"))).said == "ok"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("openai:x", "set OPENAI_API_KEY"),
        ("openrouter:x", "set OPENROUTER_API_KEY"),
        ("anthropic:x", "set ANTHROPIC_API_KEY"),
        ("antropic:x", "Did you mean anthropic"),
        ("gpt-5", "PROVIDER:NAME"),
        ("", "PROVIDER:NAME"),
        ("ollama", "ollama:NAME"),
    ],
)
def test_a_spec_that_cannot_work_names_the_cause(spec, cause):
    with pytest.raises(SetupError, match=cause):
        resolve_model(spec)


def test_a_vendors_own_address_brings_its_dialect_and_needs_a_key(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", PRESETS["deepseek"].base_url)
    with pytest.raises(SetupError, match="set OPENAI_API_KEY"):
        resolve_model("openai-chat:x")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    picture = UserMessage("", (Attachment("image/png", data=b"png"),))
    with pytest.raises(UnsupportedError, match="takes no images"):
        resolve_model("openai-chat:x").check(ModelRequest(messages=[picture]))


def test_no_key_is_needed_at_the_users_own_address(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
    assert resolve_model("openai-chat:x").keys == resolve_model("ollama:x").keys == []


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("OPENAI_BASE_URL", "localhost:8000/sk-secret", "OPENAI_BASE_URL"),
        ("OPENAI_BASE_URL", "http://me:sk-secret@[", "OPENAI_BASE_URL"),
        ("OPENAI_API_KEY", "sk-secret\nX-Other: 1", "Authorization"),
    ],
)
def test_a_bad_variable_is_named_and_not_quoted(monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    with pytest.raises(SetupError, match=cause) as raised:
        resolve_model("openai:x")
    assert "sk-secret" not in str(raised.value)


def test_bad_options_are_refused():
    with pytest.raises(SetupError, match="not 'groq'"):
        AnthropicModel("x", provider="groq")
    with pytest.raises(SetupError, match="extra_body"):
        ChatCompletionsModel("x", provider="ollama", extra_body={"a": object()})


async def test_the_environments_key_is_not_sent_to_an_address_given_in_code(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    async with ChatProvider() as provider:
        assert (await failure_of(ask(provider.model(api_key=None)))).reason == "key"
    assert "Authorization" not in provider.headers[0]


@each_format
async def test_headers_and_body_fields_are_added(provider_type):
    headers = {"X-Team": "blue", "X-Gateway-Token": "gateway-secret", "user-agent": "mine"}
    async with provider_type("ok") as provider:
        model = provider.model(headers=headers, extra_body={"temperature": 0})
        await ask(model)
    assert provider.requests[0]["temperature"] == 0
    assert provider.headers[0]["X-Team"] == "blue"
    assert provider.headers[0].getall("User-Agent") == ["mine"]
    assert sorted(model.keys) == ["gateway-secret", KEY]


async def test_extra_body_merges_objects_and_removes_with_none():
    async with provider_for("openai", "ok") as provider:
        model = provider.model(extra_body={"reasoning": {"summary": "detailed"}, "include": None})
        await ask(model, thinking="low")
    assert provider.requests[0]["reasoning"] == {"effort": "low", "summary": "detailed"}
    assert "include" not in provider.requests[0]


def test_specs_load_no_http_client():
    code = "import sys, turnwire.models.specs; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
