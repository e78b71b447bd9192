"""When a policy's change lands on a DGD. The tests play NVIDIA's operator by writing its status."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dgd_admission.api.names import (
    DYNAMO_COMPONENT_LABEL,
    DYNAMO_GRAPH_LABEL,
    ENFORCED_ANNOTATION,
    INJECTED_ANNOTATION,
    TUNED_ANNOTATION,
)
from e2e.cluster.kubectl import condition
from e2e.harness.graphs import DGD, POLICY, policy
from e2e.host.commands import CommandError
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

NONE, FIRST, SECOND = (None, None, None), (4, 16, 64), (8, 32, 96)
WORKER_HASH = "nvidia.com/current-worker-hash"


def scale(kube, version, replicas):
    """As NVIDIA's planner does."""
    path = "/spec/services/decode" if version == "v1alpha1" else "/spec/components/2"
    kube.patch(DGD, "chat", [{"op": "replace", "path": f"{path}/replicas", "value": replicas}])


def message(stored_policy):
    return condition(stored_policy, "Ready")["message"]


def test_one_write_carries_all_pools_after_a_warning_and_creates_no_workload(kube, version):
    kube.apply(graph(version))
    kube("annotate", DGD, "chat", f"{WORKER_HASH}=0a1b2c3d")
    before = kube.get(DGD, "chat")

    warnings = kube.apply(policy("chat", **LIMITS))

    assert "this change restarts the pods of" in warnings
    assert "requestLimit unset -> 4" in warnings
    assert "decode, prefill: the rollout hangs unless a GPU is free" in warnings
    assert "streams are cut within 60 s" in warnings
    after = wait_for_limits(kube, FIRST)
    assert after["metadata"]["generation"] == 2
    assert component(after, "frontend") == component(before, "frontend")
    for ours in (INJECTED_ANNOTATION, ENFORCED_ANNOTATION):
        del after["metadata"]["annotations"][ours]
    assert after["metadata"]["annotations"] == before["metadata"]["annotations"]
    wait_for_reason(kube, "Applied")
    assert "status" not in kube.get(DGD, "chat")
    assert not kube.list("deployments,services,serviceaccounts,roles,poddisruptionbudgets")
    events = [
        e["reason"] for e in kube.list("events") if e["involvedObject"]["kind"] == after["kind"]
    ]
    assert sorted(events) == ["Applied", "RestartRisk", "RestartRisk"]


def test_a_change_lands_once_while_the_planner_scales(kube, version):
    kube.apply(policy("chat", **LIMITS), graph(version))
    landed, sizes = threading.Event(), [1]

    def plan():
        while not landed.is_set():
            sizes.append(sizes[-1] + 1)
            scale(kube, version, sizes[-1])

    with ThreadPoolExecutor() as pool:
        planner = pool.submit(plan)
        try:
            kube.apply(policy("chat", **OTHER_LIMITS))
            wait_for_limits(kube, SECOND)
        finally:
            landed.set()
        planner.result()

    stored = kube.get(DGD, "chat")
    assert (limits(stored), component(stored, "decode")["replicas"]) == (SECOND, sizes[-1])
    assert stored["metadata"]["generation"] == len(sizes) + 1


@pytest.mark.parametrize("phase", ["Pending", "InProgress"])
def test_a_change_waits_for_nvidias_rollout_and_no_other_write_lands_it(kube, version, phase):
    kube.apply(policy("chat", **LIMITS), graph(version))
    report(kube, phase)

    kube.apply(policy("chat", **OTHER_LIMITS))

    assert f"rolling update is {phase}" in message(wait_for_reason(kube, "WaitingForRollout"))
    decode = pool_status(kube, "decode")
    assert decode["limits"]["requestLimit"] == {"value": 16, "origin": "policy"}
    assert decode["limits"]["queueLimit"] == {"value": 32, "origin": "derived"}
    assert decode["pendingLimits"]["requestLimit"] == {"value": 32, "origin": "policy"}
    kube.apply(graph(version))
    kube.apply(graph(version), options=["--server-side", "--force-conflicts"])
    scale(kube, version, 3)
    stored = kube.get(DGD, "chat")
    assert (limits(stored), stored["metadata"]["generation"]) == (FIRST, 2)

    report(kube, "Completed")
    assert wait_for_limits(kube, SECOND)["metadata"]["generation"] == 3
    wait_for_reason(kube, "RollingOut")
    report(kube, "Completed")
    wait_for_reason(kube, "Applied")


@one_version
def test_deleting_the_policy_waits_for_the_rollout_too(kube, version):
    kube.apply(policy("chat", **LIMITS), graph(version))
    report(kube, "InProgress")

    kube.delete(POLICY, "chat")
    kube.apply(graph(version))

    # A new policy that has been reconciled shows that the deletion before it has been too.
    kube.apply(policy("later"))
    wait_for_reason(kube, "NoTarget", "later")
    assert limits(kube.get(DGD, "chat")) == FIRST
    report(kube, "Completed")
    assert wait_for_limits(kube, NONE)["spec"] == graph(version)["spec"]


