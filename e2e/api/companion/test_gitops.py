"""The tools that people deploy with, against a DGD that the webhook changes."""

import json
import sys

import pytest
import yaml

from dgd_admission.admission.sizes import policy_file, sizes_of
from dgd_admission.api.names import (
    ENFORCED_ANNOTATION,
    INJECTED_ANNOTATION,
    LIMITS_MANAGER,
    PREFILL_RATE_ANNOTATION,
    ROUTER_POLICY_ANNOTATION,
)
from e2e.harness.graphs import DGD, POLICY, policy
from e2e.host.commands import CommandError, run
from e2e.host.wait import wait_until
from e2e.stand_in.nvidia import (
    LIMITS,
    OTHER_LIMITS,
    component,
    graph,
    limits,
    main,
    one_version,
    pool_status,
    report,
    wait_for_limits,
    wait_for_reason,
)
from tests.support.builders import QUEUE, REQUEST, env_of

SERVER_SET = ("resourceVersion", "uid", "creationTimestamp", "generation")


def client_side(kube, dgd, _folder):
    kube.apply(dgd)


def server_side(kube, dgd, _folder):
    """As Flux applies, and as Argo CD makes its server-side diff: a dry run comes first."""
    apply = ("apply", "--server-side", "--field-manager=gitops", "--filename=-", "--output=json")
    predicted = json.loads(kube(*apply, "--dry-run=server", stdin=json.dumps(dgd)))
    stored = json.loads(kube(*apply, stdin=json.dumps(dgd)))
    assert predicted["spec"] == stored["spec"]
    assert predicted["metadata"].get("annotations") == stored["metadata"].get("annotations")


def helm(kube, dgd, folder):
    (folder / "templates").mkdir(exist_ok=True)
    (folder / "Chart.yaml").write_text("apiVersion: v2\nname: model\nversion: 1.0.0\n")
    (folder / "templates" / "graph.yaml").write_text(json.dumps(dgd))
    kube.helm("upgrade", "--install", "model", folder, "--disable-openapi-validation")


def replace(kube, dgd, _folder):
    if kube.exists(DGD, "chat"):
        kube.replace(dgd)
    else:
        kube("create", "--filename=-", stdin=json.dumps(dgd))


def governed(kube, version, tool=client_side, folder=None, **spec):
    kube.apply(policy("chat", **LIMITS, **spec))
    tool(kube, graph(version), folder)
    return kube.get(DGD, "chat")


def generation(kube):
    return kube.get(DGD, "chat")["metadata"]["generation"]


def without_policy(kube, expected):
    kube.delete(POLICY, "chat")
    return wait_for_limits(kube, expected)


@pytest.mark.parametrize("tool", [client_side, server_side, helm])
def test_repeated_applies_around_a_policy_change_roll_once(kube, version, tool, tmp_path):
    def apply_twice():
        before = kube.get(DGD, "chat")
        for _ in range(2):
            tool(kube, graph(version), tmp_path)
        assert kube.get(DGD, "chat") == before  # Not even the resourceVersion has moved.

    created = governed(kube, version, tool, tmp_path, rollout={"drain": True})
    assert (limits(created), created["metadata"]["generation"]) == ((4, 16, 64), 1)
    apply_twice()

    kube.apply(policy("chat", **OTHER_LIMITS, rollout={"drain": True}))
    wait_for_limits(kube, (8, 32, 96))
    apply_twice()

    stored = kube.get(DGD, "chat", "--show-managed-fields")
    assert stored["metadata"]["generation"] == 2
    _, *ours = (entry["manager"] for entry in stored["metadata"]["managedFields"])
    assert ours == ([LIMITS_MANAGER] if version == "v1alpha1" and tool is not client_side else [])

    tool(kube, graph(version, env={"B": "2"}), tmp_path)
    assert list(env_of(main(kube.get(DGD, "chat"), "decode")))[:3] == ["A", "B", REQUEST]
    restored = without_policy(kube, (None, None, None))
    assert restored["spec"] == graph(version, env={"B": "2"})["spec"]
    assert "dgd-admission" not in json.dumps(restored["metadata"])


