"""A rollout that is stopped where it is. Its pools are still scaled and repaired."""

from dataclasses import replace

from dgd_admission.standalone.rollout.pool import PoolRollout


def paused(pool: PoolRollout, moving: bool) -> PoolRollout:
    """Stops replacing old pods. Pods that scaling adds get the last good revision.

    `moving` means that there are two copies of the graph, and the frontends may be using either.
    """
    target, wanted = pool.target, pool.replicas
    if moving:
        size = min(target.replicas, wanted)
        pool = pool.keeping(wanted)
    else:
        # A surplus new pod is removed to free its GPU, unless it covers for an unready old pod.
        needed = max(wanted - pool.old_replicas, min(target.serving, wanted - pool.old_serving), 0)
        size = min(target.replicas, needed)
        pool = pool.keeping(wanted - min(size, target.serving))
    pool = replace(pool, target=target.scaled(size))
    missing, good = wanted - size - pool.old_replicas, pool.last_good
    if missing <= 0:
        return pool
    if good is None or target.record.proven:
        return replace(pool, target=target.scaled(size + missing))
    grown = (old.scaled(old.replicas + missing) if old is good else old for old in pool.old)
    return replace(pool, old=tuple(grown))
