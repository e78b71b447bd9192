"""Obstacles: what in a DGD keeps `Live` from meeting its `ttft`, its `itl` or both.

The findings, the status and the verdict on a pool's protection all come from `obstacles_of`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from ipaddress import ip_address

from dgd_admission.admission.dialects import Feature, Version, publishing_release, version_text
from dgd_admission.admission.findings import Finding, Rule, warning
from dgd_admission.admission.live import (
    ADMIN_HOST_VARIABLE,
    CLOSE_ADMIN_API_VARIABLE,
    OPEN_ADMIN_PORT_VARIABLE,
    behind_epp,
    why_not_routable,
    withheld,
    written,
)
from dgd_admission.admission.neighbours import cause_and_fix
from dgd_admission.admission.objectives import Latency, Objective
from dgd_admission.admission.routing import (
    frontends_router,
    own_router,
    release_in,
    router_of,
    version_in,
)
from dgd_admission.admission.served import frontends_of, objective_of, serving_pools
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.policy import Tuning
from dgd_admission.engines import Backend, Role
from dgd_admission.engines.dynamo import DIRECT, KV
from dgd_admission.engines.kv_cache import PUBLISH_BOTH, PUBLISH_EVENTS, PUBLISH_METRICS
from dgd_admission.engines.settings import is_on
from dgd_admission.engines.thresholds import LoadTracking
from dgd_admission.engines.values import Setting
from dgd_admission.graph.model import Component, Graph, Pod

_NEITHER = "Live can meet neither `ttft` nor `itl`"
_OR_LIMIT = "or set `requestLimit` instead"
_UPGRADE = "upgrade the image, or name its real Dynamo in runtimeVersionOverride"


@dataclass(frozen=True)
class Obstacle:
    finding: Finding
    """The cause and the fix."""
    latencies: frozenset[Latency]
    """The latencies of the objective that Live cannot meet because of this obstacle."""
    pool: str | None = None
    """The pool that is left unprotected. None means all pools, for an obstacle in a frontend."""
    certain: bool = True
    """False if the DGD does not show enough, so that `Live` may still work."""
    reported: bool = True
    """False if the policy states no objective for the threshold that the pool needs."""


def obstacles_of(
    graph: Graph, tuning: Tuning, versions: Mapping[str, str] = {}
) -> tuple[Obstacle, ...]:
    """Finds the obstacles in a graph that has Live's router. `versions` override the DGD's."""
    view, both = _VersionedGraph(graph, versions), frozenset(Latency)
    if finding := no_frontend(graph):
        return (Obstacle(finding, both),)
    found = [Obstacle(f, both) for each in frontends_of(graph) for f in _unreachable(each, view)]
    pools = serving_pools(graph)
    for pool in pools:
        found += _in_pool(pool, objective_of(graph, tuning, pool), view)
    if not pools and objective_of(graph, tuning).ttft:  # It serves the workers of other DGDs.
        found += view.without_kv
    return tuple(found)


def can_protect(graph: Graph, pool: Component, obstacles: Sequence[Obstacle]) -> bool:
    """Whether a threshold can keep requests from this pool, with no obstacle in the way."""
    # An encoder has no threshold, and gets only the requests that another pool admits.
    encodes = pool.worker is not None and pool.worker.role == Role.ENCODE
    blocked = {obstacle.pool for obstacle in obstacles}
    return None not in blocked and any(
        each.name not in blocked
        for each in serving_pools(graph)
        if encodes or each.name == pool.name
    )


def no_frontend(graph: Graph) -> Finding | None:
    frontends = frontends_of(graph)
    direct = next((frontend for frontend in frontends if frontend.router_mode == DIRECT), None)
    if picker := behind_epp(graph) or direct:
        message = (
            "an endpoint picker chooses the workers, so the frontends' thresholds do nothing and "
            f"{_NEITHER}; set `requestLimit` instead"
        )
        return warning(Rule.LIVE_WITHOUT_FRONTEND, message, picker)
    if not frontends and graph.components:
        cause = "the DGD has no frontend component"
        if other := next((c for c in graph.components if c.runs_other_program), None):
            cause = f"{other.name} has the type frontend, but does not run Dynamo's frontend"
        message = f"{cause}, so Live has nowhere to set thresholds; set `requestLimit` instead"
        return warning(Rule.LIVE_WITHOUT_FRONTEND, message)
    return None


def reports_kv_use(pool: Component, pod: Pod, version: str | None) -> bool:
    """Whether the engine reports its KV use. For an unknown release, any release's flag counts."""
    cache, release = pod.dynamo.kv_cache, publishing_release(version_in(pool, version))
    if pod.backend != Backend.TRTLLM or cache.publishes is None:
        return cache.reports_use
    return _publish_flag(release) in cache.publishes if release else bool(cache.publishes)


