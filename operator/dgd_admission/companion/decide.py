"""Companion mode's decision: whether a policy's change lands on a DGD now, and what restarts."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from dgd_admission.admission.by_size import later_rollout_warnings
from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.decision import (
    WAITING,
    Decision,
    Deferral,
    PodChange,
    Restart,
    first_finding,
    limits_lost,
    unwritten,
)
from dgd_admission.admission.dialects import GATE_VARIABLES
from dgd_admission.admission.enforced import enforced_after
from dgd_admission.admission.live import POLICY_FILE_VARIABLE
from dgd_admission.admission.neighbours import with_current_routers
from dgd_admission.admission.overrides import suspension
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.limits import GATE_LIMITS, UNSET, Limit, Limits
from dgd_admission.api.names import Json
from dgd_admission.api.reasons import Readiness, ReadyReason, most_severe
from dgd_admission.companion import nvidia
from dgd_admission.companion.buckets import without_buckets
from dgd_admission.companion.by_size import UNGUARDED, with_sizes
from dgd_admission.companion.drift import has_drifted, hash_to_store
from dgd_admission.companion.frontends import legacy_routers, routers_in
from dgd_admission.companion.wanted import (
    component_of,
    current_limits,
    enforced_record,
    revision_of,
    split,
    with_frontends_of,
)
from dgd_admission.engines.token_budget import BUDGET_FLAGS
from dgd_admission.graph.config_maps import config_map_names
from dgd_admission.graph.read import read_graph
from dgd_admission.in_force.pod_state import Phase, Replica
from dgd_admission.injection.drift import pin_drifted
from dgd_admission.injection.edit import write
from dgd_admission.injection.record import Injected, Item, items_of, read_record, with_files
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.injection.wanted import is_for_live, is_limit, live_frontends, wanted_record

_SIBLING = PodChange("NVIDIA's operator restarts every worker pool on any change")
_UNSTOPPABLE = (
    "NVIDIA's operator is already replacing pods, and `suspend` cannot stop that; "
    "it blocks only later changes"
)
_FIELDS = {"pre_stop": "the preStop hook", "grace_period": "terminationGracePeriodSeconds"}


@dataclass(frozen=True)
class ObservedState:
    """What the operator knows of a graph beside its DGD."""

    pods: Sequence[Replica] = ()
    workers_started: bool = True
    """False while all workers are pending, as for a ConfigMap. A restart costs nothing then."""
    ours: bool = False
    """Whether a rollout that is under way may have been caused by a write of ours."""
    request_seconds: float | None = None
    """How long the mean request takes."""
    previous: Json | None = None
    """In a webhook, the stored DGD that the request is about to replace."""
    inherited_live: bool = False
    """The graph was under `Live` before this operator saw it, and has been ever since."""


@dataclass(frozen=True, kw_only=True)
class CompanionDecision(Decision):
    record: Injected | None
    """What to have injected now, or None if nothing is to be written."""
    input_hash: str | None
    """What to store in `SETTLED_ANNOTATION`."""
    effect: str
    """What enforcing the policies does, in a few words."""
    under_way: bool
    """A change of ours has yet to reach all pods."""
    replacing: bool
    """NVIDIA's operator may be replacing pods, whoever asked for that."""


def decide_injection(
    base: Json, wanted: Plan, current: Injected, inherited: bool
) -> tuple[Plan, Injected]:
    """Returns the plan that `Audit` leaves, and the record to inject. Errors keep `current`.

    This is the part of the decision that the mutating webhook shares. `decide` adds the timing.
    """
    enforced = wanted
    if wanted.audits:
        enforced = current_limits(base, wanted, current).under_audit(wanted)
    record = current if enforced.errors else enforced_record(base, wanted, current, inherited)
    return enforced, record


