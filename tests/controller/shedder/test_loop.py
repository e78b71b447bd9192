"""`Live` in the whole operator: from a policy to each frontend's thresholds, and back."""

import pytest
from prometheus_client import REGISTRY

from dgd_admission.admission.live import CLOSE_ADMIN_API_VARIABLE, KV_ROUTER
from dgd_admission.api.names import THRESHOLDS_ANNOTATION
from dgd_admission.clients.kube.kinds import POLICY
from dgd_admission.controller.shedder import task
from dgd_admission.shedding import law, memory
from tests.support import dgds
from tests.support.builders import env_of, main_of
from tests.support.fake.cluster import NAMESPACE
from tests.support.fake.graphs import deployments, graph, pod_names, started
from tests.support.fake.nodes import is_ready
from tests.support.fake.store import deleting
from tests.support.frontend import FIELDS

KV, TOKENS, _ = FIELDS
LIVE = {"mode": "Live", "ttft": "1s", "itl": "100ms"}
OPEN_ADMIN_API = [
    {"name": CLOSE_ADMIN_API_VARIABLE, "value": "false"},
    {"name": "DYN_ENABLE_FRONTEND_ADMIN_API", "value": "true"},
    {"name": "DYN_FRONTEND_ADMIN_HOST", "value": "0.0.0.0"},
]


def live(name="chat", **spec):
    return dgds.policy(name, tuning=LIVE, **spec)


def holding(cluster, *manifests):
    cluster.apply(*(manifests or (live(), graph())))
    cluster.run(60)
    return frontend(cluster)


def frontend(cluster, name="chat"):
    (pod,) = cluster.pods(name, "frontend")
    return cluster.frontends.of(pod)


def frontend_env(cluster):
    (pod,) = cluster.pods("chat", "frontend")
    return env_of(pod["spec"]["containers"][0])


def tuning(cluster, name="chat"):
    condition = cluster.condition(POLICY, name, "Tuning")
    return condition["status"], condition["reason"]


def message(cluster, name="chat"):
    return cluster.condition(POLICY, name, "Tuning")["message"]


def metric(name, **labels):
    labels |= {"namespace": NAMESPACE, "graph": "chat"}
    return REGISTRY.get_sample_value(f"dgd_admission_live_{name}", labels)


def test_an_objective_restarts_the_frontend_once_and_no_worker(either):
    either.apply(graph())
    either.settle()
    workers, new = pod_names(either, component="aggregated"), started(either)

    warnings = either.apply(live())
    either.run(120)

    assert "DynamoGraphDeployment chat: this change restarts the pods of frontend" in warnings
    assert (new, pod_names(either, component="aggregated")) == (["frontend"], workers)
    assert KV_ROUTER.items() <= frontend_env(either).items()
    assert 0.1 < frontend(either).kv_share() < 0.6
    assert tuning(either) == ("True", "Holding")


def test_a_hand_written_router_wins_and_the_apply_names_the_objective_that_cannot_be_met(either):
    written = graph()
    main_of(written, 0)["args"] = ["--router-mode", "random"]
    warnings = either.apply(written, live())
    either.run(60)
    assert any("Live cannot meet `ttft`" in warning for warning in warnings)
    assert "DYN_ROUTER_MODE" not in frontend_env(either)
    assert frontend(either).kv_share() < 1


def test_a_worker_that_comes_to_take_text_ends_the_kv_router_in_the_same_write(either):
    holding(either)
    either.apply(graph("chat", "--embedding-worker"))
    if not either.standalone:
        assert "DYN_ROUTER_MODE" not in str(either.get("DynamoGraphDeployment", "chat")["spec"])
    either.run(120)
    assert "DYN_ROUTER_MODE" not in frontend_env(either)


def test_refusals_show_in_the_status_and_the_metrics(either):
    mock = holding(either)
    mock.offered, mock.refused = 12, 9
    either.run(80)
    assert tuning(either) == ("True", "Shedding")
    (model,) = either.get(POLICY, "chat")["status"]["tuning"]["graphs"][0]["models"]
    assert model["shedShare"] == pytest.approx(0.75, abs=0.01)
    assert metric("shed_share", model="m") == pytest.approx(0.75, abs=0.01)
    assert metric("kv_threshold", model="m") == mock.kv_share()


