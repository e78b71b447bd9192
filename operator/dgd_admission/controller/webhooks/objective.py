"""Warns of an objective that is tightened beyond what its graph does now."""

from collections.abc import Sequence
from typing import NamedTuple

from dgd_admission.admission.choose import identity_of, tuning_policy
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.served import objectives_in
from dgd_admission.admission.tightening import tightening_warnings
from dgd_admission.api.live_status import LiveModel
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy, PolicyRef, Tuning
from dgd_admission.api.tuning_status import GraphAdvice
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.policy import stored_graph_advice

_MOST_WARNINGS = 5


class Achieved(NamedTuple):
    """What a graph has achieved under its current objective."""

    tuning: Tuning
    models: Sequence[LiveModel]


class Achievements:
    """Reads achievements from the policies' statuses, which every replica has, once per review."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._advice: dict[PolicyRef, dict[Key, GraphAdvice]] = {}

    def of(self, dgd: Json) -> Achieved | None:
        policy = tuning_policy(identity_of(dgd), self._ctx.cache.ranked_policies(dgd))
        if not (policy and policy.live):
            return None
        if policy.ref not in self._advice:
            self._advice[policy.ref] = stored_graph_advice(self._ctx, policy)
        advice = self._advice[policy.ref].get(key_of(dgd))
        return Achieved(policy.live, advice.models if advice else ())


def tightened(achieved: Achieved | None, plan: Plan, written: Policy | None) -> list[str]:
    plan = plan.replanned(preview=bool(written and written.audits))
    tuning = plan.tuning_policy.live if plan.tuning_policy else None
    if not (achieved and tuning):
        return []
    old, new = (objectives_in(plan.graph, each) for each in (achieved.tuning, tuning))
    audit = "in Audit: " if plan.tuning_audited else ""
    return [audit + text for text in tightening_warnings(old, new, achieved.models)]


def bounded(by_graph: Sequence[Sequence[str]]) -> list[str]:
    """Limits the number of these warnings, to leave room for the warnings about restarts."""
    warnings = [warning for own in by_graph for warning in own]
    if len(warnings) <= _MOST_WARNINGS + 1:
        return warnings
    hidden = len(warnings) - _MOST_WARNINGS
    graphs = sum(map(bool, by_graph))
    where = f", in {graphs} DGDs in all" if graphs > 1 else ""
    rest = f"the objective is tightened beyond what is achieved now in {hidden} more cases{where}"
    return [*warnings[:_MOST_WARNINGS], rest]
