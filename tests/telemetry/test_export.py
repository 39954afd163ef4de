"""Spans as a collector gets them, from a server that only `OTEL_*` variables set up."""

import asyncio
from pathlib import Path

import grpc
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from tests.auth.support import KEYS, obedient, running, with_headers
from tests.support.process import ServerProcess
from tests.support.turns import connect
from turnwire import SetupError

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
APP = '''
from opentelemetry import trace
from turnwire import Agent, SubAgent
from turnwire.models.base import Usage
from turnwire.testing import Call, ScriptedModel

tracer = trace.get_tracer("shop")

def find(order: str):
    """Look up an order."""
    with tracer.start_as_current_span("query"):
        return "private result"

def instructions(turn):
    with tracer.start_as_current_span("prompt"):
        return "private instructions"

small = ScriptedModel(Call("find", {"order": "private order"}), "private note", name="xai:small")
clerk = SubAgent(Agent(model=small, tools=[find]), name="clerk", description="Finds orders.")
usage = Usage(input_tokens=12, output_tokens=5, cached_input_tokens=2)
delegate = [Call("clerk", {"task": "private task"}), usage]
large = ScriptedModel(delegate, "private answer", name="anthropic:large")
agent = Agent(model=large, tools=[clerk], instructions=instructions)
'''


def attributes(holder):
    return {item.key: item.value.ListFields()[0][1] for item in holder.attributes}


async def one_turn(folder, env, *headers):
    """The server is stopped, so what arrives was sent on its way out."""
    Path(folder, "app.py").write_text(APP)
    env |= {"TURNWIRE_API_KEYS": f"bob={KEYS['bob']}", "OTEL_BSP_SCHEDULE_DELAY": "60000"}
    with ServerProcess(folder, "app.py", env=env) as server:
        async with connect(server.address) as plain:
            bob = with_headers(plain.channel, ("authorization", f"Bearer {KEYS['bob']}"), *headers)
            events = await bob.chat("private question", session_id="s", labels={"user": "ann"})
        assert await asyncio.to_thread(server.terminate) == 0
    return events


async def test_spans_reach_an_otlp_receiver_with_the_right_parents(tmp_path):
    received = otlp.ExportTraceServiceRequest()

    async def collect(request):
        assert (request.path, request.headers["Authorization"]) == ("/v1/traces", "Basic cGs6c2s=")
        received.MergeFromString(await request.read())
        return web.Response(content_type="application/x-protobuf")

    async with RawTestServer(collect) as collector:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": str(collector.make_url("")),
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Basic%20cGs6c2s=",
        }
        headers = ("traceparent", f"00-{TRACE}-{PARENT}-01"), ("tracestate", "shop=1")
        events = await one_turn(tmp_path, env, *headers)

    [batch] = received.resource_spans
    spans = [span for scope in batch.scope_spans for span in scope.spans]
    spans.sort(key=lambda span: span.start_time_unix_nano)
    names = {span.span_id.hex(): span.name for span in spans} | {PARENT: "the caller's"}
    assert [(span.name, names[span.parent_span_id.hex()]) for span in spans] == [
        ("invoke_agent agent", "the caller's"),
        ("prompt", "invoke_agent agent"),
        ("chat large", "invoke_agent agent"),
        ("execute_tool clerk", "invoke_agent agent"),
        ("chat small", "execute_tool clerk"),
        ("execute_tool find", "execute_tool clerk"),
        ("query", "execute_tool find"),
        ("chat small", "execute_tool clerk"),
        ("chat large", "invoke_agent agent"),
    ]
    assert {(span.trace_id.hex(), span.trace_state) for span in spans} == {(TRACE, "shop=1")}
    assert attributes(batch.resource)["service.name"] == "turnwire"
    grouping = {"session.id": "s", "user.id": "bob", "langfuse.user.id": "ann"}
    assert all(attributes(span).items() >= grouping.items() for span in spans if " " in span.name)
    assert attributes(spans[0])["turnwire.turn.id"] == events[0].turn_id
    assert attributes(spans[2]).items() >= {
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.request.model", "large"),
        ("gen_ai.usage.input_tokens", 12),
        ("gen_ai.usage.output_tokens", 5),
        ("gen_ai.usage.cache_read.input_tokens", 2),
    }
    assert attributes(spans[5])["gen_ai.tool.call.id"] == events.tool_ends[0].id
    assert b"private" not in received.SerializeToString()


async def test_spans_go_over_grpc_if_asked(tmp_path):
    received = otlp.ExportTraceServiceRequest()

    class Collector(otlp_grpc.TraceServiceServicer):
        async def Export(self, request, context):
            received.MergeFrom(request)
            return otlp.ExportTraceServiceResponse()

    collector = grpc.aio.server()
    otlp_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_SERVICE_NAME": "shop",
    }
    await collector.start()
    try:
        await one_turn(tmp_path, env)
    finally:
        await collector.stop(None)

    [batch] = received.resource_spans
    assert attributes(batch.resource)["service.name"] == "shop"
    assert sum(len(scope.spans) for scope in batch.scope_spans) == 9


async def test_an_unknown_exporter_stops_the_start(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "zipkin")
    with pytest.raises(SetupError, match="must be otlp, console or none"):
        async with running(obedient()):
            pass
