"""Tells an objective that load makes us miss from one that even an idle pool would miss."""

from dataclasses import dataclass

from dgd_admission.shedding.traffic import Tick

_PROOF = 8
"""Ticks of evidence with none against, so that a cold start or a hiccup proves nothing."""


@dataclass(frozen=True, slots=True)
class Reach:
    evidence: int = 0
    objective: float = 0.0
    prompt: float = 0.0
    """What the evidence holds for: another objective, or much shorter prompts, start afresh."""

    def misses(self, objective: float | None) -> bool:
        return self.evidence >= _PROOF and self.objective == objective


def step(state: Reach, seen: float, idle: float, prompt: float, objective: float) -> Reach:
    """`idle` is the least that a latency of `seen` would have been on an idle pool."""
    if seen <= objective or objective != state.objective or prompt < state.prompt / 2:
        return Reach(objective=objective)
    if idle > objective and not state.misses(objective):
        return Reach(state.evidence + 1, objective, prompt)
    return state


def least_idle_itl(tick: Tick) -> float:
    """Requests that share a rank are each at most that many times slower than one alone."""
    sample = tick.sample
    # The seconds of decoding that were counted show requests that ended within the tick.
    requests = max(sample.active, min(sample.itl.seconds / tick.seconds, sample.finished))
    return sample.itl.mean / max(requests / sample.pool.ranks, 1)


def least_idle_ttft(tick: Tick, threshold: float) -> float:
    sample, traffic, pool = tick.sample, tick.traffic, tick.sample.pool
    admitted = max(traffic.offered.value - traffic.refused.value, 0)
    ahead = sample.waiting
    # With a threshold near 0, only a rank with no backlog took a request.
    if not sample.enforced or threshold >= traffic.prompt.value / 2:
        ahead = max(ahead, admitted * sample.ttft.mean, sample.ttft.seconds / tick.seconds)
    ranks = pool.prefill_ranks or pool.ranks
    # On a rank that also decodes, a request first waits for the step that is under way.
    step = 0.0 if pool.prefill_ranks or sample.active <= ranks else traffic.itl.value
    return (sample.ttft.mean - step) / (1 + ahead / ranks)