def test_traffic_that_only_wavers_costs_at_most_one_write_a_minute(either):
    mock = holding(either)
    mock.offered = 31
    either.run(90)
    either.writes()
    for second in range(300):
        mock.offered = 28 + second % 7
        either.run(1)
    assert 1 <= len(either.writes()) <= 5


def test_a_killed_operator_leaves_the_thresholds_and_the_next_one_goes_on_from_them(either):
    mock = holding(either)
    either.run(70)
    either.stop_operator(kill=True)
    before, mock.posts = mock.kv_share(), []
    either.run(60)
    assert (mock.kv_share(), mock.posts) == (before, [])

    mock.active = mock.offered = 0  # No traffic from which to learn thresholds again.
    mock.restart()
    either.start_operator()
    either.run(40)
    assert mock.kv_share() == pytest.approx(before, rel=0.05)


def test_a_frontend_that_hangs_is_named_and_delays_no_other_graph(either):
    hanging = holding(either, live(), graph(), live("other"), graph("other"))
    other = frontend(either, "other")
    hanging.hangs, other.posts = True, []
    either.run(30)
    assert len(other.posts) == 30
    assert tuning(either) == ("False", "FrontendUnreachable")
    assert metric("unreachable_frontends") == 1

    hanging.hangs = False
    either.run(30)
    assert tuning(either) == ("True", "Holding")


def test_an_admin_api_that_the_dgd_closes_stays_closed_and_is_reported(either):
    closed = graph()
    main_of(closed, 0)["env"] = [{"name": CLOSE_ADMIN_API_VARIABLE, "value": "true"}]
    warnings = either.apply(live(), closed)
    either.run(60)
    assert any("live-admin-api-closed" in warning for warning in warnings)
    assert tuning(either) == ("False", "FrontendUnreachable")


def test_refusals_beside_idle_workers_name_the_workers(either):
    mock = holding(either)
    mock.active, mock.refused = 0, mock.offered
    either.run(10)
    assert tuning(either) == ("False", "WorkersStuck")
    assert "the worker with the instance ID 0" in message(either)
    assert desired() is None

    mock.active, mock.refused = 8, 0
    either.run(5)
    assert tuning(either)[0] == "True"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"times_tokens": False}, "Live cannot act on `ttft` or `itl`"),
        ({"kv_blocks": 0}, "Live cannot act on `itl`"),
        ({"kv_router": False}, "Live cannot act on `ttft`,"),
    ],
)
def test_a_missing_signal_says_which_latency_is_not_enforced(standalone, change, expected):
    mock = holding(standalone)
    before = {name: getattr(mock, name) for name in change}
    vars(mock).update(change)
    standalone.run(40)
    assert tuning(standalone) == ("False", "ObjectiveNotHeld")
    assert expected in message(standalone)

    vars(mock).update(before)
    standalone.run(5)
    assert tuning(standalone)[0] == "True"


def fail(*_):
    raise ZeroDivisionError


def test_a_control_law_that_fails_keeps_its_thresholds_and_the_status_says_so(
    standalone, monkeypatch
):
    mock = holding(standalone)
    before = mock.kv_share()
    with monkeypatch.context() as broken:
        broken.setattr(law, "step", fail)
        standalone.run(30)
    assert tuning(standalone) == ("False", "LoopFailing")
    (model,) = standalone.get(POLICY, "chat")["status"]["tuning"]["graphs"][0]["models"]
    assert before == mock.kv_share() == metric("kv_threshold", model="m")
    assert model["kvThreshold"] == pytest.approx(before, rel=0.01)

    standalone.run(30)
    assert tuning(standalone)[0] == "True"
    assert len(standalone.crashes) == 1
    standalone.crashes.clear()


