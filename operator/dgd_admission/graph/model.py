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
    """Every setting of each variable from the graph down to a script, the one that wins first."""
    env_from: tuple[Setting, ...] = ()
    """The ConfigMaps under `envFrom` that the input does not hold."""
    unpassed: tuple[Setting, ...] = ()
    """The variables that a script sets too late, or for another command than the worker."""
    limit_flags: tuple[Setting, ...] = ()
    """The limits' flags that it gives to a frontend, a router or a program that is not known."""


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
    """The data-parallel ranks behind one gate; None where the input does not tell."""
    pods: tuple[Pod, ...]
    """The leader first."""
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
    name: str
    type: str
    """As NVIDIA's operator sees it: a `worker` of sub-type `decode` is `decode`. May be empty."""
    path: FieldPath
    raw: Json = field(repr=False)
    replicas: int
    nodes: int
    """The pods that make up one replica."""
    runtime_version_override: str | None
    is_frontend: bool
    worker: Worker | None
    containers: tuple[Container, ...] = ()
    """Those of a component that is not a worker, `main` first."""
    gateless: bool = False
    """Whether it is certain that no container runs a gate."""
    thresholds: tuple[ThresholdSettings, ...] = ()
    """One for each command that starts a frontend in its pods."""
    is_stranger: bool = False
    """Whether it has the type `frontend`, and runs another program. See `graph.other_programs`."""

    @property
    def runs_frontend(self) -> bool:
        return self.is_frontend and not self.is_stranger


class Neighbour(NamedTuple):
    """A component that may take text, as the frontends of other DGDs find it."""

    namespace: str
    has_own_router: bool
    """It asks the frontends for a router that can serve it."""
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
    """What the DGD alone says, where ConfigMaps were read too. Edits go by that."""
    config_maps: ConfigMaps = field(default_factory=dict, repr=False, compare=False)
    enforced: Enforced = field(default=NONE, repr=False, compare=False)
    """Which policies gave it what is in force."""
    neighbour: Neighbour | None = None
    """A worker of another DGD that its frontends find, and that the kv router would drop."""
    held_routers: Mapping[str, str] = field(default_factory=dict)
    """By running frontend, the router from `Live` that it keeps whatever `neighbour` is."""
