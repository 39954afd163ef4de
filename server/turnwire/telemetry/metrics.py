"""Prometheus metrics. No label holds anything that a caller or a model chose."""

import time
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from turnwire import v1
from turnwire.agents.run import Run
from turnwire.agents.stream import Stream
from turnwire.agents.tools.execution import Execution
from turnwire.telemetry.names import FINISHES, REFUSALS, TURN_ENDS

MOST_VALUES = 200
OTHER = "(other)"

_QUICK = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_SLOW = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 1800)


class _Values(set[str]):
    """The values of one label. An agent's code can make up models and tools without end."""

    def label(self, value: str, *, trusted: bool = True) -> str:
        if trusted and len(self) < MOST_VALUES:
            self.add(value)
        return value if value in self else OTHER


class Metrics:
    def __init__(
        self, open_streams: Mapping[str, int], refusals: Mapping[v1.ErrorReason.ValueType, int]
    ) -> None:
        self._open_streams = open_streams
        self._refusals = refusals
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "turnwire", registry=registry)

        def seconds(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(
                name,
                meaning,
                labels,
                "turnwire",
                unit="seconds",
                registry=registry,
                buckets=buckets,
            )

        self.running = Gauge("turnwire_running_turns", "Turns that are running.", registry=registry)
        self.turns = counter("turns", "Turns that have ended.", "agent", "outcome")
        self.model_calls = counter("model_calls", "Model calls that have ended.", "model", "finish")
        self.tokens = counter("tokens", "Tokens, as providers counted them.", "model", "kind")
        self.turn_time = seconds("turn_duration", "From a turn's start to its end.", _SLOW, "agent")
        self.first_token = seconds(
            "time_to_first_token", "From a model call's start to its first output.", _SLOW, "model"
        )
        self.tool_time = seconds("tool_duration", "Tool calls.", _SLOW, "tool", "outcome")
        self.commit_time = seconds("commit_duration", "Commits to the store.", _QUICK)
        self.loop_lag = seconds("event_loop_lag", "How late a timer fires.", _QUICK)
        self.models = _Values()
        self.tools = _Values()

    def turn_began(self, run: Run) -> "TurnMeter":
        return TurnMeter(self, run.agent_name)

    def collect(self) -> Iterator[Metric]:
        streams = GaugeMetricFamily("turnwire_open_streams", "Open streams.", labels=["method"])
        for method, count in {"Chat": 0, "Watch": 0, **self._open_streams}.items():
            streams.add_metric([method], count)
        refusals = CounterMetricFamily("turnwire_refusals", "Refused calls.", labels=["reason"])
        for reason, count in self._refusals.items():
            refusals.add_metric([REFUSALS[reason]], count)
        yield from (streams, refusals)


class TurnMeter:
    def __init__(self, metrics: Metrics, agent: str) -> None:
        self._metrics = metrics
        self._agent = agent
        self._began = time.monotonic()
        metrics.running.inc()

    def enter(self, call_id: str) -> None:
        pass

    def stream_ended(self, stream: Stream, call: v1.ModelCall | None) -> None:
        if call is None:
            return
        metrics = self._metrics
        model = metrics.models.label(call.model)
        metrics.model_calls.labels(model, FINISHES[call.finish_reason]).inc()
        if stream.first_block is not None:
            metrics.first_token.labels(model).observe(stream.first_block - stream.began)
        for field, count in call.usage.ListFields():
            metrics.tokens.labels(model, field.name.removesuffix("_tokens")).inc(count)

    def tool_began(self, execution: Execution) -> None:
        pass

    def tool_ended(self, execution: Execution) -> None:
        # A model can ask for any name, and a client can bring any tool.
        exists = execution.started or execution.outcome == "done"
        ours = exists and execution.call.name not in execution.scope.client_tools
        tool = self._metrics.tools.label(execution.name, trusted=ours)
        seconds = time.monotonic() - execution.began
        self._metrics.tool_time.labels(tool, execution.outcome).observe(seconds)

    def turn_ended(self, outcome: v1.Outcome) -> None:
        metrics = self._metrics
        metrics.running.dec()
        metrics.turns.labels(self._agent, TURN_ENDS[outcome.reason]).inc()
        metrics.turn_time.labels(self._agent).observe(time.monotonic() - self._began)
