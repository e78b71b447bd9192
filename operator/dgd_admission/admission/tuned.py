"""The limits that the tuner applied. They lapse if their policy or its own limits change."""

import json
from collections.abc import Mapping
from contextlib import suppress

from dgd_admission.admission.choose import Ranked, limits_policy, tuning_policy
from dgd_admission.admission.hand_written import minimum
from dgd_admission.admission.wanted import wanted_limits
from dgd_admission.api.limits import GATE_LIMITS, Limit, Limits, Origin, Resolved
from dgd_admission.api.names import TUNED_ANNOTATION, TUNED_FOR_ANNOTATION, Json
from dgd_admission.api.policy import MAX_LIMIT, Policy, TuningMode
from dgd_admission.graph.model import Graph


def tuned_limits(graph: Graph, policies: Ranked) -> Mapping[str, Limits] | None:
    """Returns the tuned limits that still apply, by component. None if they cannot be read."""
    if not (_applying(graph, policies) and graph.annotations.get(TUNED_ANNOTATION)):
        return {}
    try:
        tuned = {
            name: {Limit(key): _tuned(Limit(key), value) for key, value in limits.items()}
            for name, limits in json.loads(graph.annotations[TUNED_ANNOTATION]).items()
        }
    except (ValueError, AttributeError, RecursionError):
        return None
    # If `TUNED_FOR_ANNOTATION` cannot be read, the limits stay: dropping them would restart pods.
    with suppress(LookupError, ValueError, TypeError, AttributeError, RecursionError):
        then, now = json.loads(graph.annotations[TUNED_FOR_ANNOTATION]), _basis(graph, policies)
        return {
            name: limits
            for name, limits in tuned.items()
            if then["policy"] == now["policy"]
            and then["replaces"].get(name) == now["replaces"].get(name)
        }
    return tuned


def tuned_for(graph: Graph, policies: Ranked) -> str:
    """The value of `TUNED_FOR_ANNOTATION` for limits that are tuned now."""
    return json.dumps(_basis(graph, policies), sort_keys=True, separators=(",", ":"))


def _basis(graph: Graph, policies: Ranked) -> Json:
    replaces = {}
    for c in graph.components:
        if c.worker and (policy := limits_policy(graph, policies, c)):
            wanted = wanted_limits(policy, c.name, c.worker, {})
            if gate := {str(each): wanted[each].value for each in GATE_LIMITS if each in wanted}:
                replaces[c.name] = gate
    tuner = _applying(graph, policies)
    return {"policy": tuner.ref.name if tuner else None, "replaces": replaces}


def _applying(graph: Graph, policies: Ranked) -> Policy | None:
    policy = tuning_policy(graph, policies)
    tuning = policy.spec.tuning if policy else None
    return policy if tuning and tuning.mode == TuningMode.APPLY else None


def _tuned(limit: Limit, value: object) -> Resolved:
    lowest = minimum(limit)
    if limit not in GATE_LIMITS or type(value) is not int or not lowest <= value <= MAX_LIMIT:
        raise ValueError(f"{limit} cannot be tuned to this value")
    return Resolved(value, Origin.TUNED)