def decide(
    dgd: StoredDgd, policies: Ranked, observed: ObservedState, deferral: Deferral = Deferral.NOTHING
) -> CompanionDecision:
    base, current = split(dgd.stored)
    current, inherited = without_buckets(current), observed.inherited_live
    graph = with_current_routers(dgd.graph, routers_in(current))
    wanted = with_sizes(base, make_plan(graph, policies), current, inherited)
    wanted = replace(wanted, legacy_routers=legacy_routers(wanted, current))
    enforced, record = decide_injection(base, wanted, current, inherited)
    has, will_have = items_of(current), _written(base, record, current)
    drifted = (
        not all(map(_is_file, has ^ will_have))
        and (observed.workers_started or not config_map_names(base))
        and has_drifted(base, wanted, with_files(current, {}), inherited)
    )
    if drifted:  # The frontends still change, but that is no reason to restart the workers.
        record = with_frontends_of(current, record)
        will_have = _written(base, record, current)
    pending = has ^ will_have
    changing = {name: wanted.policy_over(name) for name in map(component_of, pending)}
    rollout = nvidia.progress_of(dgd.stored)
    under_way = rollout.unsettled and (observed.ours or any(each.graph_name for each in policies))

    states = [*_of_rollout(rollout, under_way, observed.pods), *unwritten(enforced)]
    if enforced.errors:
        message = f"no limit is changed: {first_finding(enforced.errors)}"
        states.append(Readiness(ReadyReason.INVALID_LIMITS, message))
    elif wanted.audits or (wanted.live and wanted.tuning_audited):
        states.append(_audit(base, wanted.replanned(preview=True), current, will_have))
    # NVIDIA's operator restarts every pool, so one suspended pool blocks the whole write.
    blocked = suspension(wanted, changing, "its change is not written into the DGD")
    waits = (blocked or _waiting(rollout, deferral)) if pending else None
    pools, effective = {pool.component.name for pool in wanted.pools}, enforced
    if drifted:
        effective, restarts_needed = pin_drifted(base, enforced, pools, current)
        states += restarts_needed
    elif waits or enforced.errors:
        effective = current_limits(base, wanted, current).pin(wanted)
    # The reason for a wait is more useful than `RollingOut`, and less important than a fault.
    states = [waits, *(s for s in states if s.reason.stalled)] if waits else states
    due = bool(pending) and not waits

    had = items_of(without_buckets(read_record(observed.previous))) if observed.previous else has
    coming = has if blocked else will_have
    restarts = _restarts(wanted, had, coming)
    workers_roll = any(restart.component in pools for restart in restarts)
    risks = nvidia.restart_risks(base, wanted, observed.request_seconds) if workers_roll else []
    if resized := sorted({item.key for item in had ^ coming if _is_file(item)}):
        risks.append(f"{', '.join(resized)}: {UNGUARDED}")
    lagging = pools if any(map(is_limit, pending)) else set()  # One write serves all pools.
    return CompanionDecision(
        wanted=wanted,
        effective=effective,
        enforced=enforced_after(wanted, effective, lagging, bool(live_frontends(current))),
        readiness=most_severe(Readiness(ReadyReason.APPLIED, "the DGD has its limits"), *states),
        findings=enforced.findings,
        restarts=restarts,
        risks=risks,
        later_rollouts=[f"{text}: {UNGUARDED}" for text in later_rollout_warnings(wanted)],
        lost=_lost(observed.previous or dgd.stored, wanted, had, coming),
        changing=changing if due else {},
        goal=(revision_of(record), blocked is None),
        record=record if due else None,
        input_hash=None if pending or enforced.errors else hash_to_store(base, wanted, current),
        effect=_effect(pending),
        under_way=under_way,
        replacing=rollout.unsettled,
        notes=[_UNSTOPPABLE] if under_way and wanted.suspended else (),
    )


def _is_file(item: Item) -> bool:
    return item.name == POLICY_FILE_VARIABLE


def _written(base: Json, record: Injected, current: Injected) -> frozenset[Item]:
    """Returns the items that a write would add. It skips those that the DGD sets by hand."""
    items = items_of(record)
    return items if items == items_of(current) else items_of(read_record(write(base, record)))


def _waiting(rollout: nvidia.NvidiaRollout, deferral: Deferral) -> Readiness | None:
    if rollout.rolling:
        message = f"{rollout.message}, and a write now could delete serving workers"
        return Readiness(ReadyReason.WAITING_FOR_ROLLOUT, message)
    return WAITING.get(deferral)


