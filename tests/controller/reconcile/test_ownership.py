"""Which pods count as a graph's own."""

from dgd_admission.api.meta import Key, annotations_of
from dgd_admission.api.names import REPORT_ANNOTATION
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.reconcile.ownership import pods_of
from tests.support.fake.cluster import NAMESPACE
from tests.support.fake.graphs import serving

KEY = Key(NAMESPACE, "chat")


def names(pods):
    return sorted(pod["metadata"]["name"] for pod in pods)


def test_every_pod_of_a_serving_graph_is_found(either):
    ctx = serving(either).replicas[-1].operator.ctx
    assert len(pods_of(ctx, KEY)) == 3
    assert names(pods_of(ctx, KEY)) == names(either.pods("chat"))


def test_the_pods_of_a_copied_deployment_are_neither_found_nor_annotated(standalone):
    own = names(serving(standalone).pods("chat"))
    (workers,) = (d for d in standalone.all("Deployment") if d["spec"]["replicas"] == 2)
    metadata = {"name": "copy"} | {k: workers["metadata"][k] for k in ("labels", "annotations")}
    standalone.create(workers | {"metadata": metadata})
    standalone.settle()

    copies = [pod for pod in standalone.pods("chat") if pod["metadata"]["name"] not in own]
    assert [REPORT_ANNOTATION in annotations_of(pod) for pod in copies] == [False, False]
    assert names(pods_of(standalone.replicas[-1].operator.ctx, KEY)) == own


def test_the_pods_of_an_orphaned_revision_are_found_before_it_is_adopted(standalone):
    ctx = serving(standalone).replicas[-1].operator.ctx
    own, dgd = names(pods_of(ctx, KEY)), ctx.cache.get(DGD, KEY)
    standalone.delete(DGD, "chat", orphan=True)
    standalone.run(5)
    assert pods_of(ctx, KEY) == []

    ctx.cache.put(
        DGD, dgd | {"metadata": dgd["metadata"] | {"uid": "new", "resourceVersion": "99999"}}
    )
    assert names(pods_of(ctx, KEY)) == own
