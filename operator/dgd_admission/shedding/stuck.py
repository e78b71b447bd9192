"""Finds workers that the frontends treat as busy although they run nothing.

A frontend marks a worker as busy when the worker reports more KV use than the threshold, and some
engines send no report once they are idle. A higher threshold does not clear the mark. The worker's
next report does, as does a restart of the worker or the frontend. So does a worker that joins or
leaves the pool while the threshold is above the last report.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.shedding.sampling import ModelObservation

_POOL_TICKS = 5
"""Ticks with refusals and no work at all, after which the whole pool counts as stuck."""
_WORKER_TICKS = 15
"""Ticks with refusals and no work for one worker, after which that worker may count as stuck."""
_PEER_REQUESTS = 10
"""The requests that each peer of that worker must have had meanwhile, to rule out chance."""
_NAMED_WORKERS = 3


class _Idle(NamedTuple):
    refusing_ticks: int = 0
    peer_requests: float = 0.0


@dataclass(frozen=True, slots=True)
class Stuck:
    idle: Mapping[str, _Idle] = field(default_factory=dict)
    """By worker, what has happened since it last had work."""
    refusing_ticks: int = 0
    """The ticks with refusals since any request ran."""
    leftover_load: bool = False
    """Whether the router tracks load although no request is open, as after a frontend's crash."""

    @property
    def whole_pool(self) -> bool:
        return self.refusing_ticks >= _POOL_TICKS

    @property
    def workers(self) -> list[str]:
        """The stuck workers' instance IDs. If the whole pool is stuck, these are all known IDs."""
        return sorted(
            worker
            for worker, idle in self.idle.items()
            if self.whole_pool
            or (idle.refusing_ticks >= _WORKER_TICKS and idle.peer_requests >= _PEER_REQUESTS)
        )


def step(state: Stuck, seen: ModelObservation) -> Stuck:
    sample, workers = seen.sample, seen.workers
    if state.idle.keys() - workers.keys():
        state = Stuck()  # The frontends evaluate every worker again when one leaves.
    roles = Counter(worker.prefill for worker in workers.values())
    busy_roles = {worker.prefill for worker in workers.values() if worker.loaded or worker.answered}
    idle = {}
    for name, worker in workers.items():
        before = state.idle.get(name, _Idle())
        if worker.loaded or worker.answered:
            before = _Idle()
        elif sample.refused and worker.prefill in busy_roles:
            peer_requests = sample.ttft.count / roles[worker.prefill]
            before = _Idle(before.refusing_ticks + 1, before.peer_requests + peer_requests)
        idle[name] = before
    if sample.active or sample.finished or sample.ttft.count or sample.answered:
        return Stuck(idle)
    leftover = any(worker.loaded for worker in workers.values())
    return Stuck(idle, state.refusing_ticks + (sample.refused > 0), leftover)


def diagnosis(stuck: Stuck) -> tuple[TuningReason, str] | None:
    if not (stuck.whole_pool or stuck.workers):
        return None
    if stuck.whole_pool and stuck.leftover_load:
        return TuningReason.WORKERS_STUCK, (
            "every request is refused although none runs, because the router still tracks the "
            "load of a frontend that has gone. That load expires within minutes; restart the "
            "frontends to clear it at once"
        )
    names = stuck.workers
    listed = ", ".join(names[:_NAMED_WORKERS]) + (" and others" * (len(names) > _NAMED_WORKERS))
    who = f"the worker with the instance ID {listed}" if names else "every worker"
    if len(names) > 1:
        who = f"the workers with the instance IDs {listed}"
    what = "every request is refused" if stuck.whole_pool else "requests are refused"
    return TuningReason.WORKERS_STUCK, (
        f"{what} while nothing runs on {who}. A frontend keeps a worker marked as busy until the "
        "worker reports again, and higher thresholds do not clear that mark. Restart the "
        "frontends, or delete the pod of each such worker"
    )
