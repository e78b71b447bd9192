"""The whole loop: overload, Prometheus, a step, a rollout, and more goodput.

Two graphs serve a model of the same name under different loads. Prometheus scrapes each pod twice,
as it does where NVIDIA's PodMonitor and the chart's both exist. The tests run in order.
"""

import asyncio
import json
import re
import time

import pytest

from dgd_admission.api.names import TUNED_ANNOTATION
from dgd_admission.clients.prometheus import Prometheus
from dgd_admission.clients.prometheus_settings import PrometheusSettings
from e2e.cluster.kubectl import condition
from e2e.demo.story import cli
from e2e.harness import chart, graphs, load, overload, prometheus
from e2e.harness.graphs import DGD, MODEL, POLICY, dgd, frontend, mocker, pod_names, policy
from e2e.harness.overload import ENGINE, OBJECTIVE, TUNING
from e2e.host.wait import wait_until
from e2e.rig.traffic import Load, Traffic

LIGHTER = Traffic(4, 128, 8)
MONITORING = {name: {"enabled": True} for name in ("podMonitors", "alerts", "dashboard")}


@pytest.fixture(scope="module")
def monitoring():
    objects = chart.template(monitoring=MONITORING)
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}


@pytest.fixture(scope="module")
def kube(module_kube, operator, monitoring, prometheus_image, legacy_image):
    kube = module_kube
    jobs = prometheus.jobs_of(monitoring["PodMonitor", "dgd-admission-graphs"], kube.namespace)
    prometheus.start_prometheus(kube, prometheus_image, "5s", jobs)
    operator.install(prometheus={"url": prometheus.url_in(kube)})
    other_code = {"DYN_HTTP_OVERLOAD_STATUS_CODE": "503"}
    kube.apply(
        overload.POLICY,
        policy("legacy", aggregated={"requestLimit": 1, "queueLimit": 2}, tuning=TUNING),
    )
    kube.apply(
        dgd("chat", frontend(), mocker("aggregated", *ENGINE)),
        dgd(
            "legacy",
            frontend(image=legacy_image, env=other_code),
            mocker("aggregated", *ENGINE, image=legacy_image),
        ),
    )
    for name in ("chat", "legacy"):
        graphs.wait_for_condition(kube, POLICY, name)
    return kube


@pytest.fixture(scope="module")
def urls(cluster, kube):
    with (
        cluster.expose(kube.namespace, "chat-frontend") as chat,
        cluster.expose(kube.namespace, "legacy-frontend") as legacy,
        cluster.expose(kube.namespace, prometheus.NAME, prometheus.PORT) as metrics,
    ):
        load.wait_until_serving(chat)
        load.wait_until_serving(legacy)
        yield {"chat": chat, "legacy": legacy, "prometheus": metrics}


def advice(kube, name):
    return kube.get(POLICY, name)["status"]["tuning"]["graphs"][0]


def tuned(kube):
    return kube.get(DGD, "chat")["metadata"].get("annotations", {}).get(TUNED_ANNOTATION)


def settled_advice_for_legacy(kube, client):
    """Its evidence is its own, and its rejections count whichever HTTP code they get."""

    def agrees():
        found = advice(kube, "legacy")
        assert found["reason"] == "Recommended", found
        assert found["evidence"]["offered"] == pytest.approx(LIGHTER.rate, rel=0.25)
        assert found["observed"]["rejectedShare"] == pytest.approx(client["rejected"], abs=0.15)
        return found

    return wait_until(agrees, "advice that agrees with the client", timeout=300)


async def test_overload_leads_to_applied_limits_and_more_goodput(kube, urls):
    frontends, legacy_pods = pod_names(kube, "chat", "frontend"), pod_names(kube, "legacy")
    async with (
        Load(urls["chat"], MODEL, overload.TRAFFIC) as heavy,
        Load(urls["legacy"], MODEL, LIGHTER, overloaded=503) as light,
    ):
        await heavy.measure(5, OBJECTIVE)  # The queue fills.
        before, client = await asyncio.gather(
            heavy.measure(10, OBJECTIVE), light.measure(45, OBJECTIVE)
        )
        await overload.wait_for_a_step(kube)
        after = await overload.measure_mended(heavy)
        legacy = await asyncio.to_thread(settled_advice_for_legacy, kube, client)
        computed = await asyncio.to_thread(
            cli,
            *("recommend", "legacy", "--itl=150ms", f"--prometheus-url={urls['prometheus']}"),
            *("--namespace", kube.namespace, "--kubeconfig", kube.kubeconfig),
        )

    assert before["goodput"] < 0.3
    assert after["goodput"] > overload.MENDED_GOODPUT
    assert after["rejected"] > 0.1
    assert json.loads(tuned(kube))["aggregated"]["requestLimit"] <= overload.MAX_REQUEST_LIMIT
    assert pod_names(kube, "chat", "frontend") == frontends

    assert legacy["evidence"]["inputTokens"] == LIGHTER.input_tokens
    assert client["rejected"] > 0.2
    assert legacy["pools"][0]["requestLimit"] > 1
    assert pod_names(kube, "legacy") == legacy_pods
    assert re.search(r"legacy: Recommended.*aggregated: \{requestLimit: \d+", computed, re.DOTALL)


def test_recommend_shows_the_operators_advice_without_prometheus(kube):
    output = cli(
        *("recommend", "--output=json", "-n", kube.namespace, "--kubeconfig", kube.kubeconfig),
        env={"PROMETHEUS_URL": ""},
    )
    chat, legacy = json.loads(output)["graphs"]
    assert (chat["name"], legacy["name"], legacy["lastStep"]) == ("chat", "legacy", None)
    assert "requestLimit" in chat["lastStep"]["tuned"]


@pytest.mark.parametrize("graph", ["chat", "legacy"])
async def test_every_query_of_the_dashboard_finds_data(kube, urls, monitoring, graph):
    reader = Prometheus(PrometheusSettings(urls["prometheus"]))
    (text,) = monitoring["ConfigMap", "dgd-admission-dashboard"]["data"].values()
    for name, value in {"namespace": kube.namespace, "dgd": graph, "__rate_interval": "9m"}.items():
        text = text.replace(f"${name}", value)
    dashboard = json.loads(text)
    for panel in (
        p
        for p in dashboard["panels"]
        if not re.search("dgd_admission_|policy_class", json.dumps(p))
    ):
        for target in panel.get("targets", ()):
            found = await reader.instant(target["expr"], time.time())
            assert [series.value > 0 for series in found] == [True], (panel["title"], target)
    for variable in dashboard["templating"]["list"][1:]:
        query, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        values = {series.labels.get(label) for series in await reader.instant(query, time.time())}
        assert values & {kube.namespace, graph}, variable


def test_with_prometheus_down_the_limits_stay_and_a_condition_says_why(kube, operator):
    kube.delete("pod", prometheus.NAME, "--now")
    graphs.wait_for_condition(kube, POLICY, "chat", "Tuning", "False")
    limits, pods, step = tuned(kube), pod_names(kube, "chat"), advice(kube, "chat")["lastStep"]

    operator.restart()
    kube.patch(POLICY, "chat", {"spec": {"tuning": {"cooldown": "2m"}}})
    stored = graphs.wait_for_condition(
        kube, POLICY, "chat", "Tuning", "False", reason="PrometheusUnavailable"
    )

    assert f"{prometheus.NAME}.{kube.namespace}" in condition(stored, "Tuning")["message"]
    assert condition(stored, "Ready")["status"] == "True"
    assert (tuned(kube), pod_names(kube, "chat")) == (limits, pods)
    assert advice(kube, "chat")["lastStep"] == step
