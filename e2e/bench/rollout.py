"""Counts the requests that rollouts lose, beside what a plain Deployment loses."""

import argparse
import copy
import itertools
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dgd_admission.admission.dialects import PER_RANK_NAMES
from dgd_admission.api.limits import Limit
from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, Json
from dgd_admission.injection.drain import MIGRATION_VARIABLE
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


SCENARIOS = [
    *(
        Scenario(pool, replicas, spare)
        for replicas, spare in ((4, False), (1, True), (2, False))
        for pool in ("decode", "prefill", "aggregated")
    ),
    Scenario("decode", 4, True),
    Scenario("frontend", 2, True),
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
        assert not before & chat.pods(scenario.pool), "the rollout replaced nothing"

    return roll


def by_plain_deployments(chat: Fleet, scenario: Scenario, _: Json) -> Callable[[], None]:
    """The same pods with Kubernetes' and Dynamo's defaults: no hook, migration or settling time."""
    kube, name = chat.kube, f"plain-{scenario.pool}"
    deployments = [_plain(d, scenario.spare) for d in kube.list("deployments")]
    kube.delete(graphs.DGD, NAME, "--cascade=orphan")
    kube("delete", "deployments", "--all", "--cascade=foreground")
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
    (main,) = template["spec"]["containers"]
    del main["lifecycle"]
    main["env"] = [entry for entry in main["env"] if entry["name"] != MIGRATION_VARIABLE]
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
    policy: Json | None = None,
    **request: Any,
) -> Tally:
    policy = {"defaults": limits(64), scenario.busy: limits(LIMIT)} | (policy or {})
    queue_at = scenario.busy if policy[scenario.busy]["queueLimit"] else None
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
        with chat.under_load(CLIENTS_PER_POD * scenario.replicas, queue_at, **request) as tally:
            roll()
        _end(kube)
    print(f"{label:<22} {scenario!s:<28} {len(tally):>5} sent: {tally}", flush=True)
    return tally


def _end(kube: Kubectl) -> None:
    """The next scenario counts on every GPU being free."""
    kube.delete(graphs.DGD, NAME)
    kube("delete", "deployments,replicasets,pods", "--all", "--grace-period=1")


def rounds(cluster: Cluster, at_least: int) -> Iterator[Tally]:
    """Every scenario once, and then round again until enough requests have been sent."""
    sent = 0
    for count, scenario in enumerate(itertools.cycle(SCENARIOS)):
        if count >= len(SCENARIOS) and sent >= at_least:
            return
        tally = measure(cluster, "dgd-admission", scenario)
        sent += len(tally)
        yield tally


def figures(prefix: str, tallies: list[Tally]) -> dict[str, int]:
    replies = Tally(itertools.chain.from_iterable(tallies))
    outcomes = (Outcome.FAILED, Outcome.CUT, Outcome.REJECTED)
    counts = {"sent": len(replies)} | {str(o): len(replies.of(o)) for o in outcomes}
    return {f"{prefix}{name}": count for name, count in counts.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=15_000, help="send at least this many")
    at_least = parser.parse_args().requests
    structured: dict[str, Json] = {
        "structured": {},
        "structured_no_queue": {"decode": limits(LIMIT, queue_limit=0)},
        "structured_together": {"rollout": {"together": True}},
    }
    with running_cluster("bench") as cluster:
        Release(cluster).install()
        say("Rolling each pool under load; this takes up to 40 minutes on two cores")
        plain = [measure(cluster, "plain Deployment", s, by_plain_deployments) for s in BASELINES]
        result = figures("baseline_", plain)
        for name, policy in structured.items():
            tally = measure(cluster, name, STRUCTURED_SCENARIO, policy=policy, **STRUCTURED)
            result |= figures(f"{name}_", [tally])
        ours = list(rounds(cluster, at_least))
    result = figures("", ours) | {"rollouts": len(ours)} | result
    print(json.dumps(result))
    return int(result["failed"] + result["cut"] > 0)


if __name__ == "__main__":
    sys.exit(main())
