"""The chart's Grafana dashboard. It relies on the labels that the chart's PodMonitor adds."""

import json
import math
from collections.abc import Iterator
from typing import NamedTuple

from dgd_admission.api.names import Json
from dgd_admission.tuning.queries import SHED, rejected

_GRAPH = 'namespace="$namespace",dgd="$dgd"'
_OURS = 'namespace="$namespace",graph="$dgd"'
_GENERATE = ',dynamo_endpoint="generate"'
_GATE = "dynamo_backend_admission_"
_POOL = "{{dgd_component}}"
_MODEL = "{{model}}"
_CLASS = "{{model}}: {{class}}"
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}


class Panel(NamedTuple):
    title: str
    description: str
    unit: str
    queries: dict[str, str]
    """By legend."""
    from_zero: bool = True


def _rate(metric: str, matcher: str = "") -> str:
    return f"rate({metric}{{{_GRAPH}{matcher}}}[$__rate_interval])"


def _frontend(metric: str, matcher: str = "") -> str:
    return f"sum({_rate(f'dynamo_frontend_{metric}', matcher)})"


def _latency(histogram: str) -> dict[str, str]:
    buckets = f"sum by (le, pod) ({_rate(f'dynamo_frontend_{histogram}_bucket')})"
    return {
        "mean": f"{_frontend(f'{histogram}_sum')} / {_frontend(f'{histogram}_count')}",
        # Frontends can have different buckets, so their histograms are not added up.
        "p95 of the slowest frontend (reads high)": f"max(histogram_quantile(0.95, {buckets}))",
    }


def _pools(*alternatives: str, over_pods: str = "sum") -> str:
    """Aggregates by pool the first alternative that a pod has, as the gates' metrics differ."""
    by_pod = " or ".join(f"sum by (dgd_component, pod) ({query})" for query in alternatives)
    return f"{over_pods} by (dgd_component) ({by_pod})"


def _gauge(metric: str, matcher: str = "") -> str:
    return f"avg_over_time({metric}{{{_GRAPH}{matcher}}}[$__rate_interval])"


def _where_on(query: str) -> str:
    """Keeps the pods whose gate is on. A gate with no limit is off, and its series stay zero."""
    admitted = f"max_over_time({_GATE}request_admit_total{{{_GRAPH}}}[$__rate_interval])"
    return f"{query} and on (pod) {admitted} > 0"


def _live(metric: str, by: str = "model") -> str:
    """Queries one of the operator's gauges, which only the leader exports."""
    return f"max by ({by}) (dgd_admission_live_{metric}{{{_OURS}}})"


def _by_class(metric: str) -> str:
    return _live(f"class_{metric}", "model, class")


def _of_each_class(query: str) -> str:
    """Sums a query of Dynamo's frontends by the class that the operator gives each component."""
    classes = _live("frontend_class", by="component, class")
    named = f'label_replace({classes}, "dgd_component", "$1", "component", "(.*)")'
    return f"sum by (class) ({query} * on (dgd_component) group_left (class) {named})"


def _by_size(counter: str, over_routers: str) -> str:
    """Sums by size bucket. With a prefill pool a request passes two routers, and one can refuse."""
    rate = _rate(f"dynamo_frontend_router_{counter}_total", ',policy_class=~"tokens-.*"')
    return f"{over_routers} by (policy_class) (sum by (policy_class, worker_type) ({rate}))"


def _counted(name: str, by: str, matcher: str = "") -> str:
    """Queries one of the operator's counters. Every replica has them; only the leader's grow."""
    rate = f"rate(dgd_admission_live_{name}_requests_total{{{_OURS}{matcher}}}[$__rate_interval])"
    return f"sum by ({by}) ({rate})"


def _on_time(legend: str, by: str, matcher: str = "") -> dict[str, str]:
    on_time, late = (_counted(name, by, matcher) for name in ("on_time", "late"))
    return {
        legend: f"{on_time} / ({on_time} + {late} > 0)",
        "percentile": f"{_live('objective_percentile', by='graph')} / 100",
    }


_IN_A_CLASS = ',class!=""'
_RUNNING = (
    _where_on(_gauge(f"{_GATE}engine_request_count")),
    _gauge("dynamo_component_inflight_requests", _GENERATE),
)
_QUEUED = (_gauge(f"{_GATE}request_queue_count"), _gauge("dynamo_request_queue"))
_ADMITTED = (
    _where_on(_rate(f"{_GATE}request_admit_total")),
    _rate("dynamo_component_requests_total", _GENERATE),
)

