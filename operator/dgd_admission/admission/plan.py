"""From a graph and its policy to each pool's limits and all findings."""

from collections.abc import Mapping
from dataclasses import dataclass

from dgd_admission.admission.dialects import Dialect, Runtime, dynamo_version, runtime_of
from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.resolve import Injection, Resolution
from dgd_admission.admission.routing import router_of
from dgd_admission.admission.rules import engine, gate, placement, runtime, values
from dgd_admission.admission.rules.case import Case
from dgd_admission.admission.wanted import tuned_limits, wanted_limits
from dgd_admission.api.limits import ENGINE_LIMITS, Limit, Limits, Origin
from dgd_admission.api.names import TUNED_ANNOTATION
from dgd_admission.api.policy import Mode, Policy, Rollout
from dgd_admission.engines import Backend, Role
from dgd_admission.graph.model import Component, Graph, Worker

_RULES = (
    values.invalid_limit,
    engine.flag_faults,
    engine.active_cap_above_capacity,
    engine.capacity_above_batched_tokens,
    engine.capacity_below_ranks,
    engine.flag_not_written,
    engine.flag_over_unread_settings,
    engine.flag_for_unknown_program,
    values.unresolved_value,
    values.shadowed_value,
    engine.flag_unsupported,
    placement.wrong_container,
    placement.variable_not_passed,
    runtime.limit_ignored_by_runtime,
    gate.queue_without_engine_limit,
    gate.gate_above_active_cap,
    gate.waiting_above_request_limit,
    gate.long_queue,
    gate.gate_never_fills,
    gate.prefill_limit_under_round_robin,
    engine.engine_rejects_before_gate,
    runtime.limit_not_expressible,
    placement.unknown_variable,
    values.shadowed_import,
    gate.capacity_unknown,
    values.manifest_overrides_policy,
)

_DAMAGED_TUNING = Finding(
    Rule.UNRESOLVED_VALUE,
    Severity.WARNING,
    "",
    ("metadata", "annotations", TUNED_ANNOTATION),
    "the tuned limits cannot be read, so the policy's own apply; remove the annotation",
)


@dataclass(frozen=True)
class PoolPlan:
    """The pods of one worker component."""

    component: Component
    role: Role
    backend: Backend
    runtime: Runtime
    ranks: int | None
    limits: Limits
    """All six. The gate's are per rank, also where the runtime counts per process."""
    capacity: int | None
    """The sequences per rank that the worker should register as its `max_num_seqs`."""
    injections: tuple[Injection, ...]
    """One for each of `component.worker.pods`."""
    wanted: Limits
    """What the policy and the tuner ask for, before the manifest and the runtime have their say."""

    @property
    def dialect(self) -> Dialect:
        return self.runtime.dialect

    @property
    def unread(self) -> frozenset[Limit]:
        """The engine's limits that a file or variable which cannot be read may set."""
        settings = self.component.worker.pods[0].settings if self.component.worker else None
        if settings and settings.flags:
            return frozenset(settings.flags if settings.hidden else ())
        return frozenset(ENGINE_LIMITS)

    @property
    def stated(self) -> dict[Limit, int]:
        """The limits that are set, by anyone, to a known value."""
        return {
            limit: value
            for limit, (value, origin) in self.limits.items()
            if value is not None and origin != Origin.DEFAULT
        }

    @property
    def hand_written(self) -> frozenset[Limit]:
        """The limits that the DGD itself sets, and that no policy or tuner can move."""
        return frozenset(
            limit for limit, resolved in self.limits.items() if resolved.origin == Origin.MANIFEST
        )


@dataclass(frozen=True)
class Plan:
    graph: Graph
    policy: Policy | None
    pools: tuple[PoolPlan, ...]
    findings: tuple[Finding, ...]

    @property
    def audits(self) -> bool:
        """Whether its policy only reports what it would change."""
        return self.policy is not None and self.policy.spec.mode == Mode.AUDIT

    @property
    def rollout(self) -> Rollout:
        """The policy's rules for a rollout, or with no policy the defaults."""
        return self.policy.spec.rollout if self.policy else Rollout()

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == Severity.ERROR)


def make_plan(
    graph: Graph,
    policy: Policy | None,
    *,
    runtime_version: str | None = None,
    held: Mapping[str, Limits] = {},
) -> Plan:
    """Resolves and checks a graph, whatever the policy's mode.

    Everything in the graph counts as hand-written, so `strip` a DGD before reading it.
    `runtime_version` replaces each worker's own. `held` stands in for the policy in the pools
    that it names: it is an earlier plan's `Pool.wanted`.
    """
    findings: list[Finding] = []
    tuned = tuned_limits(graph, policy)
    if tuned is None:
        findings.append(_DAMAGED_TUNING)
    pools = []
    for component in graph.components:
        if not (worker := component.worker):
            findings += placement.limit_on_frontend(component)
            continue
        wanted = held.get(component.name)
        if wanted is None and policy:
            own_tuned = (tuned or {}).get(component.name, {})
            wanted = wanted_limits(policy, component.name, worker, own_tuned)
        resolutions = _resolve(component, worker, wanted or {}, runtime_version)
        router = router_of(graph, component, runtime_version)
        for resolution in resolutions:
            case = Case(component.name, worker, policy, resolution, router)
            findings += [finding for rule in _RULES for finding in rule(case)]
        pools.append(_pool(component, worker, resolutions))
    if policy:
        findings += placement.policy_components(graph, policy)
    return Plan(graph, policy, tuple(pools), tuple(dict.fromkeys(findings)))


def _resolve(
    component: Component, worker: Worker, wanted: Limits, version: str | None
) -> list[Resolution]:
    version = version or component.runtime_version_override or dynamo_version(worker.image)
    leader = Resolution(worker.pods[0], worker.ranks, runtime_of(version), wanted)
    # The other nodes of a replica must match its leader, whatever the policy would give them.
    injected = {
        limit: resolved
        for limit, resolved in leader.limits.items()
        if wanted and resolved.origin != Origin.DEFAULT and limit not in leader.sources
    }
    injected |= leader.intended if wanted else {}
    return [
        leader,
        *(Resolution(p, worker.ranks, leader.runtime, injected) for p in worker.pods[1:]),
    ]


def _pool(component: Component, worker: Worker, resolutions: list[Resolution]) -> PoolPlan:
    leader = resolutions[0]
    return PoolPlan(
        component=component,
        role=worker.role,
        backend=worker.backend,
        runtime=leader.runtime,
        ranks=worker.ranks,
        limits=leader.limits,
        capacity=leader.capacity,
        injections=tuple(resolution.injection for resolution in resolutions),
        wanted=leader.wanted,
    )
