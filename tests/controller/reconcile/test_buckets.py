"""Frontends get histogram buckets for their objective, and never restart for them."""

import contextlib

import pytest

from dgd_admission.admission.buckets import BUCKET_VARIABLES, bucket_variables
from dgd_admission.admission.objectives import Objective
from dgd_admission.admission.plan import make_plan
from dgd_admission.api.names import RENDERED_ANNOTATION
from dgd_admission.api.parse import parse_policy
from dgd_admission.clients.kube.kinds import DGD, POLICY
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.wanted import injected
from tests.support import dgds
from tests.support.builders import env_of, main_of
from tests.support.fake.graphs import graph, started
from tests.support.fake.patches import copy


def live(ttft="1s", spec=None, **more):
    tuning = {"mode": "Live", "ttft": ttft, "itl": "100ms", "bySize": False, **more}
    return dgds.policy("chat", tuning=tuning, **(spec or {}))


def fitting(*ttfts):
    return bucket_variables(*map(Objective, ttfts))


def buckets(cluster, component="frontend"):
    pod = cluster.pods("chat", component)[-1]
    env = env_of(pod["spec"]["containers"][0])
    return {name: text for name, text in env.items() if name in BUCKET_VARIABLES}


def with_image(version, written=None):
    written = written or graph()
    main_of(written)["image"] = f"example.com/dynamo:{version}"
    return written


def running(cluster, *manifests):
    """Returns the components that start pods from then on."""
    cluster.apply(*manifests)
    cluster.run(120)
    return started(cluster)


@contextlib.contextmanager
def release_without_buckets(cluster):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dgd_admission.admission.buckets.bucket_variables", lambda *_: {})
        yield
        cluster.stop_operator()
    cluster.start_operator()


def test_buckets_come_and_go_with_live_and_reach_no_worker(either):
    new = running(either, graph())

    either.apply(live())
    either.run(120)
    assert (new, buckets(either), buckets(either, "aggregated")) == (["frontend"], fitting(1), {})

    either.delete(POLICY, "chat")
    either.run(180)
    assert (new, buckets(either)) == (["frontend"] * 2, {})
    assert "DYN_METRICS" not in str(either.get(DGD, "chat"))


@pytest.mark.parametrize("changed", [live("300ms"), live(percentile=99), live(None)])
def test_a_change_of_the_objective_restarts_nothing(either, changed):
    new = running(either, live(), graph())

    warnings = either.apply(changed)
    either.run(120)
    either.restart_operator()
    either.run(120)

    assert (new, buckets(either)) == ([], fitting(1))
    assert all("Live stops enforcing `ttft`" in warning for warning in warnings)


def test_buckets_follow_the_objective_when_the_frontend_is_replaced_and_not_with_the_workers(
    either,
):
    new = running(either, live(), graph())
    written = graph("chat", "--max-num-seqs", "8")
    either.apply(live("300ms", {"defaults": {"requestLimit": 4}}), written)
    either.run(300)
    assert (set(new), buckets(either)) == ({"aggregated"}, fitting(1))

    new.clear()
    warnings = either.apply(with_image("1.7.1", written))
    either.run(180)
    assert (new, buckets(either)) == (["frontend"], fitting(0.3))
    assert "DYN_METRICS" not in str(warnings)


def test_an_upgrade_restarts_nothing_and_the_next_rollout_brings_the_buckets(either):
    with release_without_buckets(either):
        new = running(either, live(), graph())
    either.run(120)
    scaled = graph()
    scaled["spec"]["components"][1]["replicas"] += 1
    either.apply(scaled)
    either.run(120)
    assert (new, buckets(either)) == (["aggregated"], {})

    either.apply(with_image("1.7.1", scaled))
    either.run(180)
    assert (new[1:], buckets(either)) == (["frontend"], fitting(1))


@pytest.mark.parametrize("spec", [{"mode": "Audit"}, {"suspend": True}], ids=str)
def test_a_policy_that_changes_nothing_leaves_the_buckets_as_they_are_in_a_rollout(either, spec):
    new = running(either, live(), graph())
    either.apply(live("300ms", spec), with_image("1.7.1"))
    either.run(180)
    assert (new, buckets(either)) == (["frontend"], fitting(1))


@pytest.mark.parametrize(
    "name", ["DYN_METRICS_TTFT_MIN", "DYN_METRICS_TTFT_MAX", "DYN_HISTOGRAM_DYN_METRICS_TTFT_COUNT"]
)
def test_one_bucket_variable_of_the_user_removes_all_of_ours(either, name):
    new = running(either, live(), graph())
    written = graph()
    main_of(written)["env"] = [{"name": name, "value": "30"}]
    either.apply(written)
    either.run(180)
    assert (new, buckets(either)) == (["frontend"], {name: "30"})


def test_a_frontend_that_imports_a_config_map_gets_no_buckets(either):
    written = graph()
    main_of(written)["envFrom"] = [{"configMapRef": {"name": "settings", "optional": True}}]
    running(either, live(), written)
    assert buckets(either) == {}


def test_a_rendered_dgd_takes_over_the_other_variables_with_no_restart(companion):
    new = running(companion, live(), graph())
    companion.apply(live("300ms"))
    plan = make_plan(read_graph(graph()), parse_policy(live("300ms")))
    companion.apply(injected(graph(), plan, RENDERED_ANNOTATION))
    companion.run(180)
    assert (new, buckets(companion)) == ([], fitting(1))


def test_a_replacement_with_the_same_manifest_restarts_nothing(either):
    new = running(either, live(), graph())
    either.apply(live("300ms"))
    either.replace(graph())
    either.run(180)
    assert (new, buckets(either)) == ([], fitting(1))


def test_an_earlier_dynamo_gets_the_names_that_it_reads(either):
    running(either, live(), with_image("1.5.1"))
    assert buckets(either) == {f"DYN_HISTOGRAM_{name}": n for name, n in fitting(1).items()}


def test_each_frontend_gets_the_buckets_of_its_class_and_of_the_served_models(either):
    written = graph("chat", "--model-name", "small")
    written["spec"]["components"].append(copy(written["spec"]["components"][0]) | {"name": "batch"})
    classes = [
        {"name": "chat", "frontends": ["frontend"], "priority": 1},
        {"name": "batch", "frontends": ["batch"], "ttft": "30s"},
    ]
    models = {"small": {"ttft": "300ms"}, "absent": {"ttft": "100ms"}}
    running(either, live(classes=classes, models=models), written)
    assert (buckets(either), buckets(either, "batch")) == (fitting(0.3), fitting(30))
