"""The validating webhook's answer to a write of a policy, or of a namespace's labels."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from dgd_admission.admission.ceilings import above_maximum
from dgd_admission.admission.choose import has_precedence, identity_of, overrides, retains
from dgd_admission.admission.decision import Decision
from dgd_admission.admission.enforced import describe
from dgd_admission.admission.findings import Finding, Rule, new_errors
from dgd_admission.admission.plan import Plan
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.parse import PolicyError, parse_policy
from dgd_admission.api.policy import Policy, PolicyRef
from dgd_admission.api.selectors import selector_problems
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.clients.kube.wire import too_deep
from dgd_admission.controller.context import Context
from dgd_admission.controller.runtime.tasks import off_loop_if_large
from dgd_admission.controller.webhooks.announce import announcements
from dgd_admission.controller.webhooks.load import Lowered, lowered
from dgd_admission.controller.webhooks.objective import Achieved, Achievements, bounded, tightened
from dgd_admission.controller.webhooks.preview import AdmissionResponse, Previewer

_SELECTION_SECONDS = 2
"""A selector can match more graphs than there is time to plan."""


class _Effect(NamedTuple):
    """The effect of a write on one graph."""

    errors: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    restarts: bool = False
    lowered: Sequence[Lowered] = ()
    tightened: Sequence[str] = ()


async def review_policy(ctx: Context, old: Json | None, new: Json | None) -> AdmissionResponse:
    """`new` is None for a deletion."""
    if old and new and old.get("spec") == new.get("spec"):
        return AdmissionResponse()
    try:
        policy = parse_policy(new) if new else None
    except PolicyError as error:
        return AdmissionResponse([str(problem) for problem in error.problems])
    key = key_of(new or old or {})
    previous = ctx.cache.policy(key)
    stored = {each.message for each in selector_problems(previous)} if previous else set()
    if policy and (problems := [p for p in selector_problems(policy) if p.message not in stored]):
        return AdmissionResponse([str(problem) for problem in problems])
    if errors := new_errors(_too_high(ctx, previous), _too_high(ctx, policy)):
        return AdmissionResponse([str(error) for error in errors])

    versions = [each for each in (previous, policy) if each]
    graphs = {key_of(dgd): dgd for each in versions[::-1] for dgd in ctx.cache.governed_by(each)}
    for name in filter(None, dict.fromkeys(each.graph_name for each in versions)):
        named = Key(key.namespace, name)
        graphs.pop(named, None)
        graphs = ({named: dgd} if (dgd := await _latest(ctx, named)) else {}) | graphs

    def policies_after(graph: Key) -> list[Policy]:
        others = [each for each in ctx.cache.policies(graph) if each.ref != PolicyRef(*key)]
        labels = ctx.cache.namespace_labels(graph.namespace)
        applies = policy and (
            policy.covers(graph.namespace, labels) or retains(policy, identity_of(graphs[graph]))
        )
        return [*others, policy] if policy and applies else others

    return await _review(ctx, graphs, policies_after, policy, wide=not key.namespace)


async def review_namespace(ctx: Context, new: Json) -> AdmissionResponse:
    """Warns of the effects of new labels, which decide the cluster policies that apply."""
    name, labels = new["metadata"]["name"], new["metadata"].get("labels") or {}
    anything = Key(name, "")
    if ctx.cache.policies(anything, labels) == ctx.cache.policies(anything):
        return AdmissionResponse()
    graphs = {key_of(dgd): dgd for dgd in ctx.cache.in_namespace(DGD, name)}
    return await _review(ctx, graphs, partial(ctx.cache.policies, labels=labels), None, wide=True)


def _too_high(ctx: Context, policy: Policy | None) -> list[Finding]:
    if policy is None:
        return []
    namespace = policy.ref.namespace
    others = ctx.cache.policies(Key(namespace, "")) if namespace else ctx.cache.cluster_policies()
    return list(above_maximum(policy, others))


async def _latest(ctx: Context, key: Key) -> Json | None:
    """Fetches a DGD from the API server, because the cache may not have it yet."""
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_SELECTION_SECONDS):
            dgd = await ctx.api.get(DGD, *key)
        if not (dgd and too_deep(dgd)):
            return dgd
    return ctx.cache.get(DGD, key)


async def _review(
    ctx: Context,
    graphs: dict[Key, Json],
    policies_after: Callable[[Key], list[Policy]],
    policy: Policy | None,
    wide: bool,
) -> AdmissionResponse:
    """Reviews the effect on each graph. `wide` means that the graphs can be in any namespace."""
    verdict, deadline = AdmissionResponse(), time.monotonic() + _SELECTION_SECONDS
    effects: list[_Effect] = []
    achievements, beyond = Achievements(ctx), []
    for key, dgd in graphs.items():
        if effects and time.monotonic() > deadline:
            break
        judge = await Previewer.of(ctx, dgd, None)
        work = partial(_effect, judge, dgd, policies_after(key), policy, achievements.of(dgd))
        effects.append(effect := await off_loop_if_large(dgd, work))
        about = f"{DGD.kind} {key if wide else key.name}: "
        for error in effect.errors:
            lines = verdict.denials if _denies(policy, key, error) else verdict.warnings
            lines.append(f"{about}{error}")
        verdict.warnings += (about + note for note in effect.notes if not verdict.denials)
        verdict.lowered += (each._replace(about=about) for each in effect.lowered)
        beyond.append([about + text for text in effect.tightened])
        await asyncio.sleep(0)
    verdict.warnings[:0] = bounded(beyond)
    if len(graphs) > 1:
        verdict.warnings[:0] = _extent(len(graphs), effects, policy)
    return verdict


def _denies(policy: Policy | None, graph: Key, error: Finding) -> bool:
    """Only a named graph's error, or a team exceeding a ceiling, denies. Other errors warn."""
    if policy is None or not policy.ref.namespace:
        return False
    return policy.graph_name == graph.name or error.rule == Rule.LIMIT_ABOVE_MAXIMUM


