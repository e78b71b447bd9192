"""Rules about what the fleet around a graph expects of it: ceilings, and NVIDIA's Planner."""

import re
from collections.abc import Iterator

from dgd_admission.admission.ceilings import Ceilings
from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.rules.case import Case
from dgd_admission.api.limits import Origin
from dgd_admission.graph.model import Graph

_SETTING = r"""\b{}\W{{1,8}}(\w+)"""
_TARGET, _SOURCE, _ADVISORY = (
    re.compile(_SETTING.format(name))
    for name in ("optimization_target", "throughput_metrics_source", "advisory")
)
_EFFECTS = {
    "throughput": (
        "goes by KV use and the engine's queue, which shedding keeps low, so it never adds a "
        "replica, and removes some where KV use stays under 60%"
    ),
    "latency": "goes by KV use, so it is blind to overload where shedding holds that under 40%",
    "load": "goes by KV use and the engine's queue, which shedding keeps below its thresholds",
    "sla": "counts requests at the router, and may not see those that a frontend refused",
}


def limit_above_maximum(case: Case, audited: Ceilings) -> Iterator[Finding]:
    resolution, rule = case.resolution, Rule.LIMIT_ABOVE_MAXIMUM
    asked = resolution.limits | resolution.intended
    for ceilings in (resolution.ceilings, audited):
        for limit, ceiling in ceilings.items():
            value, origin = asked[limit]
            # What pods already hold from a policy is judged as that policy's, and not again here.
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
                fix = f"lower {case.how_to_set(limit)}, or ask that policy's owner for more"
                yield case.error(rule, limit, f"{message}; {fix}", limit, value)


def planner_misses_demand(graph: Graph) -> Iterator[Finding]:
    """For a graph that sheds. Only the Planner's `sla` target counts the refused requests."""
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
        why = f"`{target}`" if target else "`throughput`, unless a file sets another"
        message = (
            f"this Planner's target is {why}. It {effect}; use `sla` with the frontend as its "
            "metrics source, or scale on dgd_admission_desired_replicas"
        )
        rule = Rule.PLANNER_MISSES_DEMAND
        yield Finding(rule, Severity.WARNING, planner.name, planner.path, message)
