"""The safety check stops a step that a bug has made unsafe."""

import pytest

from dgd_admission.standalone.rollout.pool import PoolRollout
from dgd_admission.standalone.rollout.safety import UnsafeStepError
from tests.support.dgds import dgd, frontend, mocker
from tests.support.rendering import disaggregated
from tests.support.rollout_model import World


def test_a_step_that_would_drop_a_pod_without_a_replacement_is_not_taken(monkeypatch):
    world = World(gpus=8).want(disaggregated(2, 2)).settle()
    monkeypatch.setattr(PoolRollout, "without_unserved_old_pods", lambda pool: pool.keeping(0))
    with pytest.raises(UnsafeStepError, match="decode would lose a pod"):
        world.want(disaggregated(2, 2), decode={"requestLimit": 4}).run()


def test_a_removed_pool_does_not_count_on_a_replacement_pod_that_goes_in_the_same_step():
    def graph(name, model):
        return dgd(
            "chat", frontend(), mocker("aggregated", "--model-name", model, name=name, replicas=3)
        )

    for gpus in range(5, 9):
        for seed in range(5):
            world = World(gpus, seed).want(graph("first", "a")).settle()
            world.want(graph("second", "b")).run(
                until=lambda w: w.usable() or "second" in w.started
            )
            world.run(30).want(graph("first", "c")).run()
            assert set(world.reasons.values()) == {"Serving"}
