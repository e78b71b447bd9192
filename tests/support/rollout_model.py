"""A model of pods coming and going, to run `next_step` through many orders of events.

It proves the arithmetic only. That real pods behave like these is for the e2e tests to show.
"""

import random
from dataclasses import dataclass

from dgd_admission.in_force.pod_state import Phase, Replica
from dgd_admission.standalone.revision import Revision, RevisionRecord
from dgd_admission.standalone.rollout.desired import desired_of
from dgd_admission.standalone.rollout.step import next_step
from tests.support.rendering import ENGINE, main, planned

CRASH, HANG = "--crash", "--hang"


@dataclass(eq=False)
class Pod:
    name: str
    record: RevisionRecord
    since: int
    phase: Phase = Phase.UNPLACED
    due: int = 0

    @property
    def gpus(self):
        limits = main(self.record.template).get("resources", {}).get("limits", {})
        return int(limits.get("nvidia.com/gpu", 0))


class World:
    def __init__(self, gpus, seed=0, load=(2, 20)):
        self.gpus, self.load, self.random = gpus, load, random.Random(seed)
        self.now, self.left_at, self.started = 0, None, []
        self.revisions, self.pods, self.step = {}, [], None
        self.lowest = {}

    def want(self, graph, engine=ENGINE, **policy):
        running = [record for record, _ in self.revisions.values()]
        self.desired = desired_of(graph, planned(graph, **policy), engine, running)
        return self

    def run(self, seconds=3000, until=None):
        """Runs until `until` is true or, without it, until nothing has changed for a minute."""
        quiet = 0
        for _ in range(seconds):
            before = self._state()
            if quiet % 10 == 0:  # As the operator does: on an event, and now and then.
                self._reconcile()
            self._advance()
            self._measure()
            quiet = quiet + 1 if before == self._state() else 0
            if until(self) if until else quiet > 60:
                return self
        assert not until, "the condition never became true"
        return self

    def settle(self):
        self.run()
        self.lowest, self.started = {}, []
        return self

    @property
    def reasons(self):
        return {name: progress.readiness.reason for name, progress in self.step.progress.items()}

    def usable(self):
        """By pool, the pods that requests can reach: seen by each frontend, and with partners."""
        serving = [pod.record for pod in self.pods if pod.phase == Phase.SERVING]
        views = [record.scope for record in serving if record.is_frontend]
        workers = [record for record in serving if not record.is_frontend]
        pools = {b.name for b in self.desired.blueprints if b.component.worker}
        whole = [
            worker
            for worker in workers
            if pools <= {other.component for other in workers if other.scope == worker.scope}
        ]
        return {
            pool: min(
                (
                    sum(w.component == pool and w.scope.startswith(view) for w in whole)
                    for view in views
                ),
                default=0,
            )
            for pool in pools
        }

    def _state(self):
        return [(p.name, p.phase) for p in self.pods], [
            (id_, record.proven, replicas) for id_, (record, replicas) in self.revisions.items()
        ]

    def _measure(self):
        for pool, count in self.usable().items():
            self.lowest[pool] = min(count, self.lowest.get(pool, count))

    def _reconcile(self):
        by_component = {}
        for record, replicas in sorted(self.revisions.values(), key=lambda r: r[0].serial):
            pods = tuple(self._replica(pod) for pod in self.pods if pod.record.id == record.id)
            by_component.setdefault(record.component, []).append(Revision(record, replicas, pods))
        seconds_since_pod_left = float("inf") if self.left_at is None else self.now - self.left_at
        self.step = next_step(self.desired, by_component, seconds_since_pod_left)
        self.revisions = {r.record.id: (r.record, r.replicas) for r in self.step.revisions}

    def _replica(self, pod):
        causes = {Phase.UNPLACED: "1 Insufficient nvidia.com/gpu", Phase.FAILING: "keeps crashing"}
        return Replica(pod.name, pod.phase, self.now - pod.since, causes.get(pod.phase, "is slow"))

    def _advance(self):
        self.now += 1
        # A pod that has no node serves nobody, and may go with its Deployment.
        self.pods = [
            p for p in self.pods if p.record.id in self.revisions or p.phase != Phase.UNPLACED
        ]
        assert all(pod.record.id in self.revisions for pod in self.pods), "a Deployment went early"
        for record, replicas in self.revisions.values():
            self._scale(record, replicas)
        for pod in self.random.sample(self.pods, len(self.pods)):
            if self.now >= pod.due:
                self._live(pod)

    def _scale(self, record, replicas):
        live = [p for p in self.pods if p.record.id == record.id and p.phase != Phase.LEAVING]
        for index in range(len(live), replicas):
            self.pods.append(Pod(f"{record.id}-{self.now}-{index}", record, self.now))
        live.sort(key=lambda pod: (pod.phase != Phase.SERVING, pod.phase == Phase.UNPLACED))
        for pod in live[replicas:]:
            if pod.phase == Phase.UNPLACED:
                self.pods.remove(pod)
            else:
                pod.phase, pod.due = Phase.LEAVING, self.now + self.random.randint(5, 25)

    def _live(self, pod):
        arguments = main(pod.record.template).get("args", [])
        if pod.phase == Phase.LEAVING:
            self.pods.remove(pod)
            self.left_at = self.now
        elif pod.phase == Phase.STARTING and HANG not in arguments:
            pod.phase = Phase.FAILING if CRASH in arguments else Phase.SERVING
        elif pod.phase == Phase.UNPLACED:
            used = sum(other.gpus for other in self.pods if other.phase != Phase.UNPLACED)
            pod.due = self.now + self.random.randint(1, 10)  # The scheduler backs off.
            if used + pod.gpus <= self.gpus:
                pod.phase, pod.since = Phase.STARTING, self.now
                pod.due = self.now + self.random.randint(*self.load)
                self.started.append(pod.record.component)
