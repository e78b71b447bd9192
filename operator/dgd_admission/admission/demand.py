"""From the work that is offered to the replicas that a pool should have."""

import math

_FULLEST = 0.7
"""Above this share of capacity, bursts begin to be refused."""
_FULLEST_AFTER_SHRINKING = 0.55
"""Lower, so that a load near the edge does not add and remove a replica in turn."""


def desired_replicas(busy: float, present: int, refusing: bool) -> int:
    """`busy`: how many replicas the offered load would keep full.

    That is an estimate, so no GPU is added for it while every request is served. Never 0: a pool
    with no pod gives no signal to bring one back.
    """
    if refusing and (more := math.ceil(busy / _FULLEST)) > present:
        return more
    fewer = present if refusing else math.ceil(busy / _FULLEST_AFTER_SHRINKING)
    return max(min(fewer, present), 1)
