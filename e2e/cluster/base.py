"""What every provider gives: a kubeconfig, a way to load images, and a way in for traffic."""

import abc
import contextlib
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from dgd_admission.api.names import Json
from dgd_admission.graph.shapes import GPU
from e2e.cluster import relay
from e2e.cluster.kubectl import Kubectl
from e2e.host.cache import REPOSITORY, fingerprint
from e2e.host.commands import HostLimitError, background, free_port
from e2e.host.wait import wait_until
from e2e.images.recipes import RELAY, Recipe

GPUS_PER_NODE = 4
NODES = 2


class Cluster(abc.ABC):
    def __init__(self, purpose: str, kubeconfig: Path) -> None:
        self.name = f"dgd-{purpose}-{fingerprint(str(REPOSITORY))[:6]}"
        self.kubeconfig = kubeconfig
        self.kubectl = Kubectl(kubeconfig)

    @abc.abstractmethod
    def is_up(self) -> bool: ...

    @abc.abstractmethod
    def start(self, images: Sequence[Recipe], *, keep: bool) -> None:
        """Writes the kubeconfig. `images` will be wanted, and `keep` lets it outlive us."""

    @abc.abstractmethod
    def stop(self) -> None:
        """Removes all that `start` made, however far it came. Safe to repeat."""

    @abc.abstractmethod
    def load(self, image: Recipe, tag: str | None = None) -> str:
        """Builds an image, makes it available to every node, and returns its name for pods."""

    def set_gpus(self, per_node: int, but: Mapping[str, int] = {}) -> None:
        """Sets what the nodes advertise. The scheduler counts these GPUs; no device exists."""

        def advertised() -> bool:
            # A kubelet's own update can put the old amount back, so look again after writing.
            current = True
            for node in self.kubectl.list("nodes", "!node-role.kubernetes.io/control-plane"):
                name = node["metadata"]["name"]
                amount = str(but.get(name, per_node))
                status = {"capacity": {GPU: amount}, "allocatable": {GPU: amount}}
                if any(node["status"][key].get(GPU) != amount for key in status):
                    self.kubectl.patch("node", name, {"status": status}, "--subresource=status")
                    current = False
            return current

        wait_until(advertised, "the nodes' GPUs")

    def remove_spare_gpus(self, pods: Iterable[Json]) -> None:
        """Leaves each node the GPUs that these pods hold on it."""
        held: Counter[str] = Counter()
        for pod in pods:
            for container in pod["spec"]["containers"]:
                held[pod["spec"]["nodeName"]] += int(
                    container["resources"].get("limits", {}).get(GPU, 0)
                )
        self.set_gpus(0, but=held)

    @contextlib.contextmanager
    def gpus(self, per_node: int) -> Iterator[None]:
        """Gives each of the `NODES` nodes that many GPUs for the length of the block."""
        self.set_gpus(per_node)
        try:
            yield
        finally:
            self.set_gpus(GPUS_PER_NODE)

    def api_server_down(self) -> contextlib.AbstractContextManager[None]:
        """Kills the API server, and after the block starts it again and waits for it."""
        raise HostLimitError("only the provider `namespaces` can stop its API server")

    def expose(
        self, namespace: str, service: str, port: int = 8000
    ) -> contextlib.AbstractContextManager[str]:
        """A loopback URL. Each connection to it goes through DNS and the Service's address."""
        return self.expose_address(f"{service}.{namespace}.svc.cluster.local.", port)

    @contextlib.contextmanager
    def expose_address(self, host: str, port: int) -> Iterator[str]:
        """As `expose`, for any address in the cluster, such as a pod's."""
        # A port-forward to the Service itself would stay with one of its pods, and die with it.
        pod = f"relay-{secrets.token_hex(3)}"
        local = free_port()
        with self.kubectl.new_namespace("relay") as kube, tempfile.TemporaryDirectory() as scratch:
            wait_until(lambda: kube.exists("serviceaccount", "default"), "the relay's account")
            kube("run", pod, f"--image={self.load(RELAY)}", "--", host, port)
            wait_until(lambda: "listening" in kube.logs(pod), "the relay")
            log = Path(scratch, "log")
            forward = ("port-forward", "--address=127.0.0.1", pod, f"{local}:{relay.POD_PORT}")
            with background(*kube.command, *forward, log=log):
                wait_until(lambda: "Forwarding" in log.read_text(), "the port-forward")
                yield f"http://127.0.0.1:{local}"
