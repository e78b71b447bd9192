"""From a graph and its policy to each pool's limits and all findings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from dgd_admission.admission.ceilings import Ceilings, ceilings_in_force, ceilings_of
from dgd_admission.admission.choose import (
    Ranked,
    limits_policy,
    objective_in_force,
    only_advises,
    rollout_policy,
    suspending,
    tuning_policy,
)
from dgd_admission.admission.dialects import Dialect, Runtime, runtime_of
from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.live import routable, with_kv_router
from dgd_admission.admission.obstacles import Obstacle, obstacles_of
from dgd_admission.admission.resolve import Injection, Resolution
from dgd_admission.admission.router_file import RouterFile, sized_ttft
from dgd_admission.admission.routing import router_of, version_in
from dgd_admission.admission.rules import (
    classes,
    engine,
    fleet,
    gate,
    placement,
    ports,
    runtime,
    thresholds,
    token_budget,
    values,
)
from dgd_admission.admission.rules.case import Case
from dgd_admission.admission.rules.live import dropped_model, live_findings
from dgd_admission.admission.rules.sizes import forms_of
from dgd_admission.admission.tuned import tuned_limits
from dgd_admission.admission.wanted import wanted_limits
from dgd_admission.api.limits import ENGINE_LIMITS, Limit, Limits, Origin, can_refuse
from dgd_admission.api.names import TUNED_ANNOTATION
from dgd_admission.api.policy import Policy, Rollout, Tuning
from dgd_admission.engines import Backend, Role
from dgd_admission.graph.model import Component, Graph, Worker

_RULES = (
    values.invalid_limit,
    engine.flag_faults,
    engine.active_cap_above_capacity,
    token_budget.budget_below_batch,
    token_budget.budget_below_prompt,
    token_budget.budget_splits_pages,
    token_budget.budget_may_be_too_low,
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
    fleet.default_may_exceed_maximum,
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
    """Every limit. The gate's limits are per rank, also where the runtime counts per process."""
    capacity: int | None
    """The sequences per rank that the worker should register as its `max_num_seqs`."""
    injections: tuple[Injection, ...]
    """One for each of `component.worker.pods`."""
    wanted: Limits
    """What the policy and the tuner ask for. The manifest and the runtime can override it."""
    policy: Policy | None = None
    """The policy that takes precedence for the pool's limits."""
    capped: Ceilings = field(default_factory=dict)
    """The derived and tuned limits that stop at a ceiling."""

    @property
    def audited(self) -> bool:
        """Whether its policy only audits, so that its pods keep their current limits."""
        return self.policy is not None and self.policy.audits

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
    def unwritten(self) -> list[Limit]:
        """The limits that are asked for by name, and that its pods do not get."""
        request = self.limits[Limit.REQUEST_LIMIT].value

        def matters(limit: Limit, value: int | None) -> bool:
            if limit == Limit.WAITING_LIMIT:  # It binds only below the request limit.
                return value is not None and (request is None or value < request)
            return value is not None or limit == Limit.REQUEST_LIMIT

        return [
            limit
            for limit, wanted in self.wanted.items()
            if self.limits[limit].origin == Origin.DEFAULT and matters(limit, wanted.value)
        ]

    @property
    def hand_written(self) -> frozenset[Limit]:
        """The limits that the DGD itself sets, and that no policy or tuner can move."""
        return frozenset(
            limit for limit, resolved in self.limits.items() if resolved.origin == Origin.MANIFEST
        )


