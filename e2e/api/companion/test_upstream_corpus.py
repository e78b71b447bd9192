"""NVIDIA's own manifests and CRDs with our webhooks. `pytest -rP` shows the counts."""

import contextlib
import json
from collections import Counter

import pytest

from dgd_admission.admission.dialects import Dialect
from dgd_admission.admission.plan import make_plan
from dgd_admission.api.limits import Limit
from dgd_admission.api.names import INJECTED_ANNOTATION
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.record import read_record
from e2e.cluster.control_plane import control_plane
from e2e.harness.graphs import DGD, policy
from e2e.harness.local_operator import LocalOperator
from e2e.host.commands import CommandError
from e2e.stand_in import nvidia
from tests.support import corpus

pytestmark = corpus.needs_corpus

LIMITS = {Limit.REQUEST_LIMIT: 16, Limit.MAX_NUM_SEQS: 64}


@pytest.fixture
def plane(version):
    with control_plane() as plane:
        published = map(corpus.crd, ("dynamographdeployments", "dynamoworkermetadatas"))
        nvidia.install_crds(plane.kubectl, version, list(published))
        yield plane


def manifests(version):
    """Under names of our own, because many share one or have a placeholder for it."""
    return {
        f"g{index}": dgd | {"metadata": {"name": f"g{index}"}}
        for index, dgd in enumerate(corpus.graphs().values())
        if dgd["apiVersion"].endswith(version)
    }


def namespace(plane, name):
    plane.kubectl("create", "namespace", name)
    return plane.kubectl.within(name)


def create(kube, dgds):
    kube("create", "--filename=-", stdin="\n".join(map(json.dumps, dgds)))


def stored(kube):
    return {dgd["metadata"]["name"]: dgd for dgd in kube.list(DGD)}


def content(dgds):
    """All but the operator's note on a DGD that refers to ConfigMaps, which comes in its time."""
    return {
        name: (dgd["metadata"]["generation"], dgd.get("spec"), read_record(dgd))
        for name, dgd in dgds.items()
    }


def tally(dgd, counts):
    """Reads the stored DGD as its pods would get it: with no policy, and no record."""
    for pool in make_plan(read_graph(dgd), None).pools:
        if not pool.component.worker.serves_model or pool.role == "encode":
            counts["pools that `defaults` does not reach"] += 1
        elif pool.dialect == Dialect.NONE:
            counts["pools whose runtime has no gate"] += 1
        elif pool.dialect == Dialect.LEGACY and pool.ranks is None:
            counts["pools that count per process, with unknown ranks"] += 1
        else:
            assert pool.limits[Limit.REQUEST_LIMIT].value == 16, dgd["metadata"]["name"]
            counts["pools with the request limit"] += 1


def fields(schema, path=""):
    """What decides how each field of a schema is stored and merged, by its path."""
    merging = schema.get("x-kubernetes-list-type", "atomic")
    keys = schema.get("x-kubernetes-list-map-keys")
    found = {path: (schema.get("type"), merging, keys, schema.get("default") or None)}
    inner = {key: schema[key] for key in ("items", "additionalProperties") if key in schema}
    for name, child in (schema.get("properties", {}) | inner).items():
        found |= fields(child, f"{path}.{name}")
    return found


def test_the_stand_in_stores_and_merges_each_of_its_fields_as_nvidias_crd_does(version):
    def of(crd):
        [found] = (each for each in crd["spec"]["versions"] if each["name"] == version)
        return fields(found["schema"]["openAPIV3Schema"])

    ours, theirs = of(nvidia.stand_in_crds()[0]), of(corpus.crd("dynamographdeployments"))

    assert len(ours) > 30
    assert ours == {path: theirs.get(path) for path in ours}


def test_the_corpus_is_stored_unchanged_or_with_its_limits(plane, version):
    every = manifests(version)
    names = ("before", "plain", "limited", "drained")
    before, plain, limited, drained = (namespace(plane, name) for name in names)
    with contextlib.suppress(CommandError):  # Some do not fit NVIDIA's schema.
        create(before, every.values())
    without_us = stored(before)
    accepted = [every[name] for name in without_us]
    assert len(accepted) > 0.8 * len(every)

    with LocalOperator(plane):
        create(plain, accepted)
        limited.apply(policy("all", defaults=LIMITS, target={"selector": {}}))
        limited.apply(*accepted)
        first = stored(limited)
        limited.apply(*accepted)
        # The stand-in lets any hook through, so only this schema can show that it keeps ours.
        drained.apply(policy("chat", **nvidia.LIMITS, rollout={"drain": True}))
        drained.apply(nvidia.graph(version))

    assert nvidia.main(drained.get(DGD, "chat"), "decode")["lifecycle"]["preStop"]
    assert content(stored(limited)) == content(first)
    assert stored(before) == without_us
    for name, dgd in stored(plain).items():
        assert dgd.get("spec") == without_us[name].get("spec")
        assert "annotations" not in dgd["metadata"]
    counts = Counter(graphs=len(every), accepted=len(first))
    for dgd in first.values():
        counts["with limits"] += INJECTED_ANNOTATION in dgd["metadata"]["annotations"]
        tally(dgd, counts)
    print(version, json.dumps(counts))
    assert first.keys() == without_us.keys()
