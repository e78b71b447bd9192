"""What the stored policies ask of a graph, worked out without the operator's code."""

import json
import math
from typing import NamedTuple

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import TUNED_ANNOTATION
from tests.support.fake.dynamo import flag
from tests.support.invariants.facts import (
    is_preview,
    name_of,
    same_but_for_ceilings,
    shown,
    targeting,
    workers_of,
)

UNKNOWN = object()
"""The graph keeps its earlier settings, which cannot be derived from the stored policies."""


class Asked(NamedTuple):
    policy: dict | None = None
    limits: dict = {}  # noqa: RUF012
    tuned: dict | None = None
    """The tuner's limits, which override `limits` if they are still in force."""

    def is_met_by(self, limits):
        choices = (self.limits, *([self.limits | self.tuned] if self.tuned else []))
        return any(same_but_for_ceilings(_completed(each), limits) for each in choices)


def _completed(limits):
    request = limits.get("requestLimit")
    return ({"waitingLimit": request, "queueLimit": 2 * request} if request else {}) | limits


def retaining(world, graph):
    """The suspended policies that may have governed a graph, whatever they target now."""
    once = world.once_enforced[graph]
    return [p for p in world.policies() if p["spec"].get("suspend") and shown(p) in once]


def _strays(world, dgd):
    targets = targeting(world.applying(), dgd)
    return [policy for policy in retaining(world, name_of(dgd)) if policy not in targets]


def asked_of(world, dgd, component):
    """Returns a pool's limits, from the enforced policy of highest precedence that sets any."""
    role = "aggregated" if component["type"] == "worker" else component["type"]
    ranked, tuned = targeting(world.applying(), dgd), _tuned(world, dgd, component)
    for policy in () if _strays(world, dgd) else ranked:
        spec = policy["spec"]
        if is_preview(policy):
            if shown(policy) in world.once_enforced[name_of(dgd)]:
                return UNKNOWN
            continue
        by_name = spec.get("components", {}).get(component["name"])
        limits = spec.get("defaults", {}) | spec.get(role, {}) | (by_name or {})
        if limits or by_name is not None:
            stated = {name: value for name, value in limits.items() if value != "auto"}
            derives = limits.keys() - {"maxNumBatchedTokens"}
            capacity = flag(component["podTemplate"]["spec"]["containers"][0], "--max-num-seqs")
            request = min(int(capacity), ceiling_of(world, dgd).get("requestLimit", math.inf))
            return Asked(policy, ({"requestLimit": request} if derives else {}) | stated, tuned)
    return UNKNOWN if _strays(world, dgd) or any(map(is_preview, ranked)) else Asked(tuned=tuned)


def _tuned(world, dgd, component):
    source = tuning_policy(world, dgd)
    if not source or not (is_preview(source) or source["spec"]["tuning"].get("mode") == "Apply"):
        return None
    try:
        return json.loads(annotations_of(dgd)[TUNED_ANNOTATION])[component["name"]]
    except (LookupError, ValueError, TypeError):
        return None


def ceiling_of(world, dgd):
    enforced = (each for each in targeting(world.applying(), dgd) if not is_preview(each))
    stated = [item for each in enforced for item in (each["spec"].get("maximum") or {}).items()]
    return dict(sorted(stated, reverse=True))  # The lowest comes last. Each latency has one value.


def breaks_ceiling(world, dgd):
    asked, ceiling = (
        [asked_of(world, dgd, each) for each in workers_of(dgd)],
        ceiling_of(world, dgd),
    )
    stated = (item for each in asked if each is not UNKNOWN for item in each.limits.items())
    return any(value > ceiling.get(name, math.inf) for name, value in stated)


def _required(world, dgd):
    return {half: x for half, x in ceiling_of(world, dgd).items() if half in ("ttft", "itl")}


def tuning_policy(world, dgd, previews=True):
    """The enforced policy whose `tuning` counts, or a preview that may have kept its own."""
    skipped = ("Recommend", "Disabled") if _required(world, dgd) else ("Recommend",)
    for policy in targeting(world.applying(), dgd):
        tuning = policy["spec"].get("tuning")
        if is_preview(policy):
            if previews and shown(policy) in world.once_enforced[name_of(dgd)]:
                return policy
        elif tuning and tuning.get("mode") not in skipped:
            return policy
    return {}


def has_enforced_objective(world, dgd):
    return bool(tuning_policy(world, dgd, previews=False) or _required(world, dgd))


def _has_audited_ceiling(world, dgd):
    """Whether a ceiling that was enforced may still require an objective under `Audit`."""
    return any(
        is_preview(policy) and shown(policy) in world.once_enforced[name_of(dgd)]
        for policy in targeting(world.applying(), dgd)
        if policy["spec"].get("maximum")
    )


def objective_of(world, dgd):
    """Returns the `tuning` whose objective `Live` must meet, or {} if there is no objective."""
    source, required = tuning_policy(world, dgd), _required(world, dgd)
    if _strays(world, dgd) or (source and is_preview(source)):
        return UNKNOWN
    tuning = source["spec"]["tuning"] if source else {}
    if _has_audited_ceiling(world, dgd):
        return UNKNOWN
    if tuning.get("mode", "Live") != "Live":
        return {}
    # The ceiling on `ttft` is the strictest there is, and every `itl` is the same.
    return required | tuning | ({"ttft": required["ttft"]} if "ttft" in required else {})
