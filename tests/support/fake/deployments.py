"""A model of the Deployment and ReplicaSet controllers, with a quota of GPUs."""

from dgd_admission.api.meta import condition_of, digest, key_of
from tests.support.fake.nodes import gpus_of, is_ready
from tests.support.fake.store import deleting, owned_by

ACTOR = "deployment-controller"
_DELAY = 0.05
_LONGEST_BACKOFF = 60


class Deployments:
    def __init__(self, store):
        self._store, self._clock = store, store.clock
        self.quota = None
        """The GPUs that all pods together may ask for. A terminating pod still counts."""
        self._due = set()
        self._backoffs = {}
        store.listeners.append(self._on_change)

    def pods_of(self, deployment):
        sets = self._store.dependents(deployment, "ReplicaSet")
        return [pod for each in sets for pod in self._store.dependents(each, "Pod")]

    def _on_change(self, change):
        obj = change.new or change.old
        if change.kind == "Deployment" and change.actor != ACTOR:
            self._enqueue(change.key)
        elif change.kind == "Pod" and change.actor != ACTOR:
            for owner in obj["metadata"].get("ownerReferences", ()):
                self._enqueue(change.key._replace(name=owner["name"].rpartition("-")[0]))

    def _enqueue(self, key):
        if key not in self._due:
            self._due.add(key)
            self._clock.later(_DELAY, self._sync, key)

    def _sync(self, key):
        self._due.discard(key)
        if not (deployment := self._store.get("Deployment", key)):
            self._backoffs.pop(key, None)
            return
        wanted, current = deployment["spec"].get("replicas", 1), self._replica_set(deployment)
        pods = [pod for pod in self.pods_of(deployment) if not deleting(pod)]
        new = [pod for pod in self._store.dependents(current, "Pod") if not deleting(pod)]
        old = [pod for pod in pods if pod not in new]
        # An edited template rolls with one pod of surge, and none unavailable.
        keep_old = max(wanted - sum(map(is_ready, new)), 0)
        for pod in (*_least_useful(old, keep_old), *_least_useful(new, wanted)):
            self._store.delete_gracefully(ACTOR, pod)
        missing = min(wanted, wanted + 1 - min(len(old), keep_old)) - len(new)
        refusals = [self._create_pod(current) for _ in range(missing)]
        self._report(deployment, current, next(filter(None, refusals), None))

    def _replica_set(self, deployment):
        template, metadata = deployment["spec"]["template"], deployment["metadata"]
        sets = self._store.dependents(deployment, "ReplicaSet")
        if found := next((each for each in sets if each["spec"]["template"] == template), None):
            return found
        name = f"{metadata['name']}-{digest(template, metadata['uid'])}"
        own = {"name": name, "namespace": metadata["namespace"]}
        own |= {"labels": template["metadata"]["labels"], "ownerReferences": owned_by(deployment)}
        made = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": own}
        return self._store.create(ACTOR, made | {"spec": {"template": template}})

    def _create_pod(self, replica_set):
        """Creates a pod, or returns the message with which the quota refuses the pod."""
        template, (namespace, name) = replica_set["spec"]["template"], key_of(replica_set)
        own = {"generateName": f"{name}-", "namespace": namespace}
        metadata = template["metadata"] | own | {"ownerReferences": owned_by(replica_set)}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        if self.quota is not None and (asked := gpus_of(pod)):
            used = sum(map(gpus_of, self._store.all("Pod")))
            if used + asked > self.quota:
                gpu = "requests.nvidia.com/gpu"
                return (
                    f'pods "{name}-xxxxx" is forbidden: exceeded quota: gpus, requested: '
                    f"{gpu}={asked}, used: {gpu}={used}, limited: {gpu}={self.quota}"
                )
        self._store.create(ACTOR, pod | {"status": {"phase": "Pending"}})
        return None

    def _report(self, deployment, current, refusal):
        key = key_of(deployment)
        pods = [pod for pod in self.pods_of(deployment) if not deleting(pod)]
        updated = [pod for pod in self._store.dependents(current, "Pod") if not deleting(pod)]
        status = {
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": len(pods),
            "updatedReplicas": len(updated),
            "readyReplicas": sum(map(is_ready, pods)),
        }
        backoff, timer = self._backoffs.pop(key, (0.5, None))
        if timer:
            timer.cancel()
        if refusal:
            # Nothing tells a ReplicaSet that the quota has room again, so the condition goes stale.
            backoff = min(2 * backoff, _LONGEST_BACKOFF)
            self._backoffs[key] = backoff, self._clock.later(backoff, self._enqueue, key)
            failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}
            failure |= {"message": refusal, "lastTransitionTime": self._clock.timestamp()}
            status["conditions"] = [condition_of(deployment, "ReplicaFailure") or failure]
        self._store.set_status(ACTOR, deployment, status)


def _least_useful(pods, keep):
    """Returns the pods that a ReplicaSet deletes to scale down to `keep`.

    Unscheduled pods go first, then unready pods, then by deletion cost, and then the newest.
    """

    def worth(pod):
        annotations = pod["metadata"].get("annotations") or {}
        cost = int(annotations.get("controller.kubernetes.io/pod-deletion-cost", 0))
        since = condition_of(pod, "Ready").get("lastTransitionTime", "") if is_ready(pod) else ""
        return "nodeName" not in pod["spec"], not is_ready(pod), -cost, since

    oldest_first = sorted(pods, key=lambda pod: int(pod["metadata"]["uid"].removeprefix("uid-")))
    return sorted(oldest_first, key=worth)[keep:]
