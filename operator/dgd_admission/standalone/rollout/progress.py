"""Where a pool stands, in words."""

from dgd_admission.api.names import DYNAMO_GRAPH_LABEL
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.api.status import Progress
from dgd_admission.in_force.pod_state import Phase
from dgd_admission.standalone.naming import deployment_name
from dgd_admission.standalone.rollout.pool import PoolRollout
from dgd_admission.standalone.rollout.scarcity import Scarcity


def progress_of(pool: PoolRollout, scarcity: Scarcity) -> Progress:
    reason, message = _standing(pool, scarcity)
    return Progress(
        reason=reason,
        message=message,
        replicas=pool.replicas,
        updated=0 if pool.halted else pool.target.serving,
        serving=pool.target.serving + pool.old_serving,
    )


def _standing(pool: PoolRollout, scarcity: Scarcity) -> tuple[ReadyReason, str]:
    if pool.halted:
        return _halted(pool)
    if pool.settled:
        return ReadyReason.SERVING, ""
    for pod in pool.target.pods_in(Phase.FAILING):
        return ReadyReason.PODS_FAILING, f"pod {pod.name} {pod.cause}"
    if scarcity.stuck(pool) and (unplaced := _unplaced(pool, scarcity)):
        return unplaced
    count = f"{pool.target.serving} of {pool.replicas}"
    if all(old.gone for old in pool.old):
        return ReadyReason.STARTING, f"{count} pods serve"
    return ReadyReason.ROLLING_OUT, "; ".join(
        filter(None, (f"{count} new pods serve", pool.waiting))
    )


def _halted(pool: PoolRollout) -> tuple[ReadyReason, str]:
    assert pool.halted
    record = pool.halted.record
    if not record.halted:
        return ReadyReason.ROLLING_OUT, "stays on the old model, because another pool halted"
    name = deployment_name(record.labels[DYNAMO_GRAPH_LABEL], record.component, record.id)
    return ReadyReason.ROLLOUT_HALTED, (
        f"the last good revision serves. Change or revert the spec, or delete Deployment {name} "
        f"to try again. Cause: {record.halted}"
    )


def _unplaced(pool: PoolRollout, scarcity: Scarcity) -> tuple[ReadyReason, str] | None:
    pod = min(pool.unplaced, key=lambda pod: pod.name)
    waits = f"pod {pod.name} cannot be placed ({pod.cause.strip(' .')})"
    if not (pod.crowded and "gpu" in pod.cause.lower()):
        return (
            ReadyReason.UNSCHEDULABLE,
            f"{waits}. Add a node that fits, or change what it asks for",
        )
    replaces_removed = any(other.leftover for other in scarcity.pools)
    if (pool.short or not pool.old_replicas) and not replaces_removed:
        return ReadyReason.INSUFFICIENT_GPU, f"{waits}. Add GPUs, or ask for fewer pods or GPUs"
    if pool.replicas > 1 and not replaces_removed:
        return None
    return ReadyReason.NO_SPARE_GPU, (
        f"{waits}, and the old pod is the only one that serves. Free or add a GPU, or set "
        "rollout.allowDowntime in the policy. A pool of two or more pods needs no spare GPU"
    )
