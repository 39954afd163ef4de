"""Real providers' streams, through the real server, however their bytes are split."""

import json
import random
import re
from pathlib import Path

import pytest

from tests.models.support import split_at_random
from tests.support.providers import AnthropicProvider, ChatProvider, Raw, ResponsesProvider
from tests.support.turns import served
from turnwire import Agent, v1
from turnwire.events import kinds

RECORDINGS = Path(__file__).parents[3] / "shared" / "recordings"
FORMATS = {
    "openai-chat": ChatProvider,
    "anthropic": AnthropicProvider,
    "openai-responses": ResponsesProvider,
}
LENGTH_STOPS = ("length", "max_tokens", "max_output_tokens")

ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="../shared/recordings is absent"))
NAMES = [f"{path.parent.name}/{path.stem}" for path in sorted(RECORDINGS.glob("*/*.sse"))]


def splits_of(data, seed):
    rng = random.Random(seed)
    yield [data]
    yield split_at_random(data, rng, 5)
    yield split_at_random(data, rng, 150)
    # Inside every character of several bytes, and every CRLF.
    yield re.split(rb"(?<=[\r\xc0-\xff])", data)


def expected_prose(expected):
    """A leading `<think>` section is text in the expected values, and thinking in our events."""
    tagged = re.fullmatch(r"<think>\s*(.*?)(?:</think>\s*(.*))?", expected["text"], re.DOTALL)
    return (tagged[2] or "", tagged[1]) if tagged else (expected["text"], expected["thinking"])


def expected_reason(expected, data):
    if expected["error"]:
        return "ERROR"
    if expected["finish"] in LENGTH_STOPS:
        return "TRUNCATED"
    if expected["finish"] == "refusal" or re.search(rb'"refusal": ?"[^"]', data):
        return "REFUSED"
    return "MAX_ROUNDS" if expected["tool_calls"] else "COMPLETED"


def last_figure(name, data):
    return int([0, *re.findall(rb'"%s": ?(\d+)' % name.encode(), data)][-1])


def expected_tokens(name, expected, data):
    """The expected values are raw, and ours include cached and reasoning tokens."""
    used, written = expected["input_tokens"], expected["output_tokens"]
    if name.startswith("anthropic/"):
        used += last_figure("cache_read_input_tokens", data)
        used += last_figure("cache_creation_input_tokens", data)
    if name.startswith("openai-chat/xai"):
        written += last_figure("reasoning_tokens", data)
    return used, written


def parsed(arguments):
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return None


@pytest.mark.parametrize("name", NAMES or [ABSENT])
async def test_a_recording_gives_its_expected_events(name):
    data = (RECORDINGS / f"{name}.sse").read_bytes()
    expected = json.loads((RECORDINGS / f"{name}.expected.json").read_bytes())
    replies = [Raw(*pieces) for pieces in splits_of(data, name)]
    async with (
        FORMATS[name.partition("/")[0]](*replies) as provider,
        served(Agent(provider.model(), max_rounds=1, max_retries=0)) as caller,
    ):
        for _ in replies:
            events = await caller.chat()
            turn = await caller.turn(**events.ids)
            thinking = "".join(event.delta for event in events.of(kinds.THINKING_DELTA))
            assert (events.text, thinking) == expected_prose(expected)
            assert [(call.tool, parsed(call.arguments_json)) for call in turn.tool_calls] == [
                (call["name"], call["arguments"]) for call in expected["tool_calls"]
            ]
            assert events.reason == expected_reason(expected, data)
            assert events.outcome.error.reason != v1.TURN_ERROR_REASON_CONNECTION
            usage = events.outcome.usage
            assert (
                usage.input_tokens if usage.HasField("input_tokens") else None,
                usage.output_tokens if usage.HasField("output_tokens") else None,
            ) == expected_tokens(name, expected, data)
