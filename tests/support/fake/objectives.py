"""Policies with an objective for the fake cluster, and queries for the state of `Live`."""

import argparse

from dgd_admission.api.meta import Key
from dgd_admission.cli.live.undo import undo_last_change
from tests.support import dgds
from tests.support.fake.cluster import ADMIN, NAMESPACE
from tests.support.fake.session import Session

OBJECTIVE = {"ttft": "1s", "itl": "100ms"}


def fleet(**spec):
    return dgds.cluster_policy(defaults={"requestLimit": 16}, tuning=OBJECTIVE, **spec)


def change(cluster, *manifests):
    """Applies the manifests, and returns the warnings.

    The operator never stops writing for a graph under `Live`, so this waits for a fixed time.
    """
    warnings = cluster.apply(*manifests)
    cluster.run(90)
    return "\n".join(warnings)


def undo(cluster, name="chat"):
    args = argparse.Namespace(yes=True, dry_run=False)
    cluster.clock.run(
        undo_last_change(Session(cluster.server, ADMIN).api(), Key(NAMESPACE, name), args)
    )
    cluster.run(90)


def kv_threshold(cluster, name="chat"):
    """Returns the KV threshold of the graph's frontend, or None if it refuses nothing."""
    (pod,) = cluster.pods(name, "frontend")
    share = cluster.frontends.of(pod).kv_share()
    return share if share and share < 1 else None


def held(cluster, name="chat"):
    """Returns the `ttft` and `itl` that the leader steers to, in seconds, or None."""
    setup = cluster.replicas[-1].operator.ctx.results.get(Key(NAMESPACE, name)).live
    objective = setup and not setup.audits and setup.objectives.default
    return (objective.ttft, objective.itl) if objective else None


def warning_events(cluster):
    return [event["reason"] for event in cluster.all("Event") if event["type"] == "Warning"]
