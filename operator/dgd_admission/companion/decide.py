"""Companion mode's decision: whether a policy's change lands on a DGD now, and what restarts."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from dgd_admission.admission.by_size import foreseen
from dgd_admission.admission.choose import Ranked
from dgd_admission.admission.decision import (
    WAITING,
    Change,
    Decision,
    Hold,
    Restart,
    first_finding,
    limits_lost,
    suspended_by,
    unwritten,
)
from dgd_admission.admission.dialects import GATE_VARIABLES
from dgd_admission.admission.enforced import enforced_after
from dgd_admission.admission.live import POLICY_FILE_VARIABLE
from dgd_admission.admission.neighbours import keeping_routers
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.limits import GATE_LIMITS, UNSET, Limit, Limits
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy
from dgd_admission.api.reasons import Readiness, ReadyReason, gravest
from dgd_admission.companion import nvidia
from dgd_admission.companion.buckets import without_buckets
from dgd_admission.companion.by_size import UNGUARDED, with_sizes
from dgd_admission.companion.frontends import kept_routers, routers_in
from dgd_admission.companion.settled import note_of, only_surroundings_changed
from dgd_admission.companion.wanted import (
    component_of,
    enforced_plan,
    enforced_record,
    held_limits,
    revision_of,
    split,
    with_frontends_of,
)
from dgd_admission.engines.token_budget import BUDGET_FLAGS
from dgd_admission.graph.config_maps import config_map_names
from dgd_admission.graph.read import read_graph
from dgd_admission.in_force.pod_state import Phase, Replica
from dgd_admission.injection.edit import write
from dgd_admission.injection.kept import keeping, outdated
from dgd_admission.injection.record import (
    Injected,
    Item,
    items_of,
    read_record,
    with_files,
)
from dgd_admission.injection.stored import StoredDgd
from dgd_admission.injection.wanted import is_for_live, is_limit, wanted_record

_SIBLING = Change("NVIDIA's operator restarts every worker pool on any change")
_UNSTOPPABLE = (
    "NVIDIA's operator is already replacing pods, and `suspend` cannot stop that; "
    "it holds back only later changes"
)
_FIELDS = {"pre_stop": "the preStop hook", "grace_period": "terminationGracePeriodSeconds"}


@dataclass(frozen=True)
class Running:
    """What is known of a graph beside its DGD."""

    pods: Sequence[Replica] = ()
    workers_started: bool = True
    """False while all of its workers wait, as for a ConfigMap. They need not be spared then."""
    ours: bool = False
    """If its pods are being replaced, that may be for a change of ours."""
    request_seconds: float | None = None
    """How long the mean request takes."""
    previous: Json | None = None
    """The DGD that this one is about to replace."""
    inherited_live: bool = False
    """It was under `Live` before this operator met it, and has been ever since."""


@dataclass(frozen=True, kw_only=True)
class CompanionDecision(Decision):
    record: Injected | None
    """What to have injected now. None: nothing is written."""
    settled: str | None
    """What to note in `SETTLED_ANNOTATION`."""
    effect: str
    """What enforcing the policies does, in a few words."""
    under_way: bool
    """A change of ours has yet to reach all pods."""
    replacing: bool
    """NVIDIA's operator may be replacing pods, whoever asked for that."""


