"""Sets up OpenTelemetry's SDK from the standard `OTEL_*` variables."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from turnwire.agents.tools.threads import in_spare_thread
from turnwire.errors import SetupError
from turnwire.telemetry.switches import setting

logger = logging.getLogger(__name__)

_FLUSH_SECONDS = 3


@asynccontextmanager
async def provider_from_environment() -> AsyncIterator[trace.TracerProvider]:
    """It becomes the global one, so that the spans of tools and libraries go the same way."""
    if not isinstance(installed := trace.get_tracer_provider(), trace.ProxyTracerProvider):
        # The app, or `opentelemetry-instrument`, has read the variables already.
        yield installed
        return
    named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    try:
        resource = Resource.create({} if named else {SERVICE_NAME: "turnwire"})
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in (setting("OTEL_TRACES_EXPORTER") or "otlp").split(","):
            provider.add_span_processor(BatchSpanProcessor(_exporter(name.strip())))
    except ValueError as error:
        raise SetupError(f"an OTEL_* variable is wrong: {error}") from None
    trace.set_tracer_provider(provider)
    try:
        yield provider
    finally:
        try:
            await asyncio.wait_for(in_spare_thread(provider.force_flush), _FLUSH_SECONDS)
        except TimeoutError:
            logger.warning("the collector did not take the last spans in time")


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        return ConsoleSpanExporter()
    if name != "otlp":
        raise SetupError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, not {name!r}")
    protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol in ("", "http/protobuf"):
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    raise SetupError(f"the OTLP protocol must be http/protobuf or grpc, not {protocol!r}")
