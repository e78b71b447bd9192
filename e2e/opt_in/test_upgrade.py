"""Upgrades from earlier releases, which are built from this repository's history."""

import contextlib
import json
import time

import pytest

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import DRAIN_LABEL, REPORT_ANNOTATION, TUNED_ANNOTATION
from dgd_admission.api.parse import parse_policy
from dgd_admission.controller.reconcile.drain_marks import MARK_SECONDS
from e2e.harness import graphs, load
from e2e.harness.fleet import NAME, fleet, limits, worker
from e2e.harness.release import Release, released_source
from e2e.harness.thresholds import admin_api, thresholds_at, watching
from e2e.host.wait import wait_until

BEFORE_LIVE, WITH_LIVE = "8e5ce48", "7f6e618"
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


@contextlib.contextmanager
def released(cluster, commit):
    """A namespace for the graph `chat`, under that release."""
    release = Release(cluster, released_source(commit))
    release.install()
    try:
        with cluster.kubectl.new_namespace("e2e") as kube, fleet(cluster, kube) as running:
            yield running
    finally:
        release.uninstall()


def upgrade(cluster):
    release = Release(cluster)
    release.install()
    release.wait_until_leading()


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


class TestWithLive:
    CLUSTER_POLICY = "clusterdynamoadmissionpolicy"
    SIZES = ("--block-size", "16", "--num-gpu-blocks-override", "1280", "--speedup-ratio", "0.25")

    @pytest.fixture(scope="class")
    def chat(self, cluster):
        """A cluster policy holds Live, and an adapter has scaled a pool that states no replicas."""
        with released(cluster, WITH_LIVE) as running:
            kube = running.kube
            own = {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}}
            tuning = {"mode": "Live", "ttft": "1s", "itl": "100ms"}
            spec = {"target": {"namespaceSelector": own}, "defaults": limits(64), "tuning": tuning}
            pool = worker("aggregated", *self.SIZES, name="worker") | {"scalingAdapter": {}}
            del pool["replicas"]
            kube.apply(graphs.cluster_policy(kube.namespace, **spec))
            try:
                running.apply(graphs.frontend(), pool)
                wait_until(
                    lambda: kube("scale", "dgdsa/chat-worker", "--replicas=2"), "the adapter"
                )
                wait_until(lambda: len(kube.ready_pods(graphs.selector(NAME))) == 3, "three pods")
                graphs.wait_for_condition(kube, graphs.DGD, NAME, "InForce")
                load.wait_until_serving(running.url)
                yield running
            finally:
                kube.delete(self.CLUSTER_POLICY, kube.namespace)

    def model(self, chat):
        status = chat.kube.get(self.CLUSTER_POLICY, chat.kube.namespace)["status"]
        return status["tuning"]["graphs"][0]["models"][0]

    def test_the_upgrade_restarts_no_pod_and_live_goes_on_from_what_it_had(self, cluster, chat):
        kube, running = chat.kube, containers(chat.kube)
        (frontend,) = kube.ready_pods(graphs.selector(NAME, "frontend"))
        overload = load.Traffic(chat.url, 70, pause=2, tokens=48, prompt_tokens=256)

        with admin_api(cluster, frontend) as admin, overload as traffic:
            wait_until(lambda: self.model(chat)["shedShare"] > 0.2, "the release to shed")
            # That release writes what it has learned only about once a minute.
            wait_until(lambda: self.model(chat)["learned"], "its report of what it has learned")
            wait_until(lambda: self.model(chat)["kvThreshold"] < 1, "its report of a threshold")
            before = self.model(chat)
            assert thresholds_at(admin).can_refuse
            start = time.monotonic()
            with watching(admin) as seen:
                upgrade(cluster)
                # Only the new operator reports this share, and ends the release's lasting holds.
                wait_until(lambda: self.model(chat)["onTimeShare"] is not None, "its report")
                wait_until(lambda: not kube.list("pods", DRAIN_LABEL), "no hold", MARK_SECONDS + 60)
                traffic.wait_for_answers(100)
            after = self.model(chat)

        since = load.Tally(reply for reply in traffic.tally if reply.started > start)
        answers = since.of(load.Outcome.ANSWERED)
        on_time = sum(reply.seconds <= 1 + 47 * 0.1 for reply in answers) / len(answers)
        shares = [each.kv_share for each in seen]
        print(f"{since!r}; {on_time:.0%} on time; KV threshold {min(shares)} to {max(shares)}")
        print(f"Before: {before}\nAfter: {after}")
        assert not traffic.tally.lost, traffic.tally
        assert containers(kube) == running
        assert kube.get("dgdsa", "chat-worker")["spec"]["replicas"] == 2
        # An operator that started afresh would have no evidence, and so would lift the threshold.
        assert max(shares) < 1
        floor = before["learned"]["stepCost"][0]
        assert after["learned"]["values"]["itlFloor"] == pytest.approx(floor, rel=0.2)
        assert since.rejected
        assert on_time > 0.8
        for length in ("promptTokens", "outputTokens"):
            was, now = (each["learned"]["values"][length] for each in (before, after))
            assert now == pytest.approx(was, rel=0.2)

    def test_the_adapter_scales_the_releases_pods_down_without_a_failed_request(self, chat):
        with chat.under_load(4) as tally:
            chat.kube("scale", "dgdsa/chat-worker", "--replicas=1")
            wait_until(lambda: len(chat.pods("worker")) == 1, "one pod")
        assert not tally.lost, tally


