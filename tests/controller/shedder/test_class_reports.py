"""Classes and models in the whole operator: the status, the events, demand and the metrics."""

from datetime import datetime

import pytest

from dgd_admission.api.meta import key_of
from dgd_admission.cli.live.overview import gather
from dgd_admission.cli.live.overview_text import to_text
from dgd_admission.clients.kube.kinds import DGD, POLICY
from tests.controller.shedder.test_loop import LIVE, desired, message, metric, tuning
from tests.support import dgds
from tests.support.fake.graphs import IMAGE, graph, pod_names


def policy(chat=(), batch=(), **tuning):
    classes = [
        {"name": "chat", "frontends": ["frontend"], "priority": 1, **dict(chat)},
        {"name": "batch", "frontends": ["bulk"], **dict(batch)},
    ]
    return dgds.policy("chat", tuning=LIVE | {"classes": classes} | tuning)


def serving(cluster, limits=None, components=("bulk",)):
    """The mock of each frontend component, from `frontend` on."""
    written = graph()
    written["spec"]["components"] += [dgds.frontend(image=IMAGE) | {"name": n} for n in components]
    cluster.apply(limits or policy(), written)
    cluster.run(60)
    pods = (pod for name in ("frontend", *components) for pod in cluster.pods("chat", name))
    return [cluster.frontends.of(pod) for pod in pods]


def classes(cluster):
    (model,) = cluster.get(POLICY, "chat")["status"]["tuning"]["graphs"][0]["models"]
    return {each["name"]: each for each in model.get("classes", ())}


def of_class(name, class_name, **labels):
    return metric(f"class_{name}", model="m", **{"class": class_name}, **labels)


def flood(mock):
    mock.offered, mock.refused = 30, 27


def test_pods_get_the_class_of_their_component_and_unlisted_ones_the_highest(either):
    chat, batch, unlisted = serving(either, components=("bulk", "unlisted"))
    assert batch.kv_share() < chat.kv_share() == unlisted.kv_share()
    assert of_class("kv_threshold", "batch") == batch.kv_share()
    assert metric("frontend_class", component="unlisted", highest="true", **{"class": "chat"})
    assert metric("frontend_class", component="bulk", highest="false", **{"class": "batch"})


def test_a_refused_lower_class_is_named_at_once_and_alarms_nobody(standalone):
    _, batch = serving(standalone)
    events = standalone.store.all("Event")
    flood(batch)
    standalone.run(5)
    assert "Requests of the class batch for m get the capacity that is left" in message(standalone)
    standalone.run(70)
    assert (tuning(standalone), standalone.store.all("Event")) == (("True", "Holding"), events)
    figures = {name: (c["offered"], c["shedShare"]) for name, c in classes(standalone).items()}
    assert figures == {"chat": (3, 0), "batch": (30, 0.9)}
    assert of_class("shed_share", "batch") == pytest.approx(0.9)
    assert of_class("pool_share", "batch") == pytest.approx(0.5, abs=0.1)


def test_a_refused_highest_class_is_shedding(standalone):
    for mock in serving(standalone):
        flood(mock)
    standalone.run(5)
    assert tuning(standalone) == ("True", "Shedding")
    assert message(standalone).endswith(
        "requests of the class chat for m are refused to meet the objective, and so are requests "
        "of the class batch for m"
    )


def test_a_class_has_no_latency_while_wholly_refused_and_no_refusals_once_it_is_gone(standalone):
    _, batch = serving(standalone)
    assert of_class("ttft_seconds", "batch") == pytest.approx(0.15)
    batch.active, batch.refused = 0, batch.offered
    standalone.run(65)
    assert (of_class("ttft_seconds", "batch"), of_class("itl_seconds", "batch")) == (None, None)
    batch.offered = batch.refused = 0
    standalone.run(40)
    assert of_class("shed_share", "batch") == 0


@pytest.mark.parametrize("counts", [False, True])
def test_a_lower_class_asks_for_replicas_only_if_the_policy_says_so(standalone, counts):
    _, batch = serving(standalone, policy(batch={"countsAsDemand": counts}))
    flood(batch)
    standalone.run(80)
    (report,) = standalone.get(POLICY, "chat")["status"]["tuning"]["graphs"]
    assert (desired() > 2, report["desiredReplicas"]["aggregated"] > 2) == (counts, counts)


def test_a_change_of_priorities_restarts_nothing_and_shows_at_once(standalone):
    chat, batch = serving(standalone)
    before = pod_names(standalone)
    standalone.apply(policy(batch={"priority": 2}))
    standalone.run(3)
    assert chat.kv_share() < batch.kv_share()
    assert (list(classes(standalone)), pod_names(standalone)) == (["batch", "chat"], before)


