"""NVIDIA's own manifests through the webhooks. `pytest -rP` shows the counts.

It leaves hundreds of DGDs behind, so its name makes it the last module on each API server.
"""

import contextlib
import json
from collections import Counter

from dgd_admission.admission.dialects import Dialect
from dgd_admission.admission.plan import make_plan
from dgd_admission.api.limits import Limit
from dgd_admission.api.names import INJECTED_ANNOTATION
from dgd_admission.graph.read import read_graph
from e2e.harness.graphs import DGD, policy
from e2e.harness.local_operator import LocalOperator
from e2e.host.commands import CommandError
from tests.support import corpus

LIMITS = {Limit.REQUEST_LIMIT: 16, Limit.MAX_NUM_SEQS: 64}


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


@corpus.needs_corpus
def test_the_corpus_is_stored_unchanged_or_with_its_limits(plane, version):
    every = manifests(version)
    before, plain, limited = (namespace(plane, name) for name in ("before", "plain", "limited"))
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

    assert stored(limited) == first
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
