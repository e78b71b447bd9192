"""A small graph for the fake cluster, and questions about its pods."""

from dgd_admission.api.meta import key_of
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL
from tests.support import dgds
from tests.support.builders import REQUEST
from tests.support.fake.dynamo import gate_limits
from tests.support.fake.nodes import is_ready

IMAGE = "example.com/dynamo:1.7.0"


def graph(name="chat", *flags, replicas=2, image=IMAGE):
    """Returns a DGD with a frontend and the pool `aggregated`, whose pods have a GPU each."""
    pool = dgds.mocker("aggregated", *flags, replicas=replicas, image=image)
    return dgds.dgd(name, dgds.frontend(image=IMAGE), pool)


def limiting(request_limit, name="chat", **spec):
    return dgds.policy(name, defaults={"requestLimit": request_limit}, **spec)


def serving(cluster, request_limit=4, **options):
    """Brings up `graph()` under a policy, and forgets the writes that it took."""
    cluster.apply(limiting(request_limit), graph(**options))
    cluster.settle()
    cluster.writes()
    return cluster


def request_limits(cluster, name="chat", component="aggregated"):
    """Returns the request limit of each ready pod, with None for a pod that has no limit."""
    pods = cluster.pods(name, component, ready=True)
    return [gate_limits(pod["spec"]["containers"][0]).get(REQUEST) for pod in pods]


def pod_names(cluster, name="chat", component=None):
    return {key_of(pod).name for pod in cluster.pods(name, component)}


def ready_counts(cluster, name="chat", component="aggregated"):
    """Returns a list that gains the number of ready pods after each change in the cluster."""
    counts = []
    cluster.store.listeners.append(
        lambda _: counts.append(sum(map(is_ready, cluster.pods(name, component))))
    )
    return counts


def pod_spec(dgd, component="aggregated"):
    """Returns a component's pod spec, which the caller may edit in place."""
    (found,) = (each for each in dgd["spec"]["components"] if each["name"] == component)
    return found["podTemplate"]["spec"]


def selecting(request_limit, name="all", labels=None, **spec):
    target = {"selector": {"matchLabels": labels or {}}}
    return limiting(request_limit, name, target=target, **spec)


def started(cluster):
    """Returns a list that gains the component of each pod that is created from now on."""
    components = []

    def note(change):
        if change.kind == "Pod" and not change.old:
            components.append(change.new["metadata"]["labels"][DYNAMO_COMPONENT_LABEL])

    cluster.store.listeners.append(note)
    return components


def readiness(cluster, kind="DynamoAdmissionPolicy", name="chat"):
    condition = cluster.condition(kind, name)
    return condition["reason"], condition["message"]


def deployments(cluster, component="aggregated"):
    found = cluster.all("Deployment")
    return [d for d in found if d["metadata"]["labels"].get(DYNAMO_COMPONENT_LABEL) == component]
