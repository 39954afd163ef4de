"""Spans when things go wrong, and the text that they may hold."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.auth.support import obedient, running, with_headers
from tests.scrubbing.samples import KEYS
from tests.support.turns import connect, refused
from turnwire import Agent, Limits, SubAgent, tool, v1
from turnwire.events import kinds
from turnwire.testing import Call, Fail, ScriptedModel, Stop, Wait

KEY = KEYS["github"]


@asynccontextmanager
async def traced(agent, **options):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    async with (
        running(agent, tracer_provider=provider, **options) as server,
        connect(server.address) as caller,
    ):
        caller.server = server
        yield caller, exporter.get_finished_spans


def errors(spans):
    assert all(span.status.is_ok != ("error.type" in span.attributes) for span in spans)
    return [(span.name, span.attributes.get("error.type")) for span in spans]


async def test_failures_are_marked_by_kind_and_not_quoted():
    @tool(timeout=0.01)
    async def slow():
        """Wait."""
        await asyncio.Event().wait()

    async def broken():
        """Fail."""
        raise ValueError("private")

    first = ScriptedModel(["private", Fail("quota", "private")], name="first")
    second = ScriptedModel(
        Call("broken"), Call("slow"), Fail("bad_request", "private"), name="second"
    )
    async with traced(Agent(model=first, fallback_models=[second], tools=[slow, broken])) as (
        caller,
        spans,
    ):
        await caller.chat()

    assert errors(spans()) == [
        ("chat first", "quota"),
        ("chat second", None),
        ("execute_tool broken", "error"),
        ("chat second", None),
        ("execute_tool slow", "timeout"),
        ("chat second", "bad_request"),
        ("invoke_agent agent", "bad_request"),
    ]
    assert "private" not in "".join(span.to_json() for span in spans())


async def test_a_cancel_ends_every_span_inside_out():
    inner = Agent(model=ScriptedModel(["Hm", Wait()], name="inner"))
    clerk = SubAgent(inner, name="clerk", description="Waits.")
    outer = ScriptedModel(Call("clerk", {"task": "wait"}), name="outer")
    async with traced(Agent(model=outer, tools=[clerk])) as (caller, spans):
        turn = caller.start()
        await caller.cancel(**(await turn.until(kinds.TEXT_DELTA)).ids)
        await caller.finish(turn)

    assert errors(spans()) == [
        ("chat outer", None),
        ("chat inner", None),
        ("execute_tool clerk", "cancelled"),
        ("invoke_agent agent", None),
    ]
    assert spans()[-1].attributes["turnwire.turn.outcome"] == "cancelled"


async def test_a_turn_that_is_left_to_the_next_server_ends_its_spans():
    async with traced(obedient(), limits=Limits(shutdown_grace=0)) as (caller, spans):
        turn = caller.start("wait")
        await turn.until(kinds.USER_MESSAGE)
        await caller.server.__aexit__()

        assert (await refused(turn.to_end())).code == "UNAVAILABLE"
    assert errors(spans()) == [("chat scripted", None), ("invoke_agent agent", None)]
    assert spans()[-1].attributes["turnwire.turn.outcome"] == "handed_over"


async def test_a_queued_turn_joins_its_own_callers_trace():
    traces = ["1" * 32, "2" * 32, "not hex"]
    async with traced(obedient()) as (plain, spans):
        turns = []
        for message, trace in zip(["wait", "hi", "hi"], traces, strict=True):
            caller = with_headers(plain.channel, ("traceparent", f"00-{trace}-{'3' * 16}-01"))
            turns.append(caller.start(message, session_id="s", on_busy=v1.ON_BUSY_QUEUE))
            await turns[-1].call.initial_metadata()
        await plain.cancel(session_id="s")
        for turn in turns:
            await turn.finish()

    parents = [span.parent for span in spans() if span.name == "invoke_agent agent"]
    assert [parent and f"{parent.trace_id:x}" for parent in parents] == [*traces[:2], None]


@pytest.fixture
def with_content(monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")


async def test_text_that_is_asked_for_is_scrubbed_as_events_are(with_content):
    @tool(summary_fields=["login"])
    async def account(hint: str):
        """Look up an account."""
        return {"login": f"ann {KEY}", "address": "private"}

    model = ScriptedModel(
        Call("account", {"hint": "ann"}),
        Call("account", {"hint": KEY}),
        [f"It is {KEY}, again {KEY[:-2]}", Stop("length")],
    )
    async with traced(Agent(model=model, tools=[account])) as (caller, spans):
        events = await caller.chat("Which key?", secrets=[KEY])

    *_, call, _, turn = spans()
    assert call.attributes["gen_ai.tool.call.arguments"] == '{"hint": "[REDACTED]"}'
    assert call.attributes["gen_ai.tool.call.result"] == events.tool_ends[1].result_summary
    assert '"content":"Which key?"' in turn.attributes["gen_ai.input.messages"]
    assert f'"content":"{events.text}"' in turn.attributes["gen_ai.output.messages"]
    everything = "".join(span.to_json() for span in spans())
    assert KEY[:20] not in everything
    assert "private" not in everything


async def test_a_key_that_was_pasted_as_a_session_id_is_on_no_span():
    class Keyed(ScriptedModel):
        keys = (KEY,)

    async with traced(Agent(model=Keyed("ok"))) as (caller, spans):
        await caller.chat(session_id=KEY)
    assert [span.attributes["session.id"] for span in spans()] == ["[REDACTED]"] * 2


async def test_text_that_a_guardrail_blocks_is_on_no_span(with_content):
    agent = Agent(model=ScriptedModel("private"), output_guardrails=[lambda text, turn: "No."])
    async with traced(agent) as (caller, spans):
        assert (await caller.chat()).reason == "GUARDRAIL"

    assert len(spans()) == 2
    assert "private" not in "".join(span.to_json() for span in spans())
