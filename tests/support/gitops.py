"""Objects of Flux and Argo CD as text, and a graph for them to apply."""

import json

import yaml

from tests.support.samples import policy


def graph(*args, name="chat", **metadata):
    container = {
        "name": "main",
        "image": "example.org/vllm-runtime:1.7.0",
        "command": ["python3", "-m", "dynamo.vllm"],
        "args": list(args or ["--max-num-seqs=48"]),
    }
    worker = {"name": "gpu", "type": "worker", "podTemplate": {"spec": {"containers": [container]}}}
    return yaml.safe_dump(
        {
            "apiVersion": "nvidia.com/v1beta1",
            "kind": "DynamoGraphDeployment",
            "metadata": {"name": name, **metadata},
            "spec": {"components": [{"name": "frontend", "type": "frontend"}, worker]},
        }
    )


def limit(number, **names):
    return policy(f"defaults: {{requestLimit: {number}}}", **names)


def fleet(number, **labels):
    spec = {"target": {"namespaceSelector": {"matchLabels": labels}}}
    spec["defaults"] = {"requestLimit": number}
    return obj("dgd-admission.dev/v1alpha1", "ClusterDynamoAdmissionPolicy", "fleet", spec=spec)


def obj(api_version, kind, name, metadata=(), **fields):
    head = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **dict(metadata)}}
    return yaml.safe_dump(head | fields)


def of_flux(api_version, kind, name, **fields):
    return obj(api_version, kind, name, {"namespace": "flux-system"}, **fields)


def flux(path, name="apps", source="flux-system", **spec):
    spec = {"path": path, "sourceRef": {"kind": "GitRepository", "name": source}} | spec
    return of_flux("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, spec=spec)


def repository(name, url, **spec):
    return of_flux("source.toolkit.fluxcd.io/v1", "GitRepository", name, spec={"url": url} | spec)


def settings(name="settings", kind="ConfigMap", **data):
    return of_flux("v1", kind, name, data=data)


def application(path, name="chat", namespace="models", spec=(), **source):
    source = {"repoURL": "https://example.org/team/deploy.git", "path": path} | source
    destination = {"server": "https://kubernetes.default.svc", "namespace": namespace}
    spec = {"source": source, "destination": destination} | dict(spec)
    return obj("argoproj.io/v1alpha1", "Application", name, spec=spec)


def kustomization(*resources, **fields):
    return json.dumps({"resources": resources} | fields)


def more_args(word):
    path = "/spec/components/1/podTemplate/spec/containers/0/args/-"
    operations = json.dumps([{"op": "add", "path": path, "value": word}])
    return {"target": {"kind": "DynamoGraphDeployment"}, "patch": operations}
