"""Model adapters. They know providers and messages, and nothing of sessions or events."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnwire.models.anthropic import AnthropicModel
    from turnwire.models.chat_completions import ChatCompletionsModel
    from turnwire.models.responses import ResponsesModel

__all__ = ["AnthropicModel", "ChatCompletionsModel", "ResponsesModel"]

# Loaded on first use, because they import aiohttp.
_PACKAGES = {
    "AnthropicModel": "anthropic",
    "ChatCompletionsModel": "chat_completions",
    "ResponsesModel": "responses",
}


def __getattr__(name: str) -> object:
    if name not in _PACKAGES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PACKAGES[name]}"), name)
