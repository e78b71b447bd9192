"""Several classes in the simulated world."""

from dataclasses import dataclass, replace
from functools import cache

from dgd_admission.admission.objectives import DEFAULT_PERCENTILE, GraphClass, Objective, Objectives
from e2e.rig.traffic import Arrival, Traffic
from tests.support.shedding.engine import LARGE_DENSE, MIXTURE_OF_EXPERTS, MOCKER
from tests.support.shedding.scenes import arrivals, tally
from tests.support.shedding.world import World, steer

CHAT = GraphClass("chat", (), priority=1)
BATCH = GraphClass("batch", (), objective=Objective(ttft=30), counts_as_demand=False)


@dataclass(frozen=True)
class Rig:
    pools: tuple
    objective: Objective
    chat: Traffic
    short: Traffic
    long: Traffic
    """The rate of each is far above what the rig serves."""

    def world(self, **options):
        return World(dict(self.pools), **options)


_GPU_SHAPES = [Traffic(30, *size, sigma=0.5) for size in ((1150, 250), (2000, 50), (500, 800))]
SMALL = Rig(
    (("aggregated", (MOCKER,)),),
    Objective(1, 0.1),
    *(Traffic(10, *size, 0.5) for size in ((256, 48), (768, 48), (256, 192))),
)
DENSE = Rig((("aggregated", (LARGE_DENSE,)),), Objective(2, 0.05), *_GPU_SHAPES)
REPLICAS = Rig((("aggregated", (MIXTURE_OF_EXPERTS,) * 2),), Objective(2, 0.025), *_GPU_SHAPES)
SPLIT = Rig(
    (("prefill", (LARGE_DENSE,)), ("decode", (LARGE_DENSE,))), Objective(2, 0.028), *_GPU_SHAPES
)


@cache
def capacity(rig, traffic):
    """The requests a second that the best fixed limit serves on time, with no other traffic."""
    start = 1.5 * traffic.output_tokens * rig.objective.itl + 5
    jobs, found = arrivals(traffic, 0, start + 50), []
    for limit in (round(3 * 1.3**n) for n in range(18)):
        world = rig.world(
            limits={"prefill": min(limit // 3, 8), "decode": limit, "aggregated": limit}
        )
        world.offer(jobs)
        found.append(tally(world, start, objective=rig.objective)["met"] / 50)
        if found[-1] < 0.9 * max(found):
            break
    return max(found)


class Scene:
    """It starts with one lone request, as a graph's first probe would."""

    def __init__(self, rig, *classes, seed=0):
        self.rig, self.world, self.state, self.seed = rig, rig.world(), None, seed
        self.classes, self._costs = classes, {}
        self.world.now = -4
        self.world.offer([Arrival(-2, 32, 8)], class_name=classes[0].name)

    def send(self, name, traffic, load, start, end):
        """`load` is a share of the rig's capacity for that traffic."""
        self._costs[name] = 1 / capacity(self.rig, traffic)
        traffic = replace(traffic, rate=load / self._costs[name])
        self.world.offer(arrivals(traffic, start, end, f"{self.seed} {name}"), class_name=name)
        return self

    def run(self, until, percentile=DEFAULT_PERCENTILE):
        classes = Objectives(self.rig.objective, classes=self.classes).classes_for(None)
        self.state = steer(self.world, self.rig.objective, until, self.state, classes, percentile)
        return self

    def outcomes(self, name, start, end):
        jobs = [job for job in self.world.jobs if job.class_name == name]
        return tally(self.world, start, end, self.rig.objective, jobs)

    def on_time(self, name, start, end):
        """Of the offered requests."""
        outcomes = self.outcomes(name, start, end)
        return outcomes["met"] / outcomes.total()

    def used(self, name, start, end):
        """The share of the pool's time that the class's answers took."""
        outcomes = self.outcomes(name, start, end)
        return (outcomes["met"] + outcomes["late"]) * self._costs[name] / (end - start)
