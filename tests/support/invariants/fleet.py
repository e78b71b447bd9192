"""What a fleet's owner, an autoscaler, and somebody in an incident do."""

import argparse
import contextlib
import io

from dgd_admission.api.meta import Key
from dgd_admission.api.names import ADAPTER_KIND, CLUSTER_POLICY_KIND
from dgd_admission.cli.errors import CommandError
from dgd_admission.cli.live.undo import undo_last_change
from dgd_admission.clients.kube.errors import ApiError
from tests.support import dgds
from tests.support.fake.cluster import ADMIN, NAMESPACE
from tests.support.fake.session import Session
from tests.support.invariants.announcements import announcements_in
from tests.support.invariants.edits import (
    LIMITS,
    put_policy,
    some_graph,
    some_objective,
    some_policy,
)
from tests.support.invariants.facts import CEILINGS, name_of
from tests.support.invariants.restarts import TOGETHER_SECONDS
from tests.support.invariants.world import TIER

_TYPO = {"matchLabels": {"tier": "prodution"}}


def set_cluster_policy(world, rng):
    target = {"selector": {"matchLabels": rng.choice([{}, TIER])}}
    target |= rng.choice([{}, {"namespaceSelector": {"matchLabels": TIER}}])
    limits = {"defaults": {"requestLimit": rng.choice(LIMITS[:3])}}
    objective = {"tuning": some_objective(rng)}
    spec = rng.choice([limits, objective, limits | objective])
    put_policy(world, dgds.cluster_policy("everywhere", target=target, **spec))


def set_ceiling(world, rng):
    limits = [{name: value} for name, values in CEILINGS.items() for value in values]
    maximum = rng.choice(limits) | rng.choice([{}, {}, {"ttft": "1s"}, {"itl": "100ms"}])
    target = {"selector": {"matchLabels": {}}}
    if world.cluster.get(CLUSTER_POLICY_KIND, "ceiling") and rng.random() < 0.4:
        world.tell("delete policy ceiling")
        world.write("delete", CLUSTER_POLICY_KIND, "ceiling")
    else:
        put_policy(world, dgds.cluster_policy("ceiling", target=target, maximum=maximum))


def label_namespace(world, rng):
    labels = {"tier": rng.choice(["production", "production", None])}
    world.tell(f"label the namespace {labels}")
    world.write("patch", "Namespace", NAMESPACE, {"metadata": {"labels": labels}})


def switch_suspend(world, rng):
    if policy := some_policy(world, rng):
        policy["spec"]["suspend"] = not policy["spec"].get("suspend")
        put_policy(world, policy, "replace")


def mistype_target(world, rng):
    """Mistypes a policy's target or fixes the typo, and then usually suspends the policy."""
    if not (policy := some_policy(world, rng)):
        return
    target = policy["spec"]["target"]
    if "name" in target:
        name = target["name"]
        target["name"] = name.removesuffix("-x") if name.endswith("-x") else f"{name}-x"
    else:
        target["selector"] = {
            "matchLabels": TIER if target["selector"] == _TYPO else _TYPO["matchLabels"]
        }
    put_policy(world, policy, "replace")
    if not policy["spec"].get("suspend") and rng.random() < 0.8:
        world.cluster.run(rng.uniform(0, TOGETHER_SECONDS))
        policy["spec"]["suspend"] = True
        put_policy(world, policy, "replace")
        world.cluster.run(rng.choice([0, 10]))


def undo(world, rng):
    name, printed = some_graph(world, rng).name, io.StringIO()
    api, args = (
        Session(world.cluster.server, ADMIN).api(),
        argparse.Namespace(yes=True, dry_run=False),
    )
    world.tell(f"undo {name}")
    started = world.now
    world.edited.update(dict.fromkeys(world.graphs, started))
    try:
        with contextlib.redirect_stdout(printed):
            world.clock.run(undo_last_change(api, Key(NAMESPACE, name), args))
    except (CommandError, ApiError) as error:
        world.tell(f"  refused: {error}")
        return
    for line in printed.getvalue().splitlines():
        world.tell(f"  {line}")
        world.announced += [(started, each) for each in announcements_in(line, name)]


def switch_adapter(world, rng):
    graph = some_graph(world, rng)
    pool = rng.choice(graph.pools)
    pool.adapter = world.cluster.standalone and rng.random() < 0.8
    pool.states_replicas = not world.cluster.standalone or rng.random() < 0.4
    world.tell(f"apply DGD {graph.name}: {pool}")
    world.put_graph(graph)


def autoscale(world, rng):
    if adapters := world.cluster.all(ADAPTER_KIND):
        adapter, replicas = rng.choice(adapters), rng.choice([0, 1, 2, 2, 3, 4])
        world.tell(f"scale {name_of(adapter)} to {replicas}")
        patch, graph = {"spec": {"replicas": replicas}}, adapter["spec"]["dgdRef"]["name"]
        world.write("patch", ADAPTER_KIND, name_of(adapter), patch, graph=graph)


WEIGHTS = {
    set_cluster_policy: 2,
    set_ceiling: 1,
    label_namespace: 1,
    switch_suspend: 3,
    mistype_target: 2,
    undo: 2,
    switch_adapter: 2,
    autoscale: 3,
}
