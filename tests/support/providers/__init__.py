"""Model providers on loopback that refuse what the real ones refuse.

    async with ChatProvider([Think("hm"), Call("add", {"a": 1})], "It is 1.") as provider:
        agent = Agent(provider.model(), tools=[add])

Replies are written as for `ScriptedModel`. A request that breaks a rule gets a 400, and fails the
test when the block ends.
"""

from tests.support.providers.anthropic import AnthropicProvider
from tests.support.providers.chat import ChatProvider
from tests.support.providers.provider import KEY, Drop, Http, Raw, sse
from tests.support.providers.responses import ResponsesProvider

PROVIDERS = [ChatProvider, AnthropicProvider, ResponsesProvider]

__all__ = [
    "KEY",
    "PROVIDERS",
    "AnthropicProvider",
    "ChatProvider",
    "Drop",
    "Http",
    "Raw",
    "ResponsesProvider",
    "sse",
]