@pytest.mark.parametrize("tool", [client_side, server_side])
def test_a_frontends_own_address_outlasts_applies_and_goes_with_live(kube, version, tool):
    written = graph(version)
    main(written, "frontend")["env"] = [{"name": "A", "value": "1"}]
    kube.apply(policy("chat", tuning={"mode": "Live", "ttft": "1s"}))
    tool(kube, written, None)
    created = kube.get(DGD, "chat")
    assert "status.podIP" in json.dumps(main(created, "frontend")["env"])

    tool(kube, written, None)
    assert kube.get(DGD, "chat") == created

    kube.delete(POLICY, "chat")
    wait_until(lambda: kube.get(DGD, "chat")["spec"] == written["spec"], "the DGD as written")


@pytest.mark.parametrize("tool", [client_side, server_side])
def test_the_routers_file_outlasts_applies_changes_no_worker_and_goes_with_live(
    kube, version, tool
):
    written = graph(version)
    main(written, "frontend")["volumeMounts"] = [{"name": "own", "mountPath": "/own"}]
    kube.apply(policy("chat", tuning={"mode": "Live", "ttft": "1s"}))
    tool(kube, written, None)
    report(kube, "Completed")
    uid = kube.get(DGD, "chat")["metadata"]["uid"]
    note = {"rate": {"prefillRate": 5000, "serial": 1}, "uid": uid, "workers": "", "firstTtft": 1}

    kube("annotate", DGD, "chat", f"{PREFILL_RATE_ANNOTATION}={json.dumps(note)}")

    def with_file():
        dgd = kube.get(DGD, "chat")
        frontend = component(dgd, "frontend")
        metadata = frontend.get("extraPodMetadata") or frontend["podTemplate"]["metadata"]
        file = metadata["annotations"][ROUTER_POLICY_ANNOTATION]
        assert file == policy_file(sizes_of(1, 5000), by_header=False)
        return dgd

    wait_until(lambda: "downwardAPI" in json.dumps(kube.get(DGD, "chat")["spec"]), "the file")
    sized = with_file()
    assert all(component(sized, name) == component(written, name) for name in ("prefill", "decode"))
    tool(kube, written, None)
    assert with_file()["metadata"]["generation"] == sized["metadata"]["generation"]

    report(kube, "Completed")
    kube.delete(POLICY, "chat")
    wait_until(lambda: kube.get(DGD, "chat")["spec"] == written["spec"], "the DGD as written")


@one_version
def test_a_dry_run_shows_the_limits_and_has_no_effect(kube, version):
    kube.apply(policy("chat", **LIMITS))
    create = ("create", "--dry-run=server", "--filename=-", "--output=json")

    first, second = (json.loads(kube(*create, stdin=json.dumps(graph(version)))) for _ in "12")

    assert limits(first) == (4, 16, 64)
    assert first["spec"] == second["spec"]
    assert first["metadata"]["annotations"] == second["metadata"]["annotations"]
    wait_for_reason(kube, "NoTarget")
    assert not [e for e in kube.list("events") if e["involvedObject"]["kind"] == first["kind"]]


def test_diff_finds_no_drift(kube, version):
    governed(kube, version)

    assert kube("diff", "--filename=-", stdin=json.dumps(graph(version))) == ""


@pytest.mark.parametrize("tool", [client_side, server_side, replace])
def test_an_old_copy_of_the_stored_dgd_does_not_make_our_values_the_users(kube, version, tool):
    copy = governed(kube, version, tool)
    for field in SERVER_SET:
        del copy["metadata"][field]

    tool(kube, copy, None)
    assert generation(kube) == 1
    kube.apply(policy("chat", **OTHER_LIMITS))
    wait_for_limits(kube, (8, 32, 96))
    if (version, tool) == ("v1alpha1", server_side):
        assert LIMITS_MANAGER in kube.refusal(
            copy, options=["--server-side", "--field-manager=gitops"]
        )
        kube.apply(copy, options=["--server-side", "--field-manager=gitops", "--force-conflicts"])
    else:
        tool(kube, copy, None)
    tool(kube, graph(version), None)

    assert generation(kube) == 2
    assert without_policy(kube, (None, None, None))["spec"] == graph(version)["spec"]


