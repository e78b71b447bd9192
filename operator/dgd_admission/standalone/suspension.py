"""What a suspended policy holds back: a change that has not begun, or one that is half-way."""

from collections.abc import Iterator, Mapping

from dgd_admission.admission.decision import suspended_by
from dgd_admission.admission.plan import Plan
from dgd_admission.api.limits import Limits
from dgd_admission.api.reasons import Readiness
from dgd_admission.standalone.by_size import Sizer
from dgd_admission.standalone.given import changing_of, given_to, is_live
from dgd_admission.standalone.rollout.targets import Fleet

_PAUSED = "the rollout stays where it is, and edits of the DGD other than its replicas wait too"


def while_suspended(plan: Plan, held: Mapping[str, Limits], fleet: Fleet) -> Plan:
    """Components that exist keep what they have from a policy that is suspended."""
    if not (names := plan.suspended.keys() & fleet.keys()):
        return plan
    frontends = any(c.is_frontend and c.name in names for c in plan.graph.components)
    return plan.holding({name: held[name] for name in names}, is_live(fleet) if frontends else None)


def held_back(plan: Plan, fleet: Fleet) -> Iterator[Readiness]:
    suspended = plan.suspended
    if suspended and (waiting := sorted(changing_of(plan, fleet).keys() & suspended.keys())):
        yield suspended_by(suspended[waiting[0]], f"its change does not reach {', '.join(waiting)}")


def pause_of(plan: Plan, fleet: Fleet, sizer: Sizer) -> Readiness | None:
    """Where a suspended policy's change has reached only some pods."""
    for name, policy in plan.suspended.items():
        revisions = fleet.get(name, ())
        records = (r.record for r in revisions if r.replicas or r is revisions[-1])
        if len({given_to(sizer.refitted(plan, record)) for record in records}) > 1:
            return suspended_by(policy, _PAUSED)
    return None
