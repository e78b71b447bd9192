"""Converts results to the models of the status."""

from collections.abc import Sequence

from dgd_admission.api.limits import GATE_LIMITS, Limits, Origin
from dgd_admission.api.reasons import Readiness
from dgd_admission.api.status import GraphStatus, LimitStatus, PoolStatus, Progress, Summary
from dgd_admission.controller.memory.results import GraphResult, PoolResult
from dgd_admission.standalone.rollout.progress import PoolProgress

_MAX_TEXT = 1000


def graph_status(result: GraphResult, with_namespace: bool = False) -> GraphStatus:
    policy = result.policy
    return GraphStatus(
        name=result.key.name,
        namespace=result.key.namespace if with_namespace else None,
        observed_generation=result.generation,
        policy=str(policy.ref) if policy else None,
        policy_generation=policy.metadata.generation if policy else None,
        reason=result.readiness.reason,
        message=full_message(result.readiness),
        pools=tuple(_pool(pool, result.progress.get(pool.component)) for pool in result.pools),
        findings=tuple(finding[:_MAX_TEXT] for finding in result.findings),
    )


def full_message(readiness: Readiness) -> str:
    """Returns the message with its detail, which events omit: only the object's readers see it."""
    return "\n".join(filter(None, (readiness.message, readiness.detail)))[:_MAX_TEXT]


def summary(results: Sequence[GraphResult]) -> Summary:
    ready = sum(result.readiness.reason.ready for result in results)
    gists = {" ".join(map(_gist, result.pools)) for result in results if result.pools}
    limits = "various" if len(gists) > 1 else "".join(gists)
    return Summary(graphs=f"{ready}/{len(results)}", limits=limits)


def _gist(pool: PoolResult) -> str:
    limits = (pool.limits[limit] for limit in GATE_LIMITS)
    values = ("-" if x.value is None or x.origin == Origin.DEFAULT else x.value for x in limits)
    return f"{pool.component}={'/'.join(map(str, values))}"


def _pool(pool: PoolResult, progress: PoolProgress | None) -> PoolStatus:
    return PoolStatus(
        component=pool.component,
        role=pool.role,
        dialect=pool.dialect,
        policy=str(pool.policy) if pool.policy else None,
        protected=pool.protected,
        limits=_limits(pool.limits),
        pending_limits=None if pool.pending is None else _limits(pool.pending),
        rollout=_progress(progress) if progress else None,
        in_force=pool.in_force,
        image_digests=pool.image_digests,
        reported_capacity=pool.reported_capacity,
    )


def _progress(progress: PoolProgress) -> Progress:
    return Progress(
        reason=progress.readiness.reason,
        message=full_message(progress.readiness),
        replicas=progress.replicas,
        updated=progress.updated,
        serving=progress.serving,
    )


def _limits(limits: Limits) -> dict[str, LimitStatus]:
    return {
        str(limit): LimitStatus(value=resolved.value, origin=resolved.origin)
        for limit, resolved in limits.items()
    }
