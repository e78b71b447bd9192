"""One answer in CI and in the cluster, over NVIDIA's own manifests and their ConfigMaps."""

import asyncio
import json

from dgd_admission.api.limits import Limit
from dgd_admission.api.meta import Key
from dgd_admission.api.names import DGD_KIND
from dgd_admission.clients.kube.api import ApiError, connect
from dgd_admission.graph.config_maps import config_map_names
from e2e.bench.write_latency import in_parallel
from e2e.cluster.control_plane import control_plane
from e2e.demo.story import cli
from e2e.harness.graphs import POLICY, policy
from e2e.harness.local_operator import LocalOperator
from e2e.host.wait import wait_until
from e2e.stand_in import nvidia
from tests.support import corpus

pytestmark = corpus.needs_corpus

DERIVED = {"requestLimit": "auto", "queueLimit": 4}


def namespaces(version):
    """Each DGD in one of its own, after the ConfigMaps that it refers to and a policy."""
    for index, (place, dgd) in enumerate(corpus.graphs().items()):
        if dgd["apiVersion"].endswith(version):
            beside = corpus.config_maps_beside(place)
            objects = [beside[name] for name in config_map_names(dgd) if name in beside]
            objects += [policy("graph", defaults=DERIVED), dgd | {"metadata": {"name": "graph"}}]
            keys = [Key(f"n{index}", each["metadata"]["name"]) for each in objects]
            yield (
                f"n{index}",
                [o | {"metadata": k._asdict()} for o, k in zip(objects, keys, strict=True)],
            )


async def create_all(plane, wanted):
    """Returns the namespaces whose DGD fits NVIDIA's schema."""
    stored = set()

    async def create(name):
        for obj in wanted[name]:
            try:
                await api.create(obj)
            except ApiError as error:
                if obj["kind"] != DGD_KIND or error.status not in (400, 422):
                    raise
                return
        stored.add(name)

    async with connect(str(plane.kubeconfig)) as api:
        await in_parallel(2, create, wanted)
    return stored


def in_the_cluster(kube, names):
    found = json.loads(kube("get", POLICY, "--all-namespaces", "--output=json"))["items"]
    graphs = {each["metadata"]["namespace"]: each["status"].get("graphs") for each in found}
    return {
        (name, pool["component"]): {k: v.get("value") for k, v in pool["limits"].items()}
        for name in names
        for pool in graphs[name][0]["pools"]
    }


def explained(objects, file):
    file.write_text("\n---\n".join(map(json.dumps, objects)))
    return {
        (graph["namespace"], pool["component"]): {limit: pool[limit]["value"] for limit in Limit}
        for graph in json.loads(cli("explain", "--output=json", file))["graphs"]
        for pool in graph["workers"]
    }


def test_explain_and_the_operator_give_every_pool_the_same_limits(version, tmp_path):
    wanted = dict(namespaces(version))
    with control_plane() as plane:
        published = map(corpus.crd, ("dynamographdeployments", "dynamoworkermetadatas"))
        nvidia.install_crds(plane.kubectl, version, list(published))
        new = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in wanted]
        plane.kubectl("create", "--filename=-", stdin="\n".join(map(json.dumps, new)))
        with LocalOperator(plane):
            stored = asyncio.run(create_all(plane, wanted))
            running = wait_until(lambda: in_the_cluster(plane.kubectl, stored), "every status")

    objects = [obj for name in stored for obj in wanted[name]]
    offline = explained(objects, tmp_path / "all.yaml")
    bare = explained([obj for obj in objects if obj["kind"] != "ConfigMap"], tmp_path / "bare.yaml")
    by_config_map = sum(offline[pool] != bare.get(pool) for pool in offline)
    print(f"{version}: {len(offline)} pools, of which {by_config_map} depend on a ConfigMap")
    assert running == offline
    assert len(stored) > 0.9 * len(wanted)
    assert by_config_map > 0
