"""The state that an administrator intends, and a record of their writes, warnings and faults."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field

from dgd_admission.api.names import DGD_KIND, POLICY_KINDS, TUNED_ANNOTATION
from dgd_admission.api.tuning_status import GraphAdvice, TuningReason
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.prometheus_settings import PrometheusSettings
from dgd_admission.tuning.steps import StepDecision
from tests.support import dgds
from tests.support.fake.cluster import NAMESPACE, Cluster
from tests.support.fake.graphs import IMAGE
from tests.support.fake.nodes import GPU
from tests.support.fake.store import labels_of
from tests.support.invariants.announcements import announcements_in
from tests.support.invariants.excuses import Excuses
from tests.support.invariants.replicas import PoolSizes

GRAPHS = ("chat", "code")
TIER = {"tier": "production"}


@dataclass
class Pool:
    role: str
    name: str
    replicas: int = 2
    image: str = IMAGE
    capacity: int = 64
    gpus: int | str = "1"
    node: str | None = None
    adapter: bool = False
    states_replicas: bool = True

    def component(self, model):
        flags = ("--max-num-seqs", str(self.capacity))
        made = dgds.mocker(
            self.role, *flags, name=self.name, replicas=self.replicas, image=self.image
        )
        pod = made["podTemplate"]["spec"]
        [main] = pod["containers"]
        main["args"][main["args"].index(dgds.MODEL)] = model
        main["resources"] = {"limits": {GPU: self.gpus}}
        if self.node:
            pod["nodeSelector"] = {"kubernetes.io/hostname": self.node}
        if not self.states_replicas:
            del made["replicas"]
        return made | ({"scalingAdapter": {}} if self.adapter else {})


@dataclass
class Graph:
    name: str
    pools: list[Pool]
    model: str = "first"
    frontends: int = 1
    log_level: str = "info"
    selected: bool = True
    restart: int = 0
    claims: list[dict] = field(default_factory=list)

    def manifest(self):
        env = {"DYN_LOG": self.log_level}
        frontend = dgds.frontend(replicas=self.frontends, env=env, image=IMAGE)
        spec = {"pvcs": self.claims} if self.claims else {}
        spec |= {"restart": {"id": str(self.restart)}} if self.restart else {}
        pools = (pool.component(self.model) for pool in self.pools)
        made = dgds.dgd(self.name, frontend, *pools, **spec)
        made["metadata"]["labels"] = TIER if self.selected else {"tier": "trial"}
        return made


class World:
    def __init__(self, mode, rng):
        self.tuner_finds = {}
        """By graph, the request limit that the tuner will set once it may."""
        self.cluster = Cluster(
            mode, look=self._look, prometheus=PrometheusSettings("http://unused")
        )
        self.clock, self.store = self.cluster.clock, self.cluster.store
        self.graphs = {name: _first_graph(name, rng) for name in GRAPHS[: rng.choice((1, 1, 2))]}
        """Each graph as it was last applied, even if its DGD has been deleted since."""
        self.backup = None
        self.excuses, self.sizes = Excuses(), PoolSizes(self)
        self.once_enforced = defaultdict(set)
        """By graph, the policies that have targeted it outside `Audit`."""
        self.story = []
        self.announced = []
        """The announcements so far, each after its time."""
        self.edited = defaultdict(lambda: -math.inf)
        """By graph, when it or any policy was last written."""
        self.damaged = -math.inf
        """When one of the operator's annotations was last damaged."""
        self.excused_until = 0
        """Until this time the operator may be down, or backing off from status writes."""
        self.slowed_since = self.slowed_until = 0
        """Between these times the operator may be backing off from any write."""
        self.longest_lag = 0.1
        """The most seconds by which the operator's watches have lagged."""

    @property
    def now(self):
        return self.clock.seconds

    def tell(self, text):
        self.story.append((self.now, text))

    def excuse(self, seconds):
        self.excused_until = max(self.excused_until, self.now + seconds)
        self.slow_down(seconds)

    def slow_down(self, seconds):
        if self.now > self.slowed_until:
            self.slowed_since = self.now - self.longest_lag - 1
        self.slowed_until = max(self.slowed_until, self.now + seconds)

    def write(self, verb, *arguments, graph=None, **options):
        """Writes one graph or a policy, and returns whether the cluster accepted the write."""
        for name in [graph] if graph else self.graphs:
            self.edited[name] = self.now
        try:
            warnings = getattr(self.cluster, verb)(*arguments, **options)
        except ApiError as error:
            self.tell(f"  refused: {error}")
            return False
        for warning in warnings:
            self.tell(f"  warning: {warning}")
            self.announced += [(self.now, each) for each in announcements_in(warning, graph)]
        return True

    def put_graph(self, graph, verb="apply"):
        if self.write(verb, graph.manifest(), graph=graph.name):
            self.graphs[graph.name] = graph

    def dgds(self):
        return self.store.all(DGD_KIND)

    def policies(self):
        return [policy for kind in POLICY_KINDS for policy in self.store.all(kind)]

    def applying(self):
        """Returns the policies whose scope includes the graphs' namespace."""
        labels = labels_of(self.cluster.get("Namespace", NAMESPACE))
        selectors = ((p, p["spec"]["target"].get("namespaceSelector")) for p in self.policies())
        return [
            p
            for p, wants in selectors
            if not wants or wants["matchLabels"].items() <= labels.items()
        ]

    async def _look(self, prometheus, plan, pods, now, *, may_apply, **_):
        """Stands in for what the tuner makes of Prometheus."""
        name = plan.graph.name
        if not (may_apply and (limit := self.tuner_finds.pop(name, None))):
            return StepDecision(GraphAdvice(name=name, reason=TuningReason.IDLE, message=""), {})
        tuned = json.dumps({pool.component.name: {"requestLimit": limit} for pool in plan.pools})
        report = GraphAdvice(name=name, reason=TuningReason.APPLIED, message=tuned)
        return StepDecision(report, {TUNED_ANNOTATION: tuned})


def _first_graph(name, rng):
    roles = rng.choice([("aggregated",), ("aggregated",), ("prefill", "decode")])
    return Graph(name, [Pool(role, role, rng.randint(1, 3)) for role in roles])
