"""Whole turns: a gRPC client, the server, an adapter and a strict provider."""

import asyncio
import json
import random
import time
from base64 import b64encode
from contextlib import AsyncExitStack

import pytest
from pydantic import BaseModel

from tests.models.support import each_format, each_preset, provider_for
from tests.support.process import ServerProcess
from tests.support.providers import KEY, AnthropicProvider, ChatProvider, Drop, Http, Raw, sse
from tests.support.providers.chat import chunk
from tests.support.turns import connect, refused, served
from turnwire import Agent, Limits, v1
from turnwire.events import kinds
from turnwire.models.presets import PRESETS
from turnwire.testing import Call, Fail, Say, Stop, Think, Usage, Wait

ONE_AND_TWO = Call("add", {"a": 1, "b": 2})


class Adder:
    def __init__(self):
        self.runs = []

    def add(self, a: int, b: int) -> int:
        """Adds two numbers."""
        self.runs.append((a, b))
        return a + b

    def agent(self, provider, **options):
        return Agent(provider.model(), tools=[self.add], retry_delay=0, **options)


@pytest.fixture
def adder():
    return Adder()


def as_sent(value):
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


@each_preset
async def test_every_provider_gives_the_same_events(preset, adder):
    usage = Usage(input_tokens=100, cached_input_tokens=60, output_tokens=30, reasoning_tokens=20)
    first = [Think("Two ", "sums."), Say("On ", "it."), ONE_AND_TWO, Call("add", {"a": 3, "b": 4})]
    async with (
        provider_for(preset, [*first, usage], "3 and 7.") as provider,
        served(adder.agent(provider, thinking="low")) as caller,
    ):
        events = await caller.chat(secrets=[KEY])
        turn = await caller.turn(**events.ids)
    assert (events.reason, turn.thinking) == ("COMPLETED", "Two sums.")
    assert turn.text == "On it.\n\n3 and 7."
    assert [call.result_summary for call in turn.tool_calls] == ["3", "7"]
    assert events.model_calls[0] == v1.ModelCall(
        model=provider.spec,
        finish_reason=v1.FINISH_REASON_TOOL_CALLS,
        usage=v1.Usage(
            input_tokens=100, cached_input_tokens=60, output_tokens=30, reasoning_tokens=20
        ),
    )


@each_format
@pytest.mark.parametrize("cut", ['{"a": 1, "b', ""])
async def test_calls_cut_by_the_token_limit_never_run(provider_type, cut, adder):
    async with (
        provider_type([ONE_AND_TWO, Call("add", cut), Stop("length")], "ok") as provider,
        served(adder.agent(provider)) as caller,
    ):
        assert (await caller.chat(session_id="s")).reason == "TRUNCATED"
        assert (await caller.chat(session_id="s")).text == "ok"
    assert adder.runs == []


async def test_any_interleaving_of_three_calls_gives_three_calls(adder):
    def interleaved(seed):
        rng = random.Random(seed)
        queues = []
        for n in range(3):
            # Either the index or the id tells the calls apart.
            mark = {"index": n} if seed % 2 else {"index": 0, "id": f"id{n}"}
            functions = [{"name": "add"}, *({"arguments": c} for c in f'{{"a":{n},"b":{seed}}}')]
            queues.append([chunk(tool_calls=[{**mark, "function": f}]) for f in functions])
        order = [n for n, queue in enumerate(queues) for _ in queue]
        rng.shuffle(order)
        return Raw(*(sse(queues[n].pop(0)) for n in order), sse(chunk("tool_calls")))

    replies = [reply for seed in range(10) for reply in (interleaved(seed), "ok")]
    async with ChatProvider(*replies) as provider, served(adder.agent(provider)) as caller:
        for _ in range(10):
            await caller.chat()
    assert sorted(adder.runs) == [(n, seed) for n in range(3) for seed in range(10)]


async def test_calls_with_no_index_run_after_stop_and_a_reused_id_stays_unique(adder):
    call = {"id": "0", "function": {"name": "add", "arguments": '{"a":1,"b":2}'}}
    reply = Raw(sse(chunk("stop", tool_calls=[call]), "[DONE]"))
    async with (
        ChatProvider(reply, "3", reply, "3", preset="gemini") as provider,
        served(adder.agent(provider)) as caller,
    ):
        turns = [await caller.chat(session_id="s") for _ in range(2)]
        await caller.replay("s")
    assert adder.runs == [(1, 2), (1, 2)]
    assert turns[0].tool_ends[0].id != turns[1].tool_ends[0].id


RESTART_APP = """
from turnwire import Agent

def add(a: int, b: int) -> int:
    return a + b

agent = {{spec.partition(":")[0]: Agent(spec, tools=[add]) for spec in {specs}}}
"""


