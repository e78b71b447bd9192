"""When a frontend beside NVIDIA's operator gets new histogram buckets: only as it restarts anyway.

The reconciler never sees them, so they can be no reason for a write. The mutating webhook adds them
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
from dgd_admission.injection.wanted import is_for_live


def without_buckets(record: Injected) -> Injected:
    return only(record, {item for item in items_of(record) if item.name not in BUCKET_VARIABLES})


def buckets_in(record: Injected) -> Injected:
    found = {
        key: {name: text for name, text in entry.env.items() if name in BUCKET_VARIABLES}
        for key, entry in record.items()
    }
    return {key: InjectedEntry(env=env) for key, env in found.items() if env}


def with_buckets(
    old: Json | None, new: Json, held: Injected, policies: Ranked | Policy | None
) -> Json:
    """`new` has all else that is injected, and `held` the buckets that its frontends have had.

    Only a frontend with other variables of `Live` gets any, so that its end takes all out at once.
    """
    live = {item.key for item in items_of(read_record(new)) if is_for_live(item)}
    if not (live or held):
        return new
    starting = _replaced(old, write(new, held)) if old else live | held.keys()
    record = {key: entry for key, entry in held.items() if key not in starting}
    if due := live & starting:
        plan = make_plan(read_graph(strip(new)), policies)
        wanted = buckets_of(plan)
        for name in due & leaves_buckets_open(plan.graph):
            kept = held.get(name, InjectedEntry())
            record[name] = InjectedEntry(env=wanted[name]) if name in wanted else kept
    return write(new, record)


def _replaced(old: Json, new: Json) -> set[str]:
    """The frontends that get new pods. A conversion may move our variables, which is no cause."""
    if not (differing := _edited(old, new)):
        return differing
    (old_base, had), (base, has) = split(old), split(new)
    return differing & (_edited(old_base, base) | {i.key for i in items_of(had) ^ items_of(has)})


def _edited(old: Json, new: Json) -> set[str]:
    return edited_frontends(old, read_graph(old), new, read_graph(new))
