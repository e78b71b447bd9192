"""When `compare` takes a setting to be in force."""

from unittest.mock import AsyncMock

import pytest

from dgd_admission.cli.compare.pods import wait_in_force
from dgd_admission.cli.errors import CommandError
from dgd_admission.graph.read import read_graph
from tests.support.builders import dgd, worker


async def in_force_with_no_spare_pod(reason):
    def pool(name, status, reason):
        verdict = {"status": status, "reason": reason}
        return {"component": name, "role": "", "dialect": "", "limits": {}, "inForce": verdict}

    pools = [pool("worker", "True", "Confirmed"), pool("spare", "Unknown", reason)]
    result = {"name": "chat", "policy": "chat", "policyGeneration": 1, "reason": "Applied"}
    override = AsyncMock()
    override.api.list.return_value = []
    override.policy.return_value = {
        "metadata": {"name": "chat", "generation": 1},
        "status": {"graphs": [result | {"pools": pools}]},
    }
    graph = read_graph(dgd(worker(), worker(name="spare")))
    status, _ = await wait_in_force(override, graph, timeout=-1, log=print)
    return [pool.component for pool in status.pools]


async def test_a_pool_that_is_scaled_to_zero_is_not_waited_for():
    assert await in_force_with_no_spare_pod("ScaledToZero") == ["worker"]


async def test_a_pool_whose_pods_are_not_ready_is_waited_for():
    with pytest.raises(CommandError, match="spare: NoReadyPods"):
        await in_force_with_no_spare_pod("NoReadyPods")
