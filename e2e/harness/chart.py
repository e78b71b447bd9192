"""Renders the chart with no cluster."""

import json
from pathlib import Path
from typing import Any

import yaml

from dgd_admission.api.names import MANAGER, Json
from e2e.host.cache import REPOSITORY
from e2e.host.commands import run
from e2e.host.programs import KUBERNETES, program

CHART = REPOSITORY / "charts" / "dgd-admission"


def render(*options: str, release: str = MANAGER, chart: Path = CHART, **values: Any) -> str:
    """The output of `helm template`. Raises `CommandError` for values that the chart refuses."""
    return run(
        *(program("helm"), "template", release, chart, "--namespace", MANAGER),
        *("--kube-version", KUBERNETES, "--values=-", *options),
        stdin=json.dumps(values),
    )


def template(*options: str, **values: Any) -> list[Json]:
    """The objects that the chart makes of these values."""
    return [obj for obj in yaml.load_all(render(*options, **values), yaml.CSafeLoader) if obj]


def plain_cleanup() -> list[Json]:
    """The hook that follows an uninstall, for `kubectl apply`."""
    objects = template("--show-only=templates/cleanup.yaml")
    for obj in objects:
        del obj["metadata"]["annotations"]
    return objects


def plain_install() -> list[Json]:
    """The default release for `kubectl apply`, which knows no hooks and makes no namespace."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = {"name": MANAGER, "labels": labels}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": namespace},
        *template("--no-hooks"),
    ]
