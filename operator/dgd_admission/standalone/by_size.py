"""The router's policy file, for the frontends of standalone mode."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from dgd_admission.admission.by_size import FrontendFiles, sized
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.router_file import stored_rate
from dgd_admission.admission.rules.sizes import Form, forms_of
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.standalone.blueprint import Blueprint
from dgd_admission.standalone.current import is_live
from dgd_admission.standalone.guard_layout import layout_of
from dgd_admission.standalone.revision import RevisionRecord
from dgd_admission.standalone.rollout.targets import RevisionsByComponent


class Sizer(NamedTuple):
    """Adds the frontends' policy files to any plan of one graph."""

    has: FrontendFiles
    restarting: Set[str] = frozenset()

    def __call__(self, plan: Plan, frozen: Set[str] = frozenset()) -> Plan:
        return sized(plan, self.has, frozen, self.restarting)

    def refitted(self, plan: Plan, record: RevisionRecord) -> RevisionRecord:
        """Fits a record's file to the DGD, so that an edit of the DGD is no change of a policy."""
        if not record.router_file:
            return record
        name = record.component
        alone = replace(self.has, files={name: record.router_file})
        file = sized(plan, alone, frozen={name}).by_size.files.get(name)
        return record.model_copy(update={"router_file": file})


def sizer_of(
    dgd: StoredDgd,
    plan: Plan,
    revisions: RevisionsByComponent,
    versions: Mapping[str, str],
    frontends_readable: bool,
    blueprints_of: Callable[[Plan], Sequence[Blueprint]],
) -> Sizer:
    latest = {name: own[-1].record for name, own in revisions.items()}
    # An unreadable record may belong to a frontend that is already under `Live`.
    entering = frontends_readable and not is_live(revisions)
    has = FrontendFiles(
        stored_rate(dgd.stored),
        {name: record.router_file for name, record in latest.items() if record.router_file},
        entering or any(record.announced for record in latest.values()),
        versions,
        {name for name, record in latest.items() if record.without_guard != record.template},
    )
    waits_for_rollout = has.measured and not has.announced
    forms = (form for _, form in forms_of(plan.graph, versions))
    if not (plan.live and (waits_for_rollout or Form.HEADER in forms)):
        return Sizer(has)
    # A running pod keeps its guard, or its lack of one, even if the chart's values have changed.
    new = [
        blueprint
        for blueprint in blueprints_of(sized(plan, has, frozen=plan.suspended.keys()))
        if blueprint.name not in latest or latest[blueprint.name].spec != blueprint.spec
    ]
    starting = {blueprint.name for blueprint in new}
    guarded = (has.guarded - starting) | {each.name for each in new if layout_of(each)}
    return Sizer(replace(has, guarded=guarded), starting & latest.keys())
