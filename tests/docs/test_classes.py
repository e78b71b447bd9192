"""No test cluster enforces a NetworkPolicy, so its names and ports are checked against the pods."""

import pytest
import yaml

from dgd_admission.cli.main import main
from dgd_admission.standalone.guard import GuardLayout
from e2e.host.cache import REPOSITORY

FOLDER = REPOSITORY / "manifests" / "classes"


@pytest.fixture
def workloads(capsys):
    assert (
        main(["render", "--workloads", *(str(FOLDER / n) for n in ("graph.yaml", "policy.yaml"))])
        == 0
    )
    return list(yaml.safe_load_all(capsys.readouterr().out))


@pytest.mark.parametrize("name", ["route-by-header.yaml", "route-by-host.yaml"])
def test_a_route_leads_exact_paths_to_the_service_of_each_class(name, workloads):
    routes = yaml.safe_load_all((FOLDER / name).read_text())
    rules = [rule for route in routes for rule in route["spec"]["rules"]]

    assert {match["path"]["type"] for rule in rules for match in rule["matches"]} == {"Exact"}
    assert {(to["name"], to["port"]) for rule in rules for to in rule["backendRefs"]} == {
        (obj["metadata"]["name"], port["port"])
        for obj in workloads
        if obj["kind"] == "Service"
        for port in obj["spec"].get("ports", ())
        if port["name"] == "http"
    }


def test_the_network_policy_covers_every_pod_and_lets_the_operator_in(workloads):
    spec = yaml.safe_load((FOLDER / "network-policy.yaml").read_text())["spec"]
    peers, gateway, operator, _ = spec["ingress"]
    pods = [obj["spec"]["template"] for obj in workloads if obj["kind"] == "Deployment"]
    declared = {
        port["containerPort"]
        for pod in pods
        for container in pod["spec"]["containers"]
        for port in container.get("ports", ())
    }

    for pod in pods:
        assert spec["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert peers == {"from": [{"podSelector": spec["podSelector"]}]}
    assert gateway["ports"] == [{"port": GuardLayout.clients}]
    assert {each["port"] for each in operator["ports"]} == declared | {GuardLayout.admin}
