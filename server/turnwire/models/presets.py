"""The providers that a model spec can name, and how each differs from the others."""

import os
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from turnwire.models.base import Thinking

Source = Literal["bytes", "URL"]
BYTES: tuple[Source, ...] = ("bytes",)
BYTES_OR_URL: tuple[Source, ...] = ("bytes", "URL")

_EFFORTS: Mapping[Thinking, str] = {"off": "none", "low": "low", "medium": "medium", "high": "high"}
_REASONING_EFFORT = {level: {"reasoning_effort": effort} for level, effort in _EFFORTS.items()}
_REASONING_OBJECT = {level: {"reasoning": {"effort": effort}} for level, effort in _EFFORTS.items()}


def _gemini_thinking(budget: int) -> dict[str, Any]:
    config = {"thinking_budget": budget, "include_thoughts": True}
    return {"extra_body": {"google": {"thinking_config": config}}}


class Preset(Struct, frozen=True, kw_only=True):
    adapter: Literal["AnthropicModel", "ChatCompletionsModel", "ResponsesModel"] = (
        "ChatCompletionsModel"
    )
    variables: str
    """The stem of its `_API_KEY` and `_BASE_URL` variables."""
    base_url: str
    version_path: str = ""
    """What the vendor's SDK adds to a base URL. It is left out after one that ends in `/v1`."""
    needs_key: bool = True
    images: tuple[Source, ...] = BYTES_OR_URL
    pdfs: tuple[Source, ...] = BYTES_OR_URL
    thinking: Mapping[Thinking, Mapping[str, Any]] = {}
    """The body's fields for each level."""

    # The rest describes a dialect of Chat Completions.
    pdf_part: Literal["file", "document_url", "image_url"] = "file"
    response_format: Literal["json_schema", "json_object"] = "json_schema"
    format_with_tools: bool = True
    """False where `response_format` beside tools is refused, or keeps the model from calling."""
    ask_for_usage: bool = True
    user_may_follow_tool: bool = True
    calling_message_defaults: Mapping[str, Any] = {}
    """Fields that it demands on a message with calls, even one that another model wrote."""
    first_call_defaults: Mapping[str, Any] = {}
    """The same, on that message's first call."""
    think_tag: str = "think"

    @property
    def key_variable(self) -> str:
        return f"{self.variables}_API_KEY"

    @property
    def url_variable(self) -> str:
        return f"{self.variables}_BASE_URL"

    def key_in_environment(self) -> str:
        return os.environ.get(self.key_variable, "").strip()

    def url_in_environment(self) -> str:
        return os.environ.get(self.url_variable, "").strip()


PRESETS: Mapping[str, Preset] = {
    "anthropic": Preset(
        adapter="AnthropicModel",
        variables="ANTHROPIC",
        base_url="https://api.anthropic.com",
        version_path="/v1",
    ),
    "openai": Preset(
        adapter="ResponsesModel",
        variables="OPENAI",
        base_url="https://api.openai.com/v1",
        thinking={
            **{
                level: {"reasoning": {"effort": effort, "summary": "auto"}}
                for level, effort in _EFFORTS.items()
            },
            "off": _REASONING_OBJECT["off"],
        },
    ),
    "openai-chat": Preset(
        variables="OPENAI",
        base_url="https://api.openai.com/v1",
        pdfs=BYTES,
        thinking=_REASONING_EFFORT,
    ),
    "openrouter": Preset(
        variables="OPENROUTER",
        base_url="https://openrouter.ai/api/v1",
        thinking=_REASONING_OBJECT,
        ask_for_usage=False,
    ),
    "deepseek": Preset(
        variables="DEEPSEEK",
        base_url="https://api.deepseek.com",
        images=(),
        pdfs=(),
        thinking={
            **{
                level: {"thinking": {"type": "enabled"}, **effort}
                for level, effort in _REASONING_EFFORT.items()
            },
            "off": {"thinking": {"type": "disabled"}},
        },
        response_format="json_object",
        calling_message_defaults={"reasoning_content": ""},
    ),
    "groq": Preset(
        variables="GROQ",
        base_url="https://api.groq.com",
        version_path="/openai/v1",
        pdfs=(),
        thinking=_REASONING_EFFORT,
        response_format="json_object",
        format_with_tools=False,
    ),
    "mistral": Preset(
        variables="MISTRAL",
        base_url="https://api.mistral.ai",
        version_path="/v1",
        thinking=_REASONING_EFFORT,
        pdf_part="document_url",
        format_with_tools=False,
        ask_for_usage=False,
        user_may_follow_tool=False,
    ),
    "xai": Preset(
        variables="XAI",
        base_url="https://api.x.ai/v1",
        pdfs=(),
        thinking=_REASONING_EFFORT,
    ),
    "gemini": Preset(
        variables="GEMINI",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        pdfs=BYTES,
        # `reasoning_effort` gives no thinking text, and is refused beside `thinking_config`.
        thinking={
            "off": _REASONING_EFFORT["off"],
            "low": _gemini_thinking(1024),
            "medium": _gemini_thinking(8192),
            "high": _gemini_thinking(24_576),
        },
        pdf_part="image_url",
        format_with_tools=False,
        first_call_defaults={
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
        think_tag="thought",
    ),
    "ollama": Preset(
        variables="OLLAMA",
        base_url="http://localhost:11434",
        version_path="/v1",
        needs_key=False,
        images=BYTES,
        pdfs=(),
        thinking=_REASONING_EFFORT,
        format_with_tools=False,
    ),
    "llamacpp": Preset(
        variables="LLAMACPP",
        base_url="http://localhost:8080",
        version_path="/v1",
        needs_key=False,
        # Given a URL, llama.cpp would fetch it from inside the operator's network.
        images=BYTES,
        pdfs=(),
        thinking={
            level: {"chat_template_kwargs": {"enable_thinking": level != "off", **effort}}
            for level, effort in _REASONING_EFFORT.items()
        },
        format_with_tools=False,
    ),
}
