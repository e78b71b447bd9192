"""No claim is ever lost because of us."""

import pytest

from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD, PVC
from tests.support.fake.graphs import graph, limiting, readiness, request_limits
from tests.support.fake.store import owned_by


def claiming(name="chat", size="10Gi", create=True):
    dgd = graph(name)
    dgd["spec"]["pvcs"] = [{"name": "weights", "create": create, "size": size}]
    return dgd


def size(cluster):
    return cluster.get(PVC, "weights")["spec"]["resources"]["requests"]["storage"]


def test_a_claim_outlives_every_dgd_that_declares_it(standalone):
    standalone.apply(claiming(), claiming("second"))
    standalone.settle()
    claim = standalone.get(PVC, "weights")

    standalone.delete(DGD, "chat")
    standalone.settle()
    assert readiness(standalone, DGD, "second")[0] == "Serving"
    standalone.delete(DGD, "second")
    standalone.settle()

    assert standalone.get(PVC, "weights") == claim


@pytest.mark.parametrize("now", [claiming(), claiming(create=False), graph()])
def test_a_claim_that_a_dgd_owns_is_released_whether_or_not_it_is_still_declared(standalone, now):
    standalone.apply(claiming())
    standalone.settle()
    standalone.apply(now)
    standalone.stop_operator()
    owners = owned_by(standalone.get(DGD, "chat"))
    standalone.patch(PVC, "weights", {"metadata": {"ownerReferences": owners}})

    standalone.start_operator()
    standalone.settle()
    standalone.delete(DGD, "chat")
    standalone.settle()

    assert standalone.get(PVC, "weights")


def test_a_claim_grows_and_never_shrinks(standalone):
    for wanted in ("10Gi", "100Gi", "1Gi"):
        standalone.apply(claiming(size=wanted))
        standalone.settle()
    assert size(standalone) == "100Gi"
    (finding,) = standalone.get(DGD, "chat")["status"]["admission"]["findings"]
    assert "has 100Gi, not 1Gi" in finding


def test_a_claim_that_cannot_grow_is_named_and_blocks_no_rollout(standalone):
    standalone.apply(limiting(4), claiming())
    standalone.settle()
    standalone.fail(PVC, error=ApiError(403, "the storage class does not support resize"))

    standalone.apply(limiting(8), claiming(size="100Gi"))
    standalone.run(120)

    assert request_limits(standalone) == [8, 8]
    assert "weights cannot grow" in readiness(standalone)[1]
