"""From a DGD of either API version to a `Graph`."""

import functools
import marshal
import re
from dataclasses import replace

from dgd_admission.api.enforced import enforced_in
from dgd_admission.api.names import Json
from dgd_admission.engines import Backend, Role
from dgd_admission.engines.programs import ProgramKind
from dgd_admission.graph.budget import Budget
from dgd_admission.graph.config_maps import Consulted
from dgd_admission.graph.fields import Field
from dgd_admission.graph.model import Component, ConfigMaps, Graph, GraphError, Pod, Shape, Worker
from dgd_admission.graph.other_programs import Runs, mark_other_programs
from dgd_admission.graph.pods import PodReader
from dgd_admission.graph.shapes import MAIN, components_of, shape_of, templates_of, type_of

_WORKER_TYPES = ("worker", "prefill", "decode", "lpx")
_GATELESS_TYPES = ("frontend", "planner", "epp")
_FRAMEWORKS = {backend.value: backend for backend in Backend}
_LARGEST_CACHED_BYTES = 20_000
_ROLE_IN_NAME = re.compile("prefill|decode|encode")


def read_graph(dgd: Json, config_maps: ConfigMaps | None = None) -> Graph:
    """Reads a DGD without changing it. Raises `GraphError` where its structure is wrong."""
    if not config_maps:
        return _read(dgd, {})
    consulted = Consulted(config_maps)
    try:
        graph = _read(dgd, consulted)
    except GraphError:  # ConfigMaps that are too complex to follow count as absent.
        return _read(dgd, {})
    if not consulted.used:
        return graph
    bare = _read(dgd, {})
    components = tuple(map(_on_bare_layout, graph.components, bare.components))
    return replace(graph, components=components, bare=bare, config_maps=config_maps)


def _on_bare_layout(component: Component, bare: Component) -> Component:
    """Takes values from ConfigMaps, but the pod layout and the model card from the DGD alone.

    The layout and the card go into a revision's id, which must not change with a ConfigMap.
    """
    if component.is_frontend != bare.is_frontend or (bare.worker and not component.worker):
        return bare
    if not (worker := component.worker):
        return component
    known = bare.worker.pods if bare.worker else ()
    if [pod.gate.name for pod in worker.pods] != ([pod.gate.name for pod in known] or [MAIN]):
        return bare
    pods = tuple(map(_with_bare_layout, worker.pods, known or (None,)))
    return replace(component, worker=replace(worker, pods=pods))


def _with_bare_layout(pod: Pod, bare: Pod | None) -> Pod:
    card = bare.settings.model_card if bare else ()
    pod = replace(pod, settings=replace(pod.settings, model_card=card))
    if pod.slot and not (bare and bare.slot):
        return replace(pod, slot=None, why_no_slot="the engine's command comes from a ConfigMap")
    return pod


def _read(dgd: Json, config_maps: ConfigMaps) -> Graph:
    root = Field(dgd)
    metadata, shape = root.at("metadata"), shape_of(root)
    key = b"" if config_maps else _cache_key(dgd)
    components = _cached_components(key, shape) if key else _components(root, shape, config_maps)
    return Graph(
        namespace=metadata.at("namespace").text() or "default",
        name=metadata.at("name").text(),
        labels={key: value.text() for key, value in metadata.at("labels").entries()},
        annotations={key: value.text() for key, value in metadata.at("annotations").entries()},
        shape=shape,
        components=components,
        enforced=enforced_in(dgd),
    )


def _cache_key(dgd: Json) -> bytes:
    """Returns the DGD's name and spec as bytes, or nothing for a DGD that is too large to keep."""
    try:
        # Later versions of the format depend on which objects are shared.
        key = marshal.dumps((Field(dgd).at("metadata", "name").text(), dgd.get("spec")), 2)
    except ValueError:  # Nested too deeply, or a YAML date.
        return b""
    return key if len(key) <= _LARGEST_CACHED_BYTES else b""


@functools.lru_cache(maxsize=256)
def _cached_components(key: bytes, shape: Shape) -> tuple[Component, ...]:
    """The webhook, the watch and each reconcile all read the same spec."""
    return _components(Field({"spec": marshal.loads(key)[1]}), shape, {})


