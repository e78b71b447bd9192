"""What a policy writes into a DGD itself, through the mutating webhook or through `render`."""

from collections.abc import Callable

from dgd_admission.admission.buckets import BUCKET_VARIABLES
from dgd_admission.admission.live import DEFERRABLE_VARIABLES, LIVE_VARIABLES
from dgd_admission.admission.plan import Plan
from dgd_admission.api.names import INJECTED_ANNOTATION, Json
from dgd_admission.graph.template import all_containers, port_of, written_template
from dgd_admission.injection import drain, migration
from dgd_admission.injection.edit import write
from dgd_admission.injection.record import Injected, InjectedEntry, Item, items_of, only, record_of


def injected(dgd: Json, plan: Plan, annotation: str = INJECTED_ANNOTATION) -> Json:
    """The DGD that `plan` was made from, with its limits and a drain that needs no operator."""
    record = record_of(plan)
    if plan.rollout.drain:
        record |= _drained(dgd, plan, record, drain.waiting_hook)
    if plan.rollout.drain and migration.is_free(plan):
        workers = (c for c in plan.graph.components if c.worker and c.worker.serves_model)
        limit = migration.enough_for(max((c.replicas for c in workers), default=0))
        record |= {name: _migrating(record.get(name), str(limit)) for name in _frontends(plan)}
    return write(dgd, record, annotation)


def wanted_record(dgd: Json, plan: Plan, held: Injected) -> dict[str, InjectedEntry]:
    """What the webhook should write. `held` is what the stored DGD has now."""
    record = record_of(plan)
    if not plan.rollout.drain:
        return record
    # A new release of ours is not worth a restart, so a drain that is in place is renewed only
    # together with the limits, and a migration limit goes only then and only where it does harm.
    drain_in_place = set(filter(is_drain, items_of(held)))
    changes = items_of(record) ^ (items_of(held) - drain_in_place)
    drained = _drained(dgd, plan, record, drain.worker_hook)
    in_place = only(held, drain_in_place)
    record |= drained
    if not any(map(is_limit, changes)):
        for key in in_place.keys() & drained.keys():
            record[key] = held[key].model_copy(update={"empty": {}})
    if all(item.name in DEFERRABLE_VARIABLES for item in changes) or migration.is_free(plan):
        for key in in_place.keys() & set(_frontends(plan)):
            if limit := in_place[key].env.get(migration.VARIABLE):
                record[key] = _migrating(record.get(key), limit)
    return record


def is_drain(item: Item) -> bool:
    return item.name in ("", migration.VARIABLE)


def is_for_live(item: Item) -> bool:
    return item.name in LIVE_VARIABLES or item.name in BUCKET_VARIABLES


def is_limit(item: Item) -> bool:
    return not (is_drain(item) or is_for_live(item))


def _migrating(frontend: InjectedEntry | None, limit: str) -> InjectedEntry:
    entry = frontend or InjectedEntry()
    return entry.model_copy(update={"env": {**entry.env, migration.VARIABLE: limit}})


def _frontends(plan: Plan) -> list[str]:
    return [component.name for component in plan.graph.components if component.is_frontend]


def _drained(
    dgd: Json, plan: Plan, limits: Injected, hook: Callable[[int], Json]
) -> dict[str, InjectedEntry]:
    """The workers' entries with a hook and a grace period. What the DGD sets by hand is skipped."""
    graph, record = plan.graph, {}
    workers = [(c, c.worker) for c in graph.components if c.worker and c.worker.serves_model]
    for component, worker in workers:
        pod = written_template(dgd["spec"], graph.shape, component)["spec"]
        gate = next((c for c in all_containers(pod) if c.get("name") == worker.gate_container), {})
        fields = {
            "pre_stop": tuple(hook(port_of(gate, "system"))["exec"]["command"]),
            "grace_period": drain.GRACE_SECONDS,
        }
        entry = limits.get(component.name, InjectedEntry())
        record[component.name] = entry.model_copy(update=fields)
    return record