def _extent(affected: int, effects: Sequence[_Effect], policy: Policy | None) -> list[str]:
    restarting = sum(effect.restarts for effect in effects)
    at_once = policy.spec.rollout.max_concurrent_graphs if policy else 1
    pace = f", {at_once} at a time" if restarting else ""
    if len(effects) == affected:
        text = f"this change affects {affected} DGDs, and restarts pods in {restarting}{pace}"
        return [text] if restarting else []
    return [
        f"this change affects {affected} DGDs, and restarts pods in {restarting} of the first "
        f"{len(effects)}{pace}; {affected - len(effects)} more DGDs were not checked in time"
    ]


def _effect(
    judge: Previewer,
    dgd: Json,
    policies: Sequence[Policy],
    policy: Policy | None,
    achieved: Achieved | None,
) -> _Effect:
    """Returns the effect on one graph of having `policies`, of which `policy` is being written."""
    after = judge.preview(dgd, policies)
    before = judge.preview(dgd, judge.policies) if after.findings or judge.has_pods else None
    known, earlier = before or ((), None)
    decision = after.decision
    announced = list(announcements(decision, earlier, own_values=False)) if decision else []
    if errors := new_errors(known, after.findings):
        # Where an error only warns, the graph keeps its limits, and can still enter or leave Live.
        return _Effect(errors, announced, bool(decision and decision.restarts))
    notes = [*announced, *(str(each) for each in after.findings if each not in known), *after.audit]
    if not decision:
        return _Effect(notes=notes)
    if policy and policy in decision.wanted.policies:
        notes += _overrides_of(decision, policy)
    notes += _still_shedding(decision.wanted, policy) if policy else []
    lower = lowered(dgd, earlier, decision) if earlier else ()
    beyond = tightened(achieved, decision.wanted, policy)
    return _Effect((), notes, bool(decision.restarts), list(lower), beyond)


def _still_shedding(plan: Plan, policy: Policy) -> list[str]:
    """Warns that `Live` goes on under `Audit`, since its user may expect the refusals to stop."""
    source = plan.tuning_policy
    if not (plan.objective and source and source.audits and source.ref == policy.ref):
        return []
    fix = "to end that, enforce `tuning.mode: Disabled`"
    return [f"Live goes on enforcing {describe(plan.objective)} under Audit; {fix}"]


def _overrides_of(decision: Decision, policy: Policy) -> list[str]:
    if not policy.ref.namespace:
        return []  # A cluster's defaults are there to be overridden.
    graph, policies = decision.wanted.graph, decision.wanted.policies
    lost = overrides(graph, policies, policy)
    if has_precedence(graph, policies, policy):
        return [f"this DGD takes {what} from policy {winner.ref}" for what, winner in lost]
    winner = lost[0].winner if lost else policies[0]
    return [f"policy {winner.ref} takes precedence, so this policy has no effect on the DGD"]