@dataclass(frozen=True)
class BySize:
    """The frontends' policy files. Each mode adds them to its plan: see `admission.by_size`."""

    files: Mapping[str, RouterFile] = field(default_factory=dict)
    by_header: Mapping[str, bool] = field(default_factory=dict)
    """For each frontend whose file follows the measurements, whether the guard names sizes."""
    awaited: tuple[str, ...] = ()
    """The frontends that will be replaced once there is a measurement."""
    announced: bool = False
    """Whether the graph's owner has been told that a measurement replaces frontends."""
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Plan:
    graph: Graph
    policies: Ranked
    pools: tuple[PoolPlan, ...]
    findings: tuple[Finding, ...]
    versions: Mapping[str, str] = field(default_factory=dict)
    """By component, the Dynamo version that was assumed in place of the DGD's own."""
    pinned: Mapping[str, Limits] = field(default_factory=dict)
    """By pool, the limits that override its policy's."""
    live: bool = False
    """Whether its frontends are set up for `Live`."""
    by_size: BySize = field(default_factory=BySize)
    tuning_policy: Policy | None = None
    """A copy of the policy with the effective `tuning`, which can differ from the stored one."""
    preview: bool = False
    """Whether the policies under `Audit` took precedence as if they were enforced."""
    obstacles: tuple[Obstacle, ...] = ()
    """What keeps `Live` from acting."""
    ceilings: Ceilings | None = None
    """The ceilings that were assumed in place of every `maximum` of the policies."""
    legacy_routers: frozenset[str] = frozenset()
    """The frontends that still run a kv router which they would no longer get. A mode sets it."""

    @property
    def routed(self) -> frozenset[str]:
        """The frontends that get the kv router."""
        return routable(self.graph) if self.live else frozenset()

    @property
    def tuning_audited(self) -> bool:
        """Whether `tuning` is under `Audit`, so that its current effects stay as they are."""
        if (tuning := self.tuning_policy) and not only_advises(self.graph, tuning):
            return tuning.audits
        return any(policy.audits for policy in self.policies)

    @property
    def policy(self) -> Policy | None:
        """The policy of highest precedence that gives a pool its limits, or else the highest."""
        giving = {pool.policy.ref for pool in self.pools if pool.policy}
        return min(self.policies, key=lambda policy: policy.ref not in giving, default=None)

    @property
    def objective(self) -> Tuning | None:
        """The objective for which `Live` sets thresholds."""
        return objective_in_force(self.graph, self.tuning_policy)

    @property
    def rollout_policy(self) -> Policy | None:
        return rollout_policy(self.graph, self.policies, self.preview)

    def replanned(self, preview: bool) -> "Plan":
        """Returns the plan as if all policies were enforced or, without `preview`, as they are."""
        same = preview == self.preview or not any(policy.audits for policy in self.policies)
        return self if same else self._with_other_preview

    @cached_property
    def _with_other_preview(self) -> "Plan":
        plan = make_plan(
            self.graph, self.policies, versions=self.versions, preview=not self.preview
        )
        return plan.with_sizes(self.by_size) if plan.live else plan

    def policy_over(self, component: str) -> Policy | None:
        """Returns the policy that governs what is injected into a component."""
        pools = {pool.component.name: pool.policy for pool in self.pools}
        return pools.get(component, self.tuning_policy or self.policy)

    @property
    def audits(self) -> bool:
        """Whether any pool keeps its limits because its policy only reports."""
        return any(pool.audited for pool in self.pools)

    @property
    def rollout(self) -> Rollout:
        """The rules for a rollout, or the defaults where no policy sets any."""
        policy = self.rollout_policy
        return policy.spec.rollout if policy else Rollout()

    @property
    def suspended(self) -> dict[str, Policy]:
        """The components that a suspended policy keeps as they are, each with that policy."""
        if not any(policy.spec.suspend for policy in self.policies):
            return {}
        tuning = self.tuning_policy
        tuning = None if tuning and only_advises(self.graph, tuning) else tuning
        found = {
            c.name: suspending(
                self.policies, limits_policy(self.graph, self.policies, c) if c.worker else tuning
            )
            for c in self.graph.components
        }
        return {name: policy for name, policy in found.items() if policy}

    def with_limits(self, pinned: Mapping[str, Limits], live: bool | None = None) -> "Plan":
        """Returns the plan with the `pinned` limits in place of the policies', pool by pool."""
        differing = {
            pool.component.name: limits
            for pool in self.pools
            if (limits := pinned.get(pool.component.name, pool.wanted)) != pool.wanted
        }
        live = self.live if live is None else live
        if not differing and live == self.live:
            return self
        pinned = {**self.pinned, **differing}
        plan = make_plan(
            self.graph,
            self.policies,
            versions=self.versions,
            pinned=pinned,
            live=live,
            ceilings=self.ceilings,
            preview=self.preview,
        )
        return plan.with_sizes(self.by_size) if live else plan

    def with_sizes(self, by_size: BySize) -> "Plan":
        findings = tuple(dict.fromkeys(self.findings + by_size.findings))
        return replace(self, by_size=by_size, findings=findings)

    def enforced(self, current: Mapping[str, Limits] = {}, was_live: bool = False) -> "Plan":
        """Returns the plan with each audited pool pinned to its `current` limits, or to none."""
        audited = (pool.component.name for pool in self.pools if pool.audited)
        live = was_live if self.tuning_audited else None
        return self.with_limits({name: current.get(name, {}) for name in audited}, live)

    @cached_property
    def as_deployed(self) -> "Plan":
        """What the pods get from the manifests alone: a policy under `Audit` gives no limit."""
        return self.replanned(preview=False).enforced(was_live=self.live)

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == Severity.ERROR)


