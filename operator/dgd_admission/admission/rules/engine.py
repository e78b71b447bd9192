"""Rules about the engine's flags."""

from collections.abc import Iterator

from dgd_admission.admission.dialects import VLLM_FLAG_SINCE, version_text
from dgd_admission.admission.findings import Finding, Rule
from dgd_admission.admission.rules.case import Case
from dgd_admission.api.limits import (
    ACTIVE_CAP,
    BUDGET,
    CAPACITY,
    ENGINE_LIMITS,
    QUEUED_CAP,
    REQUEST,
    UNSET,
)
from dgd_admission.engines import ENGINE_NAMES, Backend
from dgd_admission.engines.flags import GATE_FLAG
from dgd_admission.engines.token_budget import BUDGET_FLAGS
from dgd_admission.engines.vllm import SMALLEST_GPU_DEFAULT


def active_cap_above_capacity(case: Case) -> Iterator[Finding]:
    cap, capacity = case.value(ACTIVE_CAP), case.value(CAPACITY)
    settings = case.resolution.pod.settings
    rule = Rule.ACTIVE_CAP_ABOVE_CAPACITY
    if cap is None:
        return
    if capacity is not None:
        if cap > capacity:
            message = (
                f"{case.describe(ACTIVE_CAP)} is above {case.describe(CAPACITY)}, so the engine "
                f"would crash at start-up; lower the cap to {capacity} or less, or raise "
                f"{case.how_to_set(CAPACITY)} to {cap} or more"
            )
            yield case.error(rule, ACTIVE_CAP, message, cap, capacity)
        return
    if case.is_set(CAPACITY) or case.resolution.pod.backend != Backend.VLLM:
        return
    # A cap above the token budget is an error of the budget's rules.
    if settings.hidden or SMALLEST_GPU_DEFAULT < cap <= (case.value(BUDGET) or cap):
        why = (
            f"may be set in {settings.hidden.name}"
            if settings.hidden
            else f"is left to vLLM, which picks {SMALLEST_GPU_DEFAULT} or 1024 by the GPU and no "
            "more than --max-num-batched-tokens"
        )
        message = (
            f"{case.describe(ACTIVE_CAP)} may be too high: max_num_seqs {why}, and a cap above "
            f"max_num_seqs crashes the engine; set {case.how_to_set(CAPACITY)} to {cap} or more"
        )
        yield case.warning(rule, ACTIVE_CAP, message)


def capacity_below_ranks(case: Case) -> Iterator[Finding]:
    resolution, total = case.resolution, case.value(CAPACITY)
    settings, ranks = resolution.pod.settings, resolution.ranks
    if not (settings.shares_capacity and total and ranks and total < ranks):
        return
    rounds_up = resolution.rounds_capacity_up()
    stops = rounds_up is False and not settings.hidden
    outcome = (
        "runs one sequence on each rank, which exceeds that total"
        if rounds_up
        else "would stop at start-up"
    )
    message = (
        f"{case.describe(CAPACITY)} is a total that {ranks} ranks share, so SGLang "
        f"{'' if stops or rounds_up else 'before 0.5.23 '}{outcome}; raise it to {ranks} or more"
    )
    if stops:
        yield case.error(Rule.INVALID_LIMIT, CAPACITY, message, total, ranks)
    else:
        yield case.warning(Rule.INVALID_LIMIT, CAPACITY, message)


def flag_faults(case: Case) -> Iterator[Finding]:
    pod = case.resolution.pod
    for fault in pod.settings.faults:
        name = fault.flag.name
        if not fault.unsupported:
            message = f"{name} {fault.problem}; {fault.fix}"
            report = case.warning if fault.tolerated else case.error
            yield report(Rule.MALFORMED_FLAG, fault.flag, message)
            continue
        own = (
            case.how_to_set(REQUEST)
            if name == GATE_FLAG
            else pod.settings.flags[BUDGET if name in BUDGET_FLAGS else CAPACITY]
        )
        message = (
            f"{ENGINE_NAMES[pod.backend]} has no flag {name}, so the worker would not start; "
            f"remove it, or use {own}"
        )
        yield case.error(Rule.FLAG_UNSUPPORTED, fault.flag, message, name)


