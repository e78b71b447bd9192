"""Rules about the ceilings of cluster policies, and about NVIDIA's Planner."""

import re
from collections.abc import Iterator

from dgd_admission.admission.ceilings import Ceilings
from dgd_admission.admission.choose import Ranked, tuning_policy
from dgd_admission.admission.findings import Finding, Rule, warning
from dgd_admission.admission.required import required_objective, too_lenient
from dgd_admission.admission.rules.case import Case
from dgd_admission.api.limits import Limit, Origin
from dgd_admission.api.meta import format_path
from dgd_admission.api.policy import TuningMode
from dgd_admission.graph.model import Graph

_SETTING = r"""\b{}\W{{1,8}}(\w+)"""
_TARGET, _SOURCE, _ADVISORY = (
    re.compile(_SETTING.format(name))
    for name in ("optimization_target", "throughput_metrics_source", "advisory")
)
_EFFECTS = {
    "throughput": (
        "scales on KV use and the engine's queue, which shedding keeps low, so it never adds a "
        "replica, and removes replicas while KV use stays under 60%"
    ),
    "latency": "scales on KV use, so it misses an overload while shedding keeps KV use under 40%",
    "load": "scales on KV use and the engine's queue, which shedding keeps below its thresholds",
    "sla": "counts requests at the router, and may not see the requests that a frontend refused",
}


def limit_above_maximum(case: Case, enforced: Ceilings, audited: Ceilings) -> Iterator[Finding]:
    resolution, rule = case.resolution, Rule.LIMIT_ABOVE_MAXIMUM
    asked = resolution.limits | resolution.intended
    for ceilings in (enforced, audited):
        for limit, ceiling in ceilings.items():
            value, origin = asked[limit]
            # A pool's current limits were checked with the policy that set them. Skip them here.
            chosen = origin == Origin.MANIFEST or (origin == Origin.POLICY and case.policy)
            if not chosen or (value or 0) <= ceiling.value:
                continue
            what = (
                case.describe(limit) if origin == Origin.MANIFEST else case.describe_wanted(limit)
            )
            message = f"{what} is above {ceiling}"
            if ceilings is audited:
                yield case.warning(rule, limit, f"{message}, and would be refused outside Audit")
            else:
                fix = f"lower {case.how_to_set(limit)}, or have that policy's maximum raised"
                yield case.error(rule, limit, f"{message}; {fix}", limit, value)


def default_may_exceed_maximum(case: Case) -> Iterator[Finding]:
    """Warns of an engine default that may exceed its ceiling, where no flag was injected."""
    resolution = case.resolution
    for limit in (Limit.MAX_NUM_SEQS, Limit.MAX_NUM_BATCHED_TOKENS):
        ceiling, default = resolution.ceilings.get(limit), case.value(limit)
        unset = limit in resolution.pod.settings.flags and not case.is_set(limit)
        if ceiling and unset and (default is None or default > ceiling.value):
            message = (
                f"the engine's default {limit} may be above {ceiling}; set {case.how_to_set(limit)}"
            )
            yield case.warning(Rule.LIMIT_ABOVE_MAXIMUM, limit, message)


def objective_above_maximum(graph: Graph, policies: Ranked) -> Iterator[Finding]:
    """Warns of an objective above a ceiling. It is no error, as the ceiling applies instead."""
    for audited in (False, True):
        if not (required := required_objective(policies, audited)):
            continue
        policy = tuning_policy(graph, policies, ceilings=False)
        if not (policy and (tuning := policy.spec.tuning)):
            continue
        effect = "would apply instead outside Audit" if audited else "applies instead"
        causes = [
            f"{format_path(path)} {duration} of policy {policy.ref} is above {longest}"
            for path, duration, longest in too_lenient(tuning, required)
        ]
        if tuning.mode == TuningMode.DISABLED:
            causes = [
                f"policy {policy.ref} disables `tuning` in spite of {x}" for x in required.values()
            ]
        for cause in causes:
            message = f"{cause}, so that maximum {effect}"
            yield warning(Rule.LIMIT_ABOVE_MAXIMUM, message)


def planner_misses_demand(graph: Graph) -> Iterator[Finding]:
    """Checks the Planner of a graph that sheds. Only its `sla` target counts refused requests."""
    for planner in (c for c in graph.components if c.type == "planner"):
        text = str(planner.raw)
        if "dynamo.planner" not in text or "planner_sla" in text or "--no-operation" in text:
            continue
        target, source, advisory = (
            found[1] if (found := pattern.search(text)) else None
            for pattern in (_TARGET, _SOURCE, _ADVISORY)
        )
        if advisory == "true" or (target == "sla" and source != "router"):
            continue
        effect = _EFFECTS.get(target or "throughput", _EFFECTS["load"])
        why = f"`{target}`" if target else "`throughput`, unless a file sets another target"
        message = (
            f"this Planner's target is {why}. It {effect}; use `sla` with the frontend as its "
            "metrics source, or scale on dgd_admission_desired_replicas"
        )
        yield warning(Rule.PLANNER_MISSES_DEMAND, message, planner)
