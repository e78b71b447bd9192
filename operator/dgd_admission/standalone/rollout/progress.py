"""Where a pool stands, in words."""

from dgd_admission.api.names import DYNAMO_GRAPH_LABEL
from dgd_admission.api.reasons import Reason
from dgd_admission.api.status import Progress
from dgd_admission.in_force.pod_state import Phase
from dgd_admission.standalone.naming import deployment_name
from dgd_admission.standalone.rollout.pool import Pool
from dgd_admission.standalone.rollout.scarcity import Scarcity


def progress_of(pool: Pool, scarcity: Scarcity) -> Progress:
    reason, message = _standing(pool, scarcity)
    return Progress(
        reason=reason,
        message=message,
        replicas=pool.replicas,
        updated=0 if pool.halted else pool.target.serving,
        serving=pool.target.serving + pool.old_serving,
    )


def _standing(pool: Pool, scarcity: Scarcity) -> tuple[Reason, str]:
    if pool.halted:
        return _halted(pool)
    if pool.settled:
        return Reason.SERVING, ""
    for pod in pool.target.pods_in(Phase.FAILING):
        return Reason.PODS_FAILING, f"pod {pod.name} {pod.cause}"
    if scarcity.stuck(pool) and (unplaced := _unplaced(pool, scarcity)):
        return unplaced
    count = f"{pool.target.serving} of {pool.replicas}"
    if all(old.gone for old in pool.old):
        return Reason.STARTING, f"{count} pods serve"
    return Reason.ROLLING_OUT, "; ".join(filter(None, (f"{count} new pods serve", pool.waiting)))


def _halted(pool: Pool) -> tuple[Reason, str]:
    assert pool.halted
    record = pool.halted.record
    if not record.halted:
        return Reason.ROLLING_OUT, "stays on the old model, because another pool halted"
    name = deployment_name(record.labels[DYNAMO_GRAPH_LABEL], record.component, record.id)
    return Reason.ROLLOUT_HALTED, (
        f"the last good revision serves. Change or revert the spec, or delete Deployment {name} "
        f"to try again. Cause: {record.halted}"
    )


def _unplaced(pool: Pool, scarcity: Scarcity) -> tuple[Reason, str] | None:
    pod = min(pool.unplaced, key=lambda pod: pod.name)
    waits = f"pod {pod.name} cannot be placed ({pod.cause.strip(' .')})"
    if not (pod.crowded and "gpu" in pod.cause.lower()):
        return Reason.UNSCHEDULABLE, f"{waits}. Add a node that fits, or change what it asks for"
    replaces_removed = any(other.leftover for other in scarcity.pools)
    if (pool.short or not pool.old_replicas) and not replaces_removed:
        return Reason.INSUFFICIENT_GPU, f"{waits}. Add GPUs, or ask for fewer pods or GPUs"
    if pool.replicas > 1 and not replaces_removed:
        return None
    return Reason.NO_SPARE_GPU, (
        f"{waits}, and the old pod is the only one that serves. Free or add a GPU, or set "
        "rollout.allowDowntime in the policy. A pool of two or more pods needs no spare GPU"
    )
