"""A whole cluster in this process, on a fake clock, with the real operator in it.

    def test_a_graph_comes_to_serve(standalone):  # Or `companion`, or `either` for both.
        standalone.apply(policy("chat", ...), dgd("chat", ...))
        standalone.settle()
        assert standalone.condition(POLICY, "chat")["reason"] == "Serving"

Time passes only in `run`, `until` and `settle`, and for a moment in each write.
"""

import logging
import math
from contextlib import suppress

import orjson
import pytest

from dgd_admission.api.crds.conform import structural_problems
from dgd_admission.api.crds.definitions import standalone_crds
from dgd_admission.api.meta import Key, annotations_of, condition_of, format_path, key_of
from dgd_admission.api.names import (
    DGD_KIND,
    DGD_VERSIONS,
    DYNAMO_COMPONENT_LABEL,
    DYNAMO_GRAPH_LABEL,
    GROUP,
    LAST_APPLIED_ANNOTATION,
    MANAGER,
    TUNED_ANNOTATION,
)
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.controller.runtime.settings import Settings
from tests.support.fake import patches, replica, validation
from tests.support.fake.clock import Clock
from tests.support.fake.deployments import Deployments
from tests.support.fake.endpoints import Endpoints
from tests.support.fake.frontends import Mocks
from tests.support.fake.nodes import Nodes, is_ready
from tests.support.fake.nvidia import Nvidia
from tests.support.fake.server import WRITES, Failure, Request, Server, request_for
from tests.support.fake.store import Store, labels_of

NAMESPACE = "serving"
ADMIN = "admin"
GPUS = {"cpu": 0, "gpu-a": 8, "gpu-b": 8}
_ESTABLISHED = {"conditions": [{"type": "Established", "status": "True"}]}


