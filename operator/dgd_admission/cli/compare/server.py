"""Reads a run's queue delay, KV cache use and GPU use from Prometheus."""

from collections.abc import Sequence

from dgd_admission.cli.compare.pods import Pods
from dgd_admission.cli.compare.report.figures import ServerView
from dgd_admission.clients.prometheus import Prometheus
from dgd_admission.graph.model import Graph
from dgd_admission.tuning import queries

# Each is a share from 0 to 1: vLLM's, SGLang's, and Dynamo's own for any engine.
_KV_USE = (
    "vllm:kv_cache_usage_perc",
    "sglang:token_usage",
    "dynamo_component_gpu_cache_usage_percent",
)


async def server_view(
    prometheus: Prometheus, graph: Graph, pods: Pods, end: float, seconds: int
) -> ServerView:
    async def value(query: str) -> float | None:
        found = await prometheus.instant(query, end)
        return found[0].value if found else None

    figures, frontends = {}, []
    for component in graph.components:
        names = pods.names.get(component.name, [])
        if component.runs_frontend:
            frontends += names
        elif component.worker and names:
            for key, query in pool_queries(graph.namespace, names, seconds).items():
                figures[f"{key}/{component.name}"] = await value(query)
    if not frontends:
        return ServerView(figures)
    selector = queries.pods_selector(graph.namespace, frontends)
    return ServerView(figures, await value(queries.frontend(selector, seconds)["ttft"]))


def pool_queries(namespace: str, pods: Sequence[str], seconds: int) -> dict[str, str]:
    selector = queries.pods_selector(namespace, pods)
    gate = queries.pool(selector, seconds)
    # DCGM's exporter names the pod that uses a GPU. Without `honorLabels`, Prometheus renames
    # those labels, and gives the plain ones to the exporter's own pod.
    exported = "exported_" + selector.replace(",pod=~", ",exported_pod=~")

    def mean(metric: str, labels: str) -> str:
        return f"avg(avg_over_time({metric}{{{labels}}}[{seconds}s]))"

    gpu_use = " or ".join(mean("DCGM_FI_DEV_GPU_UTIL", labels) for labels in (selector, exported))
    return {
        "queueDelay": f"{gate['queued']} / {gate['admitted']}",  # Little's law.
        "kvUse": " or ".join(mean(metric, selector) for metric in _KV_USE),
        "gpuUse": f"({gpu_use}) / 100",
    }
