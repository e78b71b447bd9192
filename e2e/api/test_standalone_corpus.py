"""NVIDIA's own manifests in standalone mode, as dry runs on a real API server."""

import asyncio
import collections
import json
import re

import pytest

from dgd_admission.admission.plan import make_plan
from dgd_admission.api.crds.definitions import dgd_crd
from dgd_admission.api.names import DGD_GROUP
from dgd_admission.clients.kube.api import ApiError, connect
from dgd_admission.graph.read import read_graph
from dgd_admission.standalone.guard_image import GuardImage
from dgd_admission.standalone.rollout.desired import render_workloads
from e2e.host.cache import REPOSITORY
from tests.support import corpus

pytestmark = corpus.needs_corpus


def dry_run(plane, objects):
    """For each object, what the API server would store, or its `ApiError`."""

    async def create_all():
        async with connect(str(plane.kubeconfig)) as api:
            return {key: await create(api, obj) for key, obj in objects.items()}

    async def create(api, obj):
        for attempts_left in (2, 1, 0):
            try:
                return await api.create(obj, dry_run=True)
            except ApiError as error:
                if not error.transient:
                    return error
                if not attempts_left:  # A time-out is no verdict on the object.
                    raise
        return None

    return asyncio.run(create_all())


def holds(stored, sent):
    """Whether nothing that was sent has been pruned. Nulls go, and defaults may come."""
    if isinstance(sent, dict):
        present = {key: value for key, value in sent.items() if value is not None}
        return all(key in stored and holds(stored[key], present[key]) for key in present)
    if isinstance(sent, list):
        return all(holds(*pair) for pair in zip(stored, sent, strict=True))
    return stored == sent


def is_whole(result, dgd):
    return not isinstance(result, ApiError) and holds(result.get("spec"), dgd["spec"] or {})


@pytest.fixture(scope="module")
def graphs():
    return {
        place: dgd | {"metadata": dgd["metadata"] | {"namespace": "default"}}
        for place, dgd in corpus.graphs().items()
    }


def stored_whole(plane, crd, owner, graphs):
    """The places of the graphs that a CRD's schemas take with no field lost.

    Each version gets an API group of its own, where no webhook is called and nothing is converted.
    """
    for version in crd["spec"]["versions"]:
        group = f"{version['name']}.{owner}.test"
        spec = {"group": group, "versions": [version | {"storage": True}]}
        spec |= {"scope": "Namespaced", "names": crd["spec"]["names"]}
        metadata = {"name": f"{spec['names']['plural']}.{group}"}
        plane.kubectl.apply(crd | {"metadata": metadata, "spec": spec}, options=["--server-side"])
    plane.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=3m")
    moved = {}
    for place, dgd in graphs.items():
        version = dgd["apiVersion"].removeprefix(f"{DGD_GROUP}/")
        moved[place] = dgd | {"apiVersion": f"{version}.{owner}.test/{version}"}
    results = dry_run(plane, moved)
    return {place for place, result in results.items() if is_whole(result, graphs[place])}


@pytest.fixture(scope="module")
def valid(control_plane, graphs):
    return stored_whole(control_plane, corpus.crd("dynamographdeployments"), "nvidia", graphs)


@pytest.fixture(scope="module")
def results(control_plane, local_operator, graphs):
    return dry_run(control_plane, graphs)


def cause(refusal):
    """The first of these reasons that the webhook gave."""
    for pattern in (
        r"`(multinode|epp|planner)`",
        r"does not support `(\w+)`",
        r"supports only `(\w+)`",
        "(ETCD_ENDPOINTS)",
    ):
        if found := re.search(pattern, refusal.message):
            return found[1]
    return refusal.message


def test_our_schema_stores_whole_what_nvidias_does(control_plane, graphs, valid):
    assert len(valid) > 300
    assert valid - stored_whole(control_plane, dgd_crd(), "standalone", graphs) == set()


def test_the_workloads_of_every_accepted_graph_pass_a_dry_run(control_plane, graphs, results):
    workloads = {}
    for place, stored in results.items():
        if is_whole(stored, graphs[place]):
            dgd = graphs[place] | {"spec": stored["spec"]}
            plan = make_plan(read_graph(dgd), None)
            for obj in render_workloads(dgd, plan, "engine:1", GuardImage()):
                workloads.setdefault(json.dumps(obj), (place, obj))

    named = {
        (place, obj["kind"], obj["metadata"]["name"]): obj for place, obj in workloads.values()
    }
    outcomes = dry_run(control_plane, named)

    assert sum(kind == "Deployment" for _, kind, _ in outcomes) > 400
    assert {key: str(error) for key, error in outcomes.items() if isinstance(error, ApiError)} == {}


def test_the_manual_has_the_counts(graphs, valid, results):
    counts = collections.Counter()
    for place, result in results.items():
        if is_whole(result, graphs[place]):
            counts["accepted"] += 1
        else:
            counts[cause(result) if place in valid else "invalid"] += 1

    page = (REPOSITORY / "docs" / "measurements.md").read_text()
    rows = re.findall(r"^\| (\d+) \| `?(\w+)", page, re.MULTILINE)
    assert {word: int(count) for count, word in rows} == dict(counts), dict(counts)
