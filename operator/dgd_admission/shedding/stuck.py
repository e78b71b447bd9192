"""Finds workers that the frontends take for busy although they run nothing.

A frontend marks a worker as busy when the worker reports more KV use than the threshold, and some
engines send no report once they are idle. A higher threshold does not clear that mark. It goes
with the worker's next report, with the worker or the frontend, or when a worker joins or leaves the
pool while the threshold is above the last report.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.shedding.sampling import Observation

_POOL_TICKS = 5
"""Ticks with refusals and no work at all, after which the whole pool counts as stuck."""
_WORKER_TICKS = 15
"""Ticks with refusals and no work for one worker, after which that worker may count as stuck."""
_TURNS = 10
"""The requests that each of its peers must have had meanwhile, so that chance is no explanation."""
_NAMED_WORKERS = 3


class _Idle(NamedTuple):
    refusing_ticks: int = 0
    turns: float = 0.0


@dataclass(frozen=True, slots=True)
class Stuck:
    idle: Mapping[str, _Idle] = field(default_factory=dict)
    """By worker, what has happened since it last had work."""
    refusing_ticks: int = 0
    """The ticks with refusals since any request ran."""
    leftover_bookings: bool = False
    """Whether the router has bookings although no request is open, as after a frontend's crash."""

    @property
    def whole_pool(self) -> bool:
        return self.refusing_ticks >= _POOL_TICKS

    @property
    def workers(self) -> list[str]:
        """Their instance IDs. Where the whole pool is stuck, these are all that we know of."""
        return sorted(
            worker
            for worker, idle in self.idle.items()
            if self.whole_pool or (idle.refusing_ticks >= _WORKER_TICKS and idle.turns >= _TURNS)
        )


def step(state: Stuck, seen: Observation) -> Stuck:
    sample, workers = seen.sample, seen.workers
    if state.idle.keys() - workers.keys():
        state = Stuck()  # The frontends judge every worker anew when one leaves.
    roles = Counter(worker.prefill for worker in workers.values())
    busy_roles = {worker.prefill for worker in workers.values() if worker.booked or worker.answered}
    idle = {}
    for name, worker in workers.items():
        before = state.idle.get(name, _Idle())
        if worker.booked or worker.answered:
            before = _Idle()
        elif sample.refused and worker.prefill in busy_roles:
            turns = sample.ttft.count / roles[worker.prefill]
            before = _Idle(before.refusing_ticks + 1, before.turns + turns)
        idle[name] = before
    if sample.active or sample.finished or sample.ttft.count or sample.answered:
        return Stuck(idle)
    leftover = any(worker.booked for worker in workers.values())
    return Stuck(idle, state.refusing_ticks + (sample.refused > 0), leftover)


def diagnosis(stuck: Stuck) -> tuple[TuningReason, str] | None:
    if stuck.whole_pool or stuck.workers:
        return TuningReason.WORKERS_STUCK, _message(stuck)
    return None


def _message(stuck: Stuck) -> str:
    if stuck.whole_pool and stuck.leftover_bookings:
        return (
            "every request is refused although none runs, because the router still has the "
            "bookings of a frontend that has gone. They expire within minutes, and a restart of "
            "the frontends clears them at once"
        )
    names = stuck.workers
    listed = ", ".join(names[:_NAMED_WORKERS]) + (" and others" * (len(names) > _NAMED_WORKERS))
    who = f"the worker with the instance ID {listed}" if names else "every worker"
    if len(names) > 1:
        who = f"the workers with the instance IDs {listed}"
    what = "every request is refused" if stuck.whole_pool else "requests are refused"
    return (
        f"{what} while nothing runs on {who}. A frontend keeps a worker marked as busy until the "
        "worker reports again, and higher thresholds do not clear that mark. Restart the "
        "frontends, or delete the pod of each such worker"
    )