async def test_reasoning_state_goes_back_unchanged_after_a_restart(tmp_path):
    replies = [Think("Add \u2028 “them”", " 😀\n"), ONE_AND_TWO], [Think("Say it."), "3"], "again"
    async with AsyncExitStack() as stack:
        providers = [
            await stack.enter_async_context(provider_for(preset, *replies))
            for preset in ("anthropic", "openai", "openrouter", "deepseek", "gemini")
        ]
        app = RESTART_APP.format(specs=[provider.spec for provider in providers])
        (tmp_path / "app.py").write_text(app)
        env = {name: value for provider in providers for name, value in provider.env.items()}
        for _ in range(2):
            with ServerProcess(tmp_path, "app.py", env=env) as server:
                async with connect(server.address) as caller:
                    for provider in providers:
                        events = await caller.chat(
                            agent=provider.preset, session_id=provider.preset
                        )
                        assert events.reason == "COMPLETED"
    for provider in providers:
        _, same_turn, after_restart = map(as_sent, provider.requests)
        assert as_sent(provider.issued[0]) in same_turn
        assert all(as_sent(state) in after_restart for state in provider.issued)


@each_format
async def test_an_emoji_cut_between_its_escapes_comes_out_whole(provider_type, adder):
    cut = ("a\ud83d", "\ude00b")
    async with (
        provider_type([Think(*cut), Say(*cut, "\ud83d", " c")], "ok") as provider,
        served(adder.agent(provider)) as caller,
    ):
        events = await caller.chat(session_id="s")
        turn = await caller.turn(**events.ids)
        assert (await caller.chat(session_id="s")).text == "ok"
    assert (events.reason, turn.thinking, turn.text) == ("COMPLETED", "a😀b", "a😀b\ufffd c")


async def test_a_session_goes_through_every_provider_and_back(adder):
    def replies(preset):
        return [[Think(f"private to {preset}."), ONE_AND_TWO], f"said by {preset}."] * 2

    async with AsyncExitStack() as stack:
        providers = {
            preset: await stack.enter_async_context(provider_for(preset, *replies(preset)))
            for preset in PRESETS
        }
        agents = {preset: adder.agent(provider) for preset, provider in providers.items()}
        caller = await stack.enter_async_context(served(agents))
        for preset in [*PRESETS, *PRESETS]:
            assert (await caller.chat(session_id="s", agent=preset)).reason == "COMPLETED"
    for preset, provider in providers.items():
        sent = as_sent(provider.requests[-1])
        assert all(f"said by {other}." in sent for other in PRESETS)
        assert sent.count("private to") == sent.count(f"private to {preset}.")
        assert all(as_sent(state) in sent for state in provider.issued)


@each_format
@pytest.mark.parametrize("fault", [Drop(), Fail("overload")], ids=["dropped", "error event"])
async def test_a_broken_stream_is_discarded_and_made_again(provider_type, fault, adder):
    replies = ONE_AND_TWO, ["It is 4", Think("no"), fault], Http(529), "It is 3."
    async with provider_type(*replies) as provider, served(adder.agent(provider)) as caller:
        events = await caller.chat()
        turn = await caller.turn(**events.ids)
    assert (events.reason, turn.text, turn.thinking) == ("COMPLETED", "It is 3.", "")
    assert [call.discarded for call in events.model_calls] == [False, True, False]
    assert adder.runs == [(1, 2)]
    assert provider.requests[1] == provider.requests[2] == provider.requests[3]


async def test_a_retry_waits_as_long_as_it_is_asked_to(adder):
    def respond(_):
        times.append(time.monotonic())
        return "ok" if times[1:] else Fail("rate", retry_after=0.3)

    times = []
    async with ChatProvider(respond=respond) as provider, served(adder.agent(provider)) as caller:
        assert (await caller.chat()).text == "ok"
    assert times[1] - times[0] >= 0.29


@each_format
async def test_only_what_waiting_can_cure_is_retried_and_not_for_ever(provider_type, adder):
    attempts = {"key": 1, "quota": 1, "bad_request": 1, "rate": 3, "overload": 3}
    replies = [Fail(reason, f"About {KEY}.") for reason, n in attempts.items() for _ in range(n)]
    async with provider_type(*replies) as provider, served(adder.agent(provider)) as caller:
        for reason, count in attempts.items():
            provider.requests.clear()
            error = (await caller.chat(secrets=[KEY])).outcome.error
            assert v1.TurnErrorReason.Name(error.reason) == f"TURN_ERROR_REASON_{reason.upper()}"
            assert (len(provider.requests), error.retryable) == (count, count > 1)


@each_format
async def test_a_fallback_takes_over_inside_a_tool_loop(provider_type, adder):
    async with (
        provider_type([Think("private"), ONE_AND_TWO], *[Fail("overload")] * 3) as first,
        AnthropicProvider("It is 3.", model_name="claude-haiku-4-5") as second,
        served(adder.agent(first, fallback_models=[second.model()], thinking="low")) as caller,
    ):
        events = await caller.chat()
    assert (events.text, events.model_calls[-1].model) == ("It is 3.", second.spec)
    assert adder.runs == [(1, 2)]
    assert "private" not in as_sent(second.requests)


