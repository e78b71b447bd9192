"""The outcome of planning: each pool's limits, and what to write to get them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dgd_admission.admission.dialects import Dialect, Runtime
from dgd_admission.admission.findings import Finding, Severity
from dgd_admission.api.limits import ENGINE_LIMITS, Limit, Limits, Origin
from dgd_admission.api.policy import Mode, Policy, Rollout
from dgd_admission.engines import Backend, Role
from dgd_admission.graph.model import Component, Graph


@dataclass(frozen=True)
class Injection:
    """What is added to one pod template. The values are integers, so no text can ride along."""

    env: Mapping[str, int] = field(default_factory=dict)
    flags: Mapping[str, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.env or self.flags)


@dataclass(frozen=True)
class Pool:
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
    pools: tuple[Pool, ...]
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
