"""Rules about what keeps `tuning.mode: Live` from working."""

from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address

from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.live import (
    ADMIN_HOST_VARIABLE,
    CLOSE_ADMIN_API_VARIABLE,
    OPEN_ADMIN_PORT_VARIABLE,
    behind_epp,
    may_take_text,
    written,
)
from dgd_admission.admission.objectives import Objective
from dgd_admission.admission.routing import release_in, router_of
from dgd_admission.admission.served import objective_of, serving_pools
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.policy import Tuning
from dgd_admission.engines import Backend, Role
from dgd_admission.engines.dynamo import DIRECT, KV
from dgd_admission.engines.kv_cache import CANARY_VARIABLE
from dgd_admission.engines.settings import is_on
from dgd_admission.engines.values import Setting
from dgd_admission.graph.model import Component, Graph, Pod

_ADMIN_PORT_MAY_EXIST_SINCE = (1, 7)
_ADMIN_PORT_EXISTS_SINCE = (1, 8)
_TRTLLM_FLAGS_SPLIT_SINCE = (1, 6)
_NEITHER = "Live holds neither half of the objective"


def live_findings(graph: Graph, tuning: Tuning) -> Iterator[Finding]:
    """`graph` has the router that Live gives it."""
    if obstacle := no_frontend(graph):
        yield obstacle
        return
    yield from _frontends_out_of_reach(graph)
    for pool in serving_pools(graph):
        objective = objective_of(graph, tuning, pool)
        unheld = list(_unheld(graph, pool, objective))
        yield from unheld
        if objective.itl and not any(each.rule == Rule.LIVE_WITHOUT_LATENCIES for each in unheld):
            yield from _held_less_well(pool, router_of(graph, pool))


def can_shed(graph: Graph, pool: Component, tuning: Tuning | None) -> bool:
    """Whether a threshold can keep a request from this pool, and no half is out of its reach."""
    if not pool.worker or no_frontend(graph) or any(_frontends_out_of_reach(graph)):
        return False
    if pool.worker.pods[0].dynamo.takes_text:
        return False
    if tuning and any(_unheld(graph, pool, objective_of(graph, tuning, pool))):
        return False
    return router_of(graph, pool) == KV or (
        pool.worker.role != Role.PREFILL and _reports_kv_use(pool, pool.worker.pods[0])
    )


def no_frontend(graph: Graph) -> Finding | None:
    frontends = [component for component in graph.components if component.is_frontend]
    direct = next((frontend for frontend in frontends if frontend.router_mode == DIRECT), None)
    if picker := behind_epp(graph) or direct:
        message = (
            "an endpoint picker chooses the workers, so the frontends' thresholds do nothing and "
            f"{_NEITHER}; set `requestLimit` instead"
        )
        return _warning(Rule.LIVE_WITHOUT_FRONTEND, picker, picker.path, message)
    if not frontends and graph.components:
        message = (
            "the DGD has no frontend component, so Live has nowhere to set thresholds; "
            "set `requestLimit` instead"
        )
        return Finding(Rule.LIVE_WITHOUT_FRONTEND, Severity.WARNING, "", ("spec",), message)
    return None


def _frontends_out_of_reach(graph: Graph) -> Iterator[Finding]:
    for frontend in (component for component in graph.components if component.is_frontend):
        for setting, effect in _admin_api_closed(frontend):
            message = f"{setting.name} {effect}, so {_NEITHER}; remove the variable"
            yield _warning(Rule.LIVE_ADMIN_API_CLOSED, frontend, setting.value.path, message)
        if frontend.tls and (authority := frontend.tls.client_authority):
            message = (
                "the frontend asks every client for a certificate, and the operator has none to "
                f"read its metrics with, so {_NEITHER}; check certificates in your gateway, "
                "or set `requestLimit` instead"
            )
            yield _warning(Rule.LIVE_WITHOUT_LATENCIES, frontend, authority.path, message)


def _admin_api_closed(frontend: Component) -> Iterator[tuple[Setting, str]]:
    """Each setting that closes it on a release which the frontend may run, with what it does."""
    release = release_in(frontend)
    opened = written(frontend, OPEN_ADMIN_PORT_VARIABLE)
    if not (release and release >= _ADMIN_PORT_EXISTS_SINCE and is_on(opened)):
        for value in frontend.containers[0].env.get(CLOSE_ADMIN_API_VARIABLE, ())[:1]:
            if is_on([setting := Setting(CLOSE_ADMIN_API_VARIABLE, value)]):
                yield setting, "closes the route that Live sets thresholds by"
    if release and release < _ADMIN_PORT_MAY_EXIST_SINCE:
        return
    port = "the admin port, where later releases of Dynamo take their thresholds"
    if opened and opened[0].value.known and not is_on(opened):
        yield opened[0], f"closes {port}"
    for host in written(frontend, ADMIN_HOST_VARIABLE)[:1]:
        if _is_loopback(host.value.text):
            yield host, f"lets only the pod itself reach {port}"


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() in ("localhost", "")