@each_preset
async def test_a_cancel_hangs_up_and_the_session_goes_on(preset, adder):
    replies = ONE_AND_TWO, [Think("unsigned"), Wait()], "ok"
    async with provider_for(preset, *replies) as provider, served(adder.agent(provider)) as caller:
        stream = caller.start(session_id="s")
        await stream.until(kinds.THINKING_DELTA)
        await caller.cancel(session_id="s")
        await asyncio.wait_for(provider.hung_up.wait(), 1.5)
        assert (await caller.finish(stream)).reason == "CANCELLED"
        assert (await caller.chat(session_id="s")).text == "ok"
    assert "unsigned" not in as_sent(provider.requests[-1])


@each_format
async def test_a_long_session_and_a_long_turn_are_summarised(provider_type):
    def fetch(page: int) -> str:
        return f"page {page} " * 100

    def respond(body):
        if "tools" not in body:
            return "THE SUMMARY"
        page = next(pages)
        return [Think("hm"), Call("fetch", {"page": page}) if page % 8 else "Read."]

    pages = iter(range(1, 25))
    async with (
        provider_type(respond=respond, window=6000) as provider,
        served(Agent(provider.model(), tools=[fetch], thinking="low")) as caller,
    ):
        for _ in range(3):
            events = await caller.chat("Read on.", session_id="s")
            assert (events.reason, events.text) == ("COMPLETED", "Read.")
        assert len((await caller.replay("s")).tool_ends) == 21
    assert "THE SUMMARY" in as_sent(provider.requests[-1])


ATTACHMENTS = [
    v1.Attachment(media_type="image/png", data=b"\x89PNG\r\n\x1a\n image"),
    v1.Attachment(media_type="application/pdf", name="a.pdf", data=b"%PDF-1.7 document"),
]


@each_format
async def test_attachments_reach_the_model_and_a_url_is_not_fetched(provider_type, adder):
    async with (
        ChatProvider() as website,
        provider_type("ok", "ok") as provider,
        served(adder.agent(provider)) as caller,
    ):
        linked = v1.Attachment(media_type="image/png", url=f"{website.url}/a.png")
        await caller.chat("", session_id="s", attachments=[*ATTACHMENTS, linked])
        await caller.chat(session_id="s")
    for sent in map(as_sent, provider.requests):
        assert all(b64encode(file.data).decode() in sent for file in ATTACHMENTS)
        assert linked.url in sent
    assert not website.connections


async def test_what_a_provider_cannot_read_is_refused_by_name(adder):
    async with (
        ChatProvider("ok", "ok") as able,
        ChatProvider(preset="groq") as unable,
        served({"able": adder.agent(able), "unable": adder.agent(unable)}) as caller,
    ):
        refusal = await refused(caller.chat(agent="unable", attachments=ATTACHMENTS))
        await caller.chat(agent="able", session_id="s", attachments=ATTACHMENTS)
        later = await caller.chat(agent="unable", session_id="s")
        assert (await caller.chat(agent="able", session_id="s")).text == "ok"
    assert (refusal.reason, refusal.metadata["field"]) == ("UNSUPPORTED_BY_MODEL", "attachments")
    assert "takes no PDFs" in refusal.message
    assert "takes no PDFs, and the session holds one" in later.outcome.error.message


class Sum(BaseModel):
    total: int


@each_preset
async def test_structured_output_is_validated_and_asked_for_again(preset, adder):
    replies = ONE_AND_TWO, [Think("hm"), '{"total": "three"}'], '{"total": 3}', '{"total":4}'
    async with (
        provider_for(preset, *replies) as provider,
        served(adder.agent(provider, output_type=Sum)) as caller,
    ):
        by_type = await caller.chat()
        by_schema = await caller.chat(output_schema_json=json.dumps(Sum.model_json_schema()))
    if isinstance(provider, ChatProvider):
        asked = [body.keys() & {"tools", "response_format"} for body in provider.requests]
        assert asked == [{"tools"}, {"tools"}, {"response_format"}, {"tools"}]
    assert by_type.outcome.output_json == '{"total":3}'
    assert by_schema.outcome.output_json == '{"total":4}'


async def test_a_reply_that_creeps_up_to_the_output_limit_ends_there():
    words = [step for _ in range(60) for step in ("word " * 10, Wait(0.008))]
    async with (
        ChatProvider(words) as provider,
        served(Agent(provider.model()), limits=Limits(max_output_bytes=1000)) as caller,
    ):
        events = await caller.chat("A long message does not count. " * 30)
    assert events.outcome.error.reason == v1.TURN_ERROR_REASON_OUTPUT_LIMIT
    assert 500 < len(events.text) < 3000
