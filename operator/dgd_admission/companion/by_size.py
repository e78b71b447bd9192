"""The router's policy file, for the frontends that NVIDIA's operator runs."""

from collections.abc import Set

from dgd_admission.admission.by_size import FrontendFiles, sized
from dgd_admission.admission.live import KV_ROUTER
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.router_file import stored_rate
from dgd_admission.api.names import Json
from dgd_admission.injection.record import Injected, files_of, items_of, with_files
from dgd_admission.injection.wanted import is_for_live

UNGUARDED = (
    "beside NVIDIA's operator a frontend has no guard, so replacing it can fail requests on "
    "reused connections"
)


def with_sizes(
    dgd: Json,
    plan: Plan,
    current: Injected,
    inherited: bool,
    frozen: Set[str] = frozenset(),
    restarting: Set[str] = frozenset(),
) -> Plan:
    """Returns the plan with its frontends' policy files. See `admission.by_size.sized`."""
    if not plan.live:
        return plan
    live = {item.name for item in items_of(current) if is_for_live(item)}
    entering = bool(plan.routed and live.isdisjoint(KV_ROUTER)) or not (live or inherited)
    announced = entering or any(entry.announced for entry in current.values())
    return sized(
        plan, FrontendFiles(stored_rate(dgd), files_of(current), announced), frozen, restarting
    )


def refitted(dgd: Json, plan: Plan, current: Injected, edited: Set[str]) -> Injected:
    """Fits the policy files to the edited DGD, since a frontend with a wrong file does not start.

    The `edited` frontends are replaced anyway, so they also get the file that their policy wants.
    """
    following = edited - plan.suspended.keys()
    frozen = {component.name for component in plan.graph.components} - following
    live = plan.with_limits({}, live=plan.live or bool(files_of(current)))
    by_size = with_sizes(dgd, live, current, True, frozen, following).by_size
    return with_files(current, by_size.files, by_size.announced)
