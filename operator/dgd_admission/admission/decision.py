"""What a mode decides for a graph. The reconciler carries it out, and the webhook prints it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from dgd_admission.admission.findings import Finding
from dgd_admission.admission.plan import Plan
from dgd_admission.api.enforced import Enforced
from dgd_admission.api.limits import Limit, Limits, counts_requests
from dgd_admission.api.policy import Policy
from dgd_admission.api.reasons import Readiness, ReadyReason


class Deferral(Enum):
    """What the reconciler defers for now."""

    NOTHING = auto()
    LIMITS = auto()
    """A policy's change is deferred, because other graphs occupy the rollout slots."""
    RESTARTS = auto()
    """Every restart is deferred, because more changes may be about to arrive."""


WAITING = {
    Deferral.LIMITS: Readiness(
        ReadyReason.WAITING_FOR_TURN, "other DGDs take the policy's change first"
    ),
    Deferral.RESTARTS: Readiness(
        ReadyReason.WAITING_FOR_CHANGES,
        "no pod is started for a moment, so that changes which belong together make one rollout",
    ),
}


class PodChange(NamedTuple):
    """A difference that a pod would see. None is a value that is not set."""

    field: str
    old: str | None = None
    new: str | None = None
    public: bool = False
    """The values are limits, which may be shown to somebody who cannot read the DGD."""

    def __str__(self) -> str:
        if self.old == self.new:
            return self.field
        return f"{self.field} {self.old or 'unset'} -> {self.new or 'unset'}"


class Restart(NamedTuple):
    """A component whose pods are replaced."""

    component: str
    changes: Sequence[PodChange]


@dataclass(frozen=True, kw_only=True)
class Decision:
    wanted: Plan
    """What the policies ask for. A policy under `Audit` counts where no other is in force."""
    effective: Plan
    """The limits that pods get now, after the overrides of `admission.overrides`."""
    enforced: Enforced
    """The graph's next record of whose settings are in force."""
    readiness: Readiness
    findings: Sequence[Finding]
    """The findings on what would really run. The webhook denies a write that adds an error."""
    remarks: Sequence[Finding] = ()
    """The findings that are particular to this mode. The status lists them too."""
    restarts: Sequence[Restart] = ()
    risks: Sequence[str] = ()
    """What can go wrong in those restarts."""
    later_rollouts: Sequence[str] = ()
    """The restarts that will follow later, with no further write."""
    lost: Mapping[str, Limits] = field(default_factory=dict)
    """The current limits of each pool that is left with no limit, or only a token budget."""
    changing: Mapping[str, Policy | None] = field(default_factory=dict)
    """The components that are about to take a policy's change, each with that policy."""
    notes: Sequence[str] = ()
    """Further warnings for the author of a write."""
    goal: object = None
    """A value that is equal for two decisions which lead to the same pods."""


def limit_changes(old: Limits, new: Limits) -> list[PodChange]:
    changes = (PodChange(limit, _shown(old, limit), _shown(new, limit), True) for limit in Limit)
    return [change for change in changes if change.old != change.new]


def limits_lost(old: Limits, new: Limits) -> Limits:
    """Returns the limits that a pool loses, if it is left with none or with only a token budget."""
    if new and (counts_requests(new) or not counts_requests(old)):
        return {}
    return {limit: resolved for limit, resolved in old.items() if limit not in new}


def describe_limits(limits: Limits) -> str:
    return ", ".join(f"{limit} {_shown(limits, limit)}" for limit in Limit if limit in limits)


def first_finding(findings: Sequence[Finding]) -> str:
    more = f" (and {len(findings) - 1} more)" if len(findings) > 1 else ""
    return f"{findings[0]}{more}"


def unwritten(plan: Plan) -> Iterator[Readiness]:
    """A graph is not ready while a limit that a policy enforces is not written into its pods."""
    for pool in plan.pools:
        if not pool.audited and (limits := pool.unwritten):
            name = pool.component.name
            own = [finding for finding in plan.findings if finding.component == name]
            why = f": {first_finding(own)}" if own else ""
            message = f"{', '.join(limits)} cannot be written{why}"
            yield Readiness(ReadyReason.LIMITS_NOT_WRITTEN, message).of(name)


def _shown(limits: Limits, limit: Limit) -> str | None:
    if limit not in limits:
        return None
    return "auto" if limits[limit].value is None else str(limits[limit].value)
