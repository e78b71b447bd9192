"""Whether a pool's workers run with the limits that they were meant to get."""

from collections.abc import Iterable, Iterator, Mapping

from dgd_admission.admission.dialects import Dialect
from dgd_admission.admission.plan import PoolPlan
from dgd_admission.api.limits import GATE_LIMITS, Limit, Origin
from dgd_admission.api.reasons import InForceReason
from dgd_admission.api.status import Truth, Verdict
from dgd_admission.in_force.worker_report import Gate, WorkerReport

_TRUTH: Mapping[InForceReason, Truth] = {
    InForceReason.CONFIRMED: "True",
    InForceReason.LIMITS_DIFFER: "False",
    InForceReason.CAP_ABOVE_CAPACITY: "False",
}
_FIX = (
    "Check that the image is the Dynamo version that its tag or runtimeVersionOverride states, and "
    "that nothing else sets the limits"
)


def in_force(pool: PoolPlan, reports: Mapping[str, WorkerReport], changing: bool) -> Verdict:
    """Compares a pool's limits with the `reports` of its ready pods, which are by pod name."""
    if not (reports or pool.component.replicas):
        return verdict(InForceReason.SCALED_TO_ZERO, "it has no replicas")
    if not reports:
        return verdict(InForceReason.NO_READY_PODS, "no pod is ready")
    if problem := cap_above_capacity(pool, reported_capacity(reports.values())):
        return verdict(InForceReason.CAP_ABOVE_CAPACITY, problem)
    wanted = {limit: value for limit, value in pool.stated.items() if limit in GATE_LIMITS}
    for pod, report in sorted(reports.items()):
        if differences := "; ".join(_differences(pool, wanted, report)):
            if changing:
                return verdict(InForceReason.ROLLING_OUT, "old pods still serve")
            return verdict(InForceReason.LIMITS_DIFFER, f"pod {pod}: {differences}. {_FIX}")
    for pod, report in sorted(reports.items()):
        if wanted and (why := _unreported(pool, wanted, report)):
            return verdict(InForceReason.NOT_REPORTED, f"pod {pod} reported no limits: {why}")
    message = "the workers report these limits" if wanted else "no limit of the gate is set"
    return verdict(InForceReason.CONFIRMED, message)


def verdict(reason: InForceReason, message: str) -> Verdict:
    return Verdict(status=_TRUTH.get(reason, "Unknown"), reason=reason, message=message)


def worst(verdicts: Iterable[tuple[str, Verdict]]) -> Verdict:
    """Returns the most severe of several named verdicts, with its name in the message."""
    order = list(InForceReason)
    severest = max(verdicts, key=lambda v: order.index(InForceReason(v[1].reason)), default=None)
    if severest is None:
        return verdict(InForceReason.NO_READY_PODS, "there is no worker pool")
    name, found = severest
    if found.status == "True":
        return verdict(InForceReason.CONFIRMED, "every ready worker runs with its limits")
    return found.model_copy(update={"message": f"{name}: {found.message}"})


def reported_capacity(reports: Iterable[WorkerReport]) -> int | None:
    registrations = (report.registration for report in reports)
    return min((r.capacity for r in registrations if r and r.capacity), default=None)


def cap_above_capacity(pool: PoolPlan, capacity: int | None) -> str:
    """Describes an active cap above a default capacity. The rules check a stated capacity."""
    cap = pool.limits[Limit.MAX_NUM_ACTIVE_SEQS].value
    stated = pool.limits[Limit.MAX_NUM_SEQS].origin != Origin.DEFAULT
    if stated or not (cap and capacity and cap > capacity):
        return ""
    return (
        f"the active cap {cap} is above the capacity {capacity} that the workers registered, so "
        f"vLLM will not start. Lower the cap to {capacity}, or set maxNumSeqs to at least {cap}"
    )


def _unreported(pool: PoolPlan, wanted: Mapping[Limit, int], report: WorkerReport) -> str:
    if not report.gate:
        return report.unread or (
            "its log does not show them. If DYN_LOG is set, add "
            "`dynamo_llm::admission_gate=info` and `dynamo_runtime::pipeline=info` to it"
        )
    if unread := _unverifiable(pool, wanted, report.gate):
        return (
            f"its log does not show {', '.join(unread)}. Either its Dynamo logs these limits in "
            f"another format, or the image ignores them. {_FIX}"
        )
    return ""


def _unverifiable(pool: PoolPlan, wanted: Mapping[Limit, int], gate: Gate) -> list[Limit]:
    """Returns the limits that a log cannot confirm, as its release's log format is untested."""
    if pool.runtime.measured:
        return []
    if gate.dialect == Dialect.PER_RANK:
        return [limit for limit in wanted if limit not in gate.limits]
    # Every Dynamo logs its dispatcher, whose sizes are limits only under the legacy gate.
    return [] if gate.dialect == Dialect.LEGACY and pool.dialect != Dialect.PER_RANK else [*wanted]


def _differences(
    pool: PoolPlan, wanted: Mapping[Limit, int], report: WorkerReport
) -> Iterator[str]:
    registration = report.registration
    if report.gate:
        ranks = (registration and registration.ranks) or pool.ranks or 1
        unread = _unverifiable(pool, wanted, report.gate)
        shown = {limit: value for limit, value in wanted.items() if limit not in unread}
        yield from _gate_differences(shown, report.gate, ranks, pool.dialect)
    stated = pool.limits[Limit.MAX_NUM_SEQS].origin != Origin.DEFAULT
    capacity = registration and registration.capacity
    if stated and pool.capacity and capacity and capacity != pool.capacity:
        yield f"{Limit.MAX_NUM_SEQS} is {capacity}, not {pool.capacity}"
    if registration and registration.token_budget:
        yield from _budget_difference(pool, registration.token_budget)


def _budget_difference(pool: PoolPlan, registered: int) -> Iterator[str]:
    """Checks only a policy's budget: a worker may register a flag that the DGD's file overrides."""
    budget, origin = pool.limits[Limit.MAX_NUM_BATCHED_TOKENS]
    worker = pool.component.worker
    comparable = worker and worker.pods[0].settings.budget.registered
    if comparable and origin == Origin.POLICY and registered != budget:
        yield f"{Limit.MAX_NUM_BATCHED_TOKENS} is {registered}, not {budget}"


def _gate_differences(
    wanted: Mapping[Limit, int], gate: Gate, ranks: int, expected: Dialect
) -> Iterator[str]:
    per_process = gate.dialect == Dialect.LEGACY
    for limit, value in wanted.items():
        found = gate.limits.get(limit)
        if found is None:
            # A waiting limit that is no lower than the request limit never binds anyway.
            if limit != Limit.WAITING_LIMIT or value < wanted.get(Limit.REQUEST_LIMIT, value + 1):
                yield f"{limit} is not applied, and should be {value}"
        elif not per_process:
            if found != value:
                yield f"{limit} is {found}, not {value}"
        # What is written by hand for a legacy gate need not divide evenly among the ranks.
        elif abs(found - value * ranks) >= (ranks if expected == Dialect.LEGACY else 1):
            yield f"{limit} is {found} per process, not {value * ranks}"
