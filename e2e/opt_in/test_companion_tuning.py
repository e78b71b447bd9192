"""The tuning loop beside NVIDIA's CRDs, where a step reaches the pods through the DGD's spec."""

import asyncio
import contextlib
import json

import pytest

from dgd_admission.api.names import GRAPH_LABEL, TUNED_ANNOTATION
from e2e.harness import graphs, load, overload, prometheus
from e2e.rig.traffic import Load
from e2e.stand_in import nvidia
from e2e.stand_in.pods import controlled
from tests.support.builders import REQUEST, env_of


@pytest.fixture
def kube(cluster, prometheus_image):
    image = nvidia.engine_image(cluster)
    worker = graphs.mocker("aggregated", *overload.ENGINE, image=image)
    with nvidia.their_cluster(cluster, "v1beta1") as (kube, release):
        kube.apply(graphs.dgd("chat", nvidia.frontend(image), worker))
        with contextlib.nullcontext() if nvidia.REAL else controlled(kube, "chat"):
            prometheus.start_prometheus(kube, prometheus_image, "5s")
            release.install(prometheus={"url": prometheus.url_in(kube)})
            yield kube


async def test_a_step_is_one_write_and_raises_the_goodput(kube, cluster):
    kube.apply(overload.POLICY)
    with cluster.expose(kube.namespace, "chat-frontend") as url:
        await asyncio.to_thread(load.wait_until_serving, url)
        async with Load(url, graphs.MODEL, overload.TRAFFIC) as heavy:
            await heavy.measure(5, overload.OBJECTIVE)  # The queue fills.
            before = await heavy.measure(10, overload.OBJECTIVE)
            await overload.wait_for_a_step(kube)
            stored = kube.get(graphs.DGD, "chat")
            after = await overload.measure_mended(heavy)

    assert before["goodput"] < 0.3
    assert after["goodput"] > overload.MENDED_GOODPUT
    tuned = json.loads(stored["metadata"]["annotations"][TUNED_ANNOTATION])["aggregated"]
    assert env_of(nvidia.main(stored, "aggregated"))[REQUEST] == str(tuned["requestLimit"])
    assert stored["metadata"]["generation"] == 2
    assert not kube.list("deployments", GRAPH_LABEL)