def flag_unsupported(case: Case) -> Iterator[Finding]:
    resolution, rule = case.resolution, Rule.FLAG_UNSUPPORTED
    if not resolution.pod.settings.flags:
        return
    for limit in (ACTIVE_CAP, QUEUED_CAP):
        source, supported = resolution.sources.get(limit), resolution.supports(limit)
        if supported or not (source or limit in resolution.wanted):
            continue
        what = str(source) if source else case.describe_wanted(limit)
        needs = f"{what} needs vLLM {version_text(VLLM_FLAG_SINCE[limit])} or later"
        if resolution.pod.backend != Backend.VLLM:
            engine = ENGINE_NAMES[resolution.pod.backend]
            message = f"{needs}, and this pool runs {engine}; set it for vLLM pools only"
            yield case.error(rule, limit, message, limit)
        elif supported is False:
            cause = "this image has an older vLLM, so the worker would not start"
            message = f"{needs}, and {cause}; remove it, or upgrade the image"
            yield case.error(rule, limit, message, limit)
        else:
            fix = "use a versioned tag, or set runtimeVersionOverride"
            yield case.warning(rule, limit, f"{needs}, and the image's version is not known; {fix}")


def flag_not_written(case: Case) -> Iterator[Finding]:
    resolution, settings = case.resolution, case.resolution.pod.settings
    for limit in ENGINE_LIMITS:
        why = settings.overriding(limit) or resolution.pod.why_no_slot
        unwritten = resolution.wanted.get(limit, UNSET).value and not case.is_set(limit)
        if unwritten and (limit in settings.flags or not settings.flags):
            message = f"{case.describe_wanted(limit)} is not applied: {why}; set it there by hand"
            yield case.warning(Rule.UNRESOLVED_VALUE, limit, message)


def flag_over_unread_settings(case: Case) -> Iterator[Finding]:
    """Warns that an injected flag may override a hand-written value that cannot be read."""
    settings = case.resolution.pod.settings
    for limit, flag in settings.flags.items():
        if settings.hidden and flag in case.resolution.injection.flags:
            message = (
                f"{settings.hidden.name} cannot be read and may set {flag} too, in which case "
                f"{case.describe_wanted(limit)} overrides it; state the engine's limits as plain "
                "flags"
            )
            yield case.warning(Rule.UNRESOLVED_VALUE, limit, message)


def flag_for_unknown_program(case: Case) -> Iterator[Finding]:
    pod = case.resolution.pod
    is_unknown = pod.backend == Backend.UNKNOWN and not pod.settings.faults
    for flag in pod.engine.limit_flags if is_unknown else ():
        message = (
            f"{flag.name} goes to a program that is not known, so it is not checked and no limit "
            "is derived from it; start the engine directly, or from a script in a ConfigMap"
        )
        yield case.warning(Rule.UNRESOLVED_VALUE, flag, message)


def engine_rejects_before_gate(case: Case) -> Iterator[Finding]:
    cap, request = case.value(QUEUED_CAP), case.value(REQUEST)
    if cap is None or (request is None and case.is_set(REQUEST)):
        return
    ranks = case.resolution.ranks or 1
    if request is None:
        admitted, fix = "no request limit is set", "remove it and set a request limit instead"
    elif cap < request * ranks:
        admitted = f"the gate admits {request * ranks} ({request} per rank)"
        fix = f"remove it, or raise it to {request * ranks} or more"
    else:
        return
    message = (
        f"{case.describe(QUEUED_CAP)} counts running and waiting requests across all ranks "
        f"({ranks} here), and {admitted}, so vLLM rejects first and clients see 500, not 529; {fix}"
    )
    yield case.warning(Rule.ENGINE_REJECTS_BEFORE_GATE, QUEUED_CAP, message)
