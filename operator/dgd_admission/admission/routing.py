"""Which router picks among the workers of a pool."""

from dgd_admission.admission.dialects import Feature, Version, dynamo_version, release_of
from dgd_admission.engines.dynamo import KV, ROUND_ROBIN
from dgd_admission.engines.values import Value
from dgd_admission.graph.model import Component, Graph


def router_of(graph: Graph, pool: Component, runtime_version: str | None = None) -> str | None:
    """Returns the pool's own `--router-mode`, or else the frontends'. None if it is unknown.

    If the frontends differ and any uses round-robin, that counts, because it leaves workers idle.
    """
    if own := own_router(pool, runtime_version):
        return own.text if own.known else None
    modes = {
        frontends_router(component, runtime_version)
        for component in graph.components
        if (component.is_frontend or component.router_mode) and not component.runs_other_program
    }
    if ROUND_ROBIN in modes:
        return ROUND_ROBIN
    return modes.pop() if len(modes) == 1 else None


def own_router(pool: Component, runtime_version: str | None = None) -> Value | None:
    """Returns the pool's `--router-mode`, if its release of Dynamo honours that flag."""
    own = pool.worker.pods[0].dynamo.router_mode if pool.worker else None
    if not (own and own.text):
        return None
    return None if Feature.WORKER_ROUTER.is_not_in(release_in(pool, runtime_version)) else own


def frontends_router(frontend: Component, runtime_version: str | None = None) -> str | None:
    if not frontend.router_policy_alone:
        return frontend.router_mode
    release = release_in(frontend, runtime_version)
    if release is None:
        return None
    return KV if Feature.POLICY_FILE_ROUTES.is_in(release) else frontend.router_mode


def release_in(component: Component, runtime_version: str | None = None) -> Version | None:
    return release_of(version_in(component, runtime_version))


def version_in(component: Component, runtime_version: str | None = None) -> str | None:
    image = component.worker.image if component.worker else component.containers[0].image
    return runtime_version or component.runtime_version_override or dynamo_version(image)
