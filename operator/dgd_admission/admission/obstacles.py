"""Whether `Live` can act in a graph, for each half of its objective, and what stands in its way.

The findings, the status and the verdict on a pool's protection all come from `obstacles_of`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from ipaddress import ip_address

from dgd_admission.admission.dialects import Feature, Version, publishing_release, version_text
from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.live import (
    ADMIN_HOST_VARIABLE,
    CLOSE_ADMIN_API_VARIABLE,
    OPEN_ADMIN_PORT_VARIABLE,
    behind_epp,
    why_not_routable,
    withheld,
    written,
)
from dgd_admission.admission.neighbours import how_found, remedy
from dgd_admission.admission.objectives import Objective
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
from dgd_admission.engines.thresholds import Bookings
from dgd_admission.engines.values import Setting
from dgd_admission.graph.model import Component, Graph, Pod

_NEITHER = "Live holds neither half of the objective"
_OR_LIMIT = "or set `requestLimit` instead"
_UPGRADE = "upgrade the image, or name its real Dynamo in runtimeVersionOverride"


class Half(StrEnum):
    TTFT = "ttft"
    ITL = "itl"


@dataclass(frozen=True)
class Obstacle:
    finding: Finding
    """The cause and the fix."""
    halves: frozenset[Half]
    """The halves of the objective that it puts out of reach."""
    pool: str | None = None
    """The pool that it leaves without protection. None: all, since it concerns the frontends."""
    certain: bool = True
    """False where the DGD does not show enough, and `Live` may work all the same."""
    reported: bool = True
    """False where the pool needs a threshold for which the policy states no objective."""


def obstacles_of(
    graph: Graph, tuning: Tuning, versions: Mapping[str, str] = {}
) -> tuple[Obstacle, ...]:
    """`graph` has the router that Live gives it. `versions` stand in for the DGD's own."""
    view, both = _View(graph, versions), frozenset(Half)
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
    """Whether a threshold can keep a request from this pool, and no half is out of its reach."""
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
        return _warning(Rule.LIVE_WITHOUT_FRONTEND, picker, picker.path, message)
    if not frontends and graph.components:
        cause = "the DGD has no frontend component"
        if stranger := next((c for c in graph.components if c.runs_other_program), None):
            cause = f"{stranger.name} has the type frontend, but does not run Dynamo's frontend"
        message = f"{cause}, so Live has nowhere to set thresholds; set `requestLimit` instead"
        return Finding(Rule.LIVE_WITHOUT_FRONTEND, Severity.WARNING, "", ("spec",), message)
    return None


def reports_kv_use(pool: Component, pod: Pod, version: str | None) -> bool:
    """Where the release is not known, the flags of any release count."""
    cache, release = pod.dynamo.kv_cache, publishing_release(version_in(pool, version))
    if pod.backend != Backend.TRTLLM or cache.publishes is None:
        return cache.reports_use
    return _publish_flag(release) in cache.publishes if release else bool(cache.publishes)


def no_kv_use(pool: Component, pod: Pod, version: str | None, effect: str) -> Finding:
    fix = "remove --disable-log-stats"
    if pod.backend == Backend.SGLANG:
        fix = "use the kv router, whose own bookings then stand in"
    elif pod.backend == Backend.TRTLLM:
        split = _publish_flag(publishing_release(version_in(pool, version))) == PUBLISH_METRICS
        fix = f"add {PUBLISH_METRICS if split else PUBLISH_BOTH}"
    message = f"the engine reports no KV use to the frontends, so {effect}; {fix}"
    return _warning(Rule.LIVE_WITHOUT_KV_USE, pool, pod.engine.path, message)


def _publish_flag(release: Version | None) -> str:
    """The flag that makes TensorRT-LLM report its KV use in a release."""
    if Feature.PUBLISH_METRICS.is_in(release):
        return PUBLISH_METRICS
    return PUBLISH_EVENTS if Feature.PUBLISH_KV_EVENTS.is_in(release) else PUBLISH_BOTH


@dataclass(frozen=True)
class _View:
    graph: Graph
    versions: Mapping[str, str]

    @cached_property
    def without_kv(self) -> list[Obstacle]:
        """One for each frontend with another router, or else for those in other pods."""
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
        """The first obstacle in any prefill pool. None where there is no such pool."""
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
        return _warning(Rule.LIVE_ON_OLD_DYNAMO, frontend, path, message)

    def bookings(self, pool: Component, pod: Pod) -> list[tuple[Component, Bookings]]:
        """A worker that chooses a router replaces all of the frontends' router settings."""
        if own_router(pool, self.versions.get(pool.name)):
            return [(pool, pod.dynamo.load_tracking)]
        return [
            (c, start.load_tracking) for c in frontends_of(self.graph) for start in c.thresholds
        ]