def no_kv_use(pool: Component, pod: Pod, version: str | None, effect: str) -> Finding:
    fix = "remove --disable-log-stats"
    if pod.backend == Backend.SGLANG:
        fix = "use the kv router, which tracks each worker's load itself"
    elif pod.backend == Backend.TRTLLM:
        split = _publish_flag(publishing_release(version_in(pool, version))) == PUBLISH_METRICS
        fix = f"add {PUBLISH_METRICS if split else PUBLISH_BOTH}"
    message = f"the engine reports no KV use to the frontends, so {effect}; {fix}"
    return warning(Rule.LIVE_WITHOUT_KV_USE, message, pool, pod.engine.path)


def _publish_flag(release: Version | None) -> str:
    """The flag that makes TensorRT-LLM report its KV use in a release."""
    if Feature.PUBLISH_METRICS.is_in(release):
        return PUBLISH_METRICS
    return PUBLISH_EVENTS if Feature.PUBLISH_KV_EVENTS.is_in(release) else PUBLISH_BOTH


@dataclass(frozen=True)
class _VersionedGraph:
    graph: Graph
    versions: Mapping[str, str]

    @cached_property
    def without_kv(self) -> list[Obstacle]:
        """An obstacle for each frontend, or else each frontend sidecar, with another router."""
        others = [each for each in frontends_of(self.graph) if self.router(each) != KV]
        sidecars = (
            c
            for c in self.graph.components
            if not c.is_frontend and c.router_mode not in (None, KV)
        )
        return [_not_kv(each, self) for each in others or sidecars]

    @cached_property
    def withheld(self) -> frozenset[str]:
        return withheld(self.graph)

    @cached_property
    def to_prefill(self) -> list[Obstacle] | None:
        """The first obstacle in any prefill pool, or None if the graph has no prefill pool."""
        pools = [c for c in serving_pools(self.graph) if c.worker and c.worker.role == Role.PREFILL]
        return [each for pool in pools for each in _to_ttft(pool, self)][:1] if pools else None

    def has(self, component: Component, feature: Feature) -> bool:
        return feature.is_in(release_in(component, self.versions.get(component.name)))

    def lacks(self, component: Component, feature: Feature) -> bool:
        return feature.is_not_in(release_in(component, self.versions.get(component.name)))

    def router(self, frontend: Component) -> str | None:
        return frontends_router(frontend, self.versions.get(frontend.name))

    def too_old(self, frontend: Component, feature: Feature, effect: str) -> Finding:
        release = release_in(frontend, self.versions.get(frontend.name)) or feature.since
        message = (
            f"the frontend runs Dynamo {version_text(release)}, so {effect}: {feature.text} "
            f"only in {version_text(feature.since)} and later; {_UPGRADE}"
        )
        path = (*frontend.containers[0].path, "image")
        return warning(Rule.LIVE_ON_OLD_DYNAMO, message, frontend, path)

    def load_settings(self, pool: Component, pod: Pod) -> list[tuple[Component, LoadTracking]]:
        """Returns the settings for router load. A worker's own router replaces the frontends'."""
        if own_router(pool, self.versions.get(pool.name)):
            return [(pool, pod.dynamo.load_tracking)]
        return [
            (c, start.load_tracking) for c in frontends_of(self.graph) for start in c.thresholds
        ]


def _unreachable(frontend: Component, view: _VersionedGraph) -> Iterator[Finding]:
    """Finds what keeps the operator from reading a frontend's metrics or setting thresholds."""
    if view.lacks(frontend, Feature.THRESHOLDS):
        yield view.too_old(frontend, Feature.THRESHOLDS, _NEITHER)
        return
    for setting, effect in _admin_api_closed(frontend, view):
        message = f"{setting.name} {effect}, so {_NEITHER}; remove the variable"
        yield warning(Rule.LIVE_ADMIN_API_CLOSED, message, frontend, setting.value.path)
    for setting, effect in _no_http(frontend):
        message = f"{setting.name} {effect}, so {_NEITHER}; remove it, {_OR_LIMIT}"
        yield _about(Rule.LIVE_WITHOUT_HTTP, frontend, setting, message)
    if frontend.tls and (authority := frontend.tls.client_authority):
        message = (
            "the frontend asks every client for a certificate, and the operator has no client "
            f"certificate to read the metrics with, so {_NEITHER}; check certificates in your "
            f"gateway, {_OR_LIMIT}"
        )
        yield warning(Rule.LIVE_WITHOUT_LATENCIES, message, frontend, authority.path)


