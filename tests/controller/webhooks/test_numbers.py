"""No number in a DGD, however long, makes the webhook or a reconcile fail."""

import pytest

from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.injection import migration
from tests.support import dgds
from tests.support.builders import dgd, frontend, plan_of, rules_of, worker
from tests.support.fake.graphs import IMAGE

LONG = "9" * 5000
LIVE = dgds.policy("chat", defaults={"requestLimit": 4}, tuning={"mode": "Live", "ttft": "1s"})
LIVE["spec"]["rollout"] = {"drain": True}


def chat(frontend_args=(), frontend_env=(), worker_args=(), worker_env=(), **fields):
    pool = dgds.mocker("aggregated", *worker_args, env=dict(worker_env), image=IMAGE)
    pool["podTemplate"]["spec"]["containers"][0] |= fields
    return dgds.dgd(
        "chat", dgds.frontend(*frontend_args, env=dict(frontend_env), image=IMAGE), pool
    )


@pytest.mark.parametrize("port", [LONG, "65536", "http"], ids=["long", "too high", "a word"])
def test_an_invalid_port_is_refused_with_a_finding(either, port):
    either.apply(LIVE)
    for manifest in (
        chat(worker_env={"DYN_SYSTEM_PORT": port}),
        chat(frontend_env={"DYN_HTTP_PORT": port}),
        chat(frontend_args=("--http-port", port)),
    ):
        with pytest.raises(ApiError, match=r"which is not a port.*\[invalid-port\]") as refusal:
            either.apply(manifest)
        assert len(refusal.value.message) < 500


@pytest.mark.parametrize("port", ["9091", "0", "-1", "", "$(PORT)", "${PORT}"])
def test_a_port_that_dynamo_takes_or_that_is_not_known_passes(port):
    assert rules_of(worker(env={"DYN_SYSTEM_PORT": port})) == []


def test_long_numbers_elsewhere_are_read_and_run_without_a_crash(either):
    names = (migration.VARIABLE, "DYN_FRONTEND_ADMIN_PORT", "DYN_HTTP_OVERLOAD_STATUS_CODE")
    manifest = chat(
        frontend_env=dict.fromkeys(names, LONG),
        worker_args=("--data-parallel-size", LONG, "--num-gpu-blocks-override", LONG),
        ports=[{"name": "system", "containerPort": LONG}],
    )
    warnings = either.apply(LIVE, manifest)
    either.run(60)
    assert not [each for each in warnings if "failed to check" in each]
    assert either.condition("DynamoAdmissionPolicy", "chat")["reason"] != "InternalError"


def test_a_long_migration_limit_of_a_pod_counts_as_none():
    pod = {"spec": {"containers": [{"env": [{"name": migration.VARIABLE, "value": LONG}]}]}}
    assert migration.in_force(plan_of(dgd(frontend(), worker())).graph, [pod]) == 0
