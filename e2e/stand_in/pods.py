"""Stands in for NVIDIA's controller: real Dynamo pods with its labels, made from a stored DGD."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from dgd_admission.api.meta import digest
from e2e.harness.graphs import DGD, selector
from e2e.host.wait import wait_until
from e2e.stand_in.nvidia import components, main, report

DISCOVERY = {
    "nvidia.com/dynamo-discovery-backend": "kubernetes",
    "nvidia.com/dynamo-discovery-enabled": "true",
}
HASH_LABEL = "nvidia.com/dynamo-worker-hash"
ACCOUNT = "discovery"
FRONTEND = {"command": ["python3"], "args": ["-m", "dynamo.frontend"]}


def start_pods(kube, dgd):
    """One pod and one Service for each component."""
    kube("create", "serviceaccount", ACCOUNT)
    resources = "--resource=endpointslices,dynamoworkermetadatas"
    kube("create", "role", ACCOUNT, "--verb=list,watch,create,patch", resources)
    subject = f"--serviceaccount={kube.namespace}:{ACCOUNT}"
    kube("create", "rolebinding", ACCOUNT, f"--role={ACCOUNT}", subject)
    for name in components(dgd):
        kube.apply(*_objects(dgd, name))


@contextlib.contextmanager
def controlled(kube, graph):
    """Starts the graph's pods, and replaces all of its workers whenever its spec changes."""
    done = threading.Event()

    def follow(generation):
        while not done.wait(1):
            dgd = kube.get(DGD, graph)
            if dgd["metadata"]["generation"] != generation:
                generation = _roll(kube, dgd)

    first = kube.get(DGD, graph)
    start_pods(kube, first)
    generation = _roll(kube, first)
    with ThreadPoolExecutor(1) as thread:
        following = thread.submit(follow, generation)
        try:
            yield
        finally:
            done.set()
            following.result()


def _roll(kube, dgd):
    """The old workers go once the new ones are Ready. Returns the generation that now runs."""
    graph, generation = dgd["metadata"]["name"], dgd["metadata"]["generation"]
    workers = components(dgd).keys() - {"frontend"}
    report(kube, "InProgress", graph, generation=generation)
    kube.apply(*(obj for name in workers for obj in _objects(dgd, name)))
    new = f"{selector(graph)},{HASH_LABEL}={_worker_hash(dgd)}"
    wait_until(lambda: len(kube.ready_pods(new)) == len(workers), "the new workers", timeout=300)
    old = f"{selector(graph)},{HASH_LABEL},{HASH_LABEL}!={_worker_hash(dgd)}"
    kube("delete", "pods", f"--selector={old}", "--grace-period=5")
    report(kube, "Completed", graph, generation=generation)
    return generation


def _worker_hash(dgd):
    return digest({name: each for name, each in components(dgd).items() if name != "frontend"})


def _objects(dgd, name):
    graph = dgd["metadata"]["name"]
    scope = f"{dgd['metadata']['namespace']}-{graph}"
    found = components(dgd)[name]
    selecting = {
        "nvidia.com/dynamo-component": name,
        "nvidia.com/dynamo-component-type": found.get("type") or found["componentType"],
        "nvidia.com/dynamo-namespace": scope,
    }
    labels = selecting | DISCOVERY | {"nvidia.com/dynamo-graph-deployment-name": graph}
    env = {"DYN_NAMESPACE": scope, "DYN_DISCOVERY_BACKEND": "kubernetes"}
    if name == "frontend":
        port_name, port = "http", 8000
        env["DYN_NAMESPACE_PREFIX"] = scope
    else:
        port_name, port = "system", 9090
        labels[HASH_LABEL] = env["DYN_NAMESPACE_WORKER_SUFFIX"] = _worker_hash(dgd)
        env["DYN_SYSTEM_PORT"] = str(port)
        env["DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS"] = '["generate"]'
    entries = [{"name": key, "value": value} for key, value in env.items()]
    entries += [
        {
            "name": f"POD_{field.upper()}",
            "valueFrom": {"fieldRef": {"fieldPath": f"metadata.{field}"}},
        }
        for field in ("name", "namespace", "uid")
    ]
    written = (FRONTEND if name == "frontend" else {}) | main(dgd, name)
    probe = {"httpGet": {"path": "/health", "port": port}, "periodSeconds": 2, "timeoutSeconds": 5}
    container = written | {
        "name": "main",
        "env": entries + written.get("env", []),
        "ports": [{"name": port_name, "containerPort": port}],
        # About one mocker in several hundred hangs while it starts.
        "startupProbe": probe | {"failureThreshold": 60},
        "readinessProbe": probe | {"failureThreshold": 15},
    }
    metadata = {"name": f"{graph}-{name}", "labels": labels}
    pod = {"serviceAccountName": ACCOUNT, "containers": [container]}
    service = {"selector": selecting, "ports": [{"name": port_name, "port": port}]}
    numbered = metadata | {"name": f"{graph}-{name}-{dgd['metadata']['generation']}"}
    yield {"apiVersion": "v1", "kind": "Pod", "metadata": numbered, "spec": pod}
    yield {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}