def test_a_new_leader_reports_the_thresholds_that_it_keeps_for_each_class(standalone):
    mocks = serving(standalone)
    standalone.run(70)
    stored = [each["kvThreshold"] for each in classes(standalone).values()]
    for mock in mocks:
        mock.active = mock.offered = 0  # No traffic from which to learn thresholds again.
    for _ in range(2):  # The second leader has only what the first leader has written.
        standalone.stop_operator(kill=True)
        standalone.start_operator()
        standalone.run(40)
        assert [each["kvThreshold"] for each in classes(standalone).values()] == stored
        assert [mock.kv_share() for mock in mocks] == stored


def test_a_class_beats_a_model_and_a_model_the_policy(standalone):
    serving(standalone, policy(batch={"ttft": "30s"}, models={"m": {"ttft": "2s"}}))
    objectives = {
        name: [of_class("objective_seconds", name, latency=half) for half in ("ttft", "itl")]
        for name in ("chat", "batch")
    }
    assert objectives == {"chat": [2, 0.1], "batch": [30, 0.1]}
    assert metric("objective_seconds", latency="ttft") == 1


def test_a_model_with_its_own_objective_has_a_series_of_it(standalone):
    serving(standalone, policy(classes=[], models={"m": {"ttft": "2s"}}), components=())
    found = [metric("model_objective_seconds", model="m", latency=half) for half in ("ttft", "itl")]
    assert (found, classes(standalone)) == ([2, 0.1], {})


@pytest.mark.parametrize(
    ("limits", "field"),
    [
        (policy(itl="2ms"), "`itl: 100ms` in `tuning`,"),
        (policy(models={"m": {"itl": "2ms"}}), "`itl: 100ms` for m in `tuning.models`"),
        (policy(classes=[], models={"m": {"itl": "2ms"}}), "for m in `tuning.models`"),
        (policy(batch={"itl": "2ms"}), "`itl: 100ms` for batch in `tuning.classes`"),
        (policy(chat={"ttft": "10ms"}), "ms` for chat in `tuning.classes`"),
    ],
)
def test_an_infeasible_objective_names_the_field_to_change(standalone, limits, field):
    serving(standalone, limits)
    standalone.run(70)
    assert (tuning(standalone), desired()) == (("True", "OutOfReach"), None)
    assert field in message(standalone)


def test_an_infeasible_ttft_of_a_lower_class_hides_nothing_of_the_highest(standalone):
    chat, _ = serving(standalone, policy(batch={"ttft": "10ms"}))
    assert tuning(standalone) == ("True", "OutOfReach")
    assert "for the class batch" in message(standalone)
    assert "For that class, Live aims for 60" in message(standalone)
    flood(chat)
    standalone.run(40)
    assert tuning(standalone) == ("True", "Shedding")


@pytest.mark.parametrize("idle", [False, True])
def test_an_infeasible_ttft_of_a_class_that_asks_for_no_replicas_withholds_no_demand(
    standalone, idle
):
    chat, batch = serving(standalone, policy(batch={"ttft": "10ms"}))
    batch.active = batch.offered = 0 if idle else 3
    standalone.run(100)
    if idle:
        chat.active = chat.offered = 0
    standalone.run(100)
    assert desired()


@pytest.mark.parametrize("half", ["ttft", "itl"])
def test_the_objective_of_an_idle_class_is_not_infeasible(standalone, half):
    chat, _ = serving(standalone, policy(chat={half: "2ms"}))
    chat.active = chat.offered = 0
    standalone.run(100)
    assert tuning(standalone) == ("True", "Holding")
    assert desired()


def test_the_long_prompts_of_another_class_make_no_ttft_infeasible(standalone):
    chat, batch = serving(standalone, policy(batch={"ttft": "30s"}))
    chat.active = chat.offered = 0
    batch.offered, batch.ttft = 1, 3
    standalone.run(40)
    assert tuning(standalone) == ("True", "Holding")


def test_the_command_line_shows_each_class(standalone):
    flood(serving(standalone)[1])
    standalone.run(130)
    stored = standalone.get(POLICY, "chat")
    overview = gather([standalone.get(DGD, "chat")], {key_of(stored): stored})

    (model,) = overview.to_json()["graphs"][0]["live"]["models"]
    assert [each["name"] for each in model["classes"]] == ["chat", "batch"]
    rows = [line.split() for line in to_text(overview).splitlines() if line.startswith("  m ")]
    assert [[*row[1:3], *row[4:6]] for row in rows] == [
        ["chat", "1", "3.0", "0%"],
        ["batch", "0", "30.0", "90%"],
    ]


def test_the_figures_are_as_old_as_those_of_a_class_that_cannot_be_read(standalone):
    chat, batch = serving(standalone)
    batch.hangs = True
    standalone.run(10)
    (before,) = standalone.get(POLICY, "chat")["status"]["tuning"]["graphs"]

    chat.offered *= 2
    standalone.run(100)

    (after,) = standalone.get(POLICY, "chat")["status"]["tuning"]["graphs"]
    assert after["models"][0]["offered"] > before["models"][0]["offered"]
    aged = datetime.fromisoformat(after["measuredAt"]) - datetime.fromisoformat(
        before["measuredAt"]
    )
    assert aged.total_seconds() <= 60
