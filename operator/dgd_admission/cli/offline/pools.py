"""Reports pools that a DGD has lost, as to a merge patch, and that no rule can therefore check."""

from collections.abc import Iterator

from dgd_admission.admission.plan import Plan
from dgd_admission.cli.offline.notices import InputRule, Notice
from dgd_admission.cli.offline.overlays import has_command
from dgd_admission.graph.model import Graph, GraphError
from dgd_admission.graph.read import read_graph
from dgd_admission.manifests.documents import Manifest
from dgd_admission.manifests.kustomize import Built

_LIMIT_SECTIONS = {"defaults", "aggregated", "prefill", "decode", "components"}


def lost_pools(manifest: Manifest, plan: Plan) -> Iterator[Notice]:
    graph = plan.graph
    if replaced := list(_replaced(manifest, graph)):
        yield from replaced
    elif not plan.pools and (cause := _why_a_pool_is_expected(plan)):
        message = (
            f"{graph.name} has no pool, though {cause}; give each worker its type and command, "
            "and note that a merge patch replaces the whole list of components"
        )
        yield Notice(InputRule.NO_POOL, manifest.place(("spec",)), message)


def _why_a_pool_is_expected(plan: Plan) -> str | None:
    """Returns why a graph should have a pool, or None: frontends or routers alone are valid."""
    for policy in plan.policies:
        if policy.graph_name and policy.spec.model_dump(
            include=_LIMIT_SECTIONS, exclude_defaults=True
        ):
            return f"policy {policy.ref} sets limits for it"
    blank = (each for each in plan.graph.components if not (each.type or has_command(each.raw)))
    if plan.policies and (component := next(blank, None)):
        return f"its component {component.name} has neither a type nor a command"
    return None


def _replaced(manifest: Manifest, graph: Graph) -> Iterator[Notice]:
    """Reports workers lost to a patch: kustomize replaces the lists of a custom resource whole."""
    origin = manifest.origin if isinstance(manifest, Built) else None
    if not origin or origin.obj.get("spec") == manifest.obj.get("spec"):
        return
    try:
        written = read_graph(origin.obj)
    except GraphError:
        return
    built = {each.name: each for each in graph.components}
    has_pool = any(each.worker for each in graph.components)
    for before in (each for each in written.components if each.worker):
        after = built.get(before.name)
        if after is None:
            lost = "" if has_pool else "is gone, and no pool is left"
        elif has_command(before.raw) and not has_command(after.raw):
            lost = "has lost its command"
        else:
            lost = "has lost its type" if before.type and not (after.type or after.worker) else ""
        if lost:
            message = (
                f"component {before.name} of {origin.place(before.path)} {lost}: a merge patch "
                "replaces each list of a DGD whole; use a JSON patch, or repeat the whole list"
            )
            path = after.path if after else ("spec", "components")
            yield Notice(InputRule.REPLACED_LIST, manifest.place(path), message)
