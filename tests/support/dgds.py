"""The manifests of DGDs and policies, for every test, benchmark and demo."""

from collections.abc import Mapping, Sequence
from typing import Any

from dgd_admission.api import names
from dgd_admission.api.names import Json
from dgd_admission.graph.shapes import GPU

MODEL = "demo"
MODEL_PATH = "/opt/model"
"""Where the engine's `cpu` target keeps its tokenizer."""
SLOW = ("--speedup-ratio", "0.1")
"""Arguments that make the mocker take about 60 ms for a token, in place of 6."""


def dgd(name: str, *components: Json, **spec: Any) -> Json:
    return {
        "apiVersion": f"{names.DGD_GROUP}/v1beta1",
        "kind": names.DGD_KIND,
        "metadata": {"name": name},
        "spec": {"components": list(components), **spec},
    }


def component(
    name: str, kind: str, *containers: Json, pod: Json | None = None, **fields: Any
) -> Json:
    spec = {"containers": list(containers), **(pod or {})}
    return {"name": name, "type": kind, "podTemplate": {"spec": spec}, **fields}


def container(
    command: Sequence[str],
    args: Sequence[str] = (),
    env: Mapping[str, str | Json] | None = None,
    image: str | None = None,
) -> Json:
    """The main container, without the fields that are empty."""
    optional = {"args": list(args), "env": env_list(env or {}), "image": image}
    given = {key: value for key, value in optional.items() if value}
    return {"name": "main", "command": list(command), **given}


def env_list(env: Mapping[str, str | Json]) -> list[Json]:
    """A mapping as a container's `env`. A mapping as a value is a `valueFrom`."""
    return [
        {"name": name, "valueFrom" if isinstance(value, dict) else "value": value}
        for name, value in env.items()
    ]


def frontend(
    *args: str, replicas: int = 1, env: Mapping[str, str] = {}, image: str | None = None
) -> Json:
    main = container(("python3", "-m", "dynamo.frontend"), args, env, image)
    return component("frontend", "frontend", main, replicas=replicas)


def mocker(
    role: str,
    *args: str,
    name: str | None = None,
    replicas: int = 1,
    gpus: int = 1,
    env: Mapping[str, str] = {},
    image: str | None = None,
) -> Json:
    """A pool of `prefill`, `decode` or `aggregated` workers, named after its role by default."""
    aggregated = role == "aggregated"
    mode = () if aggregated else ("--disaggregation-mode", role)
    arguments = ("--model-path", MODEL_PATH, "--model-name", MODEL, *mode, *args)
    main = container(("python3", "-m", "dynamo.mocker"), arguments, env, image)
    if gpus:
        main["resources"] = {"limits": {GPU: str(gpus)}}
    return component(name or role, "worker" if aggregated else role, main, replicas=replicas)


def policy(graph: str, **spec: Any) -> Json:
    """A policy that names the DGD `graph`, and is named like it."""
    return {
        "apiVersion": names.POLICY_API_VERSION,
        "kind": names.POLICY_KIND,
        "metadata": {"name": graph},
        "spec": {"target": {"name": graph}, **spec},
    }


def cluster_policy(name: str = "fleet", **spec: Any) -> Json:
    return policy(name) | {"kind": names.CLUSTER_POLICY_KIND, "spec": spec}