def test_a_graph_that_fails_from_the_start_withholds_no_report(standalone, monkeypatch):
    sound = task.pods_of
    monkeypatch.setattr(
        task, "pods_of", lambda c, key: fail() if key.name == "b" else sound(c, key)
    )
    standalone.apply(live("all", target={"selector": {}}), graph("a"), graph("b"))
    standalone.run(150)
    reports = standalone.get(POLICY, "all")["status"]["tuning"]["graphs"]
    assert {r["name"]: r["reason"] for r in reports} == {"a": "Holding", "b": "LoopFailing"}
    assert tuning(standalone, "all") == ("False", "LoopFailing")
    standalone.crashes.clear()


def test_a_state_that_cannot_be_reported_stops_no_loop(standalone, monkeypatch):
    mock = holding(standalone)
    monkeypatch.setattr(memory, "learned", fail)
    mock.posts = []
    standalone.run(70)
    assert (tuning(standalone), len(mock.posts)) == (("False", "LoopFailing"), 70)
    standalone.crashes.clear()


@pytest.mark.parametrize("later", ["separate_admin", "tls"])
def test_another_port_or_scheme_is_used_to_set_and_to_restore_thresholds(either, later):
    own = graph()
    tls = ["--tls-cert-path", "/tls/tls.crt", "--tls-key-path", "/tls/tls.key"]
    main_of(own, 0)["args"] = ["--router-mode", "kv", *(tls if later == "tls" else ())]
    main_of(own, 0)["env"] = OPEN_ADMIN_API
    setattr(either.frontends, later, True)
    either.frontends.start = {KV: 0.85}
    mock = holding(either, live(), own)
    assert tuning(either) == ("True", "Holding")
    assert mock.posts

    mock.thresholds["m"][KV] = 0.1
    either.stop_operator(kill=True)
    either.delete(POLICY, "chat")
    either.start_operator()
    either.run(120)
    assert mock.kv_share() == 0.85


def test_a_new_leader_does_not_take_our_thresholds_for_those_of_a_damaged_record(either):
    mock = holding(either, live(), graph())
    (pod,) = either.pods("chat", "frontend")
    either.stop_operator(kill=True)
    damage = {"metadata": {"annotations": {THRESHOLDS_ANNOTATION: "{"}}}
    either.patch("Pod", pod["metadata"]["name"], damage)
    either.start_operator()
    either.run(30)
    assert mock.kv_share() < 1

    either.apply(dgds.policy("chat", tuning={"mode": "Disabled"}))
    either.run(3)
    assert mock.kv_share() == 1


def test_audit_reports_thresholds_and_changes_nothing(either):
    either.apply(graph())
    either.settle()
    before = pod_names(either)
    mock = holding(either, live(mode="Audit"))
    either.run(60)
    (model,) = either.get(POLICY, "chat")["status"]["tuning"]["graphs"][0]["models"]
    assert model["kvThreshold"] < 1
    assert (mock.posts, pod_names(either)) == ([], before)


def test_a_suspended_end_of_live_restores_the_thresholds_and_restarts_nothing(either):
    mock, before = holding(either), pod_names(either)
    holding(either, dgds.policy("chat", tuning={"mode": "Disabled"}, suspend=True))
    assert (mock.kv_share(), pod_names(either)) == (1, before)


@pytest.mark.parametrize("meanwhile", ["running", "down"])
def test_leaving_live_restores_what_the_frontend_started_with(either, meanwhile):
    own = graph()
    main_of(own, 0)["args"] = ["--router-mode", "kv"]
    main_of(own, 0)["env"] = OPEN_ADMIN_API
    either.frontends.start = {KV: 0.85}
    mock, before = holding(either, live(), own), pod_names(either)
    assert mock.kv_share() < 0.85

    if meanwhile == "down":
        either.stop_operator(kill=True)
    either.delete(POLICY, "chat")
    if meanwhile == "down":
        either.start_operator()
    either.run(120)

    assert (mock.kv_share(), mock.thresholds["m"][TOKENS]) == (0.85, 2**53)
    assert pod_names(either) == before
    assert THRESHOLDS_ANNOTATION not in str(either.pods("chat"))


