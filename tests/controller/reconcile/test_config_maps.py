"""The operator reads a graph's ConfigMaps, and a change to one restarts nothing by itself."""

import json
import logging

import pytest

from dgd_admission.api.names import RECORD_ANNOTATION
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import CONFIG_MAP, DEPLOYMENT, DGD, EVENT, POLICY
from tests.support.builders import REQUEST, main_of
from tests.support.fake.graphs import graph, limiting, pod_names, request_limits, serving

PRIVATE = "private-text"
READ = ("get", "list", "watch")


def settings(capacity=None, **more):
    file = {"max_num_seqs": capacity, "block_size": capacity, **more} if capacity else more
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "engine"},
        "data": {"engine.json": json.dumps(file)},
    }


def mounting(replicas=2, restart=None):
    made = graph("chat", "--extra-engine-args", "/etc/engine/engine.json", replicas=replicas)
    main_of(made, 1)["volumeMounts"] = [{"name": "engine", "mountPath": "/etc/engine"}]
    volume = {"name": "engine", "configMap": {"name": "engine"}}
    made["spec"]["components"][1]["podTemplate"]["spec"]["volumes"] = [volume]
    if restart:
        made["spec"]["restart"] = {"id": restart}
    return made


def running(cluster, capacity=8):
    cluster.apply(settings(capacity), limiting("auto"), mounting())
    cluster.settle()
    return cluster


def reason(cluster):
    return cluster.condition(POLICY, "chat")["reason"]


def is_ready(cluster):
    return cluster.condition(POLICY, "chat")["status"] == "True"


def test_a_capacity_in_a_config_map_gives_the_first_pods_their_limit(either):
    running(either)
    assert request_limits(either) == [8, 8]
    assert is_ready(either)
    either.writes()
    either.run(300)
    assert either.writes() == []


def test_a_change_restarts_nothing_until_the_pool_is_restarted(either):
    before = pod_names(running(either))
    either.apply(settings(16))
    either.settle(quiet=100)
    either.restart_operator()
    either.apply(mounting(replicas=3))
    either.settle(quiet=100)
    assert before < pod_names(either)
    assert (reason(either), request_limits(either)) == ("RestartNeeded", [8, 8, 8])
    assert "requestLimit 8 -> 16" in either.condition(POLICY, "chat")["message"]
    (pool,) = either.get(POLICY, "chat")["status"]["graphs"][0]["pools"]
    assert [pool[key]["requestLimit"]["value"] for key in ("limits", "pendingLimits")] == [8, 16]

    either.apply(mounting(restart="1"))
    either.settle()
    assert request_limits(either) == [16, 16]
    assert is_ready(either)


def test_a_change_of_the_policy_takes_the_config_map_as_it_is_now(either):
    running(either).apply(settings(16))
    either.settle(quiet=100)
    changed = limiting("auto")
    changed["spec"]["defaults"]["queueLimit"] = 1
    assert any("restart" in warning for warning in either.apply(changed))
    either.settle()
    assert request_limits(either) == [16, 16]


def test_a_config_map_that_goes_and_comes_back_restarts_nothing(either):
    before = pod_names(running(either))
    either.delete(CONFIG_MAP, "engine")
    either.settle(quiet=100)
    assert not is_ready(either)
    either.apply(settings(8))
    either.settle(quiet=100)
    assert is_ready(either)
    assert (pod_names(either), request_limits(either)) == (before, [8, 8])


def test_pods_that_started_while_it_could_not_be_read_stay_as_they_are(either):
    """As under a release that read no ConfigMap."""
    forbidden = either.fail(CONFIG_MAP, READ, ApiError(403, "forbidden"))
    before = pod_names(running(either))
    assert reason(either) == "LimitsNotWritten"
    either.stop_operator()
    forbidden.end()
    either.start_operator()
    either.settle(quiet=100)
    assert (pod_names(either), request_limits(either)) == (before, [None, None])
    assert reason(either) == "RestartNeeded"


def test_a_revision_whose_record_does_not_list_its_limits_is_pinned_too(standalone):
    before = pod_names(running(standalone))
    standalone.stop_operator()
    for deployment in standalone.all(DEPLOYMENT):
        record = json.loads(deployment["metadata"]["annotations"][RECORD_ANNOTATION])
        older = json.dumps({k: v for k, v in record.items() if k not in ("injected", "meaning")})
        patch = {"metadata": {"annotations": {RECORD_ANNOTATION: older}}}
        standalone.patch(DEPLOYMENT, deployment["metadata"]["name"], patch)
    standalone.apply(settings(16))
    standalone.start_operator()
    standalone.settle(quiet=100)
    assert (pod_names(standalone), reason(standalone)) == (before, "RestartNeeded")


def test_a_config_map_that_comes_after_its_dgd_counts_while_no_pod_has_served(either):
    for node in ("gpu-a", "gpu-b"):
        either.nodes.change(node, gpus=0)
    either.apply(limiting("auto"), mounting())
    either.run(10)
    either.apply(settings(8))
    either.run(30)
    either.nodes.change("gpu-a", gpus=4)
    either.settle()
    assert request_limits(either) == [8, 8]


def test_a_hand_written_limit_that_is_removed_is_not_pinned(either):
    written = mounting()
    main_of(written, 1)["env"] = [{"name": REQUEST, "value": "2"}]
    policy = limiting("auto")
    policy["spec"]["defaults"] |= {"waitingLimit": 1, "queueLimit": 1}
    either.apply(settings(8), policy, written)
    either.settle()
    either.apply(mounting())
    either.settle()
    assert request_limits(either) == [8, 8]


def test_a_config_map_that_cannot_be_fetched_takes_no_limit_away(either):
    before = pod_names(running(either))
    failure = either.fail(CONFIG_MAP, READ)
    either.restart_operator()
    either.run(200)
    failure.end()
    either.settle(quiet=400)
    assert (pod_names(either), is_ready(either)) == (before, True)


def test_the_webhook_denies_a_mistake_that_only_the_config_map_shows(either):
    either.apply(settings(-1))
    with pytest.raises(ApiError, match="invalid-limit"):
        either.apply(mounting())


def test_a_graph_that_refers_to_no_config_map_causes_no_request(either):
    asked = []
    either.fail(CONFIG_MAP, READ).matches = lambda request: asked.append(request.kind)
    serving(either).apply(limiting(8))
    either.settle()
    assert "Pod" in asked
    assert not {"ConfigMap", "Secret"} & set(asked)


def test_no_text_of_a_config_map_is_shown(either, caplog):
    caplog.set_level(logging.DEBUG, "dgd_admission")
    running(either).apply(settings(PRIVATE, model=PRIVATE))
    either.settle(quiet=100)
    warnings = either.apply(mounting(restart="1"))
    either.settle()
    assert reason(either) == "InvalidLimits"
    stored = [either.all(kind) for kind in (POLICY, DGD, EVENT, DEPLOYMENT)]
    assert any("invalid-limit" in warning for warning in warnings)
    assert PRIVATE not in json.dumps([stored, warnings, caplog.text])
