"""Each adapter against a real peer: llama.cpp's server speaks all three formats."""

import json

import aiohttp
import pytest
import pytest_asyncio

from turnwire import Agent, tool, v1
from turnwire.client import Client
from turnwire.models import AnthropicModel, ChatCompletionsModel, ResponsesModel
from turnwire.models.local.process import LlamaProcess
from turnwire.testing import check_guarantees, serve

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.asyncio(loop_scope="module")]

ADAPTERS = pytest.mark.parametrize(
    ("adapter", "path"),
    [(ChatCompletionsModel, "/v1"), (AnthropicModel, ""), (ResponsesModel, "/v1")],
)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def llama():
    process = LlamaProcess(None, context_tokens=1024)
    await process.start()
    yield process
    await process.stop()


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


async def run_turn(model, message, **options):
    async with serve(Agent(model=model, **options)) as address, Client(address) as client:
        async with client.chat(message) as stream:
            events = [event async for event in stream]
        check_guarantees(events)
        return await client.get_turn(stream.session_id, stream.turn_id)


@ADAPTERS
async def test_a_tool_loop(llama, adapter, path):
    model = adapter("local", base_url=llama.url + path, api_key=llama.key)

    turn = await run_turn(model, "What is 17 * 23?", tools=[multiply])

    assert turn.outcome.reason == v1.TURN_END_REASON_COMPLETED, turn.outcome
    [call] = turn.tool_calls
    assert (call.tool, json.loads(call.arguments_json)) == ("multiply", {"a": 17, "b": 23})
    assert call.result_summary == "391"
    assert "391" in turn.text
    usage = turn.outcome.usage
    assert usage.input_tokens > usage.cached_input_tokens > 0
    assert usage.output_tokens > 0


@ADAPTERS
async def test_a_wrong_key_is_typed(llama, adapter, path):
    model = adapter("local", base_url=llama.url + path, api_key="not-the-right-key")

    turn = await run_turn(model, "Hi")

    assert turn.outcome.error.reason == v1.TURN_ERROR_REASON_KEY, turn.outcome


@ADAPTERS
async def test_a_prompt_past_the_window_is_typed(llama, adapter, path):
    model = adapter("local", base_url=llama.url + path, api_key=llama.key)

    turn = await run_turn(model, "word " * 2000)

    assert turn.outcome.error.reason == v1.TURN_ERROR_REASON_CONTEXT, turn.outcome


async def test_the_port_is_on_loopback_and_wants_the_key(llama):
    assert llama.url.startswith("http://127.0.0.1:")
    async with aiohttp.ClientSession(llama.url, headers={"Origin": "http://page.test"}) as http:
        for method, path in [
            ("POST", "/v1/chat/completions"),
            ("POST", "/completion"),
            ("GET", "/v1/models"),
            ("GET", "/props"),
            ("GET", "/slots"),
        ]:
            async with http.request(method, path, json={}) as response:
                assert response.status == 401
                assert not response.headers.get("Access-Control-Allow-Origin")
