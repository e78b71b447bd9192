"""Turns each of the two settings to compare into a policy for the one graph."""

from dataclasses import dataclass

from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.admission.tuned import tuned_limits
from dgd_admission.api.names import Json
from dgd_admission.api.parse import parse_policy
from dgd_admission.api.policy import Policy, TuningMode
from dgd_admission.cli.compare.report.comparison import Arm
from dgd_admission.cli.errors import CommandError
from dgd_admission.cli.offline.load import read_inputs
from dgd_admission.cli.offline.output import place
from dgd_admission.graph.model import Graph

CURRENT = "current"
NONE = "none"


@dataclass(frozen=True)
class ArmSetting:
    arm: Arm
    spec: Json


def read_policy(name: str) -> Policy | None:
    """Reads the policy in a file. Returns None for `current` and `none`, which need no file."""
    if name in (CURRENT, NONE):
        return None
    inputs = read_inputs([name])
    if inputs.unreadable:
        raise CommandError("\n".join(f"{place(f, n)}: {why}" for f, n, why in inputs.unreadable))
    if len(inputs.policies) != 1:
        raise CommandError(f"{name} must contain one policy, and contains {len(inputs.policies)}")
    return inputs.policies[0]


def setting(name: str, policy: Policy | None, graph: Graph, policies: Ranked) -> ArmSetting:
    """Returns a policy's limits as a spec that targets only `graph`, with the tuner turned off."""
    if auditing := next((each for each in policies if each.audits), None):
        raise CommandError(
            f"policy {auditing.ref} is in Audit, so it would not remove the compared "
            "limits afterwards; set it to Enforce, or compare on a copy of the DGD"
        )
    if suspended := next((each for each in policies if each.spec.suspend), None):
        raise CommandError(f"policy {suspended.ref} is suspended; resume it first")
    current = next(iter(policies), None)
    lower = policies[1:] if current and current.graph_name else policies
    # The graph keeps its `rollout` settings, unless the file has its own.
    spec = {key: value for key, value in _spec(current).items() if key == "rollout"}
    spec |= _spec(current if name == CURRENT else policy) | {"target": {"name": graph.name}}

    def plan_now() -> Plan:
        metadata = {"name": name, "namespace": graph.namespace}
        return make_plan(graph, (parse_policy({"metadata": metadata, "spec": spec}), *lower))

    def pool_of(component: str) -> Json:
        pool: Json = spec.setdefault("components", {}).setdefault(component, {})
        return pool

    if name == CURRENT:
        for component, limits in (tuned_limits(graph, policies) or {}).items():
            pool_of(component).update({str(limit): each.value for limit, each in limits.items()})
    else:
        for pool in (pool for pool in plan_now().pools if pool.policy in lower):
            pool_of(pool.component.name)  # An empty entry masks the lower-precedence policy.
    keeps_live = name == CURRENT and make_plan(graph, policies).objective is not None
    if not keeps_live and any(each.live for each in lower):
        spec.setdefault("tuning", {"mode": TuningMode.DISABLED.value})
    plan = plan_now()
    if policy is None and not keeps_live and plan.objective and plan.tuning_policy:
        raise CommandError(
            f"policy {plan.tuning_policy.ref} requires an objective, so Live would refuse requests "
            f"under `{name}`; compare on a copy of the DGD that this policy does not target"
        )
    if plan.errors:
        raise CommandError("\n".join([f"{name} would break {graph.name}:", *map(str, plan.errors)]))
    limits_set = {
        pool.component.name: {limit.value: value for limit, value in pool.stated.items()}
        for pool in plan.pools
    }
    return ArmSetting(Arm(name, limits_set), spec)


def _spec(policy: Policy | None) -> Json:
    if policy is None:
        return {}
    left_out = {"mode", "suspend", "maximum", *(() if policy.live else ("tuning",))}
    return policy.spec.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=left_out)
