"""The quickstart's graph and policy on a cluster, through a day of changing traffic."""

import asyncio

import pytest

from e2e.demo import live
from e2e.harness import graphs
from e2e.harness.manual import follow
from e2e.rig.workloads import AGGREGATED_DAY

pytestmark = pytest.mark.usefixtures("operator")


def test_the_same_worker_meets_the_objective_through_a_burst_long_prompts_and_short(cluster, kube):
    follow(kube, "quickstart.md", "kubectl apply")
    # The day is long enough for a measurement, whose rollout would be scored with the thresholds.
    kube.patch(graphs.POLICY, live.GRAPH, {"spec": {"tuning": {"bySize": False}}})
    workers = graphs.pod_names(kube, live.GRAPH, "worker")
    with cluster.expose(kube.namespace, "chat-frontend") as url:
        live.wait_until_live(kube, url)
        result = asyncio.run(live.send(AGGREGATED_DAY, url))
    print(result)

    for phase in result["phases"]:
        assert phase["met"] >= 9 * phase["late"], phase
    assert result["on_time"] >= 0.95
    assert (result["failed"], graphs.pod_names(kube, live.GRAPH, "worker")) == (0, workers)
