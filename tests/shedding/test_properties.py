"""The control law's two invariants, over random engines, traffic and mishaps.

LAW_SEEDS=1000:1500 tries other seeds.
"""

import math
import os
import random
import statistics
from dataclasses import dataclass, replace

import pytest

from dgd_admission.admission.objectives import GraphClass, Objective
from e2e.rig.traffic import Arrival, Traffic
from tests.support import sweeps
from tests.support.shedding.engine import Engine
from tests.support.shedding.scenes import arrivals, rerun, tally
from tests.support.shedding.world import World, steer

CHOSEN = os.environ.get("LAW_SEEDS")
SEEDS = range(*map(int, CHOSEN.split(":"))) if CHOSEN else sweeps.seeds(25, quick=8)


@dataclass
class Case:
    world: World
    traffic: Traffic
    """At the rate that the pool could serve at most, with no regard for latency."""
    step: float
    prefill: float
    """The seconds of a step and of a prefill, on an idle rank."""


def between(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_case(rng):
    step, prompt, answer = between(rng, 0.008, 0.04), between(rng, 100, 8000), between(rng, 20, 200)
    each, bend = step / between(rng, 8, 60), rng.uniform(0.7, 1.1)
    per_token = step * between(rng, 0.02, 0.15) * answer / prompt
    engine = Engine(
        lambda batch, kv: step + each * (batch + kv / (prompt + answer)) ** bend / 2,
        lambda tokens, before: step / 2 + per_token * tokens,
        kv_tokens=int((prompt + answer) * between(rng, 100, 2000)),
        sequences=rng.choice([64, 256]),
        batch_tokens=rng.choice([2048, 8192]),
        reported_share=rng.choice([0, 1, 1, 3]),
    )
    ranks, apart = rng.choice([1, 1, 2]), rng.random() < 0.3
    pools = dict.fromkeys(("prefill", "decode") if apart else ("aggregated",), [engine] * ranks)
    decoding = answer * engine.decode(64, 64 * (prompt + answer / 2)) / 64
    costs = decoding, per_token * prompt
    rate = ranks / (max(costs) if apart else sum(costs))
    traffic = Traffic(rate, round(prompt), round(answer), sigma=rng.uniform(0.1, 0.9))
    return Case(World(pools), traffic, engine.decode(1, prompt), engine.prefill(prompt, 0) + step)


def mishaps(rng, case, seconds):
    """Probes and clients that disconnect, each in half of the cases."""
    rate = case.traffic.rate
    if rng.random() < 0.5:
        case.world.offer(arrivals(Traffic(min(rate / 10, 5), 8, 1), 5, seconds))
    if rng.random() < 0.5:
        case.world.offer(arrivals(replace(case.traffic, rate=rate / 20), 5, seconds), patience=0.2)


def twice_the_worst_of(world):
    unprotected = rerun(world)
    unprotected.run_until(math.inf)
    done = [job for job in unprotected.jobs if job.outcome == "done" and job.output > 8]
    itl, ttft = (max(getattr(job, half) for job in done) for half in ("itl", "ttft"))
    return Objective(max(2 * ttft, 0.5), 2 * itl)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pool_that_is_far_from_its_objective_refuses_nothing(seed):
    case = random_case(rng := random.Random(seed))
    world = case.world
    world.slow_down(0, 2, rng.choice([1, 20]))
    world.offer([Arrival(1, 32, 8)])
    mishaps(rng, case, 60)
    world.offer(arrivals(replace(case.traffic, rate=case.traffic.rate / 8), 5, 60, seed))
    objective = twice_the_worst_of(world)

    steer(world, objective, 60)

    assert tally(world, 5)["refused"] == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_overload_stays_in_check_whatever_the_objective_and_the_past(seed):
    case = random_case(rng := random.Random(seed))
    world, traffic = case.world, case.traffic
    itl = rng.choice([0.3, 0.8, 1.5, 4])
    ttft = rng.choice([0, 0.3, 5, 20])
    objective = Objective(ttft * case.prefill or None, itl * case.step)
    world.slow_down(20, 40, rng.choice([1, 3, 10]))
    mishaps(rng, case, 150)
    world.offer(arrivals(replace(traffic, rate=traffic.rate / 8), 0, 20, seed))
    world.offer(arrivals(replace(traffic, rate=1.5 * traffic.rate), 20, 150, seed))

    steer(world, objective, 150)

    world.run_until(math.inf)
    served = [job for job in world.jobs if job.at > 110 and job.outcome == "done"]
    assert len(served) >= 0.1 * 40 * traffic.rate
    if ttft or itl < 1:
        # With no protection, the wait would be over 40 s by then.
        wait = statistics.quantiles([job.ttft for job in served], n=10)[-1]
        assert wait <= max(objective.ttft or 0, 30 * case.prefill, 4)
    else:
        assert statistics.median(job.itl for job in served) <= 1.2 * objective.itl


def random_classes(rng, objective):
    classes = [
        GraphClass(name, (), rng.choice([0, 0, 1, 2]), rng.choice([1, 3]), objective)
        for name in "abc"[: rng.choice([2, 3])]
    ]
    return sorted(classes, key=lambda each: -each.priority)


@pytest.mark.parametrize("seed", SEEDS)
def test_far_from_the_objective_only_a_lower_class_is_ever_refused(seed):
    """A lower class is refused while the queue would take half of a higher class's `ttft`."""
    case = random_case(random.Random(seed))
    world, jobs = case.world, arrivals(replace(case.traffic, rate=case.traffic.rate / 8), 5, 60)
    names = [each.name for each in random_classes(random.Random(seed), None)]
    for n, name in enumerate(names):
        world.offer(jobs[n :: len(names)], class_name=name)
    objective = twice_the_worst_of(world)
    classes = random_classes(random.Random(seed), objective)

    steer(world, objective, 60, classes=classes)

    highest = [each.name for each in classes if each.priority == classes[0].priority]
    refused = [job.class_name for job in world.jobs if job.outcome == "rejected"]
    assert not set(refused) & set(highest)
    assert len(refused) <= 0.05 * len(world.jobs)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_overload_of_any_classes_stays_in_check(seed):
    case = random_case(rng := random.Random(seed))
    world, traffic = case.world, case.traffic
    objective = Objective(rng.choice([5, 20]) * case.prefill, rng.choice([0.8, 1.5, 4]) * case.step)
    classes = random_classes(rng, objective)
    world.slow_down(20, 40, rng.choice([1, 3]))
    for each in classes:
        low_load, overload = (replace(traffic, rate=load * traffic.rate) for load in (1 / 24, 0.75))
        for phase in (low_load, 0, 20), (overload, 20, 120):
            world.offer(arrivals(*phase, f"{seed} {each.name}"), class_name=each.name)

    steer(world, objective, 120, classes=classes)

    world.run_until(math.inf)
    served = [job for job in world.jobs if job.at > 80 and job.outcome == "done"]
    assert len(served) >= 0.1 * 40 * traffic.rate
    wait = statistics.quantiles([job.ttft for job in served], n=10)[-1]
    assert wait <= max(objective.ttft, 30 * case.prefill, 4)
