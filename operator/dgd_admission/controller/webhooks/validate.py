"""What the validating webhook says to a write of a DGD or a policy.

Both are judged alike: plan each graph concerned as it is and as it would be, and deny only the
errors that the write adds. So it does not matter which of a pair is applied first, and a graph that
is already broken can still be scaled, mended or deleted.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from dgd_admission.admission.choose import (
    Ranked,
    has_a_say,
    identity_of,
    overrides,
    rank_policies,
    targets,
)
from dgd_admission.admission.decision import Decision
from dgd_admission.admission.findings import Finding, Severity, new_errors
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.parse import PolicyError, parse_policy
from dgd_admission.api.policy import Policy, PolicyRef
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.clients.kube.wire import too_deep
from dgd_admission.companion.mutation import without_replicas
from dgd_admission.controller.context import Context
from dgd_admission.controller.runtime.tasks import off_loop_if_large
from dgd_admission.controller.webhooks.announce import announcements, unprotected_by_audit
from dgd_admission.controller.webhooks.config_maps import config_maps_of
from dgd_admission.graph.model import ConfigMaps, GraphError
from dgd_admission.injection.stored import StoredDgd, read_stored

_SELECTION_SECONDS = 2
"""A selector can match more graphs than there is time to plan, and only warnings depend on them."""


@dataclass
class AdmissionResponse:
    denials: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    patch: list[Json] = field(default_factory=list)
    crashed: bool = False


class _Preview(NamedTuple):
    """A DGD under a set of policies."""

    findings: Sequence[Finding]
    """Of what would really run."""
    decision: Decision | None = None

    @property
    def audit(self) -> list[str]:
        """What enforcing the policies that only audit would add."""
        wanted = self.decision.wanted.findings if self.decision else ()
        return [f"in Audit: {finding}" for finding in wanted if finding not in self.findings]


class _Judge(NamedTuple):
    """All that the cache knows of one graph, so that a large one can be judged on a thread."""

    decide: Callable[[StoredDgd, Ranked], Decision]
    policies: Sequence[Policy]
    runs_pods: bool
    config_maps: ConfigMaps

    @classmethod
    async def of(cls, ctx: Context, dgd: Json, previous: Json | None) -> "_Judge":
        config_maps = await config_maps_of(ctx, dgd)
        decide = ctx.mode.preview(ctx, dgd, previous)
        return cls(decide, ctx.cache.policies(key_of(dgd)), ctx.mode.runs_pods, config_maps)

    def preview(self, dgd: Json, policies: Sequence[Policy]) -> _Preview:
        try:
            stored = read_stored(dgd, self.config_maps)
            decision = self.decide(stored, rank_policies(identity_of(dgd), policies))
        except GraphError as error:
            # NVIDIA's operator may well know a shape that we do not.
            severity = Severity.ERROR if self.runs_pods else Severity.WARNING
            return _Preview([Finding("unreadable", severity, "", error.path, error.message)])
        return _Preview(decision.findings, decision)


async def review_graph(ctx: Context, old: Json | None, new: Json) -> AdmissionResponse:
    edited = old is not None and _unscaled(old) != _unscaled(new)
    if old and not edited and old.get("spec") != new.get("spec"):
        return AdmissionResponse()  # Autoscalers write often, and no rule depends on the replicas.
    judge = await _Judge.of(ctx, new, old)
    return await off_loop_if_large(new, partial(_graph_effect, judge, old, new, edited))


def _graph_effect(judge: _Judge, old: Json | None, new: Json, edited: bool) -> AdmissionResponse:
    after = judge.preview(new, judge.policies)
    errors = new_errors((), after.findings)
    if errors and old:
        errors = new_errors(judge.preview(old, judge.policies).findings, errors)
    if errors:
        return AdmissionResponse([str(error) for error in errors])
    warnings = [*map(str, after.findings), *after.audit]
    if after.decision and (edited or not old):
        warnings[:0] = announcements(after.decision, own_values=True)
    if after.decision and not old:
        warnings[:0] = unprotected_by_audit(after.decision)
    return AdmissionResponse(warnings=warnings)


async def review_policy(ctx: Context, old: Json | None, new: Json | None) -> AdmissionResponse:
    """`new` is None for a deletion."""
    if old and new and old.get("spec") == new.get("spec"):
        return AdmissionResponse()
    try:
        policy = parse_policy(new) if new else None
    except PolicyError as error:
        return AdmissionResponse([str(problem) for problem in error.problems])
    key = key_of(new or old or {})
    changed = [each for each in (policy, ctx.cache.policy(key)) if each]
    named = policy and policy.spec.target.name

    dgd = await _latest(ctx, Key(key.namespace, named)) if named else None
    others = [
        each
        for each in ctx.cache.in_namespace(DGD, key.namespace)
        if each["metadata"]["name"] != named
        and any(targets(one, identity_of(each)) for one in changed)
    ]
    verdict, deadline = AdmissionResponse(), time.monotonic() + _SELECTION_SECONDS
    if dgd:
        verdict = await _effect_on(ctx, dgd, PolicyRef(*key), policy)
    for done, other in enumerate(others):
        if time.monotonic() > deadline:
            verdict.warnings.insert(0, f"{len(others) - done} more DGDs were not checked in time")
            break
        effect = await _effect_on(ctx, other, PolicyRef(*key), policy)
        verdict.warnings += effect.denials + effect.warnings
        await asyncio.sleep(0)
    return verdict


async def _latest(ctx: Context, key: Key) -> Json | None:
    """From the server, because the DGD may be a moment old."""
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_SELECTION_SECONDS):
            dgd = await ctx.api.get(DGD, *key)
        if not (dgd and too_deep(dgd)):
            return dgd
    return ctx.cache.get(DGD, key)


async def _effect_on(
    ctx: Context, dgd: Json, replaced: PolicyRef, policy: Policy | None
) -> AdmissionResponse:
    judge = await _Judge.of(ctx, dgd, None)
    return await off_loop_if_large(dgd, partial(_policy_effect, judge, dgd, replaced, policy))


def _policy_effect(
    judge: _Judge, dgd: Json, replaced: PolicyRef, policy: Policy | None
) -> AdmissionResponse:
    """What it does to one graph when `policy`, or nothing, takes the place of `replaced`."""
    after = [each for each in judge.policies if each.ref != replaced] + ([policy] if policy else [])
    will_be = judge.preview(dgd, after)
    known = judge.preview(dgd, judge.policies).findings if will_be.findings else ()
    name = f"{DGD.kind} {dgd['metadata']['name']}"
    if errors := new_errors(known, will_be.findings):
        return AdmissionResponse([f"{name}: {error}" for error in errors])
    notes = [*(str(each) for each in will_be.findings if each not in known), *will_be.audit]
    if decision := will_be.decision:
        notes[:0] = announcements(decision, own_values=False)
        notes += _in_vain(decision, policy) if policy in decision.wanted.policies and policy else []
    return AdmissionResponse(warnings=[f"{name}: {note}" for note in notes])


def _in_vain(decision: Decision, policy: Policy) -> list[str]:
    graph, policies = decision.wanted.graph, decision.wanted.policies
    lost = overrides(graph, policies, policy)
    if has_a_say(graph, policies, policy):
        return [f"it takes {what} from policy {winner.ref.name}" for what, winner in lost]
    winner = lost[0].winner if lost else policies[0]
    return [f"the policy {winner.ref.name} governs it, so this one has no effect"]


def _unscaled(dgd: Json) -> list[object]:
    """All that can restart a pod, or change a finding."""
    return [without_replicas(dgd), *map(dgd["metadata"].get, ("labels", "annotations"))]