PANELS = (
    Panel(
        "Requests",
        "Requests as clients see them. Rejections are counted at the frontend, whatever their HTTP "
        "code.",
        "reqps",
        {
            "offered": _frontend("requests_started_total"),
            "completed": _frontend("requests_total", ',status="success"'),
            "rejected": rejected(
                _frontend("requests_total", f",{SHED}"), _frontend("model_rejection_total")
            ),
        },
    ),
    Panel(
        "Rejections by gate",
        "Shows which pool's limit is reached. It is not the number of lost requests, because the "
        "frontend also refuses and retries requests.",
        "reqps",
        {_POOL: _pools(_rate(f"{_GATE}rejection_total"), _rate("dynamo_rejection_request_total"))},
    ),
    Panel(
        "Time to first token",
        "A lower queue limit reduces this latency. Wide histogram buckets overstate the p95.",
        "s",
        _latency("time_to_first_token_seconds"),
    ),
    Panel(
        "Inter-token latency",
        "A lower request limit reduces this latency.",
        "s",
        _latency("inter_token_latency_seconds"),
    ),
    Panel(
        "Running per pod",
        "At most the request limit times the pod's data-parallel ranks.",
        "short",
        {_POOL: _pools(*_RUNNING, over_pods="avg")},
    ),
    Panel(
        "Queued per pod",
        "At most the queue limit times the pod's data-parallel ranks.",
        "short",
        {_POOL: _pools(*_QUEUED, over_pods="avg")},
    ),
    Panel(
        "Wait at the gate",
        "Estimated as the queued requests divided by the admissions per second.",
        "s",
        {_POOL: f"{_pools(*_QUEUED)} / {_pools(*_ADMITTED)}"},
    ),
    Panel(
        "KV cache in use",
        "From vLLM and the mocker. Near 100%, a higher request limit only adds waiting.",
        "percentunit",
        {_POOL: f"avg by (dgd_component) ({_gauge('vllm:kv_cache_usage_perc')})"},
    ),
    Panel(
        "Live: share on time",
        "The estimated share of admitted requests, in all classes, that met the objective. It "
        "should stay at or above the policy's percentile.",
        "percentunit",
        _on_time(_MODEL, "model"),
        from_zero=False,
    ),
    Panel(
        "Live: refusals by cause",
        "The causes are `objective` (Live's thresholds), `size` (the router's size buckets), "
        "`limit` (a worker's gate) and `foreign` (thresholds that somebody else set).",
        "reqps",
        {"{{cause}}": _counted("refused", "cause")},
    ),
    Panel(
        "Live: share refused",
        "The share of offered requests, in all classes, that was refused. If the highest class "
        "keeps being refused, the graph needs more replicas.",
        "percentunit",
        {_MODEL: _live("shed_share")},
    ),
    Panel(
        "Live: share refused by size",
        "The share of prompts that the router refused in each size bucket. A bucket is named for "
        "the tokens of its shortest prompt.",
        "percentunit",
        {
            "{{policy_class}}": f"{_by_size('queue_backpressure', 'sum')} / "
            f"{_by_size('admission_received', 'max')}"
        },
    ),
    Panel(
        "Live: KV threshold",
        "A rank gets no request while more than this share of its KV cache is in use. This "
        "threshold controls the inter-token latency.",
        "percentunit",
        {_MODEL: _live("kv_threshold")},
    ),
    Panel(
        "Live: prefill threshold",
        "A rank gets no request while more than this many prompt tokens wait for it.",
        "short",
        {_MODEL: _live("prefill_tokens_threshold")},
    ),
)

CLASS_PANELS = (
    Panel(
        "Offered by class",
        "The requests that each class's frontends received, including refused requests.",
        "reqps",
        {"{{class}}": _of_each_class(_rate("dynamo_frontend_requests_started_total"))},
    ),
    Panel(
        "Share refused by class",
        "A lower class gets only the capacity that is left, so refusals are normal there.",
        "percentunit",
        {_CLASS: _by_class("shed_share")},
    ),
    Panel(
        "Share on time by class",
        "The estimated share of admitted requests that met their class's objective. It is absent "
        "while no admitted request ends.",
        "percentunit",
        _on_time(_CLASS, "model, class", _IN_A_CLASS),
        from_zero=False,
    ),
    Panel(
        "Refusals by class and cause",
        "Refused requests per second, summed over all models.",
        "reqps",
        {"{{class}}: {{cause}}": _counted("refused", "class, cause", _IN_A_CLASS)},
    ),
    Panel(
        "KV threshold by class",
        "A class's frontends send no request to a rank that uses more of its KV cache than this.",
        "percentunit",
        {_CLASS: _by_class("kv_threshold")},
    ),
    Panel(
        "Prefill threshold by class",
        "A class's frontends send no request to a rank with more waiting prompt tokens.",
        "short",
        {_CLASS: _by_class("prefill_tokens_threshold")},
    ),
    Panel(
        "Share of the pool by class",
        "Each class's estimated share of the pool time that all classes recently used.",
        "percentunit",
        {_CLASS: _by_class("pool_share")},
    ),
)


