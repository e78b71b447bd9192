"""Counts the requests that rollouts lose, beside what a plain Deployment loses."""

import argparse
import copy
import itertools
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dgd_admission.admission.dialects import PER_RANK_NAMES
from dgd_admission.api.limits import Limit
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, Json
from dgd_admission.standalone.naming import drain_service_name
from e2e.cluster.base import NODES, Cluster
from e2e.cluster.kubectl import Kubectl
from e2e.cluster.providers import running_cluster
from e2e.harness import graphs
from e2e.harness.fleet import NAME, SLOW_PREFILL, Fleet, fleet, limits, worker
from e2e.harness.load import Outcome, Tally
from e2e.harness.release import Release
from e2e.host.commands import say
from e2e.host.wait import wait_until

LIMIT = 8
CLIENTS_PER_POD = 12
STRUCTURED: Json = {"extra": {"guided_json": {"type": "object"}}}


class Scenario(NamedTuple):
    pool: str
    replicas: int
    spare: bool

    def __str__(self) -> str:
        return f"{self.pool} x{self.replicas}, {'spare GPU' if self.spare else 'no spare'}"

    @property
    def busy(self) -> str:
        """The pool whose queues are occupied."""
        return "decode" if self.pool == "frontend" else self.pool

    def components(self, *frontend_args: str) -> list[Json]:
        """Only the busy pool asks for GPUs, so that the nodes' count decides about a spare one."""
        speed = SLOW_PREFILL if self.busy == "prefill" else graphs.SLOW
        partners = {"prefill": ["decode"], "decode": ["prefill"]}.get(self.busy, [])
        return [
            graphs.frontend(*frontend_args),
            worker(self.busy, *speed, replicas=self.replicas),
            *(worker(role, gpus=0) for role in partners),
        ]


FRONTEND = Scenario("frontend", 2, True)
SCENARIOS = [
    *(
        Scenario(pool, replicas, spare)
        for replicas, spare in ((4, False), (1, True), (2, False))
        for pool in ("decode", "prefill", "aggregated")
    ),
    Scenario("decode", 4, True),
    FRONTEND,
]
BASELINES = [
    Scenario("decode", 1, True),
    Scenario("decode", 2, False),
    Scenario("prefill", 2, False),
]
STRUCTURED_SCENARIO = Scenario("decode", 2, True)

Rollout = Callable[[Fleet, Scenario, Json], Callable[[], None]]
"""Prepares a running graph, and returns the function that rolls it."""


def by_the_operator(chat: Fleet, scenario: Scenario, policy: Json) -> Callable[[], None]:
    def roll() -> None:
        before = chat.pods(scenario.pool)
        if scenario.pool == "frontend":
            chat.apply(*scenario.components("--router-mode", "random"))
        else:
            pool = policy[scenario.pool] | {"requestLimit": LIMIT + 1}
            chat.govern(**policy | {scenario.pool: pool})
        chat.wait_for()
        wait_until(lambda: not before & chat.pods(scenario.pool), "the old pods to go", timeout=600)

    return roll


def by_plain_deployments(chat: Fleet, scenario: Scenario, _: Json) -> Callable[[], None]:
    """The same pods with Kubernetes' and Dynamo's defaults: no hook, hold or settling time."""
    kube, name = chat.kube, f"plain-{scenario.pool}"
    deployments = [_plain(d, scenario.spare) for d in kube.list("deployments")]
    kube.delete(graphs.DGD, NAME, "--cascade=orphan")
    kube("delete", "deployments", "--all", "--cascade=foreground")
    kube.delete("service", drain_service_name(NAME))
    kube.apply(*deployments)
    kube("wait", "deployments", "--all", "--for=condition=Available", "--timeout=5m")
    kube("rollout", "status", f"deployment/{name}", "--timeout=5m")

    def roll() -> None:
        before = chat.pods(scenario.pool)
        kube(
            "set", "env", f"deployment/{name}", f"{PER_RANK_NAMES[Limit.REQUEST_LIMIT]}={LIMIT + 1}"
        )
        kube("rollout", "status", f"deployment/{name}", "--timeout=5m")
        wait_until(lambda: not before & chat.pods(scenario.pool), "the old pods to go")

    return roll


