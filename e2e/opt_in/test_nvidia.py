"""What only NVIDIA's own operator can show. It needs a cluster that runs it: see CONTRIBUTING.md.

Most graphs here have no replicas. A Deployment's pod template then says what would restart.
"""

import asyncio
import copy
import json
import re
import time

import pytest
import yaml

from e2e.api.companion.test_gitops import client_side, helm, server_side
from e2e.demo import live
from e2e.harness import graphs, load
from e2e.harness.graphs import DGD, POLICY, policy
from e2e.harness.release import Release
from e2e.host.wait import wait_until
from e2e.stand_in import nvidia
from e2e.stand_in.nvidia import LIMITS, OTHER_LIMITS
from tests.support.builders import REQUEST, env_of

COMPONENTS = ("frontend", "prefill", "decode")
WRITES = re.compile(
    r'^apiserver_request_total\{.*group="(?:nvidia.com|dgd-admission.dev|apps)".*'
    r'verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*',
    re.MULTILINE,
)


@pytest.fixture(scope="module")
def beside(cluster):
    if not nvidia.REAL:
        pytest.fail("this needs NVIDIA's operator on the cluster, and NVIDIA_OPERATOR=installed")
    with nvidia.their_cluster(cluster, None) as (_, release):
        release.install()
        yield cluster.kubectl


@pytest.fixture
def kube(beside):
    with beside.new_namespace("e2e") as kube:
        yield kube


@pytest.fixture(params=["ours-first", "theirs-first"])
def webhook_order(request, kube):
    """Mutating webhooks are called in the order of their configurations' names."""
    kind = "mutatingwebhookconfiguration"
    [theirs] = kube.list(kind, "app.kubernetes.io/part-of=dynamo-operator")
    assert theirs["metadata"]["name"] > "dgd-admission"
    if request.param == "theirs-first":
        kube.apply(theirs | {"metadata": {"name": "ahead-of-ours"}})
    yield
    kube.delete(kind, "ahead-of-ours")


def idle_graph(version, **options):
    return nvidia.scaled_to_zero(nvidia.graph(version, **options))


def templates(kube):
    """What each component's pods start from, once no rollout is under way."""
    nvidia.settled(kube)
    found = [kube.list("deployments", graphs.selector("chat", name)) for name in COMPONENTS]
    return {
        name: max(each, key=lambda d: d["metadata"]["creationTimestamp"])["spec"]["template"]
        for name, each in zip(COMPONENTS, found, strict=True)
    }


def variables(template):
    [main] = template["spec"]["containers"]
    return env_of(main | {"env": [entry for entry in main["env"] if "value" in entry]})


@pytest.mark.parametrize("tool", [client_side, server_side, helm])
@pytest.mark.parametrize("version", nvidia.VERSIONS)
def test_an_apply_neither_restarts_pods_nor_takes_their_variables(kube, version, tool, tmp_path):
    def applied_again():
        before = templates(kube)
        tool(kube, idle_graph(version), tmp_path)
        assert templates(kube) == before
        return before

    tool(kube, idle_graph(version), tmp_path)
    plain = templates(kube)

    for limits, expected in ((LIMITS, (4, 16, 64)), (OTHER_LIMITS, (8, 32, 96))):
        kube.apply(policy("chat", **limits, rollout={"drain": True}))
        nvidia.wait_for_limits(kube, expected)
        decode = applied_again()["decode"]
        assert (variables(decode)["A"], variables(decode)[REQUEST]) == ("1", str(expected[1]))

    stored = kube.get(f"dynamographdeployments.{version}.nvidia.com", "chat")
    assert "envs" not in nvidia.component(stored, "decode")
    kube.delete(POLICY, "chat")
    nvidia.wait_for_limits(kube, (None, None, None))
    assert applied_again() == plain


@pytest.mark.usefixtures("webhook_order")
@pytest.mark.parametrize("version", nvidia.VERSIONS)
def test_both_webhooks_take_effect_in_either_order(kube, version):
    dgd = idle_graph(version)
    del nvidia.component(dgd, "frontend")["replicas"]  # Their webhook's default.
    kube.apply(policy("chat", **LIMITS))
    create = ("create", "--dry-run=server", "--filename=-", "--output=json")

    created = json.loads(kube(*create, stdin=json.dumps(dgd)))

    assert nvidia.component(created, "frontend")["replicas"] == 1
    assert nvidia.limits(created) == (4, 16, 64)
    server_side(kube, idle_graph(version), None)
    nvidia.settled(kube)
    server_side(kube, idle_graph(version), None)
    assert nvidia.settled(kube)["metadata"]["generation"] == 1
    kube.apply(policy("chat", **OTHER_LIMITS))
    assert nvidia.wait_for_limits(kube, (8, 32, 96))["metadata"]["generation"] == 2


