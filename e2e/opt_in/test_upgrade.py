"""An upgrade from the last release, which is built from this repository's history."""

import json

import pytest

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import HELD_LABEL, REPORT_ANNOTATION, TUNED_ANNOTATION
from dgd_admission.api.parse import parse_policy
from e2e.harness import graphs
from e2e.harness.fleet import NAME, fleet, limits, worker
from e2e.harness.release import Release
from e2e.host.cache import REPOSITORY, cached
from e2e.host.commands import run
from e2e.host.wait import wait_until

RELEASE = "8e5ce48"
CLIENTS = 12
TUNED = {"decode": {"requestLimit": 5}}
POLICY = {"tuning": {"mode": "Apply", "ttft": "1s"}, "rollout": {"readyTimeout": "20m"}}
CLAIM = {"name": "weights", "create": True, "size": "1Gi"}
STORE = {
    "apiVersion": "nvidia.com/v1alpha1",
    "kind": "DynamoGraphDeployment",
    "metadata": {"name": "store"},
    "spec": {"services": {"Frontend": {"componentType": "frontend"}}, "pvcs": [CLAIM]},
}


def graph(*frontend_args):
    decode = worker("decode", *graphs.SLOW, replicas=2)
    return graphs.frontend(*frontend_args), worker("prefill"), decode


def released_source():
    def extract(folder):
        archive = folder / "source.tar"
        run("git", "-C", REPOSITORY, "archive", "--output", archive, RELEASE)
        run("tar", "--extract", "--file", archive, "--directory", folder)

    return cached(f"releases/{RELEASE}", f"Checking out {RELEASE}", extract)


def containers(kube):
    """Any new pod or restarted container changes this."""
    return {
        pod["metadata"]["name"]: [
            each["containerID"] for each in pod["status"]["containerStatuses"]
        ]
        for pod in kube.list("pods")
    }


def _with_values(limits):
    """A later release lists more limits, which nobody has set."""
    return {name: limit for name, limit in limits.items() if "value" in limit}


def stored(chat):
    """What the user and the release wrote, and what the status says of each pool."""
    policy, dgd = (chat.kube.get(kind, NAME) for kind in (graphs.POLICY, graphs.DGD))
    parse_policy(policy)
    pools = [chat.pool(name) for name in ("prefill", "decode")]
    reports = (annotations_of(pod).get(REPORT_ANNOTATION) for pod in chat.kube.list("pods"))
    return {
        "specs": [(each["metadata"]["generation"], each["spec"]) for each in (policy, dgd)],
        "tuned": json.loads(annotations_of(dgd)[TUNED_ANNOTATION]),
        "limits": [(_with_values(pool["limits"]), pool["inForce"]["status"]) for pool in pools],
        "reports": [json.loads(report) for report in reports if report],
        "deployments": {each["metadata"]["uid"] for each in chat.kube.list("deployments")},
    }


def owners(kube):
    return kube.get("persistentvolumeclaim", CLAIM["name"])["metadata"].get("ownerReferences")


@pytest.fixture(scope="module")
def chat(cluster, module_kube):
    """A tuned graph and a graph with a claim, as the release runs them."""
    release = Release(cluster, released_source())
    release.install()
    with fleet(cluster, module_kube) as running:
        dgd = graphs.dgd(NAME, *graph())
        dgd["metadata"]["annotations"] = {TUNED_ANNOTATION: json.dumps(TUNED)}
        running.govern(**POLICY)
        module_kube.apply(dgd, STORE)
        running.wait_for()
        graphs.wait_for_condition(module_kube, graphs.POLICY, NAME, "InForce")
        graphs.wait_for_condition(module_kube, graphs.DGD, "store")
        yield running
    release.uninstall()


def test_the_upgrade_restarts_no_pod_and_loses_nothing(cluster, chat, module_kube):
    before, running = stored(chat), containers(module_kube)
    assert chat.pool("decode")["limits"]["requestLimit"]["value"] == 5
    assert owners(module_kube)

    with chat.under_load(CLIENTS, queue_at="decode") as tally:
        Release(cluster).install()
        wait_until(lambda: len(module_kube.list("pods", HELD_LABEL)) == 3, "the new operator")
        wait_until(lambda: not owners(module_kube), "the claim to be released")
        # Only the new operator can write the status again, and it does so at the end of a pass.
        emptied = {"status": {"graphs": None}}
        assert stored(chat) == before
        module_kube.patch(graphs.POLICY, NAME, emptied, "--subresource=status")
        chat.wait_for()

    assert not tally.lost, tally
    assert tally.answered > CLIENTS, tally
    assert stored(chat) == before
    assert containers(module_kube) == running


def test_the_releases_pods_are_replaced_without_a_failed_request(chat):
    """The frontend goes first, so that no migration is left to cover for the old workers."""
    old = chat.pods()
    with chat.under_load(CLIENTS, queue_at="decode") as tally:
        chat.apply(*graph("--router-mode", "random"))
        chat.wait_for()
        wait_until(lambda: not old & chat.pods("frontend"), "the old frontend to go", timeout=600)
        (frontend,) = chat.kube.ready_pods(graphs.selector(NAME, "frontend"))
        assert [each["name"] for each in frontend["spec"]["containers"]] == ["main", "guard"]
        chat.govern(**POLICY, defaults=limits(3, queue_limit=128))
        chat.wait_for()
        wait_until(lambda: not old & chat.pods(), "the old workers to go")
    assert not tally.lost, tally


def test_the_claim_outlives_its_graph(module_kube, chat):
    module_kube("delete", graphs.DGD, "store", "--cascade=foreground")
    claim = module_kube.get("persistentvolumeclaim", CLAIM["name"])
    assert "deletionTimestamp" not in claim["metadata"]
