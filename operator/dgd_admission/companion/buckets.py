"""Gives a frontend new histogram buckets, but only when its pods are replaced for another reason.

The reconciler never sees the buckets, so they never cause a write. The mutating webhook adds them
last, to a DGD that is otherwise complete.
"""

from dgd_admission.admission.buckets import BUCKET_VARIABLES, buckets_of, leaves_buckets_open
from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.plan import make_plan
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy
from dgd_admission.companion.frontends import edited_frontends
from dgd_admission.companion.wanted import split
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import strip, write
from dgd_admission.injection.record import Injected, InjectedEntry, items_of, only, read_record
from dgd_admission.injection.wanted import live_frontends


def without_buckets(record: Injected) -> Injected:
    return only(record, {item for item in items_of(record) if item.name not in BUCKET_VARIABLES})


def buckets_in(record: Injected) -> Injected:
    found = {
        key: {name: text for name, text in entry.env.items() if name in BUCKET_VARIABLES}
        for key, entry in record.items()
    }
    return {key: InjectedEntry(env=env) for key, env in found.items() if env}


def with_buckets(
    old: Json | None, new: Json, current: Injected, policies: Ranked | Policy | None
) -> Json:
    """Adds buckets to `new`, which has everything else injected. `current` has the buckets so far.

    Only a frontend with other variables of `Live` gets buckets, so leaving `Live` removes them too.
    """
    live = live_frontends(read_record(new))
    if not (live or current):
        return new
    starting = _replaced(old, write(new, current)) if old else live | current.keys()
    record = {key: entry for key, entry in current.items() if key not in starting}
    if due := live & starting:
        plan = make_plan(read_graph(strip(new)), policies)
        wanted = buckets_of(plan)
        for name in due & leaves_buckets_open(plan.graph):
            same = current.get(name, InjectedEntry())
            record[name] = InjectedEntry(env=wanted[name]) if name in wanted else same
    return write(new, record)


def _replaced(old: Json, new: Json) -> set[str]:
    """Returns the frontends that get new pods. Variables that a conversion moved do not count."""
    if not (differing := _edited(old, new)):
        return differing
    (old_base, had), (base, has) = split(old), split(new)
    return differing & (_edited(old_base, base) | {i.key for i in items_of(had) ^ items_of(has)})


def _edited(old: Json, new: Json) -> set[str]:
    return edited_frontends(old, read_graph(old), new, read_graph(new))
