"""`dgd-admission undo`: restore the limits and `tuning` that a DGD had before its last change."""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dgd_admission.admission.choose import Ranked, suspending
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.admission.undo import (
    LastChange,
    Undo,
    UndoError,
    acting_in,
    differs,
    undo,
    with_unrecorded_budget,
)
from dgd_admission.api.enforced import acting_spec
from dgd_admission.api.meta import Key, annotations_of, format_path, key_of
from dgd_admission.api.names import MANAGED_BY_LABEL, UNDO_MANAGER, Json
from dgd_admission.api.policy import PolicyRef
from dgd_admission.api.reasons import ReadyReason
from dgd_admission.api.status import (
    MAX_GRAPHS,
    GraphStatus,
    LimitChange,
    LimitStatus,
    PoolChange,
    TuningChange,
    changed_limits,
    history_in,
    stated,
)
from dgd_admission.cli import cluster
from dgd_admission.cli.errors import EXIT_OK, CommandError
from dgd_admission.cli.stored import policies_of, stored_graph, stored_policies
from dgd_admission.cli.terminal import confirm, printable
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.kinds import DGD, POLICY
from dgd_admission.controller.reconcile.stored_status import report_of
from dgd_admission.graph.model import Graph

_GITOPS = {
    "argocd": "Argo CD",
    "kustomize.toolkit.fluxcd.io": "Flux",
    "helm.toolkit.fluxcd.io": "Flux",
}
"""GitOps tools, by the prefix of their labels, annotations and field managers."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It edits the policy that names the DGD, or makes one, so that no other DGD changes."
    )
    parser.add_argument("name", metavar="DGD")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--dry-run", action="store_true", help="only show what it would do")
    cluster.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    cluster.with_cluster(
        args, lambda api, space: undo_last_change(api, Key(space, args.name), args)
    )
    return EXIT_OK


async def undo_last_change(api: Api, key: Key, args: argparse.Namespace) -> None:
    if not (dgd := await api.get(DGD, *key)):
        raise CommandError(f"there is no DGD {key.name} in namespace {key.namespace}")
    graph = await stored_graph(api, dgd)
    stored = await stored_policies(api, key.namespace, graph)
    policies = policies_of(graph, stored.values())
    what, change = _last_change(dgd, graph, stored, policies)
    _print(what, *map(_described, change.pools))
    if tuning := change.tuning:
        _print(*_edits({"tuning": tuning.old}, {"tuning": tuning.new}, ()))
    specs = {ref.name: policy["spec"] for ref, policy in stored.items() if ref.namespace}
    try:
        edit = undo(graph, policies, specs, change)
    except UndoError as error:
        raise CommandError(printable(str(error))) from None
    target = stored.get(PolicyRef(key.namespace, edit.name))
    if target and not edit.replaces:
        raise CommandError(f"policy {edit.name} is for another DGD; delete or rename it")
    if target and target["spec"] == edit.spec:
        raise CommandError(f"policy {edit.name} already asks for the earlier settings")
    if not target and edit.spec.keys() <= {"target", "standsInFor"}:
        raise CommandError(
            "no policy that you can read gives those limits; ask someone who may read the "
            "cluster's policies"
        )
    if edit.replaces and edit.replaces.audits:
        raise CommandError(f"policy {edit.name} only audits, so it changes no limit; enforce it")
    _print(f"This {'edits' if target else 'makes'} policy {edit.name}:")
    _print(*_edits(target["spec"] if target else {}, edit.spec, ("spec",)))

    writer = replace(api, manager=UNDO_MANAGER)
    previewer = replace(writer, warn=lambda text: _print(f"Warning: {text}"))
    await _write(previewer, key, edit, target, dry_run=True)
    _print(*_afterwards(edit, target, policies))
    if args.dry_run:
        return
    if not args.yes:
        confirm("Go back to the earlier settings?")
    await _write(writer, key, edit, target, dry_run=False)
    _print(f"Done. Follow the pods with `dgd-admission status {key.name} --watch`.")


def _last_change(
    dgd: Json, graph: Graph, stored: Mapping[PolicyRef, Json], policies: Ranked
) -> tuple[str, LastChange]:
    """Returns a heading and the last change. A pending or halted change precedes the history."""
    key, report = key_of(dgd), report_of(dgd, stored.values())
    audits = {str(policy.ref) for policy in policies if policy.audits}
    pending = tuple(
        PoolChange(component=pool.component, old=pool.stated, new=stated(pool.pending_limits))
        for pool in (report.pools if report else ())
        if pool.pending_limits and pool.policy not in audits
        if changed_limits(pool.stated, stated(pool.pending_limits))
    )
    own = history_in([dgd], key)
    history, plan = own or history_in(stored.values(), key), make_plan(graph, policies)
    if report and report.reason != ReadyReason.RESTART_NEEDED:
        waiting = _waiting(plan, pending, history)
        if waiting.pools or waiting.tuning:
            return f"The last change of {key} has not reached its pods ({report.reason}):", waiting
    if not history:
        raise CommandError(f"no change of the limits or the tuning of {key} is on record")
    pools = tuple(with_unrecorded_budget(each, plan) for each in history[0].pools)
    last = history[0].model_copy(update={"pools": pools})
    if not (own or _is_in_effect(last, report, plan)):
        raise CommandError(
            f"the last change of {key} is not on record: a policy's history names only "
            f"{MAX_GRAPHS} DGDs for each change. Revert the policy, or give this DGD its own policy"
        )
    writer = f", written by {last.writer}" if last.writer else ""
    change = LastChange(last.pools, last.tuning, last.old_policies or ())
    whole = change if last.tuning else _with_its_tuning(change, history[1:])
    return f"The last change of {key} was at {last.time} ({last.source}{writer}):", whole


def _waiting(
    plan: Plan, pools: tuple[PoolChange, ...], history: Sequence[LimitChange]
) -> LastChange:
    """Returns the pending change. A removed `tuning` is in force until frontends are replaced."""
    record = plan.graph.enforced
    sources = [source for pool in pools for source in record.pools.get(pool.component, ())]
    old, new = acting_spec(record.tuning), acting_in(plan)
    if record.tuning and record.tuning.live and old != new:
        ending = TuningChange(old=old, new=new)
        if not pools and history and history[0].tuning == ending:  # Its limits have gone ahead.
            pools, sources = history[0].pools, list(history[0].old_policies or ())
        return LastChange(pools, ending, [*sources, record.tuning.policy])
    change = LastChange(pools, None, sources)
    return _with_its_tuning(change, history) if pools else change


def _with_its_tuning(change: LastChange, earlier: Sequence[LimitChange]) -> LastChange:
    """Adds the same write's `tuning`, which took effect at once and so has an earlier entry."""
    if not (earlier and (tuning := earlier[0].tuning) and tuning.limits_follow) or earlier[0].pools:
        return change
    return LastChange(
        change.pools, tuning, [*change.old_policies, *(earlier[0].old_policies or ())]
    )


