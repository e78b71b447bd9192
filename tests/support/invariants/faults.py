"""Faults of the cluster and mistakes of its users. Each step has its own random generator."""

from contextlib import suppress

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import DGD_KIND, GROUP, MANAGER, POLICY_KIND, RECORD_ANNOTATION
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.controller.runtime.lease import DURATION, RETRY
from dgd_admission.controller.runtime.queue import LAST_RETRY
from tests.support.fake.cluster import GPUS
from tests.support.fake.nodes import gpus_of, is_ready
from tests.support.fake.server import Failure
from tests.support.fake.store import labels_of
from tests.support.invariants.excuses import LOST_RECORD
from tests.support.invariants.facts import deployment_of, name_of, place_of

FOREIGN = "foreign-"
"""How the names of other people's objects begin."""
GPU_NODES = [name for name, gpus in GPUS.items() if gpus]


def wait(world, rng):
    world.cluster.run(rng.choice([5, 10, 30]))


def flap(world, rng):
    pods = list(filter(is_ready, world.cluster.all("Pod")))
    if pods:
        one, seconds = rng.choice(pods), rng.choice([1, 4, 4, 8])
        pods = rng.choice([[one], [pod for pod in pods if place_of(pod) == place_of(one)], pods])
        world.tell(f"unready for {seconds} s: {', '.join(map(name_of, pods))}")
        world.cluster.nodes.flap(pods, seconds)


def cordon(world, rng):
    node, cordoned = rng.choice(GPU_NODES), rng.random() < 0.5
    world.tell(f"{'cordon' if cordoned else 'uncordon'} {node}")
    world.cluster.nodes.change(node, cordoned=cordoned)


def evict(world, rng):
    if pods := [pod for pod in world.cluster.all("Pod") if "nodeName" in pod["spec"]]:
        pod = rng.choice(pods)
        with suppress(ApiError):
            world.cluster.evict(pod)
            world.tell(f"evict {name_of(pod)}")


def use_up_gpus(world, rng):
    """Lets other tenants take the free GPUs, or release them."""
    pods, spare = world.cluster.all("Pod"), rng.choice([0, 0, 0, 1, 8])
    world.tell(f"each node has {spare} spare GPUs")
    for node in GPU_NODES:
        used = sum(gpus_of(pod) for pod in pods if pod["spec"].get("nodeName") == node)
        world.cluster.nodes.change(node, gpus=used + spare)


def set_quota(world, rng):
    used = sum(map(gpus_of, world.cluster.all("Pod")))
    world.cluster.deployments.quota = rng.choice([None, used, used, used + 1])
    world.tell(f"the quota is {world.cluster.deployments.quota} GPUs, and {used} are used")


def damage_annotation(world, rng):
    kind = rng.choice(["Deployment", "Deployment", DGD_KIND, "Pod"])
    ours = [
        (obj, key)
        for obj in world.cluster.all(kind)
        for key in annotations_of(obj)
        if key.startswith(f"{GROUP}/") and not name_of(obj).startswith(FOREIGN)
    ]
    if ours:
        obj, key = rng.choice(ours)
        value = rng.choice([None, "", "{}", "[1]", annotations_of(obj)[key][:-9] + "?"])
        world.tell(f"set {key} on {kind} {name_of(obj)} to {value and value[:20]!r}")
        patch, world.damaged = {"metadata": {"annotations": {key: value}}}, world.now
        if key == RECORD_ANNOTATION and place_of(obj).type == "frontend":
            world.excuses.open(LOST_RECORD, place_of(obj).graph)
        if kind == DGD_KIND:
            world.write("patch", kind, name_of(obj), patch, graph=name_of(obj))
        else:
            world.cluster.patch(kind, name_of(obj), patch)


