"""Calls an adapter directly, with no server around it."""

from contextlib import suppress
from itertools import pairwise

import msgspec
import pytest

from tests.support.providers import (
    PROVIDERS,
    AnthropicProvider,
    ChatProvider,
    Raw,
    ResponsesProvider,
    sse,
)
from turnwire.models.base import ModelError, ModelRequest
from turnwire.models.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from turnwire.models.presets import PRESETS

HELLO = UserMessage("hello")

each_format = pytest.mark.parametrize("provider_type", PROVIDERS)
each_preset = pytest.mark.parametrize("preset", PRESETS)


def provider_for(preset, *replies, **options):
    own_format = {"anthropic": AnthropicProvider, "openai": ResponsesProvider}
    return own_format.get(preset, ChatProvider)(*replies, preset=preset, **options)


class Collected:
    """A `Reply` that keeps what it is given."""

    def __init__(self):
        self.usage = None
        self.full = False
        self.completion = None
        self.said = ""
        self.thought = ""
        self.calls = []
        """Each is [name, arguments]."""
        self.ids = []

    def text(self, piece):
        self.said += piece

    def thinking(self, piece):
        self.thought += piece

    def open_call(self, name, provider_id=""):
        self.calls.append([name, ""])
        self.ids.append(provider_id)
        return len(self.calls) - 1

    def arguments(self, call, piece):
        self.calls[call][1] += piece

    async def drain(self):
        pass

    def when_wanted(self, write):
        write()

    def messages(self):
        """The reply as history, with a result for each call."""
        calls = tuple(
            ToolCall(f"call_{id(self):016x}{at:08x}", name, _sendable(arguments), self.ids[at])
            for at, (name, arguments) in enumerate(self.calls)
        )
        results = [ToolResult(call.id, "done") for call in calls]
        return [AssistantMessage(self.said, calls, self.completion.state), *results]


def _sendable(arguments):
    with suppress(ValueError):
        msgspec.json.decode(arguments, type=dict)
        return arguments
    return "{}"


async def ask(model, *messages, reply=None, **fields):
    reply = reply or Collected()
    request = ModelRequest(messages=messages or [HELLO], **fields)
    reply.completion = await model.stream(request, reply)
    return reply


async def failure_of(call):
    with pytest.raises(ModelError) as raised:
        await call
    return raised.value


async def read(provider_type, *events, **options):
    """What an adapter makes of these events."""
    async with provider_type(Raw(sse(*events)), **options) as provider:
        return await ask(provider.model())


def split_at_random(data, rng, cuts):
    places = sorted(rng.sample(range(1, len(data)), min(cuts, len(data) - 1)))
    return [data[start:end] for start, end in pairwise([0, *places, len(data)])]