def test_the_warning_at_apply_names_the_components_that_restart(kube):
    dgd = idle_graph("v1beta1")
    kube.apply(policy("chat", **LIMITS), dgd)
    one_pool = LIMITS | {"decode": {"requestLimit": 32, "maxNumSeqs": 64}}
    relabelled = copy.deepcopy(dgd)
    relabelled["metadata"]["labels"] = {"team": "a"}
    changes = [
        (policy("chat", **one_pool), {"prefill", "decode"}),
        (policy("chat", **one_pool, rollout={"maxConcurrentGraphs": 2}), set()),
        (relabelled, set()),
        (policy("chat", **one_pool, rollout={"drain": True}), None),
        (idle_graph("v1beta1", env={REQUEST: "5"}), {"prefill", "decode"}),
    ]

    for change, expected in changes:
        before = templates(kube)
        named = re.search("restarts the pods of (.*)", kube.apply(change))
        nvidia.wait_for_reason(kube, "Applied")
        restarted = {name for name, now in templates(kube).items() if now != before[name]}
        assert restarted == (set(named[1].split(", ")) if named else set()), change
        assert expected in (None, restarted)


def test_neither_operator_writes_while_nothing_changes(kube):
    kube.apply(policy("chat", **LIMITS, rollout={"drain": True}), idle_graph("v1alpha1"))
    nvidia.wait_for_reason(kube, "Applied")
    nvidia.settled(kube)

    def writes():
        return WRITES.findall(kube("get", "--raw", "/metrics"))

    for _ in range(3):  # The namespaces of earlier tests may still be on their way out.
        before = writes()
        time.sleep(65)
        if (after := writes()) == before:
            break

    assert before
    assert after == before
    assert kube.get(DGD, "chat")["metadata"]["generation"] == 1


def test_limits_and_live_work_on_its_pods_and_removing_ours_restarts_none(cluster, kube):
    """The last test, since it uninstalls."""
    dgd, objective = (yaml.safe_load(path.read_text()) for path in (live.DGD, live.POLICY))
    image = nvidia.engine_image(cluster)
    dgd["spec"]["components"][0] = nvidia.frontend(image)
    nvidia.main(dgd, "worker")["image"] = image
    limited = policy("chat", aggregated={"requestLimit": 48}, rollout={"drain": True})
    kube.apply(limited, dgd)
    nvidia.settled(kube)
    graphs.wait_for_condition(kube, POLICY, "chat", "InForce")

    with cluster.expose(kube.namespace, "chat-frontend") as url:
        load.wait_until_serving(url)
        first, frontends = (graphs.pod_names(kube, "chat", name) for name in ("worker", "frontend"))
        with load.Traffic(url, tokens=16) as traffic:
            limited["spec"]["aggregated"]["requestLimit"] = 64
            assert "restarts the pods of worker" in kube.apply(limited)
            wait_until(
                lambda: first.isdisjoint(graphs.pod_names(kube, "chat", "worker")),
                "the old worker's end",
                timeout=400,
            )
            traffic.wait_for_answers(4)
        assert traffic.tally.answered == len(traffic.tally), traffic.tally
        assert graphs.pod_names(kube, "chat", "frontend") == frontends
        graphs.wait_for_condition(kube, POLICY, "chat", "InForce")

        workers = graphs.pod_names(kube, "chat", "worker")
        limited["spec"]["tuning"] = objective["spec"]["tuning"]
        assert "restarts the pods of frontend" in kube.apply(limited)
        wait_until(
            lambda: frontends.isdisjoint(graphs.pod_names(kube, "chat", "frontend")),
            "the old frontend's end",
            timeout=400,
        )
        live.wait_until_live(kube, url)
        result = asyncio.run(live.send(live.BURST, url))
    burst = result["phases"][1]
    print(traffic.tally, burst, sep="\n")
    assert (result["failed"], graphs.pod_names(kube, "chat", "worker")) == (0, workers)
    assert burst["refused"] > 0
    assert burst["met"] > burst["late"]

    pods, generation = (
        graphs.pod_names(kube, "chat"),
        nvidia.settled(kube)["metadata"]["generation"],
    )
    Release(cluster).uninstall()
    wait_until(lambda: kube("label", DGD, "chat", "team=a"), "a write with no webhook")
    assert nvidia.settled(kube)["metadata"]["generation"] == generation
    assert graphs.pod_names(kube, "chat") == pods