def make_plan(
    graph: Graph,
    policies: Ranked | Policy | None,
    *,
    runtime_version: str | None = None,
    versions: Mapping[str, str] = {},
    pinned: Mapping[str, Limits] = {},
    live: bool | None = None,
    ceilings: Ceilings | None = None,
    preview: bool = False,
) -> Plan:
    """Resolves and checks a graph. A pool under `Audit` gets what enforcing would give it.

    Everything in the graph counts as hand-written, so `strip` a DGD before reading it.
    `runtime_version` overrides the Dynamo version of all components, and `versions` that of some.
    `pinned` overrides the policies in some pools, each with an earlier `PoolPlan.wanted`. `live`
    overrides whether the frontends are set up for `Live`. `ceilings` overrides every `maximum`.
    """
    ranked = (policies,) if isinstance(policies, Policy) else policies or ()
    if runtime_version:
        versions = {component.name: runtime_version for component in graph.components}
    findings: list[Finding] = []
    maximum = ceilings_of(ranked) if ceilings is None else {}
    binding = ceilings_in_force(graph, ranked) if ceilings is None else ceilings
    audited_ceilings = ceilings_of(ranked, audited=True)
    tuning = tuning_policy(graph, ranked, preview, ceilings is None)
    objective = tuning.live if tuning else None
    live = objective is not None if live is None else live
    routing = with_kv_router(graph, routable(graph)) if live else graph
    tuned = tuned_limits(graph, ranked)
    if tuned is None:
        findings.append(_DAMAGED_TUNING)
    pools = []
    for component in graph.components:
        findings += thresholds.invalid_threshold(component, versions.get(component.name))
        findings += thresholds.publish_flag_unsupported(component, versions.get(component.name))
        if not (worker := component.worker):
            findings += placement.limit_on_frontend(component)
            continue
        name = component.name
        own_tuned = (tuned or {}).get(name, {})
        policy = limits_policy(graph, ranked, component, preview)
        policy = policy or (tuning if own_tuned else None) or _fallback_policy(ranked)
        wanted = pinned.get(name)
        if wanted is None and policy:
            wanted = wanted_limits(policy, name, worker, own_tuned)
        resolutions = _resolve(component, worker, wanted or {}, versions.get(name), binding)
        router = router_of(routing, component, versions.get(name))
        for resolution in resolutions:
            case = Case(name, worker, None if name in pinned else policy, resolution, router)
            findings += [finding for rule in _RULES for finding in rule(case)]
            findings += fleet.limit_above_maximum(case, maximum, audited_ceilings)
        pools.append(_pool(component, worker, resolutions, policy))
    findings += (finding for each in graph.components for finding in ports.invalid_port(each))
    for each in ranked:
        findings += placement.policy_components(graph, each)
    findings += fleet.objective_above_maximum(graph, ranked)
    if tuning:
        findings += classes.ignored_without_live(tuning)
    obstacles = obstacles_of(routing, objective, versions) if objective and live else ()
    if tuning and objective and live:
        findings += live_findings(routing, objective, obstacles, versions)
        findings += classes.class_findings(routing, tuning, objective)
    findings += dropped_model(graph) if live else ()
    if live and sized_ttft(tuning, graph):
        findings += (form for _, form in forms_of(graph, versions) if isinstance(form, Finding))
    if live or any(can_refuse(pool.limits) for pool in pools):
        findings += fleet.planner_misses_demand(graph)
    unique = tuple(dict.fromkeys(findings))
    return Plan(
        graph,
        ranked,
        tuple(pools),
        unique,
        versions,
        pinned,
        live,
        tuning_policy=tuning,
        preview=preview,
        obstacles=obstacles,
        ceilings=ceilings,
    )


def _fallback_policy(policies: Ranked) -> Policy | None:
    """For a pool that no policy limits. A policy under `Audit` comes first, to keep its limits."""
    return min(policies, key=lambda policy: not policy.audits, default=None)


def _resolve(
    component: Component, worker: Worker, wanted: Limits, version: str | None, ceilings: Ceilings
) -> list[Resolution]:
    version = version_in(component, version)
    serves = worker.serves_model and worker.role != Role.ENCODE
    leader = Resolution(worker.pods[0], worker.ranks, runtime_of(version), wanted, ceilings, serves)
    # The other nodes of a replica must match its leader, whatever the policy would give them.
    injected = {
        limit: resolved
        for limit, resolved in leader.limits.items()
        if wanted and resolved.origin != Origin.DEFAULT and limit not in leader.sources
    }
    injected |= leader.intended if leader.governs_gate else {}
    return [
        leader,
        *(
            Resolution(p, worker.ranks, leader.runtime, injected, ceilings, serves)
            for p in worker.pods[1:]
        ),
    ]


def _pool(
    component: Component, worker: Worker, resolutions: list[Resolution], policy: Policy | None
) -> PoolPlan:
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
        policy=policy,
        capped=leader.capped,
    )
