"""Rules about what keeps `tuning.mode: Live` from working."""

from collections.abc import Iterator

from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.live import CLOSE_ADMIN_API_VARIABLE, behind_epp, may_take_text
from dgd_admission.admission.routing import router_of
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.policy import Tuning
from dgd_admission.engines import Role
from dgd_admission.engines.dynamo import KV
from dgd_admission.engines.settings import is_on
from dgd_admission.engines.values import Setting
from dgd_admission.graph.model import Component, Graph

_DIRECT = "direct"


def live_findings(graph: Graph, tuning: Tuning) -> Iterator[Finding]:
    """`graph` has the router that Live gives it."""
    if obstacle := _no_frontend(graph):
        yield obstacle
        return
    yield from _admin_api_closed(graph)
    for pool in graph.components:
        if pool.worker and pool.worker.serves_model and pool.worker.role != Role.ENCODE:
            router = router_of(graph, pool)
            if tuning.ttft and pool.worker.role != Role.DECODE and router != KV:
                yield _not_kv(graph, pool, router)
            if tuning.itl and pool.worker.role != Role.PREFILL:
                yield from _no_kv_use(pool, router)


def can_shed(graph: Graph, pool: Component) -> bool:
    """Whether either threshold can keep a request from this pool."""
    if _no_frontend(graph) or any(_admin_api_closed(graph)) or not pool.worker:
        return False
    dynamo = pool.worker.pods[0].dynamo
    reports = pool.worker.role != Role.PREFILL and not dynamo.to_report_kv_use
    return reports or router_of(graph, pool) == KV


def _no_frontend(graph: Graph) -> Finding | None:
    frontends = [component for component in graph.components if component.is_frontend]
    direct = next((frontend for frontend in frontends if frontend.router_mode == _DIRECT), None)
    if picker := behind_epp(graph) or direct:
        message = (
            "an endpoint picker chooses the workers, so the frontends' thresholds do nothing and "
            "Live holds neither half of the objective; set `requestLimit` instead"
        )
        return _warning(Rule.LIVE_WITHOUT_FRONTEND, picker, picker.path, message)
    if not frontends and graph.components:
        message = (
            "the DGD has no frontend component, so Live has nowhere to set thresholds; "
            "set `requestLimit` instead"
        )
        return Finding(Rule.LIVE_WITHOUT_FRONTEND, Severity.WARNING, "", ("spec",), message)
    return None


def _admin_api_closed(graph: Graph) -> Iterator[Finding]:
    for frontend in (component for component in graph.components if component.is_frontend):
        for value in frontend.containers[0].env.get(CLOSE_ADMIN_API_VARIABLE, ())[:1]:
            if is_on([Setting(CLOSE_ADMIN_API_VARIABLE, value)]):
                message = (
                    f"{CLOSE_ADMIN_API_VARIABLE} closes the route that Live sets thresholds by, so "
                    "it holds neither half of the objective; remove the variable"
                )
                yield _warning(Rule.LIVE_ADMIN_API_CLOSED, frontend, value.path, message)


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


def _no_kv_use(pool: Component, router: str | None) -> Iterator[Finding]:
    pod = pool.worker.pods[0] if pool.worker else None
    if pod and (fix := pod.dynamo.to_report_kv_use):
        effect = "`itl` is out of reach"
        if router == KV:
            effect = "Live goes by the router's bookings, which leave out the answers' tokens"
        message = f"the engine reports no KV use to the frontends, so {effect}; {fix}"
        yield _warning(Rule.LIVE_WITHOUT_KV_USE, pool, pod.engine.path, message)


def _warning(rule: Rule, component: Component, path: FieldPath, message: str) -> Finding:
    return Finding(rule, Severity.WARNING, component.name, path, message)