def _plain(deployment: Json, spare: bool) -> Json:
    template = copy.deepcopy(deployment["spec"]["template"])
    del template["spec"]["terminationGracePeriodSeconds"]
    del template["spec"]["containers"][0]["lifecycle"]
    spec = {key: deployment["spec"][key] for key in ("replicas", "selector")}
    if not spare:  # The default strategy would wait for a GPU for ever.
        spec["strategy"] = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    component = deployment["metadata"]["labels"][DYNAMO_COMPONENT_LABEL]
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": f"plain-{component}"},
        "spec": spec | {"template": template},
    }


def measure(
    cluster: Cluster,
    label: str,
    scenario: Scenario,
    rollout: Rollout = by_the_operator,
    reuse: bool = False,
    **request: Any,
) -> Tally:
    """`reuse`: all the busy clients keep their connections, and not only `under_load`'s one."""
    policy = {"defaults": limits(64), scenario.busy: limits(LIMIT)}
    gpus = scenario.replicas // NODES + scenario.spare
    with (
        cluster.gpus(gpus),
        cluster.kubectl.new_namespace("bench") as kube,
        fleet(cluster, kube) as chat,
    ):
        chat.govern(**policy)
        chat.apply(*scenario.components())
        chat.wait_for()
        roll = rollout(chat, scenario, policy)
        clients = CLIENTS_PER_POD * scenario.replicas
        with chat.under_load(clients, scenario.busy, reuse, **request) as tally:
            roll()
        _end(kube)
    print(f"{label:<22} {scenario!s:<28} {len(tally):>5} sent: {tally}", flush=True)
    return tally


def _end(kube: Kubectl) -> None:
    """The next scenario counts on every GPU being free."""
    kube.delete(graphs.DGD, NAME)
    kube("delete", "deployments,replicasets,pods", "--all", "--grace-period=1")


def ours(cluster: Cluster) -> Iterator[Tally]:
    for scenario in SCENARIOS:
        yield measure(cluster, "dgd-admission", scenario, reuse=scenario != FRONTEND)


def structured(cluster: Cluster) -> Iterator[Tally]:
    yield measure(cluster, "structured output", STRUCTURED_SCENARIO, reuse=True, **STRUCTURED)


def busy_connections(cluster: Cluster) -> Iterator[Tally]:
    """The old frontend never has a moment without a request, so its guard must move the clients."""
    yield measure(cluster, "busy connections", FRONTEND, reuse=True)


def baseline(cluster: Cluster) -> Iterator[Tally]:
    for scenario in BASELINES:
        yield measure(cluster, "plain Deployment", scenario, by_plain_deployments)


PARTS = {part.__name__: part for part in (ours, structured, busy_connections, baseline)}
LOSSLESS = ("ours", "structured", "busy_connections")


def figures(tallies: list[Tally]) -> dict[str, int]:
    replies = Tally(itertools.chain.from_iterable(tallies))
    outcomes = (Outcome.FAILED, Outcome.CUT, Outcome.REJECTED)
    counts = {str(outcome): len(replies.of(outcome)) for outcome in outcomes}
    return {"rollouts": len(tallies), "sent": len(replies), **counts}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parts = parser.parse_args().parts
    with running_cluster(os.environ.get("E2E_CLUSTER_NAME", "bench")) as cluster:
        Release(cluster).install()
        say("Rolling each pool under load; this takes up to 40 minutes on two cores")
        result = {name: figures(list(PARTS[name](cluster))) for name in parts}
    print(json.dumps(result))
    return int(any(result[n]["failed"] + result[n]["cut"] for n in LOSSLESS if n in result))


if __name__ == "__main__":
    sys.exit(main())
