"""What a change would restart in standalone mode, and at what risk, for a warning at apply."""

from collections.abc import Iterator, Mapping

from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.meta import Key
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Rollout
from dgd_admission.clients.kube.kinds import DEPLOYMENT
from dgd_admission.controller.context import Context
from dgd_admission.graph.template import needs_gpu
from dgd_admission.injection import drain
from dgd_admission.standalone.blueprint import Blueprint, blueprints
from dgd_admission.standalone.revision import RevisionRecord, last_restarts

_LONG_REQUEST_SECONDS = 120


def standalone_warnings(ctx: Context, dgd: Json, plan: Plan) -> list[str]:
    deployments = ctx.cache.of_graph(DEPLOYMENT, Key(plan.graph.namespace, plan.graph.name))
    records = sorted(
        filter(None, map(RevisionRecord.of, deployments)), key=lambda record: record.serial
    )
    return warnings_for({record.component: record for record in records}, dgd, plan)


def warnings_for(running: Mapping[str, RevisionRecord], dgd: Json, plan: Plan) -> list[str]:
    """`running` holds the revision that each component is heading for now."""
    if not running:
        return []
    if plan.errors or plan.audits:
        held = {name: record.limits for name, record in running.items()}
        plan = make_plan(plan.graph, plan.policy, held=held)
    rules = plan.rollout
    restarted = _restarted(running, blueprints(dgd, plan, last_restarts(running.values())), rules)
    if not restarted:
        return []
    risks = (f"{b.name}: {risk}" for b in restarted for risk in _risks(running[b.name], b, rules))
    return [f"this change restarts the pods of {', '.join(b.name for b in restarted)}", *risks]


def _restarted(
    running: Mapping[str, RevisionRecord], wanted: list[Blueprint], rules: Rollout
) -> list[Blueprint]:
    pairs = [(running[new.name], new) for new in wanted if new.name in running]
    workers = [(old, new) for old, new in pairs if not old.is_frontend]
    rolls = any(old.spec != new.spec for old, new in workers)
    if any(old.card != new.card for old, new in workers) or (rolls and rules.together):
        return [new for _, new in pairs]
    sizes = [new.component.replicas for _, new in workers]
    migrations = drain.migration_limit(max(sizes)) if rolls else 0
    return [
        new
        for old, new in pairs
        if old.spec != new.spec or (old.is_frontend and old.migration_limit < migrations)
    ]


def _risks(old: RevisionRecord, new: Blueprint, rules: Rollout) -> Iterator[str]:
    grace = old.template["spec"]["terminationGracePeriodSeconds"]
    if grace < _LONG_REQUEST_SECONDS:
        yield (
            f"a stream that outlasts the grace period of {grace} s is cut. Set "
            "terminationGracePeriodSeconds above the longest request, or leave it out"
        )
    if new.component.replicas == 1 and needs_gpu(new.template["spec"]):
        without = "is down until its new pod is ready" if rules.allow_downtime else "waits for one"
        yield f"its only pod needs a spare GPU to be replaced; with none, the pool {without}"
