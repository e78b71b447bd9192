"""A cluster that the user names. It is never the current context by default."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from e2e.cluster.base import Cluster
from e2e.host.commands import HarnessError, HostLimitError, run, step
from e2e.host.programs import program
from e2e.images import buildah, docker
from e2e.images.recipes import Recipe

DGD_CRD = "dynamographdeployments.nvidia.com"


class ExistingCluster(Cluster):
    def __init__(self, purpose: str, kubeconfig: Path) -> None:
        super().__init__(purpose, kubeconfig)
        self._context = _setting("CLUSTER_CONTEXT", "the kubeconfig context to use")
        self._registry = _setting("CLUSTER_REGISTRY", "a registry that its nodes pull from")
        self._pushed: set[str] = set()

    def is_up(self) -> bool:
        return False  # So that `start` reads the context anew.

    def start(self, images: Sequence[Recipe], *, keep: bool) -> None:
        view = ("config", "view", "--minify", "--flatten", "--context", self._context)
        config = run(program("kubectl"), *view)
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(config)
        if graphs := self._graphs_of_others():
            raise HarnessError(
                f"{self._context} runs the DGD {graphs[0]}. The demo and the tests replace the "
                "operator and its CRDs, so name a cluster that you can spare"
            )

    def stop(self) -> None:
        """The cluster is not ours to remove."""

    def load(self, image: Recipe, tag: str | None = None) -> str:
        name = image.named(self._registry.rstrip("/"), tag)
        if name not in self._pushed:
            with step(f"Pushing {name}"):
                if engine := docker.running_engine():
                    run(engine, "tag", docker.build(engine, image), name)
                    run(engine, "push", name)
                else:
                    buildah.buildah("push", buildah.build(image), f"docker://{name}")
            self._pushed.add(name)
        return name

    def set_gpus(self, per_node: int, but: Mapping[str, int] = {}) -> None:
        raise HostLimitError("the GPUs of an existing cluster are not ours to change")

    def _graphs_of_others(self) -> list[str]:
        if not self.kubectl.exists("crd", DGD_CRD):
            return []
        listing = json.loads(self.kubectl("get", DGD_CRD, "--all-namespaces", "--output=json"))
        names = ("{namespace}/{name}".format(**item["metadata"]) for item in listing["items"])
        return [name for name in names if name != "default/demo" and not name.startswith("e2e-")]


def _setting(name: str, meaning: str) -> str:
    if value := os.environ.get(name):
        return value
    raise HarnessError(f"CLUSTER=existing needs {name}: {meaning}")