class Cluster:
    """A `kind` argument is a `Kind` or its name. Do not change the objects that are returned."""

    def __init__(self, mode, gpus=GPUS, look=None, **settings):
        self.standalone = mode == "standalone"
        self.clock = Clock()
        self.store = Store(self.clock)
        self.server = Server(self.store)
        self.nodes = Nodes(self.store, gpus)
        self.deployments = Deployments(self.store)
        self.endpoints = Endpoints(self.store)
        self.frontends = Mocks(self.store)
        self.settings = Settings(**settings)
        self.replicas = []
        self.crashes = []
        """The operator's log records of level error, and the exceptions that nobody caught."""
        self._patch, self._handler = pytest.MonkeyPatch(), logging.Handler(logging.ERROR)
        self._handler.emit = self.crashes.append
        logging.getLogger("dgd_admission").addHandler(self._handler)
        self.clock.loop.set_exception_handler(lambda _, context: self.crashes.append(context))
        replica.isolate(self._patch, self.clock, self.frontends, look)
        self._install()
        self.start_operator()
        self.run(1)

    def close(self):
        self.clock.close()
        self._patch.undo()
        logging.getLogger("dgd_admission").removeHandler(self._handler)

    def run(self, seconds):
        self.clock.advance(seconds)
        for ended in [each for each in self.replicas if each.task.done()]:
            self.replicas.remove(ended)
            if not ended.task.cancelled():
                ended.task.result()

    def until(self, condition, timeout=600):
        deadline = self.clock.seconds + timeout
        while not (result := condition()):
            assert self.clock.seconds < deadline, f"not within {timeout} s"
            self.run(0.5)
        return result

    def settle(self, quiet=35, timeout=1800):
        """Runs until nothing but the Lease has changed for `quiet` seconds."""
        start = self.clock.seconds
        while True:
            last = next(c for c in reversed(self.store.changes) if c.kind != "Lease")
            if (wait := max(last.time, start) + quiet - self.clock.seconds) <= 0:
                return
            assert last.time < start + timeout, f"{last.actor} still writes {last.kind} {last.key}"
            self.run(wait)

    # What kubectl does. A write returns the webhooks' warnings, or raises an `ApiError`.

    def get(self, kind, name):
        return self.store.get(_name(kind), _key(kind, name))

    def all(self, kind):
        return self.store.all(_name(kind))

    def condition(self, kind, name, type_="Ready"):
        return condition_of(self.get(kind, name), type_)

    def pods(self, graph, component=None, ready=False):
        wanted = {
            DYNAMO_GRAPH_LABEL: graph,
            **({DYNAMO_COMPONENT_LABEL: component} if component else {}),
        }
        pods = [pod for pod in self.all("Pod") if wanted.items() <= labels_of(pod).items()]
        return list(filter(is_ready, pods)) if ready else pods

    def apply(self, *manifests):
        """Does a client-side apply, as kubectl does by default, and returns the warnings."""
        return [warning for each in manifests for warning in self._apply(_placed(each))]

    def create(self, manifest, actor=ADMIN):
        return self.send(request_for(actor, "create", _placed(manifest)))

    def dry_run(self, manifest):
        return self.send(request_for(ADMIN, "create", _placed(manifest), dry_run=True))

    def replace(self, manifest, actor=ADMIN):
        return self.send(request_for(actor, "replace", _placed(manifest)))

    def patch(self, kind, name, patch, actor=ADMIN):
        """Sends a dict as a merge patch, and a list as a JSON patch."""
        return self.send(Request(actor, "patch", _name(kind), _key(kind, name), patch))

    def delete(self, kind, name, orphan=False):
        options = {"propagationPolicy": "Orphan" if orphan else "Background"}
        return self.send(Request(ADMIN, "delete", _name(kind), _key(kind, name), options))

    def evict(self, pod):
        """Evicts a pod as if the API server could not reach the webhook."""
        self.nodes.evict(ADMIN, pod)

    def request_eviction(self, pod, dry_run=False):
        request = Request(ADMIN, "create", "Eviction", key_of(pod), dry_run=dry_run)
        with suppress(ApiError):
            self.clock.run(self._review("/hold", request, None, {"kind": "Eviction"}))
        if not dry_run:
            self.nodes.evict(ADMIN, pod)

    def send(self, request):
        self.clock.run(self.server.write(request))
        return request.warnings

    # The operator.

    def writes(self):
        """Returns the operator's write requests since the last call, except for the Lease."""
        made, self.server.writes = self.server.writes, []
        return [each for each in made if each.actor == MANAGER and each.kind != "Lease"]

    def fail(self, kind=None, verbs=WRITES, error=None, times=math.inf, stored=False):
        """Fails the operator's requests until `end()` is called on the result.

        Without a `kind`, the requests for every kind except the Lease fail.
        """

        def matches(request):
            concerned = request.kind == _name(kind) if kind else request.kind != "Lease"
            return request.actor == MANAGER and request.verb in verbs and concerned

        failure = Failure(matches, error or ApiError(500, "etcd is away"), times, stored)
        self.server.failures.append(failure)
        return failure

    def start_operator(self):
        """Starts another replica of the operator. The newest replica answers the webhooks."""

        async def start():
            self.add_replica()

        self.clock.run(start())
        return self.replicas[-1]

    def add_replica(self):
        """Does what `start_operator` does, from inside a callback on the clock."""
        self.replicas.append(replica.Replica(self.server, self.settings))

    def stop_operator(self, kill=False):
        """After a kill, the next replica waits until the Lease has run out."""
        for each in self.replicas:
            each.kill() if kill else each.terminate()
        self.run(0.1)

    def restart_operator(self, kill=False):
        self.stop_operator(kill)
        self.start_operator()

    def _apply(self, manifest):
        live = self.store.get(manifest["kind"], key_of(manifest))
        note = {LAST_APPLIED_ANNOTATION: orjson.dumps(manifest).decode()}
        noted = patches.merge_patch(manifest, {"metadata": {"annotations": note}})
        if not live:
            return self.create(noted)
        last = orjson.loads(annotations_of(live).get(LAST_APPLIED_ANNOTATION, "{}"))
        merged = patches.applied(live, last, noted, keys={})
        if merged == live:
            return []
        metadata = {k: v for k, v in merged["metadata"].items() if k != "resourceVersion"}
        return self.replace(merged | {"metadata": metadata})

    def _install(self):
        """Installs the CRDs, and the webhooks as the chart configures them."""
        theirs = {"versions": [{"name": DGD_VERSIONS[0], "served": True}]}
        for crd in _CRDS:
            spec = crd["spec"] if self.standalone else theirs
            self.store.create(ADMIN, crd | {"spec": spec, "status": _ESTABLISHED})
        for name in (NAMESPACE, self.settings.namespace):
            metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
            self.store.create(
                ADMIN, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
            )
        if not self.standalone:
            Nvidia(self.store)
        self.server.mutators.append(self._mutate)
        self.server.validators.append(self._validate)

    async def _mutate(self, request, old, new):
        if not _ours(new):
            return new
        new = {key: value for key, value in new.items() if key != "status"}
        if old and "status" in old:
            new["status"] = old["status"]
        if request.kind != DGD_KIND:
            return new
        if old and TUNED_ANNOTATION in annotations_of(old).keys() - annotations_of(new).keys():
            new = await self._review("/keep", request, old, new)
        if not self.standalone:
            return await self._review("/mutate", request, old, new)
        for problem in structural_problems(new):
            raise validation.invalid(new, format_path(problem.path), problem.message)
        return {"status": {"managedBy": MANAGER}} | new

    async def _validate(self, request, old, new):
        if new:  # The API server stamps a new object before it asks the validating webhooks.
            created = old["metadata"]["creationTimestamp"] if old else self.clock.timestamp()
            new = new | {"metadata": new["metadata"] | {"creationTimestamp": created}}
        is_update = request.kind == "Namespace" and old and new
        relabelled = is_update and labels_of(old) != labels_of(new)
        if new and _ours(new):
            await self._review("/validate", request, old, new)
        elif request.kind == "Pod" and not new:
            with suppress(ApiError):
                await self._review("/hold", request, old, new)
        elif relabelled or (not new and _ours(old) and request.kind != DGD_KIND):
            with suppress(ApiError):
                await self._review("/validate", request, old, new)

    async def _review(self, path, request, old, new):
        for each in reversed(self.replicas):
            if each.alive:
                return await each.review(path, request, old, new)
        raise replica.webhook_down("no endpoints available")


_CRDS = standalone_crds()


def _ours(obj):
    return obj["kind"] == DGD_KIND or obj["apiVersion"].startswith(f"{GROUP}/")


def _name(kind):
    return getattr(kind, "kind", kind)


def _key(kind, name):
    return Key("" if _is_cluster_scoped(_name(kind)) else NAMESPACE, name)


def _is_cluster_scoped(kind):
    return kind == "Namespace" or kind.startswith("Cluster")


def _placed(manifest):
    manifest = patches.copy(manifest)
    if not _is_cluster_scoped(manifest["kind"]):
        manifest["metadata"].setdefault("namespace", NAMESPACE)
    return manifest
