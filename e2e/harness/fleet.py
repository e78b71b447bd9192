"""A graph whose pods are hard to replace: their queues are occupied, and SIGTERM kills them."""

import contextlib
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dgd_admission.api.names import Json
from e2e.cluster.base import Cluster
from e2e.cluster.kubectl import Kubectl
from e2e.harness import graphs
from e2e.harness.load import Tally, Traffic, wait_until_serving
from e2e.host.wait import wait_until

NAME = "chat"
REQUEST_LIMIT = 4
QUEUE_LIMIT = 256
"""Room for every client in one pod, so the pods that remain can hold the load."""
SLOW_PREFILL = ("--speedup-ratio", "0.03")
LONG_STREAM = 130
"""Tokens: eight seconds, which outlasts a hook that only waited five."""

_QUEUED = re.compile(r"^dynamo_backend_admission_request_queue_count\S* (\d+)$", re.MULTILINE)


def worker(role: str, *args: str, **options: Any) -> Json:
    """A mocker that dies at SIGTERM. Left alone it finishes its streams, which vLLM does not."""
    component = graphs.mocker(role, *args, **options)
    (main,) = component["podTemplate"]["spec"]["containers"]
    engine = shlex.join([*main["command"], *main["args"]])
    main["command"], main["args"] = ["sh", "-c"], [f"trap 'exit 137' TERM; {engine} & wait $!"]
    # About one mocker in several hundred hangs while it starts.
    main["startupProbe"] = {"failureThreshold": 60}
    return component


def limits(request_limit: int = REQUEST_LIMIT, queue_limit: int = QUEUE_LIMIT) -> Json:
    return {"requestLimit": request_limit, "queueLimit": queue_limit}


@dataclass
class Fleet:
    kube: Kubectl
    url: str

    def apply(self, *components: Json) -> str:
        return self.kube.apply(graphs.dgd(NAME, *components))

    def govern(self, **spec: Any) -> str:
        return self.kube.apply(graphs.policy(NAME, **{"defaults": limits(), **spec}))

    def wait_for(self, reason: str = "Serving") -> Json:
        """Returns the graph's result, once the policy has that reason for the DGD as it is now."""

        def reached() -> Json:
            policy, dgd = (self.kube.get(kind, NAME) for kind in (graphs.POLICY, graphs.DGD))
            result: Json = policy["status"]["graphs"][0]
            seen = result["policyGeneration"], result["observedGeneration"]
            assert seen == (policy["metadata"]["generation"], dgd["metadata"]["generation"])
            assert result["reason"] == reason, result["message"]
            return result

        return wait_until(reached, f"the reason {reason}", timeout=600)

    def pool(self, component: str) -> Json:
        pools: list[Json] = self.kube.get(graphs.POLICY, NAME)["status"]["graphs"][0]["pools"]
        return next(pool for pool in pools if pool["component"] == component)

    def pods(self, component: str | None = None) -> set[str]:
        return graphs.pod_names(self.kube, NAME, component)

    def queued(self, component: str) -> int:
        """The requests that wait in a pool's gate queues."""
        pods = self.kube.ready_pods(graphs.selector(NAME, component))
        root = f"/api/v1/namespaces/{self.kube.namespace}/pods"
        paths = (f"{root}/{pod['metadata']['name']}:9090/proxy/metrics" for pod in pods)
        return sum(
            int(n) for path in paths for n in _QUEUED.findall(self.kube("get", "--raw", path))
        )

    @contextlib.contextmanager
    def under_load(
        self, clients: int, queue_at: str | None = None, reuse: bool = False, **request: Any
    ) -> Iterator[Tally]:
        """Short streams from `clients`, who `reuse` their connections or not, and two more clients:
        one sends long streams, and one always reuses its connection. The tally fills at the end.
        """
        tally = Tally()
        wait_until_serving(self.url)
        request = {"tokens": 12, **request}
        lasting: Json = request | {"tokens": LONG_STREAM}
        with (
            Traffic(self.url, clients, pause=0.02, reuse=reuse, **request) as short,
            Traffic(self.url, 1, **lasting) as long,
            Traffic(self.url, 1, reuse=True, **request) as reusing,
        ):
            short.wait_for_answers()
            if queue_at:
                wait_until(lambda: self.queued(queue_at), f"a queue at {queue_at}")
            yield tally
        tally += short.tally + long.tally + reusing.tally


@contextlib.contextmanager
def fleet(cluster: Cluster, kube: Kubectl) -> Iterator[Fleet]:
    with cluster.expose(kube.namespace, f"{NAME}-frontend") as url:
        yield Fleet(kube, url)
