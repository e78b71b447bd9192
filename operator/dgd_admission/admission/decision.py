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


class Hold(Enum):
    """What the reconciler cannot allow just now."""

    NOTHING = auto()
    LIMITS = auto()
    """Other graphs have the turn."""
    RESTARTS = auto()
    """More changes may be about to come."""


WAITING = {
    Hold.LIMITS: Readiness(
        ReadyReason.WAITING_FOR_TURN, "other DGDs take the policy's change first"
    ),
    Hold.RESTARTS: Readiness(
        ReadyReason.WAITING_FOR_CHANGES,
        "no pod is started for a moment, so that changes which belong together make one rollout",
    ),
}


def suspended_by(policy: Policy, what: str) -> Readiness:
    return Readiness(ReadyReason.SUSPENDED, f"policy {policy.ref} is suspended, so {what}")


class Change(NamedTuple):
    """A difference that a pod would see. None is a value that is not set."""

    field: str
    old: str | None = None
    new: str | None = None
    public: bool = False
    """Its values are limits, which may be shown to somebody who cannot read the DGD."""

    def __str__(self) -> str:
        if self.old == self.new:
            return self.field
        return f"{self.field} {self.old or 'unset'} -> {self.new or 'unset'}"


class Restart(NamedTuple):
    """A component whose pods are replaced."""

    component: str
    changes: Sequence[Change]


@dataclass(frozen=True, kw_only=True)
class Decision:
    wanted: Plan
    """What the policies ask for. One that audits is included where no other is in force."""
    given: Plan
    """The limits that pods get now."""
    enforced: Enforced
    """The graph's next record of whose settings are in force."""
    readiness: Readiness
    findings: Sequence[Finding]
    """Of what would really run. A write that adds an error to them is denied."""
    remarks: Sequence[Finding] = ()
    """Those of the findings that only this mode has, and that the status lists too."""
    restarts: Sequence[Restart] = ()
    risks: Sequence[str] = ()
    """What can go wrong in those restarts."""
    foreseen: Sequence[str] = ()
    """The restarts that will follow later, with no further write."""
    lost: Mapping[str, Limits] = field(default_factory=dict)
    """By pool, the limits that it has, where it is left with none but a token budget."""
    changing: Mapping[str, Policy | None] = field(default_factory=dict)
    """The components that are about to take a policy's change, each with that policy."""
    notes: Sequence[str] = ()
    """What else a writer should know."""
    goal: object = None
    """Equal for two decisions that head for the same pods."""


def limit_changes(old: Limits, new: Limits) -> list[Change]:
    changes = (Change(limit, _shown(old, limit), _shown(new, limit), True) for limit in Limit)
    return [change for change in changes if change.old != change.new]


def limits_lost(old: Limits, new: Limits) -> Limits:
    """What a pool had, if it is left with no limits, or with a token budget in place of others."""
    if new and (counts_requests(new) or not counts_requests(old)):
        return {}
    return {limit: resolved for limit, resolved in old.items() if limit not in new}


def describe_limits(limits: Limits) -> str:
    return ", ".join(f"{limit} {_shown(limits, limit)}" for limit in Limit if limit in limits)


def first_finding(findings: Sequence[Finding]) -> str:
    more = f" (and {len(findings) - 1} more)" if len(findings) > 1 else ""
    return f"{findings[0]}{more}"


def unwritten(plan: Plan) -> Iterator[Readiness]:
    """A graph is not ready while a limit that a policy enforces does not reach its pods."""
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