def _admin_api_closed(frontend: Component, view: _VersionedGraph) -> Iterator[tuple[Setting, str]]:
    """Yields each setting that may close the frontend's admin API, with its effect."""
    opened = written(frontend, OPEN_ADMIN_PORT_VARIABLE)
    moved = view.has(frontend, Feature.ADMIN_PORT) and is_on(opened)
    if not (moved or view.lacks(frontend, Feature.ADMIN_SWITCH)):
        for value in frontend.containers[0].env.get(CLOSE_ADMIN_API_VARIABLE, ())[:1]:
            if is_on([setting := Setting(CLOSE_ADMIN_API_VARIABLE, value)]):
                yield setting, "closes the admin API, where Live sets thresholds"
    if view.lacks(frontend, Feature.POSSIBLE_ADMIN_PORT):
        return
    port = "the admin port, where later releases of Dynamo take their thresholds"
    if opened and opened[0].value.known and not is_on(opened):
        yield opened[0], f"closes {port}"
    for host in written(frontend, ADMIN_HOST_VARIABLE)[:1]:
        if _is_loopback(host.value.text):
            yield host, f"lets only the pod itself reach {port}"


def _no_http(frontend: Component) -> Iterator[tuple[Setting, str]]:
    for start in frontend.thresholds:
        if other := start.no_http:
            does = "turns" if other.value.known else "may turn"
            yield other, f"{does} off the HTTP server that the operator talks to"
        elif start.host and _is_loopback(start.host.value.text):
            yield start.host, "lets only the pod itself reach the frontend"
        elif (path := start.metrics_path) and path.value.known and path.value.text != "/metrics":
            yield path, "moves the page /metrics, where the operator reads the latencies"


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() in ("localhost", "")


def _in_pool(pool: Component, objective: Objective, view: _VersionedGraph) -> Iterator[Obstacle]:
    if not pool.worker:
        return
    pod, role = pool.worker.pods[0], pool.worker.role
    if pod.dynamo.takes_text:
        message = (
            f"with {pod.dynamo.takes_text} the worker takes requests as text, whose latencies the "
            f"frontends do not measure, so {_NEITHER}; set `requestLimit` for this pool"
        )
        finding = warning(Rule.LIVE_WITHOUT_LATENCIES, message, pool, pod.engine.path)
        yield Obstacle(finding, frozenset(Latency), pool.name)
        return
    if not (objective.ttft or objective.itl):
        message = (
            "the policy states objectives only for other models, or for classes that this DGD "
            "lacks, so Live does not protect this pool; set `tuning.ttft` or `tuning.itl`"
        )
        finding = warning(Rule.LIVE_WITHOUT_OBJECTIVE, message, pool)
        yield Obstacle(finding, frozenset(), pool.name)
        return
    # A prefill pool, or a pool with no `itl`, has only the threshold on prompt tokens.
    relies = role == Role.PREFILL or not objective.itl
    if role == Role.DECODE and view.to_prefill is not None:
        to_ttft = view.to_prefill if relies else []
    else:  # With no prefill pool, a decode pool prefills for itself.
        to_ttft = list(_to_ttft(pool, view)) if relies or objective.ttft else []
    yield from (replace(each, pool=pool.name, reported=bool(objective.ttft)) for each in to_ttft)
    if objective.itl and role != Role.PREFILL:
        yield from (replace(each, pool=pool.name) for each in _to_itl(pool, pod, view))