def decide(
    dgd: StoredDgd, policies: Ranked, running: Running, hold: Hold = Hold.NOTHING
) -> CompanionDecision:
    base, held = split(dgd.stored)
    held = without_buckets(held)
    inherited = running.inherited_live
    graph = keeping_routers(dgd.graph, routers_in(held))
    wanted = with_sizes(base, make_plan(graph, policies), held, inherited)
    enforced = enforced_plan(base, wanted, held)
    record = held if enforced.errors else enforced_record(base, wanted, held, inherited)
    has, will_have = items_of(held), _written(base, record, held)
    stays = (
        not all(map(_is_file, has ^ will_have))
        and (running.workers_started or not config_map_names(base))
        and only_surroundings_changed(base, wanted, with_files(held, {}), inherited)
    )
    if stays:  # A new file is no occasion to restart the workers.
        record = with_frontends_of(held, record)
        will_have = _written(base, record, held)
    pending = has ^ will_have
    rollout = nvidia.progress_of(dgd.stored)
    named = any(policy.graph_name for policy in policies)
    under_way = rollout.unsettled and (running.ours or named)

    states = [*_of_rollout(rollout, under_way, running.pods), *unwritten(enforced)]
    if enforced.errors:
        message = f"no limit is changed: {first_finding(enforced.errors)}"
        states.append(Readiness(ReadyReason.INVALID_LIMITS, message))
    elif wanted.audits or (wanted.live and wanted.tuning_audited):
        states.append(_audit(base, wanted.replanned(preview=True), held, will_have))
    # NVIDIA's operator restarts every pool, so one that is suspended holds up the whole write.
    brake = next(filter(None, map(wanted.suspended.get, sorted(map(component_of, pending)))), None)
    waits = _waiting(rollout, hold, brake) if pending else None
    behind = wanted.audits or enforced.errors or waits
    given = _given(base, wanted, held, enforced, waits) if behind else wanted
    if stays:
        pools = {pool.component.name for pool in wanted.pools}
        given = keeping(base, enforced, pools, held)
        states += outdated(enforced, given, pools)
    # What holds a change up says more than that pods roll, and less than a fault.
    states = [waits, *(s for s in states if s.reason.stalled)] if waits else states
    due = bool(pending) and not waits

    had = items_of(without_buckets(read_record(running.previous))) if running.previous else has
    coming = has if brake else will_have
    restarts = _restarts(wanted, had, coming)
    workers_roll = {r.component for r in restarts} & {p.component.name for p in wanted.pools}
    risks = nvidia.restart_risks(base, wanted, running.request_seconds) if workers_roll else []
    if resized := sorted({item.key for item in had ^ coming if _is_file(item)}):
        risks.append(f"{', '.join(resized)}: {UNGUARDED}")
    return CompanionDecision(
        wanted=replace(wanted, kept_routers=kept_routers(wanted, held)),
        given=given,
        enforced=enforced_after(wanted, _lagging(wanted, pending), any(map(is_for_live, has))),
        readiness=gravest(Readiness(ReadyReason.APPLIED, "the DGD has its limits"), *states),
        findings=enforced.findings,
        restarts=restarts,
        risks=risks,
        foreseen=[f"{text}: {UNGUARDED}" for text in foreseen(wanted)],
        lost=_lost(running.previous or dgd.stored, wanted, had, coming),
        changing={c: wanted.policy_over(c) for c in map(component_of, pending)} if due else {},
        goal=(revision_of(record), brake is None),
        record=record if due else None,
        settled=None if pending or enforced.errors else note_of(base, wanted, held),
        effect=_effect(pending),
        under_way=under_way,
        replacing=rollout.unsettled,
        notes=[_UNSTOPPABLE] if under_way and wanted.suspended else (),
    )


def _lagging(plan: Plan, pending: Set[Item]) -> set[str]:
    """One write serves all pools."""
    return {pool.component.name for pool in plan.pools if any(map(is_limit, pending))}


def _is_file(item: Item) -> bool:
    return item.name == POLICY_FILE_VARIABLE


def _written(base: Json, record: Injected, held: Injected) -> frozenset[Item]:
    """Whatever the DGD sets by hand is wanted, but never written."""
    items = items_of(record)
    return items if items == items_of(held) else items_of(read_record(write(base, record)))


def _given(
    base: Json, wanted: Plan, held: Injected, enforced: Plan, waits: Readiness | None
) -> Plan:
    return wanted.holding(held_limits(base, wanted, held)) if waits or enforced.errors else enforced


def _waiting(rollout: nvidia.NvidiaRollout, hold: Hold, brake: Policy | None) -> Readiness | None:
    if brake:
        return suspended_by(brake, "its change is not written into the DGD")
    if rollout.rolling:
        message = f"{rollout.message}, and a write now could delete serving workers"
        return Readiness(ReadyReason.WAITING_FOR_ROLLOUT, message)
    return WAITING.get(hold)


def _audit(base: Json, wanted: Plan, held: Injected, enforced: Set[Item]) -> Readiness:
    if wanted.errors:
        effect = f"be refused: {wanted.errors[0]}"
    else:
        effect = _effect(enforced ^ _written(base, wanted_record(base, wanted, held), held))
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
                f"pod {pod.name} has no place: {pod.cause} Free or add "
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


def _changes(component: str, before: Set[Item], after: Set[Item]) -> Iterator[Change]:
    if before == after:
        return
    old, new = (_values(component, items) for items in (before, after))
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield Change(name, old.get(name), new.get(name), public=True)


def _values(component: str, items: Set[Item]) -> Mapping[str, str]:
    """A variable goes by its limit's name. Where a limit has two, the per-rank one is first."""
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
    """A new pool counts as the heir of a removed one of its role."""
    limited, will_be_limited = (
        {(component_of(i), i.name in BUDGET_FLAGS) for i in items if _counts_as_limit(i)}
        for items in (had, will_have)
    )
    if limited <= will_be_limited:
        return {}
    base, held = split(before)
    old = make_plan(read_graph(base, plan.graph.config_maps), None)
    limits = held_limits(base, old, held)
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
