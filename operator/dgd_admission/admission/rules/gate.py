"""Rules about whether the gate's limits make sense together."""

from collections.abc import Iterator

from dgd_admission.admission.dialects import TCP_DEFAULT_POOL, TCP_POOL_VARIABLE, Defaults, Dialect
from dgd_admission.admission.findings import Finding, Rule
from dgd_admission.admission.rules.case import Case
from dgd_admission.api.limits import ACTIVE_CAP, CAPACITY, QUEUE, REQUEST, WAITING, Origin
from dgd_admission.engines import Role
from dgd_admission.engines.dynamo import ROUND_ROBIN
from dgd_admission.engines.vllm import SMALLEST_GPU_DEFAULT

_LONG_QUEUE_FACTOR = 4


def queue_without_engine_limit(case: Case) -> Iterator[Finding]:
    resolution, rule = case.resolution, Rule.QUEUE_WITHOUT_ENGINE_LIMIT
    source = resolution.sources.get(QUEUE)
    if not source or not source.number or case.is_set(REQUEST) or case.is_set(WAITING):
        return
    if resolution.pod.gate.env_from or resolution.runtime.defaults == Defaults.FROM_CAPACITY:
        return
    fix = f"set {case.how_to_set(REQUEST)} too"
    if resolution.runtime.defaults == Defaults.UNKNOWN:
        outcome = "Dynamo 1.7 would refuse to start, and 1.3 to 1.6 would ignore it"
        yield case.warning(rule, source, f"{source} has no request limit, so {outcome}; {fix}")
    else:
        outcome = "ignores it" if resolution.dialect == Dialect.LEGACY else "refuses to start"
        version = resolution.runtime.versions
        message = f"{source} has no request limit, so Dynamo {version} {outcome}; {fix}"
        yield case.error(rule, source, message, source.number)


def gate_above_active_cap(case: Case) -> Iterator[Finding]:
    cap, capacity = case.value(ACTIVE_CAP), case.resolution.capacity
    runs, request = cap or capacity, case.value(REQUEST)
    if runs is None or case.resolution.dialect == Dialect.NONE:
        return
    gates = case.resolution.gates or 1
    each = max(runs // gates, 1)
    if request is not None and request > each:
        where = f", in each of {gates} gateway processes," if gates > 1 else ""
        admitted = f"{case.describe(REQUEST)}{where} admits more than"
    elif cap and cap < (capacity or cap + 1) and request is None and not case.is_set(REQUEST):
        admitted = "no request limit is set, and the gate never learns of"
    else:
        return
    bound = ACTIVE_CAP if cap else CAPACITY
    message = (
        f"{admitted} the {runs} per rank that the engine runs ({case.describe(bound)}), so the "
        f"excess waits inside the engine, where nothing sheds it; set {case.how_to_set(REQUEST)} "
        f"to {each} per rank"
    )
    place = REQUEST if case.is_set(REQUEST) else bound
    yield case.warning(Rule.GATE_ABOVE_ACTIVE_CAP, place, message)


def waiting_above_request_limit(case: Case) -> Iterator[Finding]:
    waiting, request = case.resolution.limits[WAITING], case.resolution.limits[REQUEST]
    chosen = waiting.origin in (Origin.MANIFEST, Origin.POLICY) and request.origin != Origin.TUNED
    if chosen and waiting.value and request.value and waiting.value > request.value:
        message = (
            f"{case.describe(WAITING)} is above {case.describe(REQUEST)}, so it can never take "
            f"effect; lower it to {request.value} or less"
        )
        yield case.warning(Rule.WAITING_ABOVE_REQUEST_LIMIT, WAITING, message)


def long_queue(case: Case) -> Iterator[Finding]:
    request, queue = case.value(REQUEST), case.value(QUEUE)
    if request is None or not case.is_set(REQUEST):
        return
    described = case.describe(QUEUE)
    from_capacity = case.resolution.runtime.defaults == Defaults.FROM_CAPACITY
    if queue is None and from_capacity and not (case.is_set(QUEUE) or case.is_set(CAPACITY)):
        queue = 2 * SMALLEST_GPU_DEFAULT
        described = "the default queue, twice the engine's own default capacity,"
    if queue is not None and queue > _LONG_QUEUE_FACTOR * request:
        message = (
            f"{described} is over four times {case.describe(REQUEST)}, so requests wait long "
            f"before any is shed; set {case.how_to_set(QUEUE)} to about {2 * request} per rank"
        )
        yield case.warning(Rule.LONG_QUEUE, QUEUE if case.is_set(QUEUE) else REQUEST, message)


def gate_never_fills(case: Case) -> Iterator[Finding]:
    """Warns if Dynamo's TCP server lets fewer requests through than the per-rank gate takes."""
    resolution, request = case.resolution, case.value(REQUEST)
    if resolution.dialect != Dialect.PER_RANK or resolution.pod.dynamo.off_tcp:
        return
    stated = resolution.pod.gate.env.get(TCP_POOL_VARIABLE)
    pool = stated[0].integer if stated else TCP_DEFAULT_POOL
    if not (pool and request and case.is_set(REQUEST)):
        return
    ranks, queue = resolution.ranks or 1, case.value(QUEUE) or 0
    if (places := ranks * (request + queue)) >= pool:
        message = (
            f"{case.describe(REQUEST)} and a queue of {queue} per rank allow {places} requests, "
            f"but Dynamo's TCP server lets only {pool} reach the gate, so the gate never fills and "
            f"sheds nothing; lower the limits, or set {TCP_POOL_VARIABLE} above {places}"
        )
        yield case.warning(Rule.GATE_NEVER_FILLS, REQUEST, message)


def prefill_limit_under_round_robin(case: Case) -> Iterator[Finding]:
    limit = next((limit for limit in (REQUEST, WAITING) if case.is_set(limit)), None)
    if limit and case.router == ROUND_ROBIN and case.worker.role == Role.PREFILL:
        message = (
            f"{case.describe(limit)} limits a prefill pool behind the round-robin router, which "
            "leaves a worker idle for a second after each rejection; start the frontend with "
            "--router-mode kv"
        )
        yield case.warning(Rule.PREFILL_LIMIT_UNDER_ROUND_ROBIN, limit, message)


def capacity_unknown(case: Case) -> Iterator[Finding]:
    resolution = case.resolution
    if (
        not resolution.governs_gate
        or REQUEST in resolution.intended
        or resolution.dialect == Dialect.NONE
    ):
        return
    hidden = resolution.pod.settings.hidden
    why = f" ({hidden.name} cannot be read)" if hidden else ""
    if resolution.capacity and not resolution.gates:
        why = " for each gateway process"
    outcome = "no request limit" if WAITING in resolution.intended else "no gate limit"
    message = (
        f"the engine's capacity per rank is not known{why}, so {outcome} is injected; "
        "give requestLimit a number in the policy, or state the capacity"
    )
    yield case.warning(Rule.CAPACITY_UNKNOWN, CAPACITY, message)
