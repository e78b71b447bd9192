"""The operator as a process: its modes, its CRDs, its certificate and its manners."""

import base64
import copy
import json
import re
import ssl
import sys
from datetime import UTC, datetime, timedelta

import pytest

from dgd_admission.api.crds.definitions import dgd_crd
from dgd_admission.clients.kube.api import connect
from dgd_admission.controller.runtime.modes import DGD_CRD
from dgd_admission.controller.runtime.settings import Settings
from dgd_admission.controller.webhooks import tls
from dgd_admission.controller.webhooks.certificates import OVERLAP, Certificates
from e2e.harness import graphs, metrics
from e2e.harness.graphs import DGD, POLICY
from e2e.harness.local_operator import LocalOperator
from e2e.harness.release import NAME
from e2e.host.cache import REPOSITORY
from e2e.host.commands import CommandError, run
from e2e.host.wait import wait_until

CHAT = graphs.dgd("chat", graphs.frontend(replicas=0), graphs.mocker("aggregated", replicas=0))
LIMITED = graphs.policy("chat", aggregated={"requestLimit": 4})
CONFIGURATIONS = "validatingwebhookconfiguration,mutatingwebhookconfiguration"


@pytest.fixture
def kube(control_plane):
    with control_plane.kubectl.new_namespace("operator") as namespace:
        yield namespace


def metric(operator, name, **labels):
    return metrics.total(operator.get("/metrics"), f"dgd_admission_{name}", **labels)


def settled(kube, operator):
    graphs.wait_for_condition(kube, POLICY, "chat")
    wait_until(lambda: not metric(operator, "queue_depth"), "an empty queue")


def cli(plane, *words):
    env = {"KUBECONFIG": str(plane.kubeconfig)}
    return run(sys.executable, "-m", "dgd_admission", *words, env=env, timeout=120)


def refusal_to_run(plane, mode):
    ports = ("--bind-address=127.0.0.1", "--webhook-port=0", "--http-port=0")
    with pytest.raises(CommandError) as failure:
        cli(plane, "run", "--mode", mode, *ports)
    assert "Traceback" not in failure.value.stderr
    return failure.value.stderr


def test_neither_a_restart_nor_idle_time_writes_anything(control_plane, kube):
    resources = (
        *("dynamographdeployments", "dynamoadmissionpolicies", "customresourcedefinitions"),
        *("validatingwebhookconfigurations", "mutatingwebhookconfigurations", "services", "roles"),
    )
    with LocalOperator(control_plane, "--resync-seconds=1") as operator:
        kube.apply(LIMITED, CHAT)
        settled(kube, operator)
        before = metrics.writes(kube, *resources)
        operator.stop()
        operator.start(ping=False)
        wait_until(lambda: metric(operator, "reconciles_total", queue="policies"), "a pass")

        def listings():
            page = kube("get", "--raw", "/metrics")
            return metrics.total(
                page, "apiserver_request_total", resource=resources[0], verb="LIST"
            )

        enough = listings() + 4
        wait_until(lambda: listings() >= enough, "periodic listings")
        assert metrics.writes(kube, *resources) == before
        assert metric(operator, "writes_total") == 0
        assert all(json.loads(line)["level"] == "INFO" for line in operator.logs().splitlines())
    for kind in (DGD, POLICY):
        metadata = kube.get(kind, "chat")["metadata"]
        assert "finalizers" not in metadata
        assert not [key for key in metadata["annotations"] if not key.startswith("kubectl.")]


def test_a_follower_answers_from_current_policies_and_writes_nothing(control_plane, kube):
    with LocalOperator(control_plane, webhooks=False) as leader:
        wait_until(lambda: metric(leader, "leader"), "it to lead")
        with LocalOperator(control_plane) as follower:
            kube.apply(LIMITED, CHAT)
            settled(kube, leader)
            assert "chat takes precedence" in kube.apply(LIMITED | {"metadata": {"name": "later"}})
            assert metric(follower, "leader") == metric(follower, "writes_total") == 0
            leader.process.terminate()
            wait_until(lambda: metric(follower, "leader"), "the handover")


def test_the_documented_command_ends_a_lock_out(control_plane, kube):
    page = (REPOSITORY / "docs" / "incident.md").read_text()
    [command] = re.findall(r"^kubectl (delete validatingwebhook.*)$", page, re.MULTILINE)
    with LocalOperator(control_plane) as operator:
        operator.process.kill()
        assert "failed calling webhook" in kube.refusal(CHAT)
        kube("create", "configmap", "unaffected")
        kube(*command.split())
        wait_until(lambda: kube.apply(CHAT) is not None, "the DGD to be accepted")
        with pytest.raises(CommandError, match="no webhook was called"):
            cli(control_plane, "ping", "--timeout=0")
    kube.within(NAME).delete("lease", NAME)