def _to_ttft(pool: Component, view: _VersionedGraph) -> Iterator[Obstacle]:
    if not pool.worker:
        return
    lost, effect = frozenset({Latency.TTFT}), "Live cannot meet `ttft`"
    needed = Feature.PREFILL_GATE if pool.worker.role == Role.PREFILL else Feature.LOAD_GAUGES
    for frontend in frontends_of(view.graph):
        if view.lacks(frontend, needed) and not view.lacks(frontend, Feature.THRESHOLDS):
            yield Obstacle(view.too_old(frontend, needed, effect), lost)
    if router_of(view.graph, pool, view.versions.get(pool.name)) != KV:
        own = own_router(pool, view.versions.get(pool.name))
        if own:
            yield _wrong_router(pool, own.path, own.text if own.known else None)
        else:
            yield from view.without_kv
        return
    for owner, tracking in view.load_settings(pool, pool.worker.pods[0]):
        if (off := tracking.no_tokens) and not view.lacks(owner, Feature.TOKENS_SWITCH):
            yield _untracked(owner, off, "prompt tokens", Latency.TTFT)


def _to_itl(pool: Component, pod: Pod, view: _VersionedGraph) -> Iterator[Obstacle]:
    lost, version = frozenset({Latency.ITL}), view.versions.get(pool.name)
    if sizeless := pod.dynamo.kv_cache.sizeless:
        message = (
            "under Ray's data parallelism vLLM registers no cache size, and the KV threshold is a "
            "share of that size, so Live cannot meet `itl`; use the backend mp, or set "
            "`requestLimit`"
        )
        yield Obstacle(warning(Rule.LIVE_WITHOUT_KV_USE, message, pool, sizeless.path), lost)
    elif reports_kv_use(pool, pod, version):
        return
    elif (router := router_of(view.graph, pool, version)) != KV:
        finding = no_kv_use(pool, pod, version, "Live cannot meet `itl`")
        known = own_router(pool, version) or any(each.certain for each in view.without_kv)
        yield Obstacle(finding, lost, certain=bool(router and known))
    else:
        for owner, tracking in view.load_settings(pool, pod):
            if off := tracking.no_blocks:
                what = f"KV blocks, which {pool.name} does not report either"
                yield _untracked(owner, off, what, Latency.ITL)


def _untracked(owner: Component, off: Setting, what: str, latency: Latency) -> Obstacle:
    does = "keeps" if off.value.known else "may keep"
    message = (
        f"{off.name} {does} the kv router from counting {what}, so the threshold never fires and "
        f"Live cannot meet `{latency}`; remove that setting"
    )
    finding = _about(Rule.LIVE_WITHOUT_BOOKINGS, owner, off, message)
    return Obstacle(finding, frozenset({latency}), certain=off.value.known)


def _not_kv(frontend: Component, view: _VersionedGraph) -> Obstacle:
    if frontend.chooses_router or not frontend.is_frontend:
        return _wrong_router(frontend, frontend.path, view.router(frontend))
    if frontend.name in view.withheld:
        return _without_kv(frontend, frontend.path, _for_a_neighbour(view.graph), certain=True)
    cause = f"Live does not set that router, because {why_not_routable(view.graph, frontend)}"
    fix = "set --router-mode kv yourself if every worker that it serves takes tokens"
    # This is not certain: a ConfigMap, or an earlier release of the operator, may have set kv.
    return _without_kv(frontend, frontend.path, f"{cause}; {fix}", certain=False)


def _for_a_neighbour(graph: Graph) -> str:
    if not (neighbour := graph.neighbour):
        return (
            "the frontend started without that router for the sake of another DGD's model, which "
            "is no longer at risk. The frontend gets the kv router with its next rollout; set a "
            "new `spec.restart.id`"
        )
    return (
        f"Live does not set that router, because it would drop the model of {neighbour.component} "
        f"in DGD {neighbour.graph}. That worker may take text, and the frontend finds it "
        f"{cause_and_fix(neighbour)}"
    )


def _wrong_router(chooser: Component, path: FieldPath, router: str | None) -> Obstacle:
    cause = f"the DGD chooses the router {router}" if router else "the router cannot be read"
    return _without_kv(chooser, path, f"{cause}; choose kv, or unset it", certain=bool(router))


def _without_kv(about: Component, path: FieldPath, why: str, certain: bool) -> Obstacle:
    message = f"Live cannot meet `ttft` without the kv router, and {why}"
    finding = warning(Rule.LIVE_WITHOUT_KV_ROUTER, message, about, path)
    return Obstacle(finding, frozenset({Latency.TTFT}), certain=certain)


def _about(rule: Rule, component: Component, setting: Setting, message: str) -> Finding:
    near = setting.value.via or setting.name
    return replace(warning(rule, message, component, setting.value.path), near=near)
