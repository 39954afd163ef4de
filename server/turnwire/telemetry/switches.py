"""Reads the standard variables that turn tracing on, without loading OpenTelemetry."""

import os


def setting(*names: str) -> str:
    """The first of the variables that is set."""
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")


def tracing_is_asked_for() -> bool:
    exporter = setting("OTEL_TRACES_EXPORTER")
    endpoint = setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    off = setting("OTEL_SDK_DISABLED") == "true" or exporter == "none"
    return bool(exporter or endpoint) and not off


def content_is_asked_for() -> bool:
    capture = setting("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    return capture in ("true", "span_only", "span_and_event")
