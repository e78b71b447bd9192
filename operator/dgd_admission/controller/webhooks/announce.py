"""A decision as the warnings that `kubectl apply` prints."""

from collections.abc import Iterator

from dgd_admission.admission.decision import Decision, Restart, describe_limits
from dgd_admission.admission.enforced import objective_loss
from dgd_admission.api.limits import counts_requests

_MAX_CHANGES = 4


def announcements(decision: Decision, before: Decision | None, own_values: bool) -> Iterator[str]:
    """Yields the warnings. With `own_values` the reader wrote the DGD, and may see its values."""
    for name, limits in decision.lost.items():
        yield f"{name} loses its limits ({describe_limits(limits)}), and will admit everything"
    if loss := objective_loss(decision.wanted, before.wanted if before else None):
        yield loss
    if decision.restarts:
        names = ", ".join(restart.component for restart in decision.restarts)
        yield f"this change restarts the pods of {names}"
    yield from (_cause(restart, own_values) for restart in decision.restarts)
    yield from decision.risks
    yield from decision.later_rollouts
    yield from decision.notes


def unprotected_by_audit(decision: Decision, before: Decision | None) -> Iterator[str]:
    """Warns of each new pool that `Audit` leaves without limits. It may replace a limited pool."""
    known = {pool.component.name for pool in before.wanted.pools} if before else set()
    for wanted, effective in zip(decision.wanted.pools, decision.effective.pools, strict=True):
        withheld = counts_requests(wanted.wanted) and not counts_requests(effective.stated)
        if wanted.policy and wanted.audited and withheld and wanted.component.name not in known:
            name, policy = wanted.component.name, wanted.policy.ref
            yield f"{name} starts with no limits, because policy {policy} only audits"


def _cause(restart: Restart, own_values: bool) -> str:
    shown = [str(c) if c.public or own_values else c.field for c in restart.changes[:_MAX_CHANGES]]
    more = len(restart.changes) - len(shown)
    return f"{restart.component}: {', '.join(shown)}" + (f", and {more} more" if more else "")
