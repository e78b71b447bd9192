"""Describes the state of a pool's rollout for the status."""

from typing import NamedTuple

from dgd_admission.api.reasons import Readiness, ReadyReason
from dgd_admission.in_force.pod_state import Phase
from dgd_admission.standalone.rollout.pool import PoolRollout
from dgd_admission.standalone.rollout.scarcity import Scarcity


class PoolProgress(NamedTuple):
    readiness: Readiness
    replicas: int
    """Pods wanted."""
    updated: int
    """Serving pods that have the wanted spec and limits."""
    serving: int


def progress_of(pool: PoolRollout, scarcity: Scarcity) -> PoolProgress:
    return PoolProgress(
        _readiness(pool, scarcity),
        replicas=pool.replicas,
        updated=0 if pool.halted else pool.target.serving,
        serving=pool.target.serving + pool.old_serving,
    )


def _readiness(pool: PoolRollout, scarcity: Scarcity) -> Readiness:
    if pool.halted:
        return _halted(pool)
    if pool.settled:
        return Readiness(ReadyReason.SERVING)
    for pod in pool.target.pods_in(Phase.FAILING):
        return Readiness(ReadyReason.PODS_FAILING, f"pod {pod.name} {pod.cause}", pod.detail)
    if scarcity.stuck(pool) and (unplaced := _unplaced(pool, scarcity)):
        return unplaced
    count = f"{pool.target.serving} of {pool.replicas}"
    if all(old.gone for old in pool.old):
        return Readiness(ReadyReason.STARTING, f"{count} pods serve")
    message = "; ".join(filter(None, (f"{count} new pods serve", pool.waiting)))
    return Readiness(ReadyReason.ROLLING_OUT, message)


def _halted(pool: PoolRollout) -> Readiness:
    assert pool.halted
    record, serving = pool.halted.record, pool.target.serving
    if not record.halted:
        message = "stays on the old model, because another pool halted"
        return Readiness(ReadyReason.ROLLING_OUT, message)
    if serving >= pool.replicas:
        fallback = "the last good revision serves"
    else:
        fallback = f"only {serving} of {pool.replicas} pods of the last good revision serve"
    message = (
        f"{fallback}. Change or revert the spec, or delete Deployment {record.deployment_name} "
        f"to try again. Cause: {record.halted}"
    )
    return Readiness(ReadyReason.ROLLOUT_HALTED, message, record.halted_detail)


def _unplaced(pool: PoolRollout, scarcity: Scarcity) -> Readiness | None:
    pod = min(pool.unplaced, key=lambda pod: pod.name)
    waits = f"pod {pod.name} cannot be scheduled ({pod.cause.strip(' .')})"
    removed = [other for other in scarcity.pools if other.leftover]
    for why in filter(None, (scarcity.no_room(donor, pool) for donor in (pool, *removed))):
        if pod.lacks_resources:
            message = f"{waits}, and removing an old pod may not help: {why}. Add a node that fits"
            return Readiness(ReadyReason.UNSCHEDULABLE, message)
    if not pod.scheduling_failure.lacks_gpu:
        message = f"{waits}. Add a node that fits, or change the pod's requests or selectors"
        return Readiness(ReadyReason.UNSCHEDULABLE, message)
    if (pool.short or not pool.old_replicas) and not removed:
        if pool.old_replicas:
            serving = pool.target.serving + pool.old_serving
            waits += (
                f". The rollout waits: only {serving} of {pool.replicas} pods serve, and no old "
                "pod is removed from a pool that is already short of pods"
            )
        message = f"{waits}. Add GPUs, or ask for fewer pods or GPUs"
        return Readiness(ReadyReason.INSUFFICIENT_GPU, message)
    if pool.replicas > 1 and not removed:
        return None
    message = (
        f"{waits}, and the old pod is the only one that serves. Free or add a GPU, or set "
        "rollout.allowDowntime in the policy. A pool of two or more pods needs no spare GPU"
    )
    return Readiness(ReadyReason.NO_SPARE_GPU, message)
