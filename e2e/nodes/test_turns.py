"""A policy that selects several DGDs changes a bounded number at a time."""

from e2e.harness import graphs
from e2e.host.wait import wait_until

NAMES = ("one", "two")


def selecting(request_limit):
    policy = graphs.policy("all", defaults={"requestLimit": request_limit})
    policy["spec"]["target"] = {"selector": {}}
    return policy


def test_the_second_graph_waits_until_the_first_has_taken_the_change(cluster, operator, kube):
    def reasons():
        results = kube.get(graphs.POLICY, "all")["status"]["graphs"]
        return {result["reason"]: result["name"] for result in results}

    kube.apply(selecting(4), *(graphs.dgd(name, graphs.mocker("aggregated")) for name in NAMES))
    wait_until(
        lambda: kube.get(graphs.POLICY, "all")["status"]["summary"]["graphs"] == "2/2", "both"
    )

    with cluster.gpus(len(NAMES)):
        cluster.remove_spare_gpus(kube.list("pods"))
        kube.apply(selecting(5))
        wait_until(lambda: reasons().keys() == {"NoSpareGPU", "WaitingForTurn"}, "one to wait")
        assert len(kube.list("deployments", graphs.selector(reasons()["WaitingForTurn"]))) == 1

    policy = graphs.wait_for_condition(kube, graphs.POLICY, "all")
    assert policy["status"]["summary"] == {"graphs": "2/2", "limits": "aggregated=5/5/10"}