def _audit(base: Json, wanted: Plan, current: Injected, enforced: Set[Item]) -> Readiness:
    if wanted.errors:
        effect = f"be refused: {wanted.errors[0]}"
    else:
        effect = _effect(enforced ^ _written(base, wanted_record(base, wanted, current), current))
    return Readiness(ReadyReason.AUDITED, f"the policy only audits. Enforcing it would {effect}")


def _effect(changes: Set[Item]) -> str:
    names = ", ".join(sorted(set(map(component_of, changes))))
    if all(map(is_for_live, changes)):
        return f"change {names or 'nothing'}"
    return f"change {names}; {_SIBLING}"


def _of_rollout(
    rollout: nvidia.NvidiaRollout, under_way: bool, pods: Sequence[Replica]
) -> Iterator[Readiness]:
    if not (under_way or rollout.rolling):
        return
    freeing = any(pod.phase == Phase.LEAVING for pod in pods)
    for pod in sorted(pods, key=lambda pod: pod.name):
        if pod.phase == Phase.FAILING:
            yield Readiness(ReadyReason.PODS_FAILING, f"pod {pod.name} {pod.cause}", pod.detail)
        elif pod.lacks_resources and not freeing:
            gpu = pod.scheduling_failure.lacks_gpu
            yield Readiness(
                ReadyReason.NO_SPARE_GPU if gpu else ReadyReason.UNSCHEDULABLE,
                f"pod {pod.name} cannot be scheduled: {pod.cause} Free or add "
                f"{'a GPU' if gpu else 'a node'}, or set the annotation "
                f'{nvidia.MAX_UNAVAILABLE}: "1" on its pool, so an old pod goes first',
            )
    reason = ReadyReason.PODS_FAILING if rollout.failed else ReadyReason.ROLLING_OUT
    yield Readiness(reason, rollout.message)


def _restarts(plan: Plan, before: Set[Item], after: Set[Item]) -> list[Restart]:
    changes = {c.name: list(_changes(c.name, before, after)) for c in plan.graph.components}
    workers_roll = any(changes[pool.component.name] for pool in plan.pools)
    return [
        Restart(c.name, changes[c.name] or [_SIBLING])
        for c in plan.graph.components
        if changes[c.name] or (c.worker and workers_roll)
    ]


def _changes(component: str, before: Set[Item], after: Set[Item]) -> Iterator[PodChange]:
    if before == after:
        return
    old, new = (_values(component, items) for items in (before, after))
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield PodChange(name, old.get(name), new.get(name), public=True)


def _values(component: str, items: Set[Item]) -> Mapping[str, str]:
    """Names a variable by its limit. Of a limit's two variables, the per-rank one is shown."""
    own = sorted((item for item in items if item.key == component), key=str, reverse=True)
    return {
        str(GATE_VARIABLES.get(item.name) or item.name or _FIELDS[item.field]): (
            "set" if isinstance(item.value, tuple) else str(item.value)
        )
        for item in own
    }


def _counts_as_limit(item: Item) -> bool:
    """A ceiling can leave a pool with only a queue limit, which refuses nothing by itself."""
    return is_limit(item) and GATE_VARIABLES.get(item.name) != Limit.QUEUE_LIMIT


def _lost(before: Json, plan: Plan, had: Set[Item], will_have: Set[Item]) -> dict[str, Limits]:
    """Returns the limits that each pool loses. A new pool replaces a removed one of its role."""
    limited, will_be_limited = (
        {(component_of(i), i.name in BUDGET_FLAGS) for i in items if _counts_as_limit(i)}
        for items in (had, will_have)
    )
    if limited <= will_be_limited:
        return {}
    base, current = split(before)
    old = make_plan(read_graph(base, plan.graph.config_maps), None)
    limits = current_limits(base, old, current).by_pool
    names = {pool.component.name for pool in plan.pools}
    removed = {p.role: p.component.name for p in old.pools if p.component.name not in names}
    lost = {}
    for pool in plan.pools:
        name = pool.component.name
        if (name, False) in will_be_limited or not pool.hand_written.isdisjoint(GATE_LIMITS):
            continue
        left = {Limit.MAX_NUM_BATCHED_TOKENS: UNSET} if (name, True) in will_be_limited else {}
        own = limits.get(name if name in limits else removed.get(pool.role, ""), {})
        if gone := limits_lost(own, left):
            lost[name] = gone
    return lost
