"""Decides which router policy file each frontend gets, given the file that it has now."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field

from dgd_admission.admission.findings import Finding
from dgd_admission.admission.plan import BySize, Plan
from dgd_admission.admission.router_file import RouterFile, StoredRate, sized_ttft
from dgd_admission.admission.rules.sizes import Form, awaits_rollout, forms_of


@dataclass(frozen=True)
class FrontendFiles:
    """What the operating mode knows of a graph's frontends, beyond the DGD and its policies."""

    measured: StoredRate | None
    files: Mapping[str, RouterFile]
    """By frontend, the current file."""
    announced: bool
    """Whether the apply that began `Live` warned, or warns now, that frontends will be replaced."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """The Dynamo version of each frontend that names no image."""
    guarded: Set[str] = frozenset()


def sized(
    plan: Plan,
    state: FrontendFiles,
    frozen: Set[str] = frozenset(),
    restarting: Set[str] = frozenset(),
) -> Plan:
    """Returns the plan with a router policy file for each frontend that should have one.

    The `frozen` frontends keep their files, in the form that their image reads. The `restarting`
    frontends are about to be replaced anyway.
    """
    if not plan.live:
        return plan
    policy, measured = plan.tuning_policy, state.measured
    tuning, ttft = policy.live if policy else None, sized_ttft(policy, plan.graph)
    rate = measured.rate if measured else None
    changed = measured is not None and measured.first_ttft != ttft
    agreed = state.announced or changed or bool(state.files or (tuning and tuning.by_size))
    files, by_header, awaited, findings = {}, {}, [], []
    for frontend, form in forms_of(plan.graph, {**plan.versions, **state.versions}, state.guarded):
        if isinstance(form, Finding):
            findings += [form] if ttft else []
            continue
        name, header = frontend.name, form == Form.HEADER
        current, file = state.files.get(name), None
        if name in frozen or plan.tuning_audited or not tuning:
            file = current and current.following(current.ttft, None, header)
        elif ttft:
            by_header[name] = header
            if current:
                file = current.following(ttft, rate, header)
            elif rate and (agreed or name in restarting):
                file = RouterFile.of(ttft, rate, header)
            if not file and agreed:
                awaited.append(name)
            elif not file:
                findings.append(awaits_rollout(frontend))
        if file:
            files[name] = file
    announced = state.announced or bool(files)
    return plan.with_sizes(BySize(files, by_header, tuple(awaited), announced, tuple(findings)))


def later_rollout_warnings(plan: Plan) -> Iterator[str]:
    """Yields a warning about the rollout that a measurement will cause later."""
    if names := ", ".join(plan.by_size.awaited):
        yield (
            f"once Live has measured the prefill rate, it replaces the pods of {names} at low "
            "load, to admit by prompt size. `tuning.bySize: false` prevents that"
        )