def test_a_supplied_certificate_reloads_but_not_while_half_written(control_plane, kube):
    with LocalOperator(control_plane) as operator:

        def served():
            return ssl.get_server_certificate(("127.0.0.1", operator.webhook_port)).encode()

        old, new = served(), tls.self_signed(["127.0.0.1"], datetime.now(UTC))
        (operator.folder / "tls.crt").write_bytes(new.certificate)
        wait_until(lambda: "not a certificate and its key" in operator.logs(), "the complaint")
        assert served() == old
        (operator.folder / "ca.crt").write_bytes(new.authority)
        (operator.folder / "tls.key").write_bytes(new.key)
        wait_until(lambda: served() == new.certificate, "the new certificate")
        kube.apply(CHAT)
        expiry = new.parsed.not_valid_after_utc.timestamp()
        assert metric(operator, "certificate_expiry_timestamp_seconds") == expiry


async def test_two_replicas_renew_a_certificate_with_no_untrusted_moment(control_plane, kube):
    name, now = kube.namespace, datetime.now(UTC)
    hook = {"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    configuration = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [hook | {"clientConfig": {"url": "https://127.0.0.1:1"}}],
    }
    kube.apply(configuration)

    def trusted():
        [stored] = kube.get(configuration["kind"], name)["webhooks"]
        return set(tls.split(base64.b64decode(stored["clientConfig"]["caBundle"])))

    async with connect(str(control_plane.kubeconfig)) as api:
        replicas = [Certificates(api, Settings(name, name), lambda: now) for _ in range(2)]

        async def rounds(count):
            for replica in replicas * count:
                await replica.refresh()
                assert {each.served.authority for each in replicas if each.served} <= trusted()

        await rounds(1)
        first = replicas[0].served
        now += tls.LIFETIME * 0.7
        await rounds(2)
        assert replicas[0].served == replicas[1].served != first
        now += OVERLAP + timedelta(seconds=1)
        await rounds(1)
        assert trusted() == {replicas[0].served.authority}


def test_an_install_limited_to_a_namespace_leaves_the_others_alone(control_plane, kube):
    flag = f"--watch-namespace={kube.namespace}"
    kube.delete("clusterrolebinding", NAME)
    with (
        LocalOperator(control_plane, flag, watchNamespaces=[kube.namespace]) as operator,
        kube.new_namespace("other") as other,
    ):
        other.apply(CHAT)
        kube.apply(LIMITED, CHAT)
        settled(kube, operator)
        assert other.list("deployments") == []
        assert "forbidden" not in operator.logs()


def test_our_crd_is_upgraded_and_one_that_replaces_it_is_left_alone(control_plane, kube):
    outdated = copy.deepcopy(dgd_crd())
    for version in outdated["spec"]["versions"]:
        version["additionalPrinterColumns"] = []
    replace = ["--server-side", "--force-conflicts"]
    kube.apply(outdated, options=replace)
    assert "NVIDIA's CRD" in refusal_to_run(control_plane, "companion")

    foreign = copy.deepcopy(dgd_crd())
    for version in foreign["spec"]["versions"]:
        version["served"] = version["name"] == "v1alpha1"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        properties = {"spec": schema, "status": {"type": "object"}}
        version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": properties}}

    with LocalOperator(control_plane) as operator:
        versions = dgd_crd()["spec"]["versions"]
        wait_until(lambda: kube.get("crd", DGD_CRD)["spec"]["versions"] == versions, "the upgrade")
        kube.apply(LIMITED, CHAT)
        settled(kube, operator)
        workloads = {each["metadata"]["uid"] for each in kube.list("deployments")}

        kube.apply(foreign, options=replace)
        generation = kube.get("crd", DGD_CRD)["metadata"]["generation"]
        wait_until(lambda: metric(operator, "info", mode="companion"), "companion mode")
        second = CHAT | {"apiVersion": "nvidia.com/v1alpha1", "metadata": {"name": "second"}}
        wait_until(lambda: kube.apply(graphs.policy("second"), second) is not None, "the new CRD")
        wait_until(lambda: kube.get(POLICY, "second")["status"]["graphs"], "its status")
        assert metric(operator, "reviews_total", webhook="mutate") > 0
        assert {each["metadata"]["uid"] for each in kube.list("deployments")} == workloads
    assert "belongs to another operator" in refusal_to_run(control_plane, "standalone")
    assert kube.get("crd", DGD_CRD)["metadata"]["generation"] == generation
    kube.apply(dgd_crd(), options=replace)