@one_version
def test_losing_our_annotation_causes_no_rollout(kube, version):
    before = governed(kube, version)
    report(kube, "InProgress")
    kube.apply(policy("chat", **OTHER_LIMITS))
    wait_for_reason(kube, "WaitingForRollout")

    replace(kube, graph(version), None)
    kube("annotate", DGD, "chat", f"{INJECTED_ANNOTATION}-")

    after = kube.get(DGD, "chat")
    assert (after["spec"], after["metadata"]["generation"]) == (before["spec"], 1)
    record = before["metadata"]["annotations"][INJECTED_ANNOTATION]
    assert after["metadata"]["annotations"][INJECTED_ANNOTATION] == record


def test_moving_to_server_side_apply_takes_nothing_over(kube, version):
    governed(kube, version)

    # kubectl hands over a list only while it is as last applied, and `args` holds our flag.
    assert ".args" in kube.refusal(graph(version), options=["--server-side"])
    kube.apply(graph(version), options=["--server-side", "--force-conflicts"])
    kube.apply(graph(version), options=["--server-side"])

    assert generation(kube) == 1
    assert without_policy(kube, (None, None, None))["spec"] == graph(version)["spec"]


def test_an_edited_value_becomes_the_users(kube, version):
    edited = governed(kube, version)
    main(edited, "decode")["env"][1]["value"] = "10"

    kube.replace(edited)

    assert env_of(main(kube.get(DGD, "chat"), "decode"))[QUEUE] == "20"
    assert generation(kube) == 2
    by_hand = {"value": 10, "origin": "manifest"}
    wait_until(lambda: pool_status(kube, "decode")["limits"]["requestLimit"] == by_hand, "status")
    own = graph(version, env={REQUEST: "10"})
    assert without_policy(kube, (None, 10, None))["spec"] == own["spec"]


@pytest.mark.parametrize("tool", [client_side, server_side, replace])
def test_the_same_values_in_a_manifest_become_the_users(kube, version, tool):
    governed(kube, version, tool)
    own = graph(version, env={REQUEST: "16"}, flags="--max-num-seqs 64")

    tool(kube, own, None)
    kube.apply(policy("chat", **OTHER_LIMITS))

    assert wait_for_limits(kube, (8, 16, 64))["metadata"]["generation"] == 2
    assert without_policy(kube, (None, 16, 64))["spec"] == own["spec"]


def test_rendered_limits_are_those_of_the_webhook_and_take_over_from_it(kube, version):
    wanted = policy("chat", **LIMITS)
    injected = governed(kube, version, server_side)
    files = "\n---\n".join(map(json.dumps, (wanted, graph(version))))
    rendered = run(sys.executable, "-m", "dgd_admission", "render", "-", stdin=files)
    [dgd] = (obj for obj in yaml.safe_load_all(rendered) if obj["kind"] == injected["kind"])
    assert dgd["spec"] == injected["spec"]

    kube.patch(POLICY, "chat", {"spec": {"mode": "Audit"}})
    server_side(kube, dgd, None)

    stored = kube.get(DGD, "chat")
    assert stored["metadata"]["generation"] == 1
    del stored["metadata"]["annotations"][ENFORCED_ANNOTATION]
    assert stored["metadata"]["annotations"] == dgd["metadata"]["annotations"]


@one_version
def test_with_the_webhook_down_no_apply_strips_the_limits(kube, version, companion, tmp_path):
    before = governed(kube, version, helm, tmp_path)
    companion.stop()
    try:
        for tool in (client_side, replace, helm):
            with pytest.raises(CommandError, match=r"failed calling webhook .*mutate\."):
                tool(kube, graph(version), tmp_path)
    finally:
        companion.start()

    wait_for_reason(kube, "Applied")
    assert kube.get(DGD, "chat") == before
