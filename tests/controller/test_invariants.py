"""Random histories of a cluster. `make test-invariants` plays many more of them."""

import contextlib
import random

import pytest

from tests.support import dgds, sweeps
from tests.support.invariants import edits
from tests.support.invariants.episode import MODES, Episode, Step, play, steps_of
from tests.support.invariants.facts import component_of, place_of, router_file, uid_of

OF_POLICIES = (
    *(edits.set_limits, edits.set_limits, edits.set_limits, edits.ask_for_advice),
    *(edits.state_objective, edits.switch_audit, edits.delete_policy, edits.replace_graph),
)
OF_GRAPHS = (edits.edit_pool, edits.edit_graph, edits.change_model, edits.scale, edits.rename_pool)
"""In companion mode, NVIDIA's operator causes the restarts of these edits."""


@pytest.mark.parametrize("seed", sweeps.seeds(2, quick=1))
@pytest.mark.parametrize("mode", MODES)
def test_the_invariants_hold_and_the_cluster_converges(mode, seed):
    failure = play(mode, seed, steps_of(seed))
    replay = f'make test-invariants ARGS="--mode {mode} --replay {seed}"'
    assert not failure, f"{failure.violation}\nFor the shortest story: {replay}"


@pytest.mark.parametrize("seed", sweeps.seeds(2, quick=1))
@pytest.mark.parametrize("mode", MODES)
def test_the_restarts_that_are_announced_are_those_that_are_made(mode, seed):
    rng, restarts = random.Random(seed), 0
    acts = 2 * (*OF_POLICIES, *(OF_GRAPHS if mode == "standalone" else ()))
    with contextlib.closing(Episode(mode, seed)) as episode:
        world = episode.world
        for node in ("gpu-a", "gpu-b"):
            world.cluster.nodes.change(node, gpus=100)
        world.cluster.settle()
        for act in rng.sample(acts, len(acts)):
            before, world.announced = world.cluster.all("Pod"), []
            episode.take(Step(act, rng.getrandbits(32), 0))
            announced = {(a.graph, a.component) for _, a in world.announced if not a.loses_limits}
            world.cluster.settle(quiet=12)
            episode.check()
            assert announced == replaced(before, world.cluster.all("Pod")), episode.story()[-6000:]
            restarts += bool(announced)
    assert 0 < restarts < len(acts)


@pytest.mark.parametrize("mode", MODES)
def test_the_invariants_hold_while_measurements_and_objectives_replace_frontends(mode):
    """Each step outlasts earlier announcements, so its restarts need their own announcement."""
    steps = [
        ({}, "1s", None),
        (None, "1s", 5000),
        ({}, "2s", 5000),
        ({"suspend": True}, "1s", 9000),
        ({"mode": "Audit"}, "1s", 9000),
        ({}, "2s", 9000),
        (None, "2s", 3000),
    ]
    with contextlib.closing(Episode(mode, 0)) as episode:
        world = episode.world
        for spec, ttft, rate in steps:
            if spec is not None:
                policy = dgds.policy("chat", tuning={"mode": "Live", "ttft": ttft}, **spec)
                edits.put_policy(world, policy | {"metadata": {"name": "objective"}})
            world.cluster.frontends.prefill_rate = rate
            world.cluster.run(80)
            episode.check()
        episode.converge()
        assert all(map(router_file, world.cluster.pods("chat", "frontend")))


def replaced(before, after):
    """Returns the components that have pods, none of which is an earlier pod."""
    old = set(map(uid_of, before))
    kept = {place_of(pod) for pod in after if uid_of(pod) in old}
    renewed = set(map(place_of, after)) - kept
    return {(place_of(pod).graph, component_of(pod)) for pod in before if place_of(pod) in renewed}
