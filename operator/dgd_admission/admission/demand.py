"""From the offered load to the replicas that a pool should have."""

import math

_FULLEST = 0.7
"""Above this share of capacity, bursts begin to be refused."""
_FULLEST_AFTER_SHRINKING = 0.55
"""This is lower, so that a load near the edge does not make the replicas flap."""


def desired_replicas(busy: float, present: int, refusing: bool) -> int:
    """Returns the replicas for an offered load that would keep `busy` replicas full.

    `busy` is an estimate, so no replica is added while every request is served. The result is never
    0, because a pool with no pod gives no signal to scale up again.
    """
    if refusing and (more := math.ceil(busy / _FULLEST)) > present:
        return more
    fewer = present if refusing else math.ceil(busy / _FULLEST_AFTER_SHRINKING)
    return max(min(fewer, present), 1)
