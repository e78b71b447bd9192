"""Exported demand, through Prometheus, KEDA and the scaling adapter, to a pool's pods.

It needs a cluster on which you have installed KEDA: see CONTRIBUTING.md.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby

import pytest
import yaml

from dgd_admission.clients.prometheus import Prometheus
from dgd_admission.clients.prometheus_settings import PrometheusSettings
from e2e.demo import live
from e2e.harness import prometheus
from e2e.harness.release import NAME as OPERATOR
from e2e.host.cache import REPOSITORY
from e2e.host.commands import HostLimitError
from e2e.rig.traffic import Traffic
from e2e.rig.workloads import AGGREGATED_DAY, Phase
from hack import dashboard

CALM, STORM = Traffic(1, 256, 48, 0.5), Traffic(9, 256, 48, 0.5)
PHASES = (
    Phase("calm", 40, CALM),
    Phase("overload", 30, STORM),
    Phase("scaling up", 120, STORM),
    Phase("scaled up", 90, STORM),
    Phase("calm again", 180, CALM),
)


@pytest.fixture
def metrics(cluster, operator, kube, prometheus_image):
    if not kube.exists("crd", "scaledobjects.keda.sh"):
        raise HostLimitError("KEDA is not installed in this cluster")
    targets = [f"{pod['status']['podIP']}:8080" for pod in operator.pods()]
    job = {"job_name": OPERATOR, "honor_labels": True, "static_configs": [{"targets": targets}]}
    prometheus.start_prometheus(kube, prometheus_image, "10s", [job])
    return prometheus.url_in(kube)


def scaled_object(kube, metrics):
    """The example, which here waits 30 s before it scales down and not Kubernetes' five minutes."""
    text = (REPOSITORY / "manifests/autoscale/keda.yaml").read_text()
    text = text.replace("http://prometheus.monitoring:9090", metrics)
    obj = yaml.safe_load(text.replace('"default"', f'"{kube.namespace}"'))
    behavior = {"scaleDown": {"stabilizationWindowSeconds": 30}}
    obj["spec"]["advanced"] = {"horizontalPodAutoscalerConfig": {"behavior": behavior}}
    return obj


def test_a_pool_grows_until_shedding_ends_and_shrinks_afterwards(cluster, kube, metrics):
    dgd, policy = (yaml.safe_load(path.read_text()) for path in (live.DGD, live.POLICY))
    dgd["spec"]["components"][1]["scalingAdapter"] = {}
    kube.apply(policy, dgd)
    sizes = []
    with cluster.expose(kube.namespace, "chat-frontend") as url, ThreadPoolExecutor(1) as thread:
        live.wait_until_live(kube, url)
        kube.apply(scaled_object(kube, metrics))
        day, started = replace(AGGREGATED_DAY, phases=PHASES), time.monotonic()
        sending = thread.submit(asyncio.run, live.send(day, url))
        while not sending.done():
            adapter = kube.get("dgdsa", "chat-worker")
            sizes.append((round(time.monotonic() - started), adapter["spec"]["replicas"]))
            time.sleep(3)
    result = sending.result()
    steps = [next(group) for _, group in groupby(sizes, lambda each: each[1])]
    print("seconds and replicas:", steps, *result["phases"], sep="\n")

    _, overload, _, scaled_up, _ = result["phases"]
    assert overload["refused"] > 0.2 * overload["met"]
    assert scaled_up["refused"] <= 0.02 * scaled_up["met"]
    assert result["failed"] == 0
    counts = [replicas for _, replicas in steps]
    peak = counts.index(max(counts))
    assert counts == sorted(counts[:peak]) + sorted(counts[peak:], reverse=True)
    assert (counts[0], counts[-1]) == (1, 1)

    with cluster.expose(kube.namespace, prometheus.NAME, prometheus.PORT) as address:
        reader = Prometheus(PrometheusSettings(address))
        for query in (each for panel in dashboard.FLEET_PANELS for each in panel.queries.values()):
            assert asyncio.run(reader.instant(query, time.time())), query