_GRAPHS, _POOLS = "namespace, graph", "namespace, graph, component"
_PROTECTED = f"max by ({_POOLS}) (dgd_admission_pool_protected)"
_STATES = f"max by ({_GRAPHS}, reason) (dgd_admission_graph_ready)"
_HIGHEST = f'on ({_GRAPHS}, class) dgd_admission_live_frontend_class{{highest="true"}}'
_REFUSED = (
    f"max by ({_GRAPHS}) (dgd_admission_live_class_shed_share and {_HIGHEST}) "
    f"or max by ({_GRAPHS}) (dgd_admission_live_shed_share)"
)
_ANY_GRAPH = "{{namespace}}/{{graph}}"
_ANY_POOL = _ANY_GRAPH + "/{{component}}"
FLEET_PANELS = (
    Panel(
        "Pools",
        "An unprotected pool has neither a limit nor a working Live.",
        "short",
        {"protected": f"sum({_PROTECTED})", "unprotected": f"sum(1 - {_PROTECTED})"},
    ),
    Panel(
        "DGDs by state",
        "DGDs by the reason of their Ready condition.",
        "short",
        {"{{reason}}": f"count by (reason) ({_STATES})"},
    ),
    Panel(
        "Most refused under Live",
        "The ten DGDs that refuse the largest share of their requests. Lower classes do not count.",
        "percentunit",
        {_ANY_GRAPH: f"topk(10, {_REFUSED})"},
    ),
    Panel(
        "Replicas that the load needs",
        "The ten pools that need the most replicas to serve all offered requests.",
        "short",
        {_ANY_POOL: f"topk(10, max by ({_POOLS}) (dgd_admission_desired_replicas))"},
    ),
)
_ROWS = {"Fleet": FLEET_PANELS, "$namespace/$dgd": PANELS, "Classes of $dgd": CLASS_PANELS}
_HEIGHT = 8


def _panels() -> Iterator[Json]:
    """Yields each row's heading, and under it the row's panels, two to a line."""
    top = 0
    for title, panels in _ROWS.items():
        yield {"type": "row", "title": title, "gridPos": {"x": 0, "y": top, "w": 24, "h": 1}}
        for index, panel in enumerate(panels):
            yield _panel(panel, index % 2 * 12, top + 1 + index // 2 * _HEIGHT)
        top += 1 + math.ceil(len(panels) / 2) * _HEIGHT


def _panel(panel: Panel, x: int, y: int) -> Json:
    axis = {"min": 0} if panel.from_zero else {"max": 1}
    return {
        "type": "timeseries",
        "title": panel.title,
        "description": panel.description,
        "datasource": _SOURCE,
        "gridPos": {"x": x, "y": y, "w": 12, "h": _HEIGHT},
        "fieldConfig": {"defaults": {"unit": panel.unit, **axis}, "overrides": []},
        "targets": [
            {"refId": ref, "expr": query, "legendFormat": legend}
            for ref, (legend, query) in zip("ABCDEFGH", panel.queries.items(), strict=False)
        ],
    }


def _variable(label: str, matchers: str) -> Json:
    query = f"label_values(up{{{matchers}}}, {label})"
    return {"name": label, "type": "query", "datasource": _SOURCE, "query": query, "refresh": 2}


def render() -> str:
    variables = [
        {"name": "datasource", "type": "datasource", "query": "prometheus"},
        _variable("namespace", 'dgd!=""'),
        _variable("dgd", 'namespace="$namespace"'),
    ]
    dashboard = {
        "uid": "dgd-admission",
        "title": "Dynamo admission",
        "schemaVersion": 39,
        "time": {"from": "now-3h", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,
        "templating": {"list": variables},
        "panels": [{"id": index} | panel for index, panel in enumerate(_panels(), 1)],
    }
    return json.dumps(dashboard, indent=2) + "\n"
