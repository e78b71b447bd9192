"""Rules about `tuning.mode: Live`: what keeps it from working, and what makes it work less well."""

from collections.abc import Iterator, Mapping, Sequence

from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.live import routable
from dgd_admission.admission.neighbours import how_found, remedy
from dgd_admission.admission.obstacles import Half, Obstacle, no_frontend, no_kv_use, reports_kv_use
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
    """`graph` has the router that Live gives it."""
    yield from (obstacle.finding for obstacle in obstacles if obstacle.reported)
    lost = {obstacle.pool for obstacle in obstacles if Half.ITL in obstacle.halves}
    for pool in () if no_frontend(graph) else serving_pools(graph):
        if pool.name not in lost and objective_of(graph, tuning, pool).itl:
            yield from _held_less_well(graph, pool, versions.get(pool.name))


def _held_less_well(graph: Graph, pool: Component, version: str | None) -> Iterator[Finding]:
    if not pool.worker:
        return
    pod = pool.worker.pods[0]
    if pod.dynamo.kv_cache.silent_when_idle:
        message = (
            "SGLang reports its KV use only while it works, so a worker that was last seen above "
            f"the threshold gets no more requests; set {CANARY_VARIABLE}=true on it, "
            "or under the kv router remove --kv-events-config"
        )
        rule = Rule.LIVE_WORKER_MAY_STAY_BUSY
        yield Finding(rule, Severity.WARNING, pool.name, pod.engine.path, message)
    # SGLang's reports would do more harm than the bookings' error does.
    wanted = pool.worker.role != Role.PREFILL and pod.backend != Backend.SGLANG
    if wanted and not reports_kv_use(pool, pod, version) and router_of(graph, pool, version) == KV:
        effect = "Live goes by the router's bookings, which leave out the answers' tokens"
        yield no_kv_use(pool, pod, version, effect)


def dropped_model(graph: Graph, told: Graph | None = None) -> Iterator[Finding]:
    """A neighbour came after the kv router. `told` is its graph, for a finding about that one."""
    if not ((neighbour := graph.neighbour) and (routed := routable(graph))):
        return
    frontend = next(each for each in graph.components if each.name in routed)
    message = (
        f"{frontend.name} of DGD {graph.name} has the kv router from Live, and will not serve the "
        f"model of {neighbour.component} in DGD {neighbour.graph} if that worker takes text: "
        f"clients get 404. It finds the worker {how_found(neighbour)}; {remedy(neighbour)}. "
        f"Otherwise the next rollout of {frontend.name} takes the router away, and `ttft` with it"
    )
    about = next(c for c in told.components if c.name == neighbour.component) if told else frontend
    yield Finding(Rule.LIVE_DROPS_MODEL, Severity.WARNING, about.name, about.path, message)
