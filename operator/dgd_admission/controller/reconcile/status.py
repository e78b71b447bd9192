"""The only writer of status. It writes on a change, and records an event on a transition."""

from collections.abc import Mapping, Sequence

from dgd_admission.api.meta import condition_of, key_of, timestamp
from dgd_admission.api.names import Json
from dgd_admission.api.reasons import Readiness
from dgd_admission.api.status import (
    MAX_GRAPHS,
    ComponentStatus,
    Condition,
    DgdStatus,
    PolicyStatus,
    Truth,
    Verdict,
    history_in,
)
from dgd_admission.api.tuning_status import TuningReason, TuningStatus
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import kind_of
from dgd_admission.controller.context import Context
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.history import merged
from dgd_admission.controller.reconcile.serialise import full_message, graph_status, summary
from dgd_admission.in_force.verdict import worst


async def write_graph_status(ctx: Context, dgd: Json, result: GraphResult) -> None:
    reason = result.readiness.reason
    verdicts = _kstatus(result.readiness)
    verdicts["InForce"] = worst((pool.component, pool.in_force) for pool in result.pools)
    status = DgdStatus(
        state="successful" if reason.ready else "failed" if reason.stalled else "pending",
        observed_generation=dgd["metadata"]["generation"],
        conditions=_conditions(ctx, dgd, verdicts),
        components={
            name: ComponentStatus(
                replicas=pods.replicas, updated_replicas=pods.updated, ready_replicas=pods.serving
            )
            for name, pods in result.progress.items()
        },
        admission=graph_status(result),
        enforced=result.enforced,
        history=result.history or None,
        operator_lease=_lease(ctx),
    )
    await _write(ctx, dgd, status.to_json(), result.readiness)


async def write_policy_status(
    ctx: Context,
    policy: Json,
    readiness: Readiness,
    results: Sequence[GraphResult],
    tuning: TuningStatus | None,
) -> None:
    verdicts, wide = _kstatus(readiness), not key_of(policy).namespace
    verdicts["InForce"] = worst(
        (f"{result.key if wide else result.key.name}/{pool.component}", pool.in_force)
        for result in results
        for pool in result.pools
    )
    if tuning:
        healthy = _truth(not tuning.reason.needs_attention)
        verdicts["Tuning"] = Verdict(status=healthy, reason=tuning.reason, message=tuning.message)
    worst_first = sorted(
        results, key=lambda result: (-result.readiness.reason.severity, result.key)
    )
    status = PolicyStatus(
        observed_generation=policy["metadata"]["generation"],
        conditions=_conditions(ctx, policy, verdicts),
        summary=summary(results),
        graphs=tuple(graph_status(result, wide) for result in worst_first[:MAX_GRAPHS]),
        tuning=tuning,
        history=tuple(merged(history_in([policy]), results)) or None,
        operator_lease=_lease(ctx),
    )
    await _write(ctx, policy, status.to_json(), readiness)


def _lease(ctx: Context) -> str:
    return f"{ctx.settings.namespace}/{ctx.settings.name}"


def _kstatus(readiness: Readiness) -> dict[str, Verdict]:
    """kstatus wants `Reconciling` and `Stalled` absent while all is well."""
    reason, message = readiness.reason, full_message(readiness)
    verdicts = {"Ready": Verdict(status=_truth(reason.ready), reason=reason, message=message)}
    if not reason.ready:
        abnormal = "Stalled" if reason.stalled else "Reconciling"
        verdicts[abnormal] = Verdict(status="True", reason=reason, message=message)
    return verdicts


def _conditions(ctx: Context, obj: Json, verdicts: Mapping[str, Verdict]) -> tuple[Condition, ...]:
    now = timestamp(ctx.now())
    return tuple(
        Condition(
            type=type_,
            status=verdict.status,
            reason=verdict.reason,
            message=verdict.message,
            observed_generation=obj["metadata"]["generation"],
            last_transition_time=(
                old["lastTransitionTime"] if old.get("status") == verdict.status else now
            ),
        )
        for type_, verdict in verdicts.items()
        for old in [condition_of(obj, type_)]
    )


async def _write(ctx: Context, obj: Json, status: Json, readiness: Readiness) -> None:
    if status == obj.get("status"):
        return
    # Test the uid first, because the object may have been deleted and created again.
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": obj["metadata"]["uid"]},
        {"op": "add", "path": "/status", "value": status},
    ]
    try:
        await ctx.api.patch(kind_of(obj), *key_of(obj), patch, "status")
    except ApiError as error:
        if error.not_found:
            return
        raise
    await _record_transitions(ctx, obj, obj | {"status": status}, readiness)


async def _record_transitions(
    ctx: Context, before: Json, after: Json, readiness: Readiness
) -> None:
    for type_ in ("Ready", "InForce", "Tuning"):
        now, was = condition_of(after, type_), condition_of(before, type_)
        if not now or now["status"] == "Unknown" or now["reason"] == was.get("reason"):
            continue
        bad = condition_of(after, "Stalled") if type_ == "Ready" else now["status"] == "False"
        bad = bad or now["reason"] == TuningReason.OUT_OF_REACH
        message = readiness.message if type_ == "Ready" else now["message"]
        await ctx.event(before, "Warning" if bad else "Normal", now["reason"], message)


def _truth(value: bool) -> Truth:
    return "True" if value else "False"
