"""The figures that a comparison reports, and how each is shown."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    label: str
    unit: Literal["req/s", "tokens/s", "ms", "%"]
    estimate: bool = False
    """Whether the figure comes from Prometheus' samples, and is not counted at the client."""

    def scaled(self, value: float) -> float:
        """Converts seconds, or a share from 0 to 1, to the unit that is shown."""
        return value * {"ms": 1000, "%": 100}.get(self.unit, 1)

    def show(self, value: float | None) -> str:
        if value is None:
            return "unknown"
        number = self.scaled(value)
        return f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2}f}"


METRICS = {
    "goodput": Metric("Goodput", "req/s"),
    "withinObjective": Metric("Within the objective", "%"),
    "requestsPerSecond": Metric("Answered", "req/s"),
    "outputTokensPerSecond": Metric("Output", "tokens/s"),
    "rejected": Metric("Rejected", "%"),
    "failed": Metric("Failed", "%"),
    "ttftP50": Metric("Time to first token, p50", "ms"),
    "ttftP95": Metric("Time to first token, p95", "ms"),
    "itlP50": Metric("Inter-token latency, p50", "ms"),
    "itlP95": Metric("Inter-token latency, p95", "ms"),
    "queueDelay": Metric("Queue delay", "ms", estimate=True),
    "kvUse": Metric("KV cache use", "%", estimate=True),
    "gpuUse": Metric("GPU use", "%", estimate=True),
    "prefixCacheHits": Metric("Prefix cache hits", "%"),
    "sendLagP95": Metric("Client's send lag, p95", "ms"),
}


def title(key: str) -> str:
    """Returns a figure's heading. The key of a pool's figure is like `kvUse/decode`."""
    name, _, pool = key.partition("/")
    metric = METRICS[name]
    label = f"{metric.label}, {pool}" if pool else metric.label
    return f"{label} ({metric.unit}{', estimate' if metric.estimate else ''})"


def metric_of(key: str) -> Metric:
    return METRICS[key.partition("/")[0]]