def _components(root: Field, shape: Shape, config_maps: ConfigMaps) -> tuple[Component, ...]:
    spec, budget = root.at("spec"), Budget()
    read = [
        _component(name, fields, spec, shape, config_maps, budget)
        for name, fields in components_of(spec, shape)
    ]
    return _pair_with_prefill(mark_other_programs(read))


def _component(
    name: str, fields: Field, spec: Field, shape: Shape, config_maps: ConfigMaps, budget: Budget
) -> tuple[Component, Runs | None]:
    kind = type_of(fields, shape)
    readers = [PodReader(t, kind, config_maps, budget) for t in templates_of(spec, fields, shape)]
    leader = readers[0]
    nodes = fields.at("multinode", "nodeCount").whole(1)
    has_gate = leader.running(ProgramKind.WORKER, ProgramKind.SIDECAR) is not None
    is_frontend = kind == "frontend" or (leader.main_runs(ProgramKind.FRONTEND) and not has_gate)
    gateless = is_frontend or kind in _GATELESS_TYPES

    frontend, thresholds = leader.frontend(is_frontend), leader.thresholds(is_frontend)
    if thresholds and (shared := thresholds[0].load_tracking.shared_by_file) is not None:
        frontend = replace(frontend, shares_router_load=shared)
    if is_frontend and fields.mapping().get("globalDynamoNamespace"):
        frontend = replace(frontend, dynamo_namespace=("global", *frontend.dynamo_namespace))
    worker = None
    if not gateless and (has_gate or kind in _WORKER_TYPES):
        framework = _FRAMEWORKS.get(spec.at("backendFramework").text(), Backend.UNKNOWN)
        declared = fields.at("subComponentType").text() or kind
        worker = _worker(name, declared, readers, framework, nodes)
    component = Component(
        name=name,
        type=kind,
        path=fields.path,
        raw=fields.mapping(),
        replicas=fields.at("replicas").whole(1),
        nodes=nodes,
        runtime_version_override=fields.at("runtimeVersionOverride").text() or None,
        is_frontend=is_frontend,
        worker=worker,
        containers=() if worker else leader.containers(),
        gateless=gateless and not has_gate,
        thresholds=thresholds,
        **vars(frontend),
    )
    return component, leader.runs() if is_frontend else None


def _worker(
    name: str, declared: str, readers: list[PodReader], framework: Backend, nodes: int
) -> Worker:
    leader = readers[0]
    gpus = leader.template.gpus
    rewritten = nodes > 1 and leader.template.role_name is None
    pods = tuple(reader.pod(framework, gpus if rewritten else 0) for reader in readers)
    settings = pods[0].settings
    ranks = settings.ranks
    if gpus == 1 and nodes == 1 and pods[0].backend != Backend.MOCKER:
        ranks = ranks or 1  # Every rank needs a GPU.
    # If we can read an engine's flags, the component's name does not decide its role.
    role = settings.role or _declared_role(declared, "" if settings.flags else name)
    serves_model = bool(leader.running(ProgramKind.WORKER)) or not leader.main_runs(
        ProgramKind.SERVICE
    )
    return Worker(role, ranks, pods, serves_model, nodes > 1 and settings.ranks_are_local)


def _declared_role(declared: str, name: str) -> Role:
    """The role by the component's type or, as the last signal, by its name."""
    if _ROLE_IN_NAME.fullmatch(declared):
        return Role(declared)
    named = set(_ROLE_IN_NAME.findall(name.lower()))
    return Role(named.pop()) if len(named) == 1 and named != {"decode"} else Role.AGGREGATED


def _pair_with_prefill(components: list[Component]) -> tuple[Component, ...]:
    """Beside a prefill pool, a worker that states no role does the decoding."""
    if not any(c.worker and c.worker.role == Role.PREFILL for c in components):
        return tuple(components)
    return tuple(
        replace(component, worker=replace(worker, role=Role.DECODE))
        if (worker := component.worker)
        and worker.serves_model
        and worker.role == Role.AGGREGATED
        and worker.pods[0].settings.role is None
        else component
        for component in components
    )
