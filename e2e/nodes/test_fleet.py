"""A cluster's policy, an incident and a scale, on one graph. Each test goes on from the last."""

import pytest

from e2e.harness import graphs
from e2e.harness.fleet import NAME, fleet, limits, worker
from e2e.harness.manual import follow
from e2e.host.cache import REPOSITORY
from e2e.host.wait import wait_until

CLUSTER_POLICY = "clusterdynamoadmissionpolicy"
CLIENTS = 10


@pytest.fixture(scope="module")
def chat(cluster, operator, module_kube):
    kube = module_kube
    team = {"matchLabels": {"team": kube.namespace}}
    spec = {"target": {"namespaceSelector": team}, "maximum": {"requestLimit": 8}}
    kube.apply(graphs.cluster_policy(kube.namespace, defaults=limits(4), **spec))
    try:
        kube("label", "namespace", kube.namespace, f"team={kube.namespace}")
        pool = worker("aggregated", *graphs.SLOW, name="worker", replicas=2)
        kube.apply(graphs.dgd(NAME, graphs.frontend(), pool | {"scalingAdapter": {}}))
        graphs.wait_for_condition(kube, graphs.DGD, NAME, "InForce")
        with fleet(cluster, kube) as running:
            yield running
    finally:
        kube.delete(CLUSTER_POLICY, kube.namespace)


def pool(chat):
    (found,) = chat.kube.get(graphs.DGD, NAME)["status"]["admission"]["pools"]
    return found


def request_limit(chat):
    graphs.wait_for_condition(chat.kube, graphs.DGD, NAME, "InForce")
    return pool(chat)["limits"]["requestLimit"]["value"]


def test_a_clusters_policy_protects_a_dgd_in_a_new_namespace(chat):
    graphs.wait_for_condition(chat.kube, CLUSTER_POLICY, chat.kube.namespace)
    assert (request_limit(chat), pool(chat)["policy"]) == (4, f"cdap/{chat.kube.namespace}")
    shown = follow(chat.kube, "fleet.md", "status -A")
    assert f"{chat.kube.namespace}/chat: Serving (policy cdap/" in shown


def test_a_teams_policy_is_refused_above_the_ceiling(chat):
    refusal = chat.kube.refusal(graphs.policy(NAME, defaults=limits(9)))
    assert "9 is above the maximum of 8" in refusal


def test_a_rollout_stops_half_way_resumes_and_is_undone_with_no_failed_request(chat):
    old = chat.pods("worker")
    with chat.under_load(CLIENTS, queue_at="worker") as tally:
        lower, dry_run = graphs.policy(NAME, defaults=limits(2)), ["--dry-run=server"]
        wait_until(
            lambda: "requestLimit 2 is below the" in chat.kube.apply(lower, options=dry_run),
            "the warning, which needs the workers to answer at once",
        )
        chat.kube.apply(lower)
        wait_until(
            lambda: (
                pool(chat)["rollout"]["updated"] == 1
                and pool(chat)["policy"] == NAME
                and old != chat.pods("worker")
            ),
            "the first new pod",
        )
        follow(chat.kube, "incident.md", '{"suspend": true}')
        chat.wait_for("Suspended")
        wait_until(lambda: len(chat.pods("worker")) == 2, "the pods to come to rest")
        half_way = chat.pods("worker")

        follow(chat.kube, "incident.md", '"suspend": false')
        chat.wait_for()
        resumed = request_limit(chat)

        undone = follow(chat.kube, "incident.md", "undo chat --yes")
        chat.wait_for()
    assert (len(old & half_way), resumed, request_limit(chat)) == (1, 2, 4)
    assert "requestLimit 4 -> 2" in undone
    assert "this change restarts the pods of worker" in undone
    assert not tally.lost, tally
    latest, first = chat.kube.get(graphs.POLICY, NAME)["status"]["history"]
    assert (latest["writer"], first["writer"]) == (
        "dgd-admission-undo",
        "kubectl-client-side-apply",
    )


def test_kubectl_scale_adds_a_pod_and_replaces_none(chat):
    ready = graphs.selector(NAME, "worker")
    before = {pod["metadata"]["name"] for pod in chat.kube.ready_pods(ready)}
    follow(chat.kube, "autoscale.md", "kubectl scale")
    wait_until(lambda: pool(chat)["rollout"]["serving"] == 3, "the third pod")
    assert before < chat.pods("worker")
    chat.kube(
        "apply", "--dry-run=server", "--filename", REPOSITORY / "manifests/autoscale/hpa.yaml"
    )


def test_a_pool_keeps_its_size_when_it_is_renamed_and_when_it_loses_its_adapter(chat):
    chat.kube("scale", "dgdsa/chat-worker", "--replicas=2")
    wait_until(lambda: len(chat.pods("worker")) == 2, "two pods")
    renamed = worker("aggregated", *graphs.SLOW, name="renamed")
    del renamed["replicas"]
    with chat.under_load(CLIENTS, queue_at="worker") as tally:
        warning = chat.apply(graphs.frontend(), renamed | {"scalingAdapter": {}})
        chat.wait_for()
        wait_until(lambda: not chat.pods("worker"), "the old pool to go")
    assert not tally.lost, tally
    assert "aim its autoscaler at dgdsa/chat-renamed" in warning
    assert chat.kube.get("dgdsa", "chat-renamed")["spec"]["replicas"] == 2
    pods = chat.pods("renamed")

    warning = chat.apply(graphs.frontend(), renamed)
    wait_until(lambda: not chat.kube.list("dgdsa"), "the adapters to go")
    chat.wait_for()
    assert "it keeps the 2" in warning
    assert (pool(chat)["rollout"]["replicas"], len(pods), chat.pods("renamed")) == (2, 2, pods)
