"""What `kubectl apply` says of restarts and of limits that go."""

import pytest

from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import CLUSTER_POLICY, DGD, POLICY
from tests.support import dgds
from tests.support.fake.graphs import (
    IMAGE,
    graph,
    limiting,
    pod_spec,
    selecting,
    serving,
)

RESTARTS = "this change restarts the pods of"


def told(warnings):
    return "\n".join(warnings)


def test_a_limit_names_its_pool_with_the_old_and_the_new_value(either):
    warnings = told(serving(either).apply(limiting(8)))
    assert f"{RESTARTS} aggregated\n" in warnings
    assert "requestLimit 4 -> 8" in warnings


@pytest.mark.parametrize("change", [limiting(8, mode="Audit"), graph(replicas=5)])
def test_an_audit_and_scaling_announce_nothing(either, change):
    assert RESTARTS not in told(serving(either).apply(change))


def test_an_edit_names_its_field(standalone):
    standalone.apply(limiting(4), graph("chat", "--max-num-seqs", "64"))
    standalone.settle()
    edited = graph("chat", "--max-num-seqs", "32", image="example.com/dynamo:1.7.1")
    assert standalone.apply(edited)[:2] == [
        f"{RESTARTS} aggregated",
        "aggregated: containers[main].args --max-num-seqs 64 -> --max-num-seqs 32, "
        f"containers[main].image {IMAGE} -> example.com/dynamo:1.7.1",
    ]


def test_a_secret_is_not_repeated(standalone):
    edited = graph()
    pod_spec(edited)["containers"][0]["env"] = [{"name": "HF_TOKEN", "value": "hunter2"}]
    warnings = told(serving(standalone).apply(edited))
    assert ("env[HF_TOKEN]" in warnings, "hunter2" in warnings) == (True, False)


def test_a_new_model_names_everything(standalone):
    warnings = serving(standalone).apply(graph("chat", "--block-size", "32"))
    assert warnings[0] == f"{RESTARTS} frontend, aggregated"


def renamed():
    dgd = graph()
    dgd["spec"]["components"][1]["name"] = "worker"
    return dgd


def test_a_renamed_pool_is_announced(standalone):
    assert "aggregated: name aggregated -> worker" in serving(standalone).apply(renamed())


def test_a_single_pod_and_a_short_grace_period_are_risks_that_show_before_the_write(standalone):
    dgd = graph(replicas=1)
    pod_spec(dgd)["terminationGracePeriodSeconds"] = 30
    standalone.apply(limiting(4), dgd)
    standalone.settle()
    warnings = told(standalone.apply(limiting(8)))
    assert "the grace period of 30 s" in warnings
    assert "its only pod needs a spare GPU" in warnings


def test_removing_a_restart_names_no_pool(standalone):
    dgd = graph()
    dgd["spec"]["restart"] = {"id": "1"}
    standalone.apply(limiting(4), dgd)
    standalone.settle()
    assert standalone.apply(graph()) == []


def test_deleting_a_policy_names_the_limits_that_go(either):
    warnings = told(serving(either).delete(POLICY, "chat"))
    assert "aggregated loses its limits (requestLimit 4" in warnings


def test_removing_the_label_that_a_selector_matches_names_the_limits_that_go(either):
    labelled = graph()
    labelled["metadata"]["labels"] = {"tier": "gold"}
    either.apply(selecting(4, labels={"tier": "gold"}), labelled)
    either.settle()
    assert "aggregated loses its limits (requestLimit 4" in told(either.apply(graph()))


def test_under_audit_a_pool_of_a_new_role_and_a_recreation_say_that_they_have_no_limits(either):
    serving(either).apply(limiting(4, mode="Audit"))
    either.settle()
    split = dgds.dgd("chat", *(dgds.mocker(role, image=IMAGE) for role in ("prefill", "decode")))
    assert "decode starts with no limits" in told(either.apply(split))
    either.delete(DGD, "chat")
    assert "aggregated starts with no limits" in told(either.apply(graph()))


def vllm(capacity):
    dgd = graph(image=None)
    main = pod_spec(dgd)["containers"][0]
    main["command"], main["args"] = ["python3", "-m", "dynamo.vllm"], ["--max-num-seqs", capacity]
    return dgd


def test_under_audit_an_edit_is_checked_against_the_current_limits(standalone):
    standalone.apply(dgds.policy("chat", defaults={"maxNumActiveSeqs": 64}), vllm("128"))
    standalone.settle()
    standalone.apply(dgds.policy("chat", mode="Audit", defaults={"maxNumActiveSeqs": 16}))
    with pytest.raises(ApiError, match="maxNumActiveSeqs of 64 that the pods currently run with"):
        standalone.apply(vllm("32"))


def test_a_replica_that_does_not_lead_knows_how_long_requests_take(companion):
    serving(companion).apply(limiting(4, tuning={"mode": "Recommend", "ttft": "1s"}))
    stored = companion.get(POLICY, "chat")
    evidence = {"windowSeconds": 60, "offered": 1, "meanTtftSeconds": 42}
    advice = {"reason": "Idle", "message": ""}
    tuning = advice | {"graphs": [advice | {"name": "chat", "evidence": evidence}]}
    companion.store.set_status("tuner", stored, stored["status"] | {"tuning": tuning})
    companion.start_operator()
    companion.run(5)
    assert "the mean request takes 42 s" in told(
        companion.apply(limiting(8, tuning={"mode": "Recommend", "ttft": "1s"}))
    )


def test_a_policy_that_leaves_a_graph_is_judged_by_the_graphs_latest_labels(standalone):
    standalone.apply(selecting(8, labels={"tier": "production"}))
    serving(standalone).patch(DGD, "chat", {"metadata": {"labels": {"tier": "production"}}})
    standalone.settle()
    standalone.replicas[-1].session.watch_lag = 0.5
    standalone.patch(DGD, "chat", {"metadata": {"labels": {"tier": None}}})
    assert "loses its limits" in told(standalone.apply(limiting(4, target={"name": "other"})))


def test_a_cluster_policys_removal_is_judged_without_a_policy_that_was_just_deleted(standalone):
    standalone.apply(dgds.cluster_policy("fleet", defaults={"requestLimit": 8}))
    serving(standalone).replicas[-1].session.watch_lag = 0.5
    standalone.delete(POLICY, "chat")
    assert "loses its limits" in told(standalone.delete(CLUSTER_POLICY, "fleet"))
