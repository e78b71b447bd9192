"""One run of a cluster: random steps, a check of the invariants after each, then convergence."""

import contextlib
import logging
import random
import traceback
from collections.abc import Callable
from typing import NamedTuple

from dgd_admission.api.meta import condition_of
from dgd_admission.api.names import MANAGER
from tests.support.fake.nodes import is_ready
from tests.support.fake.store import deleting
from tests.support.invariants import edits, faults, fleet
from tests.support.invariants.convergence import converge
from tests.support.invariants.deletes import Deletes
from tests.support.invariants.facts import ViolationError, limits_of
from tests.support.invariants.pods_stay import PodsStay
from tests.support.invariants.restarts import Restarts
from tests.support.invariants.sizes import Sizes
from tests.support.invariants.statuses import Statuses
from tests.support.invariants.suspension import Suspension
from tests.support.invariants.thresholds import Thresholds
from tests.support.invariants.world import World
from tests.support.invariants.writes import Writes

STEPS = 100
MODES = ("standalone", "companion")
_PAUSES = (0, 0, 0.02, 0.1, 0.5, 1, 2, 3, 5, 8)


class Step(NamedTuple):
    """A step has its own seed, so that it does much the same when other steps are left out."""

    act: Callable
    seed: int
    pause: float


class Episode:
    def __init__(self, mode, seed):
        rng = random.Random(seed)
        self.world = world = World(mode, rng)
        self.deletes, self.restarts = Deletes(world), Restarts(world)
        self._statuses = Statuses(world)
        self._thresholds, self._suspension = Thresholds(world), Suspension(world)
        others = PodsStay(world), self._suspension, Sizes(world), self._thresholds
        self._checkers = (
            Writes(world),
            world.sizes,
            self.deletes,
            self.restarts,
            self._statuses,
            *others,
        )
        self.violation = None
        world.store.listeners.append(self._on_change)
        edits.set_limits(world, rng)
        for graph in list(world.graphs.values()):
            world.tell(f"create {graph}")
            world.put_graph(graph)
        world.cluster.run(20)
        self._suspension.check()

    def take(self, step):
        if step.act is fleet.mistype_target and step.seed % 2:
            # Only a pool at rest shows the judge which policy governs it.
            self.world.cluster.run(20)
            self._suspension.check()
        step.act(self.world, random.Random(step.seed))
        self.world.cluster.run(step.pause)
        self.check()

    def converge(self):
        converge(self.world, self.deletes.records, self.check)
        self.check()

    def check(self):
        if self.violation:
            raise self.violation
        self._suspension.check()
        self._thresholds.check()
        self.restarts.check()
        self._statuses.check()

    def close(self):
        self.world.cluster.close()

    def story(self):
        """Returns a log of what was done to the cluster, with the effects in brackets."""
        events = ((change.time, _event(change)) for change in self.world.store.changes)
        lines = [*self.world.story, *((time, f"      [{text}]") for time, text in events if text)]
        return "\n".join(f"{time:8.2f} {text}" for time, text in sorted(lines, key=lambda x: x[0]))

    def _on_change(self, change):
        # An exception must not reach the writer, who would take it for the server's.
        try:
            for checker in () if self.violation or change.kind == "Lease" else self._checkers:
                checker.on_change(change)
        except Exception as error:
            self.world.tell(f"VIOLATED {error}")
            self.violation = error


def steps_of(seed, count=STEPS):
    """Each episode leaves some kinds of step out, so that the rest have room to interact."""
    rng = random.Random(seed)
    share = rng.choice([0.3, 0.6, 1])
    every = edits.WEIGHTS | faults.WEIGHTS | fleet.WEIGHTS
    weights = {act: weight for act, weight in every.items() if rng.random() < share}
    weights |= {act: edits.WEIGHTS[act] for act in (edits.set_limits, edits.edit_pool)}
    acts = rng.choices(list(weights), list(weights.values()), k=count)
    return [Step(act, rng.getrandbits(32), rng.choice(_PAUSES)) for act in acts]


class Failure(NamedTuple):
    violation: ViolationError
    steps: list[Step]
    """The steps that were taken, up to the violation."""
    story: str


def play(mode, seed, steps, excuses=None):
    """Returns the first `Failure`, or None. The counter `excuses` gains each use of an excuse."""
    taken = []
    with _only_errors_logged(), contextlib.closing(Episode(mode, seed)) as episode:
        try:
            for step in steps:
                taken.append(step)
                episode.take(step)
            episode.converge()
        except ViolationError as violation:
            return Failure(violation, taken, episode.story())
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            crash = ViolationError("a checker crashed", f"{error!r} in {where.name}")
            crash.__cause__ = error
            return Failure(crash, taken, episode.story())
        finally:
            if excuses is not None:
                excuses.update(episode.world.excuses.used)
    return None


def shrunk(mode, seed, failure):
    """Leaves out steps while the same rule is still violated, and returns the last failure."""
    size = max(len(failure.steps) // 2, 1)
    while size:
        at = 0
        while at < len(failure.steps):
            found = play(mode, seed, failure.steps[:at] + failure.steps[at + size :])
            if found and found.violation.rule == failure.violation.rule:
                failure = found
            else:
                at += size
        size //= 2
    return failure


@contextlib.contextmanager
def _only_errors_logged():
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _event(change):
    old, new, name = change.old, change.new, change.key.name
    if change.kind == "Deployment" and (old and old["spec"]) != (new and new["spec"]):
        size = f"{new['spec']['replicas']} pods" if new else "deleted"
        limits = "/".join(map(str, limits_of((new or old)["spec"]["template"]).values()))
        return f"{change.actor}: Deployment {name} (limits {limits or None}): {size}"
    if change.kind == "Pod" and new and _phase(new) != (old and _phase(old)):
        return f"pod {name} is {_phase(new)}"
    if change.actor != MANAGER or not old:
        return None
    if not new or (old.get("spec") != new.get("spec") and change.kind != "Lease"):
        return f"{change.actor}: {change.verb} {change.kind} {name}"
    was, ready = (condition_of(obj, "Ready") for obj in (old, new))
    if was.get("reason") != ready.get("reason"):
        return f"{change.kind} {name} is {ready['reason']}: {ready['message']}"
    return None


def _phase(pod):
    if deleting(pod):
        return "leaving"
    if refusal := condition_of(pod, "PodScheduled").get("message"):
        return f"unplaced: {refusal.partition(' no new')[0]}"
    return pod["spec"].get("nodeName") and (
        "ready" if is_ready(pod) else f"unready on {pod['spec']['nodeName']}"
    )
