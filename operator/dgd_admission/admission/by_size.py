"""Which policy file each frontend's router gets, given the one that it has."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field

from dgd_admission.admission.findings import Finding
from dgd_admission.admission.plan import BySize, Plan
from dgd_admission.admission.router_file import RouterFile, StoredRate, sized_ttft
from dgd_admission.admission.rules.sizes import Form, forms_of, not_yet


@dataclass(frozen=True)
class Frontends:
    """What a mode knows of them, beside the DGD and its policies."""

    measured: StoredRate | None
    files: Mapping[str, RouterFile]
    """Those that they have."""
    announced: bool
    """They entered `Live` with the warning that a measurement will replace them, or do so now."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Of those that name no image."""
    guarded: Set[str] = frozenset()


def sized(
    plan: Plan, has: Frontends, frozen: Set[str] = frozenset(), restarting: Set[str] = frozenset()
) -> Plan:
    """The plan with its frontends' files.

    The `frozen` ones keep theirs, in the form that their image takes. The `restarting` ones are
    replaced whatever their file is.
    """
    if not plan.live:
        return plan
    policy, measured = plan.tuning_policy, has.measured
    tuning, ttft = policy.live if policy else None, sized_ttft(policy, plan.graph)
    rate = measured.rate if measured else None
    changed = measured is not None and measured.first_ttft != ttft
    agreed = has.announced or changed or bool(has.files or (tuning and tuning.by_size))
    files, by_header, awaited, findings = {}, {}, [], []
    for frontend, form in forms_of(plan.graph, {**plan.versions, **has.versions}, has.guarded):
        if isinstance(form, Finding):
            findings += [form] if ttft else []
            continue
        name, header = frontend.name, form == Form.HEADER
        held, file = has.files.get(name), None
        if name in frozen or plan.tuning_audited or not tuning:
            file = held and held.following(held.ttft, None, header)
        elif ttft:
            by_header[name] = header
            if held:
                file = held.following(ttft, rate, header)
            elif rate and (agreed or name in restarting):
                file = RouterFile.of(ttft, rate, header)
            if not file and agreed:
                awaited.append(name)
            elif not file:
                findings.append(not_yet(frontend))
        if file:
            files[name] = file
    announced = has.announced or bool(files)
    return plan.with_sizes(BySize(files, by_header, tuple(awaited), announced, tuple(findings)))


def foreseen(plan: Plan) -> Iterator[str]:
    """The rollout that a measurement will bring, with no further write."""
    if names := ", ".join(plan.by_size.awaited):
        yield (
            f"once Live has measured the prefill rate, it replaces the pods of {names} at a calm "
            "moment, to admit by prompt size. `tuning.bySize: false` prevents that"
        )
