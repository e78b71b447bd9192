"""Which form of the router's policy file a frontend takes, or why it gets none."""

import re
from collections.abc import Iterator, Mapping, Set
from enum import Enum, auto

from dgd_admission.admission.dialects import BUNDLED_VERSION, Feature, dynamo_version, release_of
from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.live import behind_epp, routable, with_kv_router
from dgd_admission.admission.sizes import CLASS_HEADER
from dgd_admission.api.meta import FieldPath
from dgd_admission.engines.dynamo import KV
from dgd_admission.graph.model import Component, Graph

_NEWEST = (1, 8)
"""It deprecates the backlog in tokens, so a later release may refuse our file."""
_IN_DEVELOPMENT_SINCE = (1, 7)
"""A build between releases from here on may have either form, but for the bundled one."""
_DEVELOPMENT = re.compile("dev|nightly")
_SILENCE = "`tuning.bySize: false` accepts that"


class Form(Enum):
    BUCKETS = auto()
    """The router sorts requests by their length."""
    HEADER = auto()
    """The guard names a request's size."""


def forms_of(
    graph: Graph, versions: Mapping[str, str] = {}, guarded: Set[str] | None = None
) -> Iterator[tuple[Component, Form | Finding]]:
    """For each frontend that has the kv router under `Live`.

    `versions` stand in for the DGD's own. `guarded` is None where the mode is not known.
    """
    routed = routable(graph)
    graph = graph.bare or graph  # A change to a ConfigMap must restart no frontend.
    for c in () if behind_epp(graph) else with_kv_router(graph, routed).components:
        if c.runs_frontend and c.router_mode == KV:
            has_guard = guarded is None or c.name in guarded
            yield c, _own_queue(c) or _by_version(c, versions.get(c.name), has_guard)


def not_yet(frontend: Component) -> Finding:
    cause = (
        "it ran under Live before the operator could do that, and an upgrade replaces no pod. "
        "It starts to with its next rollout or a change of `ttft`; `tuning.bySize: true` has "
        "it replaced for that"
    )
    return _without_sizes(frontend, frontend.path, cause)


def _own_queue(frontend: Component) -> Finding | None:
    if own := frontend.router_queue:
        cause = f"{own.name} may set up the router's queue, and what the DGD says wins; remove it"
        return _without_sizes(frontend, own.value.path, f"{cause}, or {_SILENCE}")
    for config_map in frontend.containers[0].env_from:
        cause = (
            f"the ConfigMap {config_map.name} may set up the router's queue; move its variables "
            f"to `env`, or {_SILENCE}"
        )
        return _without_sizes(frontend, config_map.value.path, cause)
    return None


def _by_version(frontend: Component, version: str | None, has_guard: bool) -> Form | Finding:
    main = frontend.containers[0]
    version = version or frontend.runtime_version_override or dynamo_version(main.image) or ""
    release = release_of(version)
    bundled = version.replace("-dev", ".dev").startswith(BUNDLED_VERSION)
    in_development = _DEVELOPMENT.search(version) and not bundled
    if release is None or (in_development and release >= _IN_DEVELOPMENT_SINCE):
        cause = (
            "it is not known which policy file its Dynamo reads, and a wrong one stops it from "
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
    return _without_sizes(frontend, (*main.path, "image"), cause)


def _without_sizes(frontend: Component, path: FieldPath, cause: str) -> Finding:
    message = f"the frontend does not admit by prompt size, because {cause}"
    return Finding(Rule.LIVE_WITHOUT_SIZES, Severity.WARNING, frontend.name, path, message)
