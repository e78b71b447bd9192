"""`dgd-admission status` against a real API server."""

import json
import sys

import pytest

from e2e.demo.story import cli
from e2e.harness.graphs import DGD, dgd, mocker, policy
from e2e.host.commands import CommandError, background
from e2e.host.wait import wait_until


@pytest.fixture
def kube(control_plane, local_operator):
    with control_plane.kubectl.new_namespace("status") as kube:
        yield kube


def test_it_reads_the_contexts_namespace_and_names_what_is_missing(kube, tmp_path):
    kube.apply(dgd("chat", mocker("decode", replicas=0)))
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(kube("config", "view", "--flatten", "--minify", "--output=json"))
    config = json.loads(kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = kube.namespace
    kubeconfig.write_text(json.dumps(config))
    env = {"KUBECONFIG": str(kubeconfig)}

    (graph,) = json.loads(cli("status", "-o", "json", env=env))["graphs"]
    assert (graph["namespace"], graph["name"]) == (kube.namespace, "chat")
    with pytest.raises(CommandError, match="error: no DGD named chat in namespace default"):
        cli("status", "chat", "-n", "default", env=env)


def test_watching_follows_changes_across_a_restart_of_the_api_server(kube, control_plane, tmp_path):
    output = tmp_path / "output"
    status = (sys.executable, "-m", "dgd_admission", "status", "--watch", "-n", kube.namespace)

    def shows(text):
        wait_until(lambda: text in output.read_text().split("---")[-1], repr(text))

    with background(*status, "--kubeconfig", kube.kubeconfig, log=output):
        shows("no DGD")
        kube.apply(dgd("chat", mocker("decode")), policy("chat", decode={"requestLimit": 4}))
        shows("4 (policy)")
        with control_plane.api_server_down():
            shows("trying again")
        kube.delete(DGD, "chat")
        shows("chat: NoTarget")
