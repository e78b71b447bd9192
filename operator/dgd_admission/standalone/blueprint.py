"""What a DGD, with its limits injected, asks of each component."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import getitem
from typing import Any, cast

from dgd_admission.admission.live import (
    CLOSE_ADMIN_API_VARIABLE,
    DEFERRABLE_VARIABLES,
    KV_ROUTER,
    formerly_routable,
    withheld,
    written,
)
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.resolve import Injection
from dgd_admission.admission.router_file import RouterFile
from dgd_admission.admission.sizes import SizeBucket
from dgd_admission.api.limits import Limits
from dgd_admission.api.meta import digest
from dgd_admission.api.names import MODEL_REVISION_ANNOTATION, Json
from dgd_admission.graph.model import Component, Graph
from dgd_admission.graph.template import RESTART_ANNOTATION, frontend_sidecar, written_template
from dgd_admission.injection.edit import inject
from dgd_admission.standalone.compare import normalised
from dgd_admission.standalone.guard import Sizing
from dgd_admission.standalone.guard_image import GuardImage


@dataclass(frozen=True)
class Blueprint:
    graph: Graph
    component: Component
    template: Json
    limits: Limits
    """What the policy asks for in this pool."""
    live: bool = False
    """A frontend that is set up for `Live`."""
    injected: Injection | None = None
    known_as: str = ""
    """The `spec` of a running revision that spells the same pod in another way."""
    guard: GuardImage | None = None
    """The guard of a frontend's next revision, if `layout_of` allows one. It replaces no pod."""
    sizing: Sizing | None = None
    """Makes a frontend's guard name each request's class. A change replaces the pods."""
    router_file: RouterFile | None = None
    """The router's policy file, which the template already contains."""
    announced: bool = False
    buckets: Mapping[str, str] = field(default_factory=dict)
    """The variables for the histograms of a frontend's new revision. A change replaces no pod."""
    runs_other_program: bool = False
    """Whether the DGD alone shows that this frontend runs another program."""
    withheld: bool = False
    """See `admission.live.withheld`."""

    @property
    def name(self) -> str:
        return self.component.name

    @property
    def role(self) -> str:
        if self.component.is_frontend:
            return "frontend"
        return self.component.worker.role if self.component.worker else "other"

    @property
    def metrics(self) -> bool:
        return self.graph.annotations.get("nvidia.com/enable-metrics") != "false"

    @property
    def is_global(self) -> bool:
        return bool(self.component.raw.get("globalDynamoNamespace"))

    @cached_property
    def spec(self) -> str:
        """A digest that changes exactly when the pods must be replaced.

        It covers what users write and not what `pod_template` adds, so a new release restarts
        nothing.
        """
        return self.known_as or digest(self.template, *self._traits)

    @cached_property
    def meaning(self) -> str:
        return digest(normalised(self.template), *self._traits)

    @property
    def _traits(self) -> tuple[object, ...]:
        flags = self.metrics, self.is_global, frontend_sidecar(self.component)
        optional = ("open admin API" if self.opens_admin_api else None, self.sizing)
        return self.component.type, flags, *filter(None, optional)

    @property
    def opens_admin_api(self) -> bool:
        steered = self.live and not self.runs_other_program
        return steered and not written(self.component, CLOSE_ADMIN_API_VARIABLE)

    def as_formerly(self) -> "Blueprint":
        """Returns this frontend as release 7f6e618 set it up for `Live`."""
        ours = {name for name in DEFERRABLE_VARIABLES if not written(self.component, name)}
        main, *others = self.template["spec"]["containers"]
        env = [entry for entry in main.get("env") or () if entry["name"] not in ours]
        if self.name in formerly_routable(self.graph):
            free = (name for name in sorted(KV_ROUTER) if not written(self.component, name))
            env += ({"name": name, "value": KV_ROUTER[name]} for name in free)
        main = main | {"env": env} if env or "env" in main else main
        pod = self.template["spec"] | {"containers": [main, *others]}
        return replace(self, template=self.template | {"spec": pod}, runs_other_program=False)

    @cached_property
    def model(self) -> str:
        card = dict(self.component.worker.model_card if self.component.worker else ())
        return digest(card.get("served_name") or card.get("model"))

    @cached_property
    def card(self) -> str:
        """A digest that changes when new workers must not be paired with other pools' old ones."""
        card = self.component.worker.model_card if self.component.worker else ()
        return digest(card, self.graph.annotations.get(MODEL_REVISION_ANNOTATION))


def _sizing(file: RouterFile | None) -> Sizing | None:
    """The guard needs only the prompt length at which each size starts."""
    if not (file and file.header_sizes and file.rate.bytes_per_token):
        return None
    return Sizing([SizeBucket(start, 0) for start in file.header_sizes], file.rate.bytes_per_token)


def blueprints(dgd: Json, plan: Plan, restarts: Mapping[str, str] = {}) -> list[Blueprint]:
    """`restarts` has each component's last restart id, which stays after `spec.restart` goes."""
    limits = {pool.component.name: pool.wanted for pool in plan.pools}
    graph, components = plan.graph, plan.graph.components
    if plan.live or any(pool.wanted or any(pool.injections) for pool in plan.pools):
        # Limits change no role or model card, so the graph need not be read a second time.
        dgd = inject(dgd, plan)
        components = tuple(
            replace(c, raw=reduce(getitem, c.path, cast(Any, dgd))) for c in components
        )
    templates = {c.name: written_template(dgd["spec"], graph.shape, c) for c in components}
    for name in restarts.keys() & templates.keys():
        templates[name]["metadata"]["annotations"].setdefault(RESTART_ANNOTATION, restarts[name])
    added = {pool.component.name: pool.injections[0] for pool in plan.pools}
    live = {c.name for c in components if c.is_frontend and plan.live}
    foreign = {c.name for c in (graph.bare or graph).components if c.runs_other_program}
    without_kv = withheld(graph) if live else ()
    return [
        Blueprint(
            graph,
            c,
            templates[c.name],
            limits.get(c.name, {}),
            c.name in live,
            added.get(c.name),
            sizing=_sizing(plan.by_size.files.get(c.name)),
            router_file=plan.by_size.files.get(c.name),
            announced=c.name in live and plan.by_size.announced,
            runs_other_program=c.name in foreign,
            withheld=c.name in without_kv,
        )
        for c in components
    ]
