"""The router's policy file, for the frontends of standalone mode."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import NamedTuple

from dgd_admission.admission.by_size import Frontends, sized
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.router_file import stored_rate
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.standalone.given import is_live
from dgd_admission.standalone.revision import RevisionRecord
from dgd_admission.standalone.rollout.desired import desired_of
from dgd_admission.standalone.rollout.targets import Fleet


class Sizer(NamedTuple):
    """Gives the files to any plan of one graph."""

    has: Frontends
    restarting: Set[str] = frozenset()

    def __call__(self, plan: Plan, frozen: Set[str] = frozenset()) -> Plan:
        return sized(plan, self.has, frozen, self.restarting)

    def refitted(self, plan: Plan, record: RevisionRecord) -> RevisionRecord:
        """With its file as an edit of the DGD leaves it, which is no change of a policy."""
        if not record.router_file:
            return record
        name = record.component
        alone = replace(self.has, files={name: record.router_file})
        file = sized(plan, alone, frozen={name}).by_size.files.get(name)
        return record.model_copy(update={"router_file": file})


def sizer_of(
    dgd: StoredDgd, plan: Plan | None, fleet: Fleet, versions: Mapping[str, str], all_readable: bool
) -> Sizer:
    """`plan` has no files yet. It is None where no pod can be rendered from the DGD."""
    latest = {name: revisions[-1].record for name, revisions in fleet.items()}
    # Where a record is unreadable, it may be that of a frontend under `Live`.
    entering = all_readable and not is_live(fleet)
    has = Frontends(
        stored_rate(dgd.stored),
        {name: record.router_file for name, record in latest.items() if record.router_file},
        entering or any(record.announced for record in latest.values()),
        versions,
    )
    if has.announced or not (has.measured and plan and plan.live):
        return Sizer(has)
    records = [revision.record for revisions in fleet.values() for revision in revisions]
    restarting = {
        blueprint.name
        for blueprint in desired_of(dgd.written, plan, "", records).blueprints
        if (old := latest.get(blueprint.name)) and old.spec != blueprint.spec
    }
    return Sizer(has, restarting)