def add_lookalike(world, rng):
    """Creates a foreign object with the labels of one of the operator's, as `kubectl expose` does.

    At times the annotations are copied too.
    """
    kind = rng.choice(["Service", "Service", "Deployment", "PodDisruptionBudget", "Pod"])
    models = [each for each in world.cluster.all(kind) if not name_of(each).startswith(FOREIGN)]
    if not models:
        return
    model = rng.choice(models)
    metadata = {"name": f"{FOREIGN}{rng.randrange(3)}", "labels": labels_of(model)}
    if rng.random() < 0.5:
        metadata["annotations"] = annotations_of(model)
    spec = {
        "Deployment": model["spec"] | {"replicas": 0},
        "Pod": {"containers": [{"name": "main", "image": "example.com/shell"}]},
        "PodDisruptionBudget": {"minAvailable": 0, "selector": {"matchLabels": {"app": "other"}}},
    }.get(kind, model["spec"])
    made = {"apiVersion": model["apiVersion"], "kind": kind, "metadata": metadata, "spec": spec}
    with suppress(ApiError):
        world.cluster.create(made)
        world.tell(
            f"create {kind} {metadata['name']} like {name_of(model)} ({', '.join(metadata)})"
        )


def fail_writes(world, rng):
    kind = rng.choice([None, None, "Deployment", "Deployment", "Service", DGD_KIND, POLICY_KIND])
    status, stored = rng.choice([(500, False), (0, False), (0, True), (409, False), (403, False)])
    skip, times, until = (
        rng.randrange(4),
        rng.choice([1, 1, 3, 1000]),
        world.now + rng.choice([5, 30]),
    )
    world.tell(
        f"until {until:.0f}, after {skip} writes of {kind or 'anything'}, "
        f"{times} get {status or 'no answer'}{' and are stored' * stored}"
    )

    def matches(request):
        nonlocal skip
        concerned = request.kind == kind if kind else request.kind != "Lease"
        if not (concerned and request.actor == MANAGER and request.body and world.now < until):
            return False
        skip -= 1
        if skip < 0:
            world.slow_down(LAST_RETRY)
            if request.subresource == "status":
                world.excuse(LAST_RETRY)
        return skip < 0

    failure = Failure(matches, ApiError(status, "a failure on demand"), times, stored)
    world.cluster.server.failures.append(failure)
    world.clock.later(until - world.now, failure.end)


def skew_clock(world, rng):
    node, skew = rng.choice([*GPUS, None]), rng.choice([-7200, -30, 0, 30, 7200])
    world.tell(f"the clock of {node or 'the operator'} is {skew} s ahead")
    if node:
        world.cluster.nodes.change(node, skew=skew)
    else:
        world.cluster.replicas[-1].skew = skew


def slow_watches(world, rng):
    lag = rng.choice([0.001, 0.05, 0.3])
    world.tell(f"the operator's watches are {lag} s behind")
    world.cluster.replicas[-1].session.watch_lag = lag
    world.longest_lag = max(world.longest_lag, lag)


def restart_operator(world, rng):
    world.tell("restart the operator")
    world.excuse(DURATION + RETRY)
    world.cluster.restart_operator()


def crash_operator(world, rng):
    """Kills the operator after one of its next writes, and starts another replica."""
    replica, writes = world.cluster.replicas[-1], rng.randint(1, 8)

    def after_write(request):
        nonlocal writes
        writes -= request.kind != "Lease"
        if writes == 0 and replica.alive:
            world.tell(f"the operator crashes after: {request}")
            replica.kill()
            world.excuse(DURATION + 2 * RETRY)
            world.cluster.add_replica()

    replica.session.after_write = after_write


def end_faults(world):
    cluster = world.cluster
    world.tell("the faults end")
    cluster.server.failures.clear()
    cluster.deployments.quota = None
    for node, gpus in GPUS.items():
        cluster.nodes.change(node, gpus=100 * gpus, cordoned=False, skew=0)
    for replica in cluster.replicas:
        replica.session.after_write = lambda request: None


def is_foreign(obj):
    return name_of(obj).startswith(FOREIGN) or (obj["kind"] == "Pod" and not deployment_of(obj))


WEIGHTS = {
    wait: 6,
    flap: 6,
    cordon: 2,
    evict: 3,
    use_up_gpus: 3,
    set_quota: 2,
    damage_annotation: 3,
    add_lookalike: 3,
    fail_writes: 4,
    skew_clock: 2,
    slow_watches: 1,
    restart_operator: 1,
    crash_operator: 2,
}