@one_version
def test_a_selector_rolls_a_bounded_number_of_graphs_also_across_a_restart(
    kube, version, companion
):
    names = ["a", "b", "c", "d"]

    def changed(count):
        stored = wait_for_reason(kube, "RollingOut", "fleet")
        reasons = sorted(result["reason"] for result in stored["status"]["graphs"])
        done = [dgd["metadata"]["name"] for dgd in kube.list(DGD) if limits(dgd) == FIRST]
        if len(done) > count:
            pytest.fail(f"{done} have changed at once")
        return len(done) == count and reasons.count("WaitingForTurn") == 4 - count and done

    kube.apply(*(graph(version, name, labels={"tier": "chat"}) for name in names))
    for name in names:
        report(kube, "Completed", name)
    selector = {"selector": {"matchLabels": {"tier": "chat"}}}
    kube.apply(policy("fleet", **LIMITS, target=selector, rollout={"maxConcurrentGraphs": 2}))
    first, second = wait_until(lambda: changed(2), "two graphs to change")

    report(kube, "InProgress", first)
    report(kube, None, second)  # Under Grove there is only a state.
    companion.restart()
    kube.patch(POLICY, "fleet", {"spec": {"rollout": {"allowDowntime": True}}})
    wait_until(lambda: changed(2), "the new leader to hold the others back")
    report(kube, "Completed", first)
    wait_until(lambda: changed(3), "a third graph to change")
    report(kube, None, second, state="successful")
    wait_until(lambda: changed(4), "the last graph to change")


@one_version
def test_audit_shows_what_would_change_and_changes_nothing(kube, version):
    kube.apply(graph(version))
    before = kube.get(DGD, "chat")

    kube.apply(policy("chat", mode="Audit", **LIMITS), graph(version))

    assert "Enforcing it would change decode, prefill" in message(wait_for_reason(kube, "Audited"))
    assert pool_status(kube, "decode")["pendingLimits"]["requestLimit"]["value"] == 16
    assert kube.get(DGD, "chat") == before

    kube.apply(policy("chat", mode="Enforce", **LIMITS))
    enforced = wait_for_limits(kube, FIRST)
    kube.apply(policy("chat", mode="Audit", **OTHER_LIMITS), graph(version))
    wait_for_reason(kube, "Audited")
    assert kube.get(DGD, "chat") == enforced


def test_tuned_limits_land_like_a_policys_and_outlast_a_replace(kube, version):
    tuning = {"mode": "Apply", "ttft": "1s"}
    kube.apply(policy("chat", **LIMITS, tuning=tuning), graph(version))

    kube("annotate", DGD, "chat", f'{TUNED_ANNOTATION}={{"decode": {{"requestLimit": 12}}}}')
    tuned = wait_for_limits(kube, (4, 12, 64))
    kube.replace(graph(version))

    stored = kube.get(DGD, "chat")
    assert (stored["spec"], stored["metadata"]["generation"]) == (tuned["spec"], 2)
    assert TUNED_ANNOTATION in stored["metadata"]["annotations"]


@one_version
def test_injected_values_are_checked_as_the_policys(kube, version):
    def vllm(flags):
        return json.loads(json.dumps(graph(version, flags=flags)).replace(".mocker", ".vllm"))

    kube.apply(policy("chat", decode={"maxNumActiveSeqs": 16}), vllm("--max-num-seqs 128"))

    assert "manifest-overrides-policy" not in kube.apply(policy("chat", decode={"requestLimit": 8}))
    kube.apply(policy("chat", decode={"maxNumActiveSeqs": 16}))
    assert "active-cap-above-capacity" in kube.refusal(vllm("--max-num-seqs 8"))
    too_high = policy("chat", decode={"maxNumActiveSeqs": 129})
    assert "active-cap-above-capacity" in kube.refusal(too_high)


def test_a_multinode_pool_gets_its_limits_with_no_shell_added(kube, version):
    dgd = graph(version)
    component(dgd, "prefill")["multinode"] = {"nodeCount": 2}

    kube.apply(policy("chat", prefill={"requestLimit": 4, "maxNumSeqs": 8}), dgd)

    stored, written = main(kube.get(DGD, "chat"), "prefill"), main(dgd, "prefill")
    assert limits(kube.get(DGD, "chat")) == (4, None, None)
    assert stored["command"] == written["command"]
    assert stored["args"] == [*written["args"], "--max-num-seqs", "8"]


@one_version
def test_a_write_that_another_webhook_refuses_is_reported(kube, version):
    freeze = {"metadata": {"name": kube.namespace}, "apiVersion": "admissionregistration.k8s.io/v1"}
    rule = {"apiGroups": ["nvidia.com"], "apiVersions": ["*"], "resources": ["*"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}}
    match = {"resourceRules": [rule | {"operations": ["UPDATE"]}], "namespaceSelector": here}
    checks = [{"expression": "false", "message": "change freeze"}]
    binding = {"policyName": kube.namespace, "validationActions": ["Deny"]}
    kube.apply(
        graph(version),
        freeze
        | {
            "kind": "ValidatingAdmissionPolicy",
            "spec": {"matchConstraints": match, "validations": checks},
        },
        freeze | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )

    def frozen():
        with contextlib.suppress(CommandError):
            kube("label", DGD, "chat", "a=b", "--dry-run=server")
            return False
        return True

    wait_until(frozen, "the freeze")
    kube.apply(policy("chat", **LIMITS))

    assert "change freeze" in message(wait_for_reason(kube, "WriteRefused"))
    assert limits(kube.get(DGD, "chat")) == NONE


@one_version
def test_a_surge_pod_with_no_gpu_is_named_with_the_ways_out(kube, version):
    kube.apply(policy("chat", **LIMITS), graph(version))
    labels = {DYNAMO_GRAPH_LABEL: "chat", DYNAMO_COMPONENT_LABEL: "decode"}
    kube("create", "serviceaccount", "default")
    listed = ",".join(f"{key}={value}" for key, value in labels.items())
    kube("run", "surge", "--image=example.com/dynamo:1.7.0", f"--labels={listed}")
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    verdict["message"] = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."
    kube.patch("pod", "surge", {"status": {"conditions": [verdict]}}, "--subresource=status")

    report(kube, "InProgress")

    said = message(wait_for_reason(kube, "NoSpareGPU"))
    assert "pod surge cannot be scheduled: 0/2 nodes are available" in said
    assert "nvidia.com/deployment-rolling-update-max-unavailable" in said
