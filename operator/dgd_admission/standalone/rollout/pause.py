"""A rollout that is stopped where it is. Its pools are still scaled and repaired."""

from dataclasses import replace

from dgd_admission.standalone.rollout.pool import PoolRollout


def paused(pool: PoolRollout, moving: bool) -> PoolRollout:
    """No old pod goes for a new one, and pods that are added get the last good revision.

    `moving`: there are two copies of the graph, and the frontends may be using either.
    """
    target, wanted = pool.target, pool.replicas
    if moving:
        size = min(target.replicas, wanted)
        pool = pool.keeping(wanted)
    else:
        # A new pod that has no place to fill gives up its GPU, unless an old one is unready.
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
