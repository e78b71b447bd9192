"""However `compare` ends, the graph gets its policy back.

There are no nodes here, so each comparison is stopped while it waits for its first pods.
"""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from dgd_admission.api.names import ORIGINAL_ANNOTATION
from e2e.harness import graphs
from e2e.host.commands import background
from e2e.host.wait import wait_until

ORIGINAL = graphs.policy(
    "chat", aggregated={"requestLimit": 4}, tuning={"mode": "Recommend", "ttft": "1s"}
)
AS_GITOPS = ("--server-side", "--field-manager=gitops")


@pytest.fixture
def kube(control_plane, local_operator):
    with control_plane.kubectl.new_namespace("compare") as namespace:
        namespace.apply(graphs.dgd("chat", graphs.frontend(), graphs.mocker("aggregated")))
        yield namespace


def command(kube, *words):
    cluster = ("--kubeconfig", kube.kubeconfig, "--namespace", kube.namespace)
    return [sys.executable, "-m", "dgd_admission", "compare", "chat", *words, *cluster]


def comparison(kube, tmp_path, *words):
    never_used = ("--url=http://127.0.0.1:1", "--aiperf=false", f"--report={tmp_path}/r.html")
    return command(kube, "none", "current", "--model=demo", "--ttft=1s", *never_used, *words)


def finish(words):
    return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True)


@pytest.fixture
def start(kube, tmp_path):
    def started():
        log = tmp_path / "log"
        process = exits.enter_context(background(*comparison(kube, tmp_path, "--yes"), log=log))
        wait_until(lambda: "waiting:" in log.read_text(), "compare to wait for the pods")
        return process

    with contextlib.ExitStack() as exits:
        yield started


def stored(kube):
    policy = kube.get(graphs.POLICY, "chat")
    return policy["spec"], policy["metadata"].get("annotations", {})


def test_ctrl_c_restores_the_spec_and_who_owns_it(kube, start):
    kube.apply(ORIGINAL, options=AS_GITOPS)
    before = stored(kube)
    process = start()
    assert "aggregated" not in stored(kube)[0]
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 130
    assert stored(kube) == before
    kube.apply(graphs.policy("chat", aggregated={"requestLimit": 5}), options=AS_GITOPS)
    assert "tuning" not in stored(kube)[0]


def test_a_killed_comparison_blocks_the_next_until_it_is_restored(kube, start, tmp_path):
    kube.apply(ORIGINAL)
    before = stored(kube)
    start().kill()
    assert "compare chat --restore" in finish(comparison(kube, tmp_path, "--yes")).stderr
    assert "Restored policy chat" in finish(command(kube, "--restore")).stderr
    assert stored(kube) == before


def test_a_policy_that_selects_many_graphs_is_never_touched(kube, start):
    kube.apply(ORIGINAL | {"spec": {"target": {"selector": {}}}})
    process = start()
    assert kube.exists(graphs.POLICY, "compare-chat")
    process.terminate()
    assert process.wait(120) == 130
    assert [policy["metadata"]["generation"] for policy in kube.list(graphs.POLICY)] == [1]


def test_someone_elses_edit_ends_the_comparison_and_stays(kube, start):
    kube.apply(ORIGINAL)
    process = start()
    kube.patch(graphs.POLICY, "chat", {"spec": {"aggregated": {"requestLimit": 9}}})
    assert process.wait(120) == 2
    spec, annotations = stored(kube)
    assert spec["aggregated"] == {"requestLimit": 9}
    assert ORIGINAL_ANNOTATION not in annotations


def test_nothing_changes_without_consent(kube, tmp_path):
    result = finish(comparison(kube, tmp_path))
    assert result.returncode == 2
    assert "give --yes" in result.stderr
    assert kube.list(graphs.POLICY) == []


def test_on_a_terminal_it_asks_and_takes_no_for_an_answer(kube, tmp_path):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as typing, os.fdopen(terminal) as stdin:
        typing.write(b"n\n")
        words = comparison(kube, tmp_path)
        result = subprocess.run(words, stdin=stdin, capture_output=True, text=True, timeout=300)
    assert result.returncode == 2
    assert "Go on? [y/N] error: not confirmed" in result.stderr
    assert kube.list(graphs.POLICY) == []
