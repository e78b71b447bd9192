"""Warns of an objective that is tightened beyond what its graph does now."""

from collections.abc import Sequence
from typing import NamedTuple

from dgd_admission.admission.choose import identity_of, rank_policies, tuning_policy
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.served import objectives_in
from dgd_admission.admission.tightening import beyond_the_graph
from dgd_admission.api.live_status import LiveModel
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy, PolicyRef, Tuning
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.policy import stored_advice

_MOST_WARNINGS = 5


class Achieved(NamedTuple):
    """What a graph did under the objective that it has."""

    tuning: Tuning
    models: Sequence[LiveModel]


class Achievements:
    """From the stored statuses, which every replica has. Each is read once for a review."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._models: dict[PolicyRef, dict[Key, Sequence[LiveModel]]] = {}

    def of(self, dgd: Json) -> Achieved | None:
        key = key_of(dgd)
        graph = identity_of(dgd)
        policy = tuning_policy(graph, rank_policies(graph, self._ctx.cache.policies(key)))
        if not (policy and policy.live):
            return None
        if policy.ref not in self._models:
            advice = stored_advice(self._ctx, policy)
            graphs = advice.graphs if advice else ()
            self._models[policy.ref] = {each.key(policy.ref): each.models for each in graphs}
        return Achieved(policy.live, self._models[policy.ref].get(key, ()))


def tightened(achieved: Achieved | None, plan: Plan, written: Policy | None) -> list[str]:
    plan = plan.replanned(preview=bool(written and written.audits))
    tuning = plan.tuning_policy.live if plan.tuning_policy else None
    if not (achieved and tuning):
        return []
    old, new = (objectives_in(plan.graph, each) for each in (achieved.tuning, tuning))
    audit = "in Audit: " if plan.tuning_audited else ""
    return [audit + text for text in beyond_the_graph(old, new, achieved.models)]


def bounded(by_graph: Sequence[Sequence[str]]) -> list[str]:
    """A fleet's warnings must leave room for those of restarts."""
    warnings = [warning for own in by_graph for warning in own]
    if len(warnings) <= _MOST_WARNINGS + 1:
        return warnings
    hidden = len(warnings) - _MOST_WARNINGS
    graphs = sum(map(bool, by_graph))
    where = f", in {graphs} DGDs in all" if graphs > 1 else ""
    rest = f"the objective is tightened beyond what is achieved now in {hidden} more cases{where}"
    return [*warnings[:_MOST_WARNINGS], rest]
