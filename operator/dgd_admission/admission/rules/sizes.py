"""Which form of the router's policy file a frontend takes, or why it gets none."""

from collections.abc import Iterator, Mapping, Set
from enum import Enum, auto

from dgd_admission.admission.dialects import BUNDLED_VERSION, DEVELOPMENT_BUILD, Feature, release_of
from dgd_admission.admission.findings import Finding, Rule, warning
from dgd_admission.admission.live import behind_epp, routable, with_kv_router
from dgd_admission.admission.routing import version_in
from dgd_admission.admission.sizes import CLASS_HEADER
from dgd_admission.api.meta import FieldPath
from dgd_admission.engines.dynamo import KV
from dgd_admission.graph.model import Component, Graph

_NEWEST = (1, 8)
"""This release deprecates the backlog in tokens, so a later release may refuse our file."""
_IN_DEVELOPMENT_SINCE = (1, 7)
"""From this release on, a development build other than the bundled one may read either form."""
_SILENCE = "set `tuning.bySize: false` to go without"


class Form(Enum):
    BUCKETS = auto()
    """The router sorts requests by their length."""
    HEADER = auto()
    """The guard names a request's size."""


def forms_of(
    graph: Graph, versions: Mapping[str, str] = {}, guarded: Set[str] | None = None
) -> Iterator[tuple[Component, Form | Finding]]:
    """Yields each frontend that has the kv router under `Live`, with its form or why it has none.

    `versions` override the DGD's own. `guarded` is None if the operating mode is not known.
    """
    routed = routable(graph)
    graph = graph.bare or graph  # A change to a ConfigMap must restart no frontend.
    for c in () if behind_epp(graph) else with_kv_router(graph, routed).components:
        if c.runs_frontend and c.router_mode == KV:
            has_guard = guarded is None or c.name in guarded
            yield c, _own_queue(c) or _by_version(c, versions.get(c.name), has_guard)


def awaits_rollout(frontend: Component) -> Finding:
    cause = (
        "an earlier release of the operator set it up for Live, and an upgrade replaces no pod. "
        "Admission by size begins with its next rollout or a change of `ttft`; set `tuning.bySize: "
        "true` to replace its pods without waiting for that"
    )
    return _without_sizes(frontend, frontend.path, cause)


def _own_queue(frontend: Component) -> Finding | None:
    if own := frontend.router_queue:
        cause = (
            f"{own.name} may set up the router's queue, and the DGD's own settings take "
            "precedence; remove it"
        )
        return _without_sizes(frontend, own.value.path, f"{cause}, or {_SILENCE}")
    for config_map in frontend.containers[0].env_from:
        cause = (
            f"the ConfigMap {config_map.name} may set up the router's queue; move its variables "
            f"to `env`, or {_SILENCE}"
        )
        return _without_sizes(frontend, config_map.value.path, cause)
    return None


def _by_version(frontend: Component, version: str | None, has_guard: bool) -> Form | Finding:
    version = version_in(frontend, version) or ""
    release = release_of(version)
    bundled = version.replace("-dev", ".dev").startswith(BUNDLED_VERSION)
    in_development = DEVELOPMENT_BUILD.search(version) and not bundled
    if release is None or (in_development and release >= _IN_DEVELOPMENT_SINCE):
        cause = (
            "it is not known which policy file its Dynamo reads, and a wrong file stops it from "
            f"starting; name a release in runtimeVersionOverride, or {_SILENCE}"
        )
    elif release[:2] > _NEWEST:
        cause = (
            f"Dynamo {version} is newer than this operator, and a policy file that it does not "
            f"read stops it from starting; upgrade the operator, or {_SILENCE}"
        )
    elif Feature.SIZE_BUCKETS.is_not_in(release):
        cause = f"that needs Dynamo 1.5, and it runs {version}; upgrade the image, or {_SILENCE}"
    elif Feature.SIZE_HEADER.is_not_in(release):
        return Form.BUCKETS
    elif has_guard:
        return Form.HEADER
    else:
        cause = (
            f"from Dynamo 1.8 only the header {CLASS_HEADER} tells the router a request's size, "
            "and the frontend has no guard to set it. A gateway can set that header, for a policy "
            f"file of your own; otherwise {_SILENCE}"
        )
    return _without_sizes(frontend, (*frontend.containers[0].path, "image"), cause)


def _without_sizes(frontend: Component, path: FieldPath, cause: str) -> Finding:
    message = f"the frontend does not admit by prompt size, because {cause}"
    return warning(Rule.LIVE_WITHOUT_SIZES, message, frontend, path)