def _is_in_effect(change: LimitChange, report: GraphStatus | None, plan: Plan) -> bool:
    if change.tuning and change.tuning.new != acting_in(plan):
        return False
    if report and report.pools:
        return not any(
            changed_limits(each.new, pool.stated)
            for each in change.pools
            for pool in report.pools
            if pool.component == each.component
        )
    now = {pool.component.name: pool for pool in plan.pools}
    return not any(
        differs(now[each.component], each.new) for each in change.pools if each.component in now
    )


def _described(pool: PoolChange) -> str:
    def shown(limits: Mapping[str, LimitStatus], name: str) -> object:
        return limits[name].value if name in limits else "unset"

    names = changed_limits(pool.old, pool.new)
    values = (f"{name} {shown(pool.old, name)} -> {shown(pool.new, name)}" for name in names)
    return f"  {pool.component}: {', '.join(values)}"


def _edits(old: Json, new: Json, path: tuple[str, ...]) -> Iterator[str]:
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if isinstance(after or before, dict) and (after or before):
            yield from _edits(before or {}, after or {}, (*path, key))
        elif before != after:
            was, will = ("unset" if value is None else value for value in (before, after))
            yield f"  {format_path((*path, key))}: {was} -> {will}"


def _afterwards(edit: Undo, target: Json | None, policies: Ranked) -> Iterator[str]:
    if target and (tool := _managed_by(target)):
        yield (
            f"Warning: {tool} manages policy {edit.name}, and will put the change back. "
            "Revert it at the source too, or pause the sync first."
        )
    if gone := ", ".join(edit.spec.get("standsInFor", ())):
        yield f"Delete policy {edit.name} once {gone} targets this DGD again and takes precedence."
    elif not target and policies:
        yield f"Policy {edit.name} overrides this DGD's other policies until you delete it."
    if edit.replaces and (suspended := suspending(policies, edit.replaces)):
        yield f"Policy {suspended.ref} is suspended, so no pod changes until you resume it."


def _managed_by(policy: Json) -> str | None:
    metadata = policy["metadata"]
    labels = metadata.get("labels") or {}
    managers = (str(entry.get("manager")) for entry in metadata.get("managedFields") or ())
    marks = (*labels, *annotations_of(policy), *managers)
    tools = (tool for start, tool in _GITOPS.items() if any(m.startswith(start) for m in marks))
    return next(tools, "Helm" if labels.get(MANAGED_BY_LABEL) == "Helm" else None)


async def _write(api: Api, graph: Key, edit: Undo, target: Json | None, dry_run: bool) -> None:
    key = Key(graph.namespace, edit.name)
    if target is None:
        await api.create(POLICY.new(key, spec=edit.spec), dry_run=dry_run)
        return
    if (await api.get(POLICY, *key) or {}).get("spec") != target["spec"]:
        raise CommandError(f"policy {edit.name} has changed meanwhile; run this again")
    patch: list[Json] = [
        {"op": "test", "path": "/metadata/generation", "value": target["metadata"]["generation"]},
        {"op": "add", "path": "/spec", "value": edit.spec},
    ]
    await api.patch(POLICY, *key, patch, dry_run=dry_run)


def _print(*lines: str) -> None:
    for line in lines:
        print(printable(line))
    sys.stdout.flush()
