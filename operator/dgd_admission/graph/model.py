"""A DynamoGraphDeployment as the rest of the program sees it, whichever version it came in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from dgd_admission.api.enforced import NONE, Enforced
from dgd_admission.api.meta import FieldPath, format_path
from dgd_admission.api.names import Json
from dgd_admission.engines import Backend, Role
from dgd_admission.engines.dynamo import FrontendSettings, WorkerSettings
from dgd_admission.engines.settings import EngineSettings
from dgd_admission.engines.thresholds import ThresholdSettings
from dgd_admission.engines.values import Setting, Value

Shape: TypeAlias = Literal["v1alpha1", "v1beta1"]
ConfigMaps: TypeAlias = Mapping[str, Mapping[str, str]]
"""The data of the ConfigMaps in a graph's namespace, by name."""


class GraphError(ValueError):
    """A DGD that cannot be read."""

    def __init__(self, path: FieldPath, message: str) -> None:
        super().__init__(f"{format_path(path)}: {message}" if path else message)
        self.path = path
        self.message = message


class Slot(NamedTuple):
    """Where more flags go: an index into a list of arguments, or an offset into a script."""

    path: FieldPath
    position: int
    in_script: bool = False


@dataclass(frozen=True)
class Container:
    name: str
    path: FieldPath
    """Where the container is, or would be: a DGD need not spell out `main`."""
    image: str | None
    env: Mapping[str, tuple[Value, ...]]
    """Every setting of each variable, from the graph down to a script, in order of precedence."""
    env_from: tuple[Setting, ...] = ()
    """The ConfigMaps under `envFrom` that are not in the input."""
    unpassed: tuple[Setting, ...] = ()
    """The variables that a script sets too late, or for another command than the worker."""
    limit_flags: tuple[Setting, ...] = ()
    """The limit flags that the container passes to a frontend, a router or an unknown program."""


@dataclass(frozen=True)
class Pod:
    """One pod template of a worker. Only a multinode component with `roles` has several."""

    role_name: str | None
    gate: Container
    engine: Container
    others: tuple[Container, ...]
    """Every container but the gate's."""
    backend: Backend
    settings: EngineSettings
    dynamo: WorkerSettings
    slot: Slot | None
    """None where the engine's command cannot be edited with certainty."""
    why_no_slot: str = ""


@dataclass(frozen=True)
class Worker:
    role: Role
    ranks: int | None
    """The data-parallel ranks behind one gate; None if the input does not show them."""
    pods: tuple[Pod, ...]
    """The worker's pod templates, the leader's first."""
    serves_model: bool = True
    """False for one of Dynamo's routers or planners that is declared as a worker."""
    gate_in_every_pod: bool = False
    """Whether each pod of a multinode replica has a gate, and not only the leader."""

    @property
    def backend(self) -> Backend:
        return self.pods[0].backend

    @property
    def gate_container(self) -> str:
        return self.pods[0].gate.name

    @property
    def image(self) -> str | None:
        """The image of the gate's container; None stands for the bundled engine."""
        return self.pods[0].gate.image

    @property
    def model_card(self) -> tuple[tuple[str, str], ...]:
        """The settings that feed Dynamo's model card, under one name for every engine."""
        return self.pods[0].settings.model_card


@dataclass(frozen=True)
class Component(FrontendSettings):
    """One component of a DGD. The inherited fields describe the frontend that it runs, if any."""

    name: str
    type: str
    """The type in NVIDIA's operator: a `worker` of sub-type `decode` is `decode`. May be empty."""
    path: FieldPath
    raw: Json = field(repr=False)
    replicas: int
    nodes: int
    """The pods that make up one replica."""
    runtime_version_override: str | None
    is_frontend: bool
    worker: Worker | None
    containers: tuple[Container, ...] = ()
    """The containers, `main` first. Empty for a worker, whose containers are in its pods."""
    gateless: bool = False
    """Whether it is certain that no container runs a gate."""
    thresholds: tuple[ThresholdSettings, ...] = ()
    """The threshold settings of each command that starts a frontend in the component's pods."""
    runs_other_program: bool = False
    """Whether the component has the type `frontend`, but does not run Dynamo's frontend."""

    @property
    def runs_frontend(self) -> bool:
        return self.is_frontend and not self.runs_other_program


class Neighbour(NamedTuple):
    """A worker that may take text in place of tokens, and that other DGDs' frontends discover."""

    namespace: str
    has_own_router: bool
    """Whether the worker asks the frontends for a router that can serve it."""
    scope: str
    """The Dynamo namespace that it joins."""
    graph: str
    component: str


@dataclass(frozen=True)
class Graph:
    namespace: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    shape: Shape
    components: tuple[Component, ...]
    bare: "Graph | None" = field(default=None, repr=False)
    """The graph as read without ConfigMaps, if any were used. Edits are based on this reading."""
    config_maps: ConfigMaps = field(default_factory=dict, repr=False, compare=False)
    enforced: Enforced = field(default=NONE, repr=False, compare=False)
    """The record of which policies set what is in force."""
    neighbour: Neighbour | None = None
    """Another DGD's worker that this graph's frontends discover, and the kv router would drop."""
    pinned_routers: Mapping[str, str] = field(default_factory=dict)
    """The router that `Live` gave each running frontend, which it keeps whatever `neighbour` is."""
