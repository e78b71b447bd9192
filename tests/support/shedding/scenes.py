"""Traffic for the simulated world, and what became of it."""

import random
from collections import Counter
from dataclasses import replace

from dgd_admission.admission.objectives import Objective
from e2e.rig.traffic import Arrival, Traffic
from tests.support.shedding.engine import MOCKER
from tests.support.shedding.world import World, steer

OBJECTIVE = Objective(ttft=1, itl=0.1)
LOW_LOAD, BURST = Traffic(2.6, 256, 48, 0.5), Traffic(11.4, 256, 48, 0.5)
"""For one rank of `MOCKER`, which serves 3.9 such requests a second within `OBJECTIVE`."""
SLOW_PREFILL = replace(MOCKER, slowness=10)


def arrivals(traffic, start, end, seed=0, burst_size=1):
    """Random arrivals at the rate of `traffic`, in bursts of `burst_size`."""
    rng, at, found = random.Random(f"{seed} {start} {traffic}"), start, []
    while (at := at + rng.expovariate(traffic.rate / burst_size)) < end:
        found += [Arrival(at, *traffic.lengths(rng)) for _ in range(burst_size)]
    return found


def one_rank(engine=MOCKER, **options):
    return World({"aggregated": [engine]}, **options)


def two_pools(prefill=SLOW_PREFILL, decode=MOCKER, **options):
    return World({"prefill": [prefill], "decode": [decode]}, **options)


def play(world, *phases, objective=OBJECTIVE, state=None, seed=0):
    """Offers each pair of seconds and traffic in turn under the law, and returns its state."""
    end = world.now
    for seconds, traffic in phases:
        world.offer(arrivals(traffic, end, end := end + seconds, seed))
    return steer(world, objective, end, state)


def warmed_up(world, *phases, seed=0):
    """Offers each pair of seconds and traffic in turn, after one lone request."""
    world.now, end = -4, 0
    world.offer([Arrival(-2, 32, 8)])
    for seconds, traffic in phases:
        world.offer(arrivals(traffic, end, end := end + seconds, seed))
    return world


def tally(world, start=0, end=float("inf"), objective=OBJECTIVE, jobs=None):
    """Lets every request end, and counts those of a span as `met`, `late` and `refused`."""
    world.run_until(1e9)
    ttft, itl = (half or float("inf") for half in (objective.ttft, objective.itl))

    def outcome(job):
        if job.outcome != "done":
            return "refused" if job.outcome == "rejected" else job.outcome
        return "met" if job.ttft <= ttft and job.itl <= itl else "late"

    return Counter(outcome(job) for job in jobs or world.jobs if start <= job.at < end)


def on_time(counts):
    return counts["met"] / (counts["met"] + counts["late"])


def refused(counts):
    return counts["refused"] / counts.total()


def rerun(world, **limits):
    """Returns a world with the same engines and requests, and these limits at the gate."""
    pools = {}
    for rank in world.ranks:
        pools.setdefault(rank.role, []).append(rank.engine)
    other = World(pools, limits=limits)
    other.offer(Arrival(job.at, job.prompt, job.output, job.blocks) for job in world.jobs)
    return other


def best_fixed(world, limits, **span):
    """The most requests that any of these request limits would have served on time."""
    role = world.ranks[-1].role
    return max(tally(rerun(world, **{role: limit}), **span)["met"] for limit in limits)