class TestBeforeLive:
    @pytest.fixture(scope="class")
    def chat(self, cluster):
        """A tuned graph and a graph with a claim, as the release runs them."""
        with released(cluster, BEFORE_LIVE) as running:
            dgd = graphs.dgd(NAME, *graph())
            dgd["metadata"]["annotations"] = {TUNED_ANNOTATION: json.dumps(TUNED)}
            running.govern(**POLICY)
            running.kube.apply(dgd, STORE)
            running.wait_for()
            graphs.wait_for_condition(running.kube, graphs.POLICY, NAME, "InForce")
            graphs.wait_for_condition(running.kube, graphs.DGD, "store")
            yield running

    def test_the_upgrade_restarts_no_pod_and_loses_nothing(self, cluster, chat):
        before, running = stored(chat), containers(chat.kube)
        assert chat.pool("decode")["limits"]["requestLimit"]["value"] == 5
        assert owners(chat.kube)

        with chat.under_load(CLIENTS, queue_at="decode") as tally:
            upgrade(cluster)
            wait_until(lambda: not owners(chat.kube), "the claim to be released")
            # Only the new operator can write the status again, and it does so at the end of a pass.
            emptied = {"status": {"graphs": None}}
            assert stored(chat) == before
            chat.kube.patch(graphs.POLICY, NAME, emptied, "--subresource=status")
            chat.wait_for()

        assert not tally.lost, tally
        assert tally.answered > CLIENTS, tally
        assert stored(chat) == before
        assert containers(chat.kube) == running

    def test_the_releases_pods_are_replaced_without_a_failed_request(self, chat):
        """The frontend goes first, so that no migration is left to cover for the old workers."""
        old = chat.pods()
        with chat.under_load(CLIENTS, queue_at="decode") as tally:
            chat.apply(*graph("--router-mode", "random"))
            chat.wait_for()
            wait_until(
                lambda: not old & chat.pods("frontend"), "the old frontend to go", timeout=600
            )
            (frontend,) = chat.kube.ready_pods(graphs.selector(NAME, "frontend"))
            assert [each["name"] for each in frontend["spec"]["containers"]] == ["main", "guard"]
            chat.govern(**POLICY, defaults=limits(3, queue_limit=128))
            chat.wait_for()
            wait_until(lambda: not old & chat.pods(), "the old workers to go")
        assert not tally.lost, tally

    def test_the_claim_outlives_its_graph(self, chat):
        chat.kube("delete", graphs.DGD, "store", "--cascade=foreground")
        claim = chat.kube.get("persistentvolumeclaim", CLAIM["name"])
        assert "deletionTimestamp" not in claim["metadata"]
