"""What the validating webhook says to a write of a DGD or a policy.

Both are judged alike: plan each graph concerned as it is and as it would be, and deny only the
errors that the write adds. So it does not matter which of a pair is applied first, and a graph that
is already broken can still be scaled, mended or deleted.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from dgd_admission.admission.choose import choose_policy, identity_of, targets
from dgd_admission.admission.findings import Finding, Severity, new_errors
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.api.parse import PolicyError, parse_policy
from dgd_admission.api.policy import Policy
from dgd_admission.clients.kube.api import ApiError
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.clients.kube.wire import too_deep
from dgd_admission.companion.mutation import without_replicas
from dgd_admission.controller.context import Context
from dgd_admission.controller.reconcile.companion import restart_warnings
from dgd_admission.controller.runtime.settings import OperatingMode
from dgd_admission.controller.runtime.tasks import off_loop_if_large
from dgd_admission.controller.webhooks.restarts import standalone_warnings
from dgd_admission.graph.model import GraphError
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import as_written
from dgd_admission.standalone.unsupported import unsupported

_SELECTION_SECONDS = 2
"""A selector can match more graphs than there is time to plan, and only warnings depend on them."""


@dataclass
class AdmissionResponse:
    denials: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    patch: list[Json] = field(default_factory=list)
    crashed: bool = False


class _Outlook(NamedTuple):
    """A DGD under a set of policies."""

    findings: Sequence[Finding]
    """Of what would really run, which a policy in Audit does not change."""
    plan: Plan | None = None
    audit: Sequence[Finding] = ()
    """What enforcing that policy would add."""


def review_graph(ctx: Context, old: Json | None, new: Json) -> AdmissionResponse:
    edited = old is not None and _unscaled(old) != _unscaled(new)
    if old and not edited and old.get("spec") != new.get("spec"):
        return AdmissionResponse()  # Autoscalers write often, and no rule depends on the replicas.
    policies = ctx.cache.policies(key_of(new))
    after = _outlook(ctx, new, policies)
    errors = new_errors((), after.findings)
    if errors and old:
        errors = new_errors(_outlook(ctx, old, policies).findings, errors)
    if errors:
        return AdmissionResponse([str(error) for error in errors])
    warnings = [*map(str, after.findings), *(f"in Audit: {each}" for each in after.audit)]
    if edited and ctx.mode == OperatingMode.STANDALONE:
        warnings[:0] = _restarts(ctx, new, after.plan)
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
        verdict = await off_loop_if_large(dgd, partial(_effect, ctx, dgd, key.name, policy))
    for done, other in enumerate(others):
        if time.monotonic() > deadline:
            verdict.warnings.insert(0, f"{len(others) - done} more DGDs were not checked in time")
            break
        effect = await off_loop_if_large(other, partial(_effect, ctx, other, key.name, policy))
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


def _effect(ctx: Context, dgd: Json, replaced: str, policy: Policy | None) -> AdmissionResponse:
    """What it does to one graph when `policy`, or nothing, takes the place of that name."""
    before = ctx.cache.policies(key_of(dgd))
    after = [each for each in before if each.metadata.name != replaced]
    after += [policy] if policy else []
    was, will_be = _outlook(ctx, dgd, before), _outlook(ctx, dgd, after)
    name = f"{DGD.kind} {dgd['metadata']['name']}"
    if errors := new_errors(was.findings, will_be.findings):
        return AdmissionResponse([f"{name}: {error}" for error in errors])
    notes = _restarts(ctx, dgd, will_be.plan)
    notes += [str(finding) for finding in will_be.findings if finding not in was.findings]
    notes += [f"in Audit: {finding}" for finding in will_be.audit]
    winner = will_be.plan and will_be.plan.policy
    if policy and winner and winner is not policy and targets(policy, identity_of(dgd)):
        notes.append(f"the policy {winner.metadata.name} governs it, so this one has no effect")
    return AdmissionResponse(warnings=[f"{name}: {note}" for note in notes])


def _outlook(ctx: Context, dgd: Json, policies: list[Policy]) -> _Outlook:
    standalone = ctx.mode == OperatingMode.STANDALONE
    try:
        graph = read_graph(as_written(dgd))
    except GraphError as error:
        # NVIDIA's operator may well know a shape that we do not.
        severity = Severity.ERROR if standalone else Severity.WARNING
        return _Outlook([Finding("unreadable", severity, "", error.path, error.message)])
    plan = make_plan(graph, choose_policy(graph, policies).winner)
    refused = unsupported(dgd, graph) if standalone else []
    if plan.audits:
        kept = make_plan(read_graph(dgd), None)
        audit = [finding for finding in plan.findings if finding not in kept.findings]
        return _Outlook([*refused, *kept.findings], plan, audit)
    return _Outlook([*refused, *plan.findings], plan)


def _restarts(ctx: Context, dgd: Json, plan: Plan | None) -> list[str]:
    if plan is None:
        return []
    if ctx.mode == OperatingMode.STANDALONE:
        return standalone_warnings(ctx, as_written(dgd), plan)
    return restart_warnings(ctx, dgd, plan)


def _unscaled(dgd: Json) -> list[object]:
    """All that can restart a pod, or change a finding."""
    return [without_replicas(dgd), *map(dgd["metadata"].get, ("labels", "annotations"))]