def _unheld(graph: Graph, pool: Component, objective: Objective) -> Iterator[Finding]:
    """A finding for each half of the objective that is out of reach in this pool."""
    if not pool.worker:
        return
    pod, router = pool.worker.pods[0], router_of(graph, pool)
    if pod.dynamo.takes_text:
        message = (
            f"with {pod.dynamo.takes_text} the worker takes requests as text, whose latencies the "
            f"frontends do not measure, so {_NEITHER}; set `requestLimit` for this pool"
        )
        yield _warning(Rule.LIVE_WITHOUT_LATENCIES, pool, pod.engine.path, message)
        return
    if not (objective.ttft or objective.itl):
        message = (
            "the policy states objectives only for other models, or for classes that this DGD "
            "lacks, so Live holds nothing in this pool; set `tuning.ttft` or `tuning.itl`"
        )
        yield _warning(Rule.LIVE_WITHOUT_OBJECTIVE, pool, pool.path, message)
    if objective.ttft and pool.worker.role != Role.DECODE and router != KV:
        yield _not_kv(graph, pool, router)
    if not objective.itl or pool.worker.role == Role.PREFILL:
        return
    if sizeless := pod.dynamo.kv_cache.sizeless:
        message = (
            "under Ray's data parallelism vLLM registers no cache size, of which the threshold is "
            "a share, so `itl` is out of reach; use the backend mp, or set `requestLimit`"
        )
        yield _warning(Rule.LIVE_WITHOUT_KV_USE, pool, sizeless.path, message)
    elif router != KV and not _reports_kv_use(pool, pod):
        yield _no_kv_use(pool, pod, "`itl` is out of reach")


def _held_less_well(pool: Component, router: str | None) -> Iterator[Finding]:
    if not pool.worker:
        return
    pod = pool.worker.pods[0]
    if pod.dynamo.kv_cache.silent_when_idle:
        message = (
            "SGLang reports its KV use only while it works, so a worker that was last seen above "
            f"the threshold gets no more requests; set {CANARY_VARIABLE}=true on it, "
            "or under the kv router remove --kv-events-config"
        )
        yield _warning(Rule.LIVE_WORKER_MAY_STAY_BUSY, pool, pod.engine.path, message)
    # SGLang's reports would do more harm than the bookings' error does.
    wanted = pool.worker.role != Role.PREFILL and pod.backend != Backend.SGLANG
    if wanted and router == KV and not _reports_kv_use(pool, pod):
        effect = "Live goes by the router's bookings, which leave out the answers' tokens"
        yield _no_kv_use(pool, pod, effect)


def _not_kv(graph: Graph, pool: Component, router: str | None) -> Finding:
    own = pool.worker.pods[0].dynamo.router_mode if pool.worker else None
    frontends = [component for component in graph.components if component.is_frontend]
    chooser = next((c for c in frontends if c.chooses_router and c.router_mode != KV), None)
    text, where, path = may_take_text(graph.bare or graph), frontends[0], frontends[0].path
    cause = f"the DGD chooses the router {router}" if router else "the router cannot be read"
    fix = "choose kv, or no router"
    if own and own.text:
        where, path = pool, own.path
    elif chooser:
        where, path = chooser, chooser.path
    else:
        doubt = f"{text.name} may not take tokens" if text else "a ConfigMap may choose one"
        cause = f"Live does not give it that router, because {doubt}"
        fix = "set --router-mode kv yourself if every worker takes tokens"
    message = f"`ttft` is out of reach: it can be held only under the kv router, and {cause}; {fix}"
    return _warning(Rule.LIVE_WITHOUT_KV_ROUTER, where, path, message)


def _reports_kv_use(pool: Component, pod: Pod) -> bool:
    """Where the release is not known, the flags of either count."""
    cache, release = pod.dynamo.kv_cache, release_in(pool)
    if release is None:
        return cache.reports_use or cache.reports_use_until_1_5
    return cache.reports_use_until_1_5 if release < _TRTLLM_FLAGS_SPLIT_SINCE else cache.reports_use


def _no_kv_use(pool: Component, pod: Pod, effect: str) -> Finding:
    fix = "remove --disable-log-stats"
    if pod.backend == Backend.SGLANG:
        fix = "use the kv router, whose own bookings then stand in"
    elif pod.backend == Backend.TRTLLM:
        split = (release_in(pool) or (0, 0)) >= _TRTLLM_FLAGS_SPLIT_SINCE
        fix = "add --publish-metrics" if split else "add --publish-events-and-metrics"
    message = f"the engine reports no KV use to the frontends, so {effect}; {fix}"
    return _warning(Rule.LIVE_WITHOUT_KV_USE, pool, pod.engine.path, message)


def _warning(rule: Rule, component: Component, path: FieldPath, message: str) -> Finding:
    return Finding(rule, Severity.WARNING, component.name, path, message)
