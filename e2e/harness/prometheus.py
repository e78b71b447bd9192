"""A real Prometheus as a pod. It scrapes its namespace's Dynamo pods, as a PodMonitor would."""

import json
import re
from collections.abc import Sequence

from pydantic.alias_generators import to_snake

from dgd_admission.api.names import Json
from e2e.cluster.kubectl import Kubectl
from e2e.host.wait import wait_until

NAME = "prometheus"
PORT = 9090


def start_prometheus(
    kube: Kubectl, image: str, scrape_interval: str = "1s", more_jobs: Sequence[Json] = ()
) -> None:
    """Returns once the Service `NAME` answers."""
    config = json.dumps(_config(kube.namespace, scrape_interval, more_jobs))
    kube("create", "configmap", NAME, f"--from-literal=config={config}")
    kube("create", "serviceaccount", NAME)
    kube("create", "role", NAME, "--verb=list,watch", "--resource=pods")
    account = f"--serviceaccount={kube.namespace}:{NAME}"
    kube("create", "rolebinding", NAME, f"--role={NAME}", account)
    kube("create", "service", "clusterip", NAME, f"--tcp={PORT}")
    kube.apply(_pod(image))
    wait_until(lambda: kube.ready_pods(f"app={NAME}"), "Prometheus")


def url_in(kube: Kubectl) -> str:
    """Where the operator's pods reach the Prometheus of that namespace."""
    return f"http://{NAME}.{kube.namespace}.svc:{PORT}"


def jobs_of(monitor: Json, namespace: str) -> list[Json]:
    """The scrape jobs that the Prometheus Operator makes of a PodMonitor, within one namespace."""

    def keep(source: str, regex: str) -> Json:
        label = re.sub(r"\W", "_", f"__meta_kubernetes_pod_{source}")
        return {"action": "keep", "source_labels": [label], "regex": regex}

    spec = monitor["spec"]
    selecting = [
        keep(f"label_{term['key']}", "|".join(term.get("values", [".+"])))
        for term in spec["selector"]["matchExpressions"]
    ]
    return [
        {
            "job_name": f"{monitor['metadata']['name']}/{endpoint['port']}",
            "scrape_interval": endpoint["interval"],
            "kubernetes_sd_configs": [{"role": "pod", "namespaces": {"names": [namespace]}}],
            "relabel_configs": [
                *selecting,
                keep("container_port_name", endpoint["port"]),
                {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
                {"source_labels": ["__meta_kubernetes_pod_name"], "target_label": "pod"},
                {"replacement": endpoint["port"], "target_label": "endpoint"},
                *({to_snake(key): rule[key] for key in rule} for rule in endpoint["relabelings"]),
            ],
        }
        for endpoint in spec["podMetricsEndpoints"]
    ]


def _config(namespace: str, scrape_interval: str, more_jobs: Sequence[Json]) -> Json:
    meta = "__meta_kubernetes_"
    relabel = [
        {
            "source_labels": [f"{meta}pod_container_port_name"],
            "regex": "http|system",
            "action": "keep",
        },
        {"source_labels": [f"{meta}namespace"], "target_label": "namespace"},
        {"source_labels": [f"{meta}pod_name"], "target_label": "pod"},
    ]
    discovery = [{"role": "pod", "namespaces": {"names": [namespace]}}]
    job = {"job_name": "dynamo", "kubernetes_sd_configs": discovery, "relabel_configs": relabel}
    return {"global": {"scrape_interval": scrape_interval}, "scrape_configs": [job, *more_jobs]}


def _pod(image: str) -> Json:
    container = {
        "name": NAME,
        "image": image,
        "args": ["--config.file=/config/config", "--storage.tsdb.path=/tmp/data"],
        "volumeMounts": [{"name": "config", "mountPath": "/config"}],
        "readinessProbe": {"httpGet": {"path": "/-/ready", "port": PORT}, "timeoutSeconds": 5},
    }
    volumes = [{"name": "config", "configMap": {"name": NAME}}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": NAME, "labels": {"app": NAME}},
        "spec": {"serviceAccountName": NAME, "containers": [container], "volumes": volumes},
    }
