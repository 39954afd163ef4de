"""A span for each turn, model call and tool call, by OpenTelemetry's GenAI conventions."""

import time
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from turnwire import v1
from turnwire.agents.run import Run
from turnwire.agents.stream import Stream
from turnwire.agents.tools.execution import Execution
from turnwire.telemetry.content import Content
from turnwire.telemetry.names import FINISHES, TURN_ENDS, TURN_ERRORS
from turnwire.telemetry.switches import content_is_asked_for

_PROPAGATOR = TraceContextTextMapPropagator()
_NOTHING = context.Context()
_PROVIDERS = {
    "openai-chat": "openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_input_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}
_FAILED_TURNS = (
    v1.TURN_END_REASON_ERROR,
    v1.TURN_END_REASON_TIMED_OUT,
    v1.TURN_END_REASON_INTERRUPTED,
)


class Traces:
    def __init__(self, provider: trace.TracerProvider) -> None:
        self._tracer = provider.get_tracer("turnwire")
        self._with_content = content_is_asked_for()

    def turn_began(self, run: Run) -> "TurnSpans":
        return TurnSpans(self._tracer, run, self._with_content)


class TurnSpans:
    def __init__(self, tracer: trace.Tracer, run: Run, with_content: bool) -> None:
        caller, session_id = run.context.caller, run.secrets.redact(run.context.session_id)
        self._tracer = tracer
        # Langfuse groups by these, and wants them on every span.
        self._shared = {"session.id": session_id, "user.id": caller.owner}
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": run.agent_name,
            "gen_ai.conversation.id": session_id,
            "turnwire.turn.id": run.context.turn_id,
        }
        for key, value in run.labels.items():
            attributes[f"langfuse.trace.metadata.{run.secrets.redact(key)}"] = run.secrets.redact(
                value
            )
        if end_user := attributes.get("langfuse.trace.metadata.user"):
            self._shared["langfuse.user.id"] = end_user
        parent = _PROPAGATOR.extract(caller.trace_context, _NOTHING)
        turn = tracer.start_span(
            f"invoke_agent {run.agent_name}", parent, attributes=self._shared | attributes
        )
        # By call id. Those that have ended stay, as parents for what ends after them.
        self._spans = {"": turn}
        self._content = Content(run) if with_content and turn.is_recording() else None

    def enter(self, call_id: str) -> None:
        # The context is the task's own, and ends with it.
        context.attach(self._inside(call_id))

    def stream_ended(self, stream: Stream, call: v1.ModelCall | None) -> None:
        attributes: dict[str, Any] = self._content.of_stream(stream, call) if self._content else {}
        if call is None:
            return
        provider, _, model = call.model.partition(":")
        attributes |= self._shared
        attributes |= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model or provider,
            "gen_ai.request.stream": True,
            "gen_ai.response.finish_reasons": (FINISHES[call.finish_reason],),
        }
        if stream.first_block is not None:
            attributes["gen_ai.response.time_to_first_chunk"] = stream.first_block - stream.began
        for field, count in call.usage.ListFields():
            attributes[_USAGE[field.name]] = count
        # Made at its end, when all is known: a fallback can change even the model.
        span = self._tracer.start_span(
            f"chat {model or provider}",
            self._inside(stream.parent_id),
            SpanKind.CLIENT,
            attributes,
            start_time=time.time_ns() - int((time.monotonic() - stream.began) * 1e9),
        )
        _end(span, TURN_ERRORS[call.error.reason] if call.HasField("error") else None)

    def tool_began(self, execution: Execution) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": execution.name,
            "gen_ai.tool.call.id": execution.call.id,
            "gen_ai.tool.type": "function",
        }
        self._spans[execution.call.id] = self._tracer.start_span(
            f"execute_tool {execution.name}",
            self._inside(execution.scope.parent_id),
            attributes=self._shared | attributes,
        )

    def tool_ended(self, execution: Execution) -> None:
        span = self._spans[execution.call.id]
        if self._content:
            span.set_attributes(self._content.of_tool(execution))
        _end(span, None if execution.outcome in ("done", "paused") else execution.outcome)

    def turn_ended(self, outcome: v1.Outcome) -> None:
        # Usage stays on the model calls: on both, it would be counted twice.
        span, error = self._spans[""], None
        span.set_attribute("turnwire.turn.outcome", TURN_ENDS[outcome.reason])
        if self._content:
            span.set_attributes(self._content.of_turn(outcome))
        if outcome.reason in _FAILED_TURNS:
            known = outcome.HasField("error")
            error = TURN_ERRORS[outcome.error.reason] if known else TURN_ENDS[outcome.reason]
        _end(span, error)

    def _inside(self, call_id: str) -> context.Context:
        return trace.set_span_in_context(self._spans.get(call_id, self._spans[""]), _NOTHING)


def _end(span: Span, error_type: str | None) -> None:
    """An error's text is left out, because it can quote a message."""
    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)
    span.end()
