"""Counts the requests that the router has recently been offered and has refused, by prompt size."""

import math
from collections.abc import Sequence

from dgd_admission.shedding.sample import SizeCount

MEMORY_SECONDS = 60.0


def step(
    tally: Sequence[SizeCount], gained: Sequence[SizeCount], seconds: float
) -> tuple[SizeCount, ...]:
    """Adds a tick to the fading counts, and drops sizes that the policy file no longer has."""
    kept = math.exp(-seconds / MEMORY_SECONDS)
    earlier = {size.min_tokens: size for size in tally}

    def added(size: SizeCount) -> SizeCount:
        tokens, offered, refused = earlier.get(size.min_tokens, (size.min_tokens, 0.0, 0.0))
        return SizeCount(tokens, kept * offered + size.offered, kept * refused + size.refused)

    return tuple(map(added, gained))


def refused_share(size: SizeCount) -> float | None:
    """Returns the refused share, or None if no request of this size was recently counted."""
    return min(size.refused / size.offered, 1) if size.offered >= 1 / math.e else None


def total(
    sizes: Sequence[SizeCount], parts: Sequence[Sequence[SizeCount]]
) -> tuple[SizeCount, ...]:
    """Returns, for each of `sizes`, the sum of its counts in `parts`."""

    def summed(min_tokens: int) -> SizeCount:
        same = [size for part in parts for size in part if size.min_tokens == min_tokens]
        return SizeCount(min_tokens, sum(s.offered for s in same), sum(s.refused for s in same))

    return tuple(summed(size.min_tokens) for size in sizes)
