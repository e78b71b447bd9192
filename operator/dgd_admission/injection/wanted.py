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
    """Returns the DGD with the plan's limits, and with a drain that needs no operator."""
    record = record_of(plan)
    if plan.rollout.drain:
        record |= _drained(dgd, plan, record, drain.waiting_hook)
    if plan.rollout.drain and migration.is_free(plan):
        workers = (c for c in plan.graph.components if c.worker and c.worker.serves_model)
        limit = migration.enough_for(max((c.replicas for c in workers), default=0))
        env = {migration.VARIABLE: str(limit)}
        record |= {key: record.get(key, InjectedEntry()).with_env(env) for key in _frontends(plan)}
    return write(dgd, record, annotation)


def wanted_record(dgd: Json, plan: Plan, current: Injected) -> dict[str, InjectedEntry]:
    """Returns what the webhook should write. `current` is what the stored DGD has now."""
    record = record_of(plan)
    if not plan.rollout.drain:
        return record
    # An upgrade must restart no pod, so an existing drain hook is updated only together with the
    # limits. A migration limit is removed only with another change, and only if it does harm.
    drain_in_place = set(filter(is_drain, items_of(current)))
    changes = items_of(record) ^ (items_of(current) - drain_in_place)
    drained = _drained(dgd, plan, record, drain.worker_hook)
    in_place = only(current, drain_in_place)
    record |= drained
    if not any(map(is_limit, changes)):
        for key in in_place.keys() & drained.keys():
            record[key] = current[key].model_copy(update={"empty": {}})
    if all(item.name in DEFERRABLE_VARIABLES for item in changes) or migration.is_free(plan):
        for key in in_place.keys() & set(_frontends(plan)):
            if limit := in_place[key].env.get(migration.VARIABLE):
                record[key] = record.get(key, InjectedEntry()).with_env({migration.VARIABLE: limit})
    return record


def is_drain(item: Item) -> bool:
    return item.name in ("", migration.VARIABLE)


def is_for_live(item: Item) -> bool:
    return item.name in LIVE_VARIABLES or item.name in BUCKET_VARIABLES


def live_frontends(record: Injected) -> set[str]:
    """Returns the frontends that a record sets up for `Live`."""
    return {item.key for item in items_of(record) if is_for_live(item)}


def is_limit(item: Item) -> bool:
    return not (is_drain(item) or is_for_live(item))


def _frontends(plan: Plan) -> list[str]:
    return [component.name for component in plan.graph.components if component.is_frontend]


def _drained(
    dgd: Json, plan: Plan, limits: Injected, hook: Callable[[int], Json]
) -> dict[str, InjectedEntry]:
    """Returns the workers' entries with a `preStop` hook and a grace period added."""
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
