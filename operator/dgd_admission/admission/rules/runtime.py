"""Rules about what this version of Dynamo reads."""

from collections.abc import Iterator

from dgd_admission.admission.dialects import LEGACY_MIN_QUEUE, LEGACY_NAMES, Dialect
from dgd_admission.admission.findings import Finding, Rule
from dgd_admission.admission.rules.case import Case, Place
from dgd_admission.api.limits import GATE_LIMITS, QUEUE, REQUEST, UNSET, WAITING, Origin

_WRONG_VERSION = "If the image's tag is not Dynamo's version, set runtimeVersionOverride"


def limit_ignored_by_runtime(case: Case) -> Iterator[Finding]:
    resolution = case.resolution
    if resolution.dialect not in (Dialect.NONE, Dialect.LEGACY):
        return
    for limit in GATE_LIMITS:
        written = next(iter(resolution.written[limit]), None)
        if (
            written is None
            or case.is_set(limit)
            or (written.value.is_imported and resolution.governs_gate)
        ):
            continue
        if resolution.dialect == Dialect.NONE:
            outcome, fix = "has no gate", f"{resolution.runtime.way_to_gate}, or remove the limit"
        elif limit == WAITING and case.is_set(REQUEST):
            # This is only a warning, because the request limit still protects the pool.
            request = case.value(REQUEST)
            if written.number is None or request is None or written.number < request:
                yield _no_waiting_limit(case, written, str(written))
            continue
        elif limit == WAITING:
            outcome, fix = "has no waiting limit", "remove it, or upgrade to 1.7"
        else:
            outcome = "does not read it"
            fix = f"set {LEGACY_NAMES[limit]}, which counts per process, or apply a policy"
        message = (
            f"{written} would be silently ignored, because Dynamo {resolution.runtime.versions} "
            f"{outcome}; {fix}. {_WRONG_VERSION}"
        )
        if resolution.pod.dynamo.bypasses_gate and written.value.is_shared:
            yield case.warning(Rule.LIMIT_NOT_EXPRESSIBLE, written, message)
        else:
            yield case.error(Rule.LIMIT_IGNORED_BY_RUNTIME, written, message, written.name)


def _no_waiting_limit(case: Case, place: Place, what: str) -> Finding:
    cause = f"Dynamo {case.resolution.runtime.versions} has no waiting limit"
    message = f"{what} has no effect: {cause}; remove it, or upgrade to 1.7"
    return case.warning(Rule.LIMIT_NOT_EXPRESSIBLE, place, message)


def limit_not_expressible(case: Case) -> Iterator[Finding]:
    resolution, rule = case.resolution, Rule.LIMIT_NOT_EXPRESSIBLE
    if resolution.dialect == Dialect.NONE and resolution.wanted.keys() & GATE_LIMITS:
        message = (
            f"Dynamo {resolution.runtime.versions} has no gate, so no request, waiting or queue "
            f"limit is injected; {resolution.runtime.way_to_gate}. {_WRONG_VERSION}"
        )
        yield case.warning(rule, REQUEST, message)
    if resolution.dialect == Dialect.LEGACY:
        origin = resolution.intended.get(WAITING, UNSET).origin
        if origin in (Origin.POLICY, Origin.TUNED):
            yield _no_waiting_limit(case, WAITING, case.describe_wanted(WAITING))
    if resolution.dialect in (Dialect.LEGACY, Dialect.UNKNOWN):
        yield from _legacy_losses(case)


def _legacy_losses(case: Case) -> Iterator[Finding]:
    resolution, rule = case.resolution, Rule.LIMIT_NOT_EXPRESSIBLE
    known = resolution.dialect == Dialect.LEGACY
    runtime = (
        f"Dynamo {resolution.runtime.versions}"
        if known
        else "the image may be Dynamo 1.3 to 1.6, which"
    )
    way_out = "upgrade to 1.7" if known else "set runtimeVersionOverride"
    source = resolution.sources.get(REQUEST)
    needs_ranks = resolution.governs_gate and REQUEST in resolution.intended
    if needs_ranks and resolution.ranks is None and not (source and source.has_legacy_name):
        message = (
            f"the pool's data-parallel size is not known, and {runtime} counts per process, so "
            f"it gets no limit; state the size, write {LEGACY_NAMES[REQUEST]} by hand, or {way_out}"
        )
        yield case.warning(rule, REQUEST, message)
    if resolution.pod.dynamo.off_tcp and (case.is_set(REQUEST) or case.is_set(WAITING)):
        message = (
            f"{runtime} has no gate off the TCP request plane; set DYN_REQUEST_PLANE=tcp, or "
            f"{way_out}"
        )
        yield case.warning(rule, REQUEST, message)
    if (short := _queue_below_minimum(case)) is not None:
        message = (
            f"a queue of {short} becomes {LEGACY_MIN_QUEUE} per process: {runtime} has no shorter "
            f"queue; accept that by setting {LEGACY_MIN_QUEUE}, or {way_out}"
        )
        yield case.warning(rule, QUEUE, message)


def _queue_below_minimum(case: Case) -> int | None:
    resolution = case.resolution
    source = resolution.sources.get(QUEUE)
    if source and source.has_legacy_name:
        per_process = source.number
    elif LEGACY_NAMES[QUEUE] in resolution.injection.env:
        per_process = (resolution.intended[QUEUE].value or 0) * (resolution.ranks or 1)
    else:
        return None
    return per_process if per_process is not None and per_process < LEGACY_MIN_QUEUE else None
