"""kind, where Docker or Podman runs."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from e2e.cluster.base import GPUS_PER_NODE, Cluster
from e2e.host.commands import Argument, CommandError, HostLimitError, run, step
from e2e.host.programs import program
from e2e.images import docker
from e2e.images.recipes import Recipe

CONFIG = Path(__file__).with_name("kind.yaml")
NODE_IMAGE = (
    "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48"
)
"""The Kubernetes of the other providers. kind's default, 1.35, does not start on cgroup v1."""


class KindCluster(Cluster):
    def __init__(self, purpose: str, kubeconfig: Path) -> None:
        super().__init__(purpose, kubeconfig)
        engine = docker.running_engine()
        if engine is None:
            raise HostLimitError("kind needs Docker or Podman, and neither is running")
        # Podman can be installed as `docker`, which kind's provider for Docker cannot drive.
        self._engine = "podman" if run(engine, "--version").startswith("podman") else engine
        self._loaded: set[str] = set()

    def is_up(self) -> bool:
        """`kind get clusters` also lists one whose containers have stopped."""
        try:
            self.kubectl("get", "--raw", "/readyz", "--request-timeout=30s")
        except CommandError:
            return False
        return True

    def start(self, images: Sequence[Recipe], *, keep: bool) -> None:
        with step("Starting a kind cluster"):
            nodes = ("--config", CONFIG, "--image", NODE_IMAGE)
            self._kind("create", "cluster", *self._identity, *nodes)
            self.kubectl("wait", "nodes", "--all", "--for=condition=Ready", "--timeout=300s")
            self.set_gpus(GPUS_PER_NODE)

    def stop(self) -> None:
        self._kind("delete", "cluster", *self._identity)

    def load(self, image: Recipe, tag: str | None = None) -> str:
        name = image.named(tag=tag)
        if name not in self._loaded:
            run(self._engine, "tag", docker.build(self._engine, image), name)
            with step(f"Loading {name}"), tempfile.TemporaryDirectory() as scratch:
                archive = Path(scratch, "image.tar")  # `load docker-image` cannot ask Podman.
                run(self._engine, "save", "--output", archive, name)
                self._kind("load", "image-archive", "--name", self.name, archive)
            self._loaded.add(name)
        return name

    @property
    def _identity(self) -> tuple[Argument, ...]:
        return ("--name", self.name, "--kubeconfig", self.kubeconfig)

    def _kind(self, *arguments: Argument) -> str:
        kind = shutil.which("kind") or program("kind")
        return run(kind, *arguments, env={"KIND_EXPERIMENTAL_PROVIDER": self._engine})
