"""The last check stops a planner that has gone wrong."""

import pytest

from dgd_admission.standalone.rollout.pool import PoolRollout
from dgd_admission.standalone.rollout.safety import UnsafeStepError
from tests.support.rendering import disaggregated
from tests.support.rollout_model import World


def test_a_step_that_would_drop_a_pod_without_a_successor_is_not_taken(monkeypatch):
    world = World(gpus=8).want(disaggregated(2, 2)).settle()
    monkeypatch.setattr(PoolRollout, "without_unserved_old_pods", lambda pool: pool.keeping(0))
    with pytest.raises(UnsafeStepError, match="decode would lose a pod"):
        world.want(disaggregated(2, 2), decode={"requestLimit": 4}).run()