def test_leaving_live_closes_the_admin_api_again(standalone):
    holding(standalone)
    warnings = standalone.delete(POLICY, "chat")
    standalone.run(120)
    assert any("restarts the pods of frontend" in warning for warning in warnings)
    assert not frontend(standalone).admin_api


def test_under_a_selector_the_frontends_restart_one_graph_at_a_time(either):
    either.apply(graph("a"), graph("b"))
    either.settle()
    both = []

    def starting(name):
        return any(not (is_ready(pod) or deleting(pod)) for pod in either.pods(name, "frontend"))

    either.store.listeners.append(lambda _: both.append(all(map(starting, "ab"))))
    either.apply(live("all", target={"selector": {}}))
    either.run(180)
    assert not any(both)
    assert all(frontend(either, name).kv_share() < 1 for name in "ab")


def test_a_pod_that_only_copies_the_labels_is_never_asked(standalone):
    holding(standalone)
    (ours,) = deployments(standalone, "frontend")
    standalone.create(
        {**{k: ours[k] for k in ("apiVersion", "kind", "spec")}, "metadata": {"name": "copy"}}
    )
    standalone.run(60)
    (copy,) = (p for p in standalone.pods("chat") if p["metadata"]["name"].startswith("copy"))
    assert copy["status"]["podIP"] not in standalone.frontends.asked


def test_no_frontend_is_asked_without_live(either):
    either.apply(graph(), dgds.policy("chat", defaults={"requestLimit": 4}))
    either.settle()
    assert not either.frontends.asked


def desired(component="aggregated"):
    labels = {"namespace": NAMESPACE, "graph": "chat", "component": component}
    return REGISTRY.get_sample_value("dgd_admission_desired_replicas", labels)


def test_demand_is_exported_while_it_is_known(either):
    mock = holding(either)
    mock.offered, mock.refused = 12, 9
    either.run(80)
    (report,) = either.get(POLICY, "chat")["status"]["tuning"]["graphs"]
    assert min(desired(), report["desiredReplicas"]["aggregated"]) > 2

    mock.hangs = True
    either.run(30)
    assert desired() is None
    mock.hangs = False
    either.run(30)
    assert desired()
    either.delete(POLICY, "chat")
    either.run(10)
    assert desired() is None


def test_two_pools_of_one_role_have_no_demand_because_the_metrics_name_no_pool(standalone):
    both = graph()
    both["spec"]["components"].append(both["spec"]["components"][1] | {"name": "other"})
    holding(standalone, live(), both)
    assert (tuning(standalone), desired()) == (("True", "Holding"), None)


def test_a_clusters_objective_is_enforced_and_what_was_learned_is_kept_by_namespace(either):
    mock = holding(either, dgds.cluster_policy(tuning=LIVE), graph())
    either.run(70)
    (report,) = either.get("ClusterDynamoAdmissionPolicy", "fleet")["status"]["tuning"]["graphs"]
    assert (report["namespace"], report["reason"]) == (NAMESPACE, "Holding")
    assert report["models"][0]["learned"]
    assert 0.1 < mock.kv_share() < 0.6


def test_shedding_goes_on_while_the_policy_is_suspended(either):
    mock = holding(either)
    either.apply(live(suspend=True))
    mock.offered, mock.refused = 12, 9
    either.run(10)
    assert tuning(either) == ("True", "Shedding")


def test_an_infeasible_objective_is_a_warning_with_a_value_that_would_do(either):
    mock = holding(either, dgds.policy("chat", tuning=LIVE | {"itl": "2ms"}), graph())

    assert tuning(either) == ("True", "OutOfReach")
    (event,) = (e for e in either.store.all("Event") if e["reason"] == "OutOfReach")
    assert event["type"] == "Warning"
    assert "Set `itl: 100ms`" in event["message"]
    assert (mock.kv_share() < 1, desired()) == (True, None)
