"""From a DGD and its plan to what should run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dgd_admission.admission.buckets import buckets_of, leaves_buckets_open
from dgd_admission.admission.plan import Plan
from dgd_admission.api.names import Json
from dgd_admission.api.policy import seconds
from dgd_admission.graph.template import all_containers
from dgd_admission.standalone.adapters import adapted
from dgd_admission.standalone.blueprint import Blueprint, blueprints
from dgd_admission.standalone.guard_image import GuardImage
from dgd_admission.standalone.objects import adapters_of, objects_of
from dgd_admission.standalone.revision import RevisionRecord, last_restarts
from dgd_admission.standalone.rollout.step import READY_SECONDS, Desired, next_step

_PROBE_DEFAULTS = {"initialDelaySeconds": 0, "periodSeconds": 10, "failureThreshold": 3}


def desired_of(
    dgd: Json,
    plan: Plan,
    engine_image: str,
    running: Iterable[RevisionRecord] = (),
    guard: GuardImage | None = None,
) -> Desired:
    records = list(running)
    replicas = {component.name: component.replicas for component in plan.graph.components}
    strategy = ((dgd.get("spec") or {}).get("restart") or {}).get("strategy") or {}
    order = [*(strategy.get("order") or []), *sorted(replicas)]
    wanted = [as_known(b, records) for b in blueprints(dgd, plan, last_restarts(records))]
    wanted = [replace(b, guard=guard) if b.component.is_frontend else b for b in wanted]
    wanted = _with_buckets(wanted, plan, records) if plan.live else wanted
    timeout = plan.rollout.ready_timeout
    return Desired(
        replicas,
        wanted,
        engine_image,
        plan.rollout,
        () if strategy.get("type") == "Parallel" else tuple(dict.fromkeys(order)),
        {b.name: seconds(timeout) if timeout else max(_startup_seconds(b)) for b in wanted},
    )


def _with_buckets(
    wanted: Sequence[Blueprint], plan: Plan, records: Sequence[RevisionRecord]
) -> list[Blueprint]:
    """Adds histogram buckets. Under `Audit` or suspension, a frontend keeps its last buckets."""
    buckets = {record.component: record.buckets for record in records} | buckets_of(plan)
    configurable = leaves_buckets_open(plan.graph) & buckets.keys()
    return [replace(b, buckets=buckets[b.name]) if b.name in configurable else b for b in wanted]


def as_known(blueprint: Blueprint, records: Sequence[RevisionRecord]) -> Blueprint:
    """Matches a blueprint to an existing revision whose pod is equivalent, to avoid a rollout.

    The pod may be spelled differently, or be a frontend that an earlier release set up for `Live`.
    """
    own = [record for record in reversed(records) if record.component == blueprint.name]
    if not own or own[0].spec == blueprint.spec:
        return blueprint
    same = next((record for record in own if record.meaning == blueprint.meaning), None)
    if blueprint.live and not same:
        earlier = blueprint.as_formerly()
        same = next((record for record in own if record.live and _is(record, earlier)), None)
    return replace(blueprint, known_as=same.spec) if same else blueprint


def _is(record: RevisionRecord, blueprint: Blueprint) -> bool:
    return record.meaning == blueprint.meaning if record.meaning else record.spec == blueprint.spec


def _startup_seconds(blueprint: Blueprint) -> Iterator[float]:
    yield READY_SECONDS
    for container in all_containers(blueprint.template["spec"]):
        probe = _PROBE_DEFAULTS | {
            name: value
            for name, value in (container.get("startupProbe") or {}).items()
            if value is not None
        }
        yield probe["initialDelaySeconds"] + probe["periodSeconds"] * probe["failureThreshold"]


def render_workloads(
    dgd: Json, plan: Plan, engine_image: str, guard: GuardImage | None = None
) -> list[Json]:
    """What standalone mode creates for a new DGD."""
    step = next_step(desired_of(dgd, plan, engine_image, guard=guard), {})
    return [*adapters_of(dgd, adapted(plan.graph)), *objects_of(dgd, step.revisions)]
