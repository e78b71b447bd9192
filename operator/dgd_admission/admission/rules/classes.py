"""Rules about `tuning.classes`, and the other fields of `tuning` that only `Live` reads."""

from collections.abc import Iterator

from dgd_admission.admission.findings import Finding, Rule, warning
from dgd_admission.admission.objectives import Objectives
from dgd_admission.admission.obstacles import no_frontend
from dgd_admission.admission.routing import frontends_router, own_router
from dgd_admission.admission.served import (
    frontends_of,
    objectives_in,
    possible_models,
    served_models,
    serving_pools,
)
from dgd_admission.api.policy import Policy, Tuning, TuningMode
from dgd_admission.engines.dynamo import KV
from dgd_admission.graph.model import Component, Graph

_UNSHARED = "so the classes miss each other's load, and a lower class can starve a higher one"


def ignored_without_live(policy: Policy) -> Iterator[Finding]:
    tuning = policy.spec.tuning
    if not tuning or tuning.mode in (TuningMode.LIVE, TuningMode.DISABLED):
        return
    fields = {"classes": tuning.classes, "models": tuning.models, "percentile": tuning.percentile}
    for field, value in fields.items():
        if value:
            message = (
                f"spec.tuning.{field} of policy {policy.ref} does nothing under the mode "
                f"{tuning.mode}; set `tuning.mode: Live`, or remove the field"
            )
            yield warning(Rule.IGNORED_WITHOUT_LIVE, message)


def class_findings(graph: Graph, policy: Policy, tuning: Tuning) -> Iterator[Finding]:
    """Checks the classes and models of `tuning` against a graph that has Live's router."""
    if policy.graph_name:
        yield from _unknown_frontends(graph, policy, tuning)
        yield from _unknown_models(graph, policy, tuning)
    if not tuning.classes or no_frontend(graph):
        return
    objectives = objectives_in(graph, tuning)
    yield from _listed_twice(graph, policy, tuning, objectives)
    if len(objectives.classes) > 1:
        yield from _unshared_load(graph)
        yield from _overruled(graph, policy, tuning, objectives)
    elif objectives.classes and policy.graph_name:
        yield _only_one(policy, tuning, objectives)


def _unknown_frontends(graph: Graph, policy: Policy, tuning: Tuning) -> Iterator[Finding]:
    frontends = [frontend.name for frontend in frontends_of(graph)]
    components = {component.name for component in graph.components}
    for each in tuning.classes:
        for name in (name for name in each.frontends if name not in frontends):
            kind = "not a frontend" if name in components else "not a component"
            message = (
                f"class {each.name} of policy {policy.ref} lists {name}, which is {kind}, so the "
                f"entry does nothing; the frontends are: {', '.join(frontends) or 'none'}"
            )
            yield warning(Rule.UNKNOWN_COMPONENT, message)


def _unknown_models(graph: Graph, policy: Policy, tuning: Tuning) -> Iterator[Finding]:
    if not (tuning.models and (served := served_models(graph))):
        return
    for name in sorted(tuning.models.keys() - served):
        message = (
            f"spec.tuning.models of policy {policy.ref} names {name}, which no worker serves, so "
            f"the entry does nothing; the served names are: {', '.join(sorted(served))}"
        )
        yield warning(Rule.UNKNOWN_MODEL, message)


def _listed_twice(
    graph: Graph, policy: Policy, tuning: Tuning, objectives: Objectives
) -> Iterator[Finding]:
    for frontend in frontends_of(graph):
        listing = [each.name for each in tuning.classes if frontend.name in each.frontends]
        if len(listing) > 1:
            message = (
                f"the classes {', '.join(listing)} of policy {policy.ref} each list this frontend, "
                f"so all of its requests count as {objectives.class_of(frontend.name)}, the "
                "highest class; list it once, and give each class a frontend component of its own"
            )
            yield warning(Rule.FRONTEND_IN_TWO_CLASSES, message, frontend)


def _only_one(policy: Policy, tuning: Tuning, objectives: Objectives) -> Finding:
    (only,) = objectives.classes
    listed = {name for each in tuning.classes for name in each.frontends}
    fix = "add a frontend component for each other class"
    if unlisted := ", ".join(name for name in only.frontends if name not in listed):
        fix = f"unlisted frontends join the highest class, so list {unlisted} in another class"
    elif len(only.frontends) > 1:
        fix = "move a frontend to another class"
    message = (
        f"every frontend is in class {only.name} of policy {policy.ref}, so no request is served "
        f"before another; {fix}"
    )
    return warning(Rule.ONLY_ONE_CLASS, message)


def _unshared_load(graph: Graph) -> Iterator[Finding]:
    rule, frontends = Rule.CLASSES_WITHOUT_SHARED_BOOKINGS, frontends_of(graph)
    usual = min(frontends, key=lambda frontend: bool(frontend.dynamo_namespace))
    for frontend in frontends:
        if obstacle := _why_unshared(frontend, usual):
            cause, fix = obstacle
            yield warning(rule, f"{cause}, {_UNSHARED}; {fix}", frontend)
    for pool in serving_pools(graph):
        if (own := own_router(pool)) and own.text != KV:
            message = f"the pool asks for a router other than kv, {_UNSHARED}; remove that setting"
            yield warning(rule, message, pool, own.path)


def _why_unshared(frontend: Component, usual: Component) -> tuple[str, str] | None:
    """Returns the cause and the fix if a frontend does not share its router load."""
    router = frontends_router(frontend)
    if router != KV:
        cause = f"its router is {router}, not kv" if router else "its router cannot be read"
        return cause, "set --router-mode kv --router-replica-sync, if every worker takes tokens"
    if frontend.shares_router_load is False:
        return "the DGD turns its replica sync off", "set --router-replica-sync"
    if not frontend.shares_router_load:
        cause = "Live adds no replica sync to a router that the DGD chooses"
        return cause, "set --router-replica-sync"
    if frontend.dynamo_namespace != usual.dynamo_namespace:
        cause = f"it looks for workers in another Dynamo namespace than {usual.name} does"
        return cause, "give all frontends the same namespace, or set none"
    return None


def _overruled(
    graph: Graph, policy: Policy, tuning: Tuning, objectives: Objectives
) -> Iterator[Finding]:
    """Warns of a class's own `itl` that a stricter class overrides. An inherited `itl` is fine."""
    stated = [
        (each.objective.itl, each.name)
        for model in possible_models(graph, tuning)
        for each in objectives.classes_for(model)
        if each.objective.itl
    ]
    for each in objectives.classes:
        if own := each.objective.itl:
            itl, stricter = min(stated)
            if round(own - itl, 9) > 0:  # Two spellings of one duration may differ in a last bit.
                message = (
                    f"class {each.name} of policy {policy.ref} has an `itl` of {own * 1000:g} ms, "
                    f"but all classes share the engine's steps, so the {itl * 1000:g} ms of class "
                    f"{stricter} applies whenever that class has traffic; remove the looser `itl`, "
                    f"or serve {each.name} from another DGD"
                )
                yield warning(Rule.CLASS_ITL_OVERRULED, message)