def _unreachable(frontend: Component, view: _View) -> Iterator[Finding]:
    """What keeps the operator from a frontend's metrics or its thresholds."""
    if view.lacks(frontend, Feature.THRESHOLDS):
        yield view.too_old(frontend, Feature.THRESHOLDS, _NEITHER)
        return
    for setting, effect in _admin_api_closed(frontend, view):
        message = f"{setting.name} {effect}, so {_NEITHER}; remove the variable"
        yield _warning(Rule.LIVE_ADMIN_API_CLOSED, frontend, setting.value.path, message)
    for setting, effect in _no_http(frontend):
        message = f"{setting.name} {effect}, so {_NEITHER}; remove it, {_OR_LIMIT}"
        yield _about(Rule.LIVE_WITHOUT_HTTP, frontend, setting, message)
    if frontend.tls and (authority := frontend.tls.client_authority):
        message = (
            "the frontend asks every client for a certificate, and the operator has none to "
            f"read its metrics with, so {_NEITHER}; check certificates in your gateway, {_OR_LIMIT}"
        )
        yield _warning(Rule.LIVE_WITHOUT_LATENCIES, frontend, authority.path, message)


def _admin_api_closed(frontend: Component, view: _View) -> Iterator[tuple[Setting, str]]:
    """Each setting that closes it on a release which the frontend may run, with what it does."""
    opened = written(frontend, OPEN_ADMIN_PORT_VARIABLE)
    moved = view.has(frontend, Feature.ADMIN_PORT) and is_on(opened)
    if not (moved or view.lacks(frontend, Feature.ADMIN_SWITCH)):
        for value in frontend.containers[0].env.get(CLOSE_ADMIN_API_VARIABLE, ())[:1]:
            if is_on([setting := Setting(CLOSE_ADMIN_API_VARIABLE, value)]):
                yield setting, "closes the route that Live sets thresholds by"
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


def _in_pool(pool: Component, objective: Objective, view: _View) -> Iterator[Obstacle]:
    if not pool.worker:
        return
    pod, role = pool.worker.pods[0], pool.worker.role
    if pod.dynamo.takes_text:
        message = (
            f"with {pod.dynamo.takes_text} the worker takes requests as text, whose latencies the "
            f"frontends do not measure, so {_NEITHER}; set `requestLimit` for this pool"
        )
        finding = _warning(Rule.LIVE_WITHOUT_LATENCIES, pool, pod.engine.path, message)
        yield Obstacle(finding, frozenset(Half), pool.name)
        return
    if not (objective.ttft or objective.itl):
        message = (
            "the policy states objectives only for other models, or for classes that this DGD "
            "lacks, so Live holds nothing in this pool; set `tuning.ttft` or `tuning.itl`"
        )
        finding = _warning(Rule.LIVE_WITHOUT_OBJECTIVE, pool, pool.path, message)
        yield Obstacle(finding, frozenset(), pool.name)
        return
    # A pool whose own half has no objective is protected only by the threshold on prompt tokens.
    relies = role == Role.PREFILL or not objective.itl
    if role == Role.DECODE and view.to_prefill is not None:
        to_ttft = view.to_prefill if relies else []
    else:  # With no prefill pool, a decode pool prefills for itself.
        to_ttft = list(_to_ttft(pool, view)) if relies or objective.ttft else []
    yield from (replace(each, pool=pool.name, reported=bool(objective.ttft)) for each in to_ttft)
    if objective.itl and role != Role.PREFILL:
        yield from (replace(each, pool=pool.name) for each in _to_itl(pool, pod, view))


