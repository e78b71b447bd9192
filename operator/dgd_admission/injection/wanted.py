"""What a policy writes into a DGD itself, through the mutating webhook or through `render`."""

from dgd_admission.admission.plan import Plan
from dgd_admission.api.names import INJECTED_ANNOTATION, Json
from dgd_admission.graph.template import all_containers, port_of, written_template
from dgd_admission.injection import drain
from dgd_admission.injection.edit import write
from dgd_admission.injection.record import Injected, InjectedEntry, Item, items_of, record_of


def injected(dgd: Json, plan: Plan, annotation: str = INJECTED_ANNOTATION) -> Json:
    """The DGD that `plan` was made from, with its limits and, under `rollout.drain`, the drain."""
    return write(dgd, wanted_record(dgd, plan, {}), annotation)


def wanted_record(dgd: Json, plan: Plan, held: Injected) -> dict[str, InjectedEntry]:
    """`held` is what the stored DGD has now."""
    record = record_of(plan)
    if not plan.rollout.drain:
        return record
    # Neither scaling nor a new release of ours is worth a restart, so a drain that is in place is
    # renewed only together with the limits.
    same_limits = items_of(record) == set(filter(is_limit, items_of(held)))
    for key, entry in _drain(dgd, plan).items():
        limits = record.get(key, InjectedEntry())
        if same_limits and _drains(held.get(key, InjectedEntry())):
            record[key] = held[key].model_copy(update={"empty": {}})
        else:
            fields = {"env": limits.env | entry.env, "flags": limits.flags}
            record[key] = entry.model_copy(update=fields)
    return record


def is_limit(item: Item) -> bool:
    return item.name not in ("", drain.MIGRATION_VARIABLE)


def _drains(entry: InjectedEntry) -> bool:
    return not all(map(is_limit, items_of({"": entry})))


def _drain(dgd: Json, plan: Plan) -> dict[str, InjectedEntry]:
    """As much of standalone mode's drain as a DGD can hold. What it sets by hand is skipped."""
    graph, record = plan.graph, {}
    workers = [(c, c.worker) for c in graph.components if c.worker and c.worker.serves_model]
    for component, worker in workers:
        pod = written_template(dgd["spec"], graph.shape, component)["spec"]
        gate = next((c for c in all_containers(pod) if c.get("name") == worker.gate_container), {})
        hook = drain.worker_hook(port_of(gate, "system"))["exec"]["command"]
        fields = {"preStop": hook, "gracePeriod": drain.GRACE_SECONDS}
        record[component.name] = InjectedEntry.model_validate(fields)
    migrations = drain.migration_limit(max((c.replicas for c, _ in workers), default=0))
    for component in graph.components:
        if component.is_frontend:
            record[component.name] = InjectedEntry(env={drain.MIGRATION_VARIABLE: str(migrations)})
    return record
