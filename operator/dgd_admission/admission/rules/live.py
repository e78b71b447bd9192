"""Rules about `tuning.mode: Live`: what keeps it from working, and what makes it work less well."""

from collections.abc import Iterator, Mapping, Sequence

from dgd_admission.admission.findings import Finding, Rule, warning
from dgd_admission.admission.live import routable
from dgd_admission.admission.neighbours import cause_and_fix
from dgd_admission.admission.objectives import Latency
from dgd_admission.admission.obstacles import Obstacle, no_frontend, no_kv_use, reports_kv_use
from dgd_admission.admission.routing import router_of
from dgd_admission.admission.served import objective_of, serving_pools
from dgd_admission.api.policy import Tuning
from dgd_admission.engines import Backend, Role
from dgd_admission.engines.dynamo import KV
from dgd_admission.engines.kv_cache import CANARY_VARIABLE
from dgd_admission.graph.model import Component, Graph


def live_findings(
    graph: Graph, tuning: Tuning, obstacles: Sequence[Obstacle], versions: Mapping[str, str]
) -> Iterator[Finding]:
    """Yields the findings on `Live` for a graph that has Live's router."""
    yield from (obstacle.finding for obstacle in obstacles if obstacle.reported)
    lost = {obstacle.pool for obstacle in obstacles if Latency.ITL in obstacle.latencies}
    for pool in () if no_frontend(graph) else serving_pools(graph):
        if pool.name not in lost and objective_of(graph, tuning, pool).itl:
            yield from _weak_kv_signal(graph, pool, versions.get(pool.name))


def _weak_kv_signal(graph: Graph, pool: Component, version: str | None) -> Iterator[Finding]:
    if not pool.worker:
        return
    pod = pool.worker.pods[0]
    if pod.dynamo.kv_cache.silent_when_idle:
        message = (
            "SGLang reports its KV use only while it works, so a worker that was last seen above "
            f"the threshold gets no more requests; set {CANARY_VARIABLE}=true on it, "
            "or under the kv router remove --kv-events-config"
        )
        yield warning(Rule.LIVE_WORKER_MAY_STAY_BUSY, message, pool, pod.engine.path)
    # For SGLang, stale reports would do more harm than the error in the router load does.
    wanted = pool.worker.role != Role.PREFILL and pod.backend != Backend.SGLANG
    if wanted and not reports_kv_use(pool, pod, version) and router_of(graph, pool, version) == KV:
        effect = "Live uses the load that the router tracks, which leaves out the output tokens"
        yield no_kv_use(pool, pod, version, effect)


def dropped_model(graph: Graph, other: Graph | None = None) -> Iterator[Finding]:
    """Warns that Live's kv router drops the model of a neighbour that was created later.

    With `other`, which is the neighbour's graph, the finding points to the neighbour.
    """
    if not ((neighbour := graph.neighbour) and (routed := routable(graph))):
        return
    frontend = next(each for each in graph.components if each.name in routed)
    message = (
        f"{frontend.name} of DGD {graph.name} has the kv router from Live, and will not serve the "
        f"model of {neighbour.component} in DGD {neighbour.graph} if that worker takes text: "
        f"clients get 404. The frontend finds the worker {cause_and_fix(neighbour)}. Otherwise the "
        f"next rollout of {frontend.name} removes the kv router, and Live can no longer meet `ttft`"
    )
    about = (
        next(c for c in other.components if c.name == neighbour.component) if other else frontend
    )
    yield warning(Rule.LIVE_DROPS_MODEL, message, about)