def _to_ttft(pool: Component, view: _View) -> Iterator[Obstacle]:
    if not pool.worker:
        return
    half, effect = frozenset({Half.TTFT}), "`ttft` is out of reach"
    needed = Feature.PREFILL_GATE if pool.worker.role == Role.PREFILL else Feature.BOOKING_GAUGES
    for frontend in frontends_of(view.graph):
        if view.lacks(frontend, needed) and not view.lacks(frontend, Feature.THRESHOLDS):
            yield Obstacle(view.too_old(frontend, needed, effect), half)
    if router_of(view.graph, pool, view.versions.get(pool.name)) != KV:
        own = own_router(pool, view.versions.get(pool.name))
        if own:
            yield _wrong_router(pool, own.path, own.text if own.known else None)
        else:
            yield from view.without_kv
        return
    for owner, bookings in view.bookings(pool, pool.worker.pods[0]):
        if (off := bookings.no_tokens) and not view.lacks(owner, Feature.TOKENS_SWITCH):
            yield _unbooked(owner, off, "prompt tokens", Half.TTFT)


def _to_itl(pool: Component, pod: Pod, view: _View) -> Iterator[Obstacle]:
    half, version = frozenset({Half.ITL}), view.versions.get(pool.name)
    if sizeless := pod.dynamo.kv_cache.sizeless:
        message = (
            "under Ray's data parallelism vLLM registers no cache size, of which the threshold is "
            "a share, so `itl` is out of reach; use the backend mp, or set `requestLimit`"
        )
        yield Obstacle(_warning(Rule.LIVE_WITHOUT_KV_USE, pool, sizeless.path, message), half)
    elif reports_kv_use(pool, pod, version):
        return
    elif (router := router_of(view.graph, pool, version)) != KV:
        finding = no_kv_use(pool, pod, version, "`itl` is out of reach")
        known = own_router(pool, version) or any(each.certain for each in view.without_kv)
        yield Obstacle(finding, half, certain=bool(router and known))
    else:
        for owner, bookings in view.bookings(pool, pod):
            if off := bookings.no_blocks:
                what = f"KV blocks, of which {pool.name} reports none either"
                yield _unbooked(owner, off, what, Half.ITL)


def _unbooked(owner: Component, off: Setting, what: str, half: Half) -> Obstacle:
    does = "keeps" if off.value.known else "may keep"
    message = (
        f"{off.name} {does} the kv router from counting {what}, so the threshold never fires and "
        f"`{half}` is out of reach; remove that setting"
    )
    finding = _about(Rule.LIVE_WITHOUT_BOOKINGS, owner, off, message)
    return Obstacle(finding, frozenset({half}), certain=off.value.known)


def _not_kv(frontend: Component, view: _View) -> Obstacle:
    if frontend.chooses_router or not frontend.is_frontend:
        return _wrong_router(frontend, frontend.path, view.router(frontend))
    if frontend.name in view.withheld:
        return _without_kv(frontend, frontend.path, _for_a_neighbour(view.graph), certain=True)
    cause = f"Live does not give it that router, because {why_not_routable(view.graph, frontend)}"
    fix = "set --router-mode kv yourself if every worker that it serves takes tokens"
    # A ConfigMap may choose kv, and an earlier release of the operator may have given it.
    return _without_kv(frontend, frontend.path, f"{cause}; {fix}", certain=False)


def _for_a_neighbour(graph: Graph) -> str:
    if not (neighbour := graph.neighbour):
        return (
            "the frontend started without it, to keep the model of another DGD, which no longer "
            "needs that. It gets the router with its next rollout; set a new `spec.restart.id`"
        )
    return (
        f"Live does not give it that router, which would drop the model of {neighbour.component} "
        f"in DGD {neighbour.graph}. That worker may take text, and the frontend finds it "
        f"{how_found(neighbour)}; {remedy(neighbour)}"
    )


def _wrong_router(chooser: Component, path: FieldPath, router: str | None) -> Obstacle:
    cause = f"the DGD chooses the router {router}" if router else "the router cannot be read"
    return _without_kv(chooser, path, f"{cause}; choose kv, or no router", certain=bool(router))


def _without_kv(about: Component, path: FieldPath, why: str, certain: bool) -> Obstacle:
    message = f"`ttft` is out of reach: it can be held only under the kv router, and {why}"
    finding = _warning(Rule.LIVE_WITHOUT_KV_ROUTER, about, path, message)
    return Obstacle(finding, frozenset({Half.TTFT}), certain=certain)


def _about(rule: Rule, component: Component, setting: Setting, message: str) -> Finding:
    near = setting.value.via or setting.name
    return replace(_warning(rule, component, setting.value.path, message), near=near)


def _warning(rule: Rule, component: Component, path: FieldPath, message: str) -> Finding:
    return Finding(rule, Severity.WARNING, component.name, path, message)
