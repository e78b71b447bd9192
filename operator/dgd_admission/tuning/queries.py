"""The PromQL behind an observation.

No series of Dynamo's names a graph, and the legacy gate's series have no labels at all. So queries
select by `namespace` and `pod`, which any PodMonitor adds. That also leaves out deleted pods.
"""

import json
import re
from collections.abc import Iterable

_FRONTEND = "dynamo_frontend_"
_GATE = "dynamo_backend_admission_"

FRONTEND_HEARTBEATS = (f"{_FRONTEND}disconnected_clients", f"{_FRONTEND}model_ready")
WORKER_HEARTBEATS = ("dynamo_component_inflight_requests",)
"""Series that exist before the first request, unlike most. Any one of them shows a scrape."""

SHED = 'error_type=~"overload|unavailable"'
"""Matches the refusals among the frontend's `requests_total`."""


def pods_selector(namespace: str, pods: Iterable[str]) -> str:
    """Returns label matchers for exactly these pods. A common prefix keeps the URL short."""
    names = sorted(pods)
    prefix = names[0]
    while not names[-1].startswith(prefix):
        prefix = prefix[:-1]
    endings = "|".join(re.escape(name.removeprefix(prefix)) for name in names)
    return f"namespace={json.dumps(namespace)},pod=~{json.dumps(f'{re.escape(prefix)}({endings})')}"


def per_pod(expression: str, *labels: str) -> str:
    """Sums by pod, without counting twice where two PodMonitors or Prometheus replicas scrape."""
    by = ",".join(("pod", *labels))
    return f"avg by ({by}) (sum by ({by},job,prometheus,prometheus_replica) ({expression}))"


def scrapes(heartbeats: Iterable[str], selector: str, seconds: int) -> str:
    """Returns the query for how often each pod was scraped."""
    return " or ".join(
        f"max by (pod) (count_over_time({metric}{{{selector}}}[{seconds}s]))"
        for metric in heartbeats
    )


def rejected(by_outcome: str, by_counter: str) -> str:
    """Returns the greater of the frontend's two counts of refusals, since each can miss some.

    `model_rejection_total` misses those of the router's queue, and a migrated request that finds
    no other worker. `SHED` goes by the HTTP code in older releases, and misses an unusual one.
    """
    return f"({by_outcome} > {by_counter} or {by_counter} or {by_outcome} or vector(0))"


def frontend(selector: str, seconds: int) -> dict[str, str]:
    """Returns the queries for the fields of `observation.WindowSample`."""

    def read(function: str, metric: str, matcher: str = "") -> str:
        return per_pod(f"{function}({_FRONTEND}{metric}{{{selector}{matcher}}}[{seconds}s])")

    def total(function: str, metric: str, matcher: str = "") -> str:
        return f"sum({read(function, metric, matcher)})"

    def mean(histogram: str) -> str:
        return f"{total('rate', f'{histogram}_sum')} / {total('rate', f'{histogram}_count')}"

    def gauge(metric: str, matcher: str = "") -> str:
        return read("avg_over_time", metric, matcher)

    # In each pair, the first is deprecated in favour of the second.
    open_requests = f"sum({gauge('inflight_requests')} or {gauge('active_requests')})"
    stages = gauge("stage_requests", ',stage=~"preprocess|route|dispatch"')
    before_first_token = f"sum({gauge('queued_requests')} or {stages})"
    return {
        "offered": total("rate", "requests_started_total"),
        "completed": total("rate", "requests_total", ',status="success"'),
        "rejected": rejected(
            total("rate", "requests_total", f",{SHED}"), total("rate", "model_rejection_total")
        ),
        "ttft": mean("time_to_first_token_seconds"),
        "itl": mean("inter_token_latency_seconds"),
        "input_tokens": mean("input_sequence_tokens"),
        "output_tokens": mean("output_sequence_tokens"),
        "streams": f"{open_requests} - {before_first_token}",
    }


def pool(selector: str, seconds: int) -> dict[str, str]:
    """Returns the queries for the fields of `observation.PoolSample`, for any gate or none."""

    def read(function: str, metric: str, matcher: str = "") -> str:
        return per_pod(f"{function}({metric}{{{selector}{matcher}}}[{seconds}s])")

    def component(function: str, metric: str) -> str:
        return read(function, f"dynamo_component_{metric}", ',dynamo_endpoint="generate"')

    def counted(function: str, at_gate: str, at_handler: str) -> str:
        """Reads the gate's series, or the handler's if the gate has no limit and so is off."""
        gate_is_on = f"{read('max_over_time', f'{_GATE}request_admit_total')} > 0"
        gate = f"{read(function, f'{_GATE}{at_gate}')} and {gate_is_on}"
        return f"({gate}) or {component(function, at_handler)}"

    # The legacy gate keeps one more request outside its queue, where it waits for a permit.
    legacy_queued = (
        f"{read('avg_over_time', 'dynamo_request_queue')}"
        f" + {read('rate', 'dynamo_work_handler_permit_wait_seconds_sum')}"
    )
    queued = read("avg_over_time", f"{_GATE}request_queue_count")
    duration = component("rate", "request_duration_seconds_sum")
    by_pod = {
        "running": counted("avg_over_time", "engine_request_count", "inflight_requests"),
        "running_variance": counted(
            "stdvar_over_time", "engine_request_count", "inflight_requests"
        ),
        "queued": f"{queued} or {legacy_queued}",
        "admitted": counted("rate", "request_admit_total", "requests_total"),
        # Only the per-rank gate counts its queue in a request's duration.
        "in_pod": f"({duration} and {queued}) or {duration} + {legacy_queued}",
    }
    kv_usage = (
        f"avg(avg_over_time(vllm:kv_cache_usage_perc{{{selector}}}[{seconds}s])) or vector(0)"
    )
    return {**{field: f"avg({query})" for field, query in by_pod.items()}, "kv_usage": kv_usage}


def ttft_buckets(selector: str, seconds: int) -> str:
    metric = f"{_FRONTEND}time_to_first_token_seconds_bucket"
    return per_pod(f"rate({metric}{{{selector}}}[{seconds}s])", "le")


def latest_itl(part: str, selector: str, seconds: int) -> str:
    """Returns the query for the `sum` or `count` of inter-token latency over the last scrape."""
    metric = f"{_FRONTEND}inter_token_latency_seconds_{part}"
    return f"sum({per_pod(f'irate({metric}{{{selector}}}[{seconds}s])')})"
