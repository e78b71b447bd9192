"""What the buckets of the frontends' histograms gained between two pages."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from dgd_admission.shedding.reading import FINISHED, Cumulative, Pair
from dgd_admission.shedding.sample import Bucket, Latencies


def first_tokens(pairs: Sequence[Pair], names: Collection[str], scale: float) -> tuple[Bucket, ...]:
    """`names` has a model and its adapters."""
    each = (
        (earlier.ttft_buckets.get(name, {}), later.ttft_buckets.get(name, {}))
        for earlier, later in pairs
        for name in names
    )
    return _gained(each, scale)


def answers(pairs: Sequence[Pair], names: Collection[str], scale: float) -> Latencies | None:
    """None where a frontend has no such histogram, or one that mixes these answers with others."""
    own = []
    for pair in pairs:
        ended = {name for name in pair.later.totals if pair.gained(name, FINISHED)}
        if ended.isdisjoint(names):
            continue
        if not (ended <= set(names) and any(pair.later.answer_buckets.values())):
            return None
        own.append(pair)
    buckets = _gained(((p.earlier.answer_buckets, p.later.answer_buckets) for p in own), scale)
    count = sum(bucket.requests for bucket in buckets)
    seconds = scale * sum(p.later.answer_seconds - p.earlier.answer_seconds for p in own)
    return Latencies(count, seconds, buckets) if count and seconds > 0 else Latencies()


def _gained(pages: Iterable[tuple[Cumulative, Cumulative]], scale: float) -> tuple[Bucket, ...]:
    found: dict[tuple[float, float], float] = defaultdict(float)
    for earlier, later in pages:
        low = below = 0.0
        for high in sorted(later) if later != earlier else ():
            if (up_to := later[high] - earlier.get(high, 0.0)) > below:
                found[low, high] += scale * (up_to - below)
                below = up_to
            low = high
    return tuple(Bucket(*edges, requests) for edges, requests in found.items())
