"""Plans each DGD of the input under its policy, as the webhook and the controller would."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from dgd_admission.admission.ceilings import above_maximum
from dgd_admission.admission.choose import overrides, rank_policies, targets
from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.admission.rules.schema import invalid_fields
from dgd_admission.api.cluster_policy import ClusterPolicy
from dgd_admission.api.meta import FieldPath, Key, format_path
from dgd_admission.api.names import (
    DGD_GROUP,
    INJECTED_ANNOTATION,
    NAMESPACE_LABEL,
    RENDERED_ANNOTATION,
    Json,
)
from dgd_admission.api.policy import Policy
from dgd_admission.cli.errors import EXIT_FINDINGS, EXIT_OK, EXIT_UNUSABLE
from dgd_admission.cli.offline.catalog import Definition
from dgd_admission.cli.offline.inputs import Inputs, cluster_wide
from dgd_admission.cli.offline.neighbours import neighbours_in
from dgd_admission.cli.offline.notices import InputRule, Notice
from dgd_admission.cli.offline.outline import outline_problems
from dgd_admission.cli.offline.pools import lost_pools
from dgd_admission.cli.offline.scopes import are_apart
from dgd_admission.graph.model import Graph, GraphError
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import strip
from dgd_admission.manifests import sops
from dgd_admission.manifests.documents import Manifest, Place
from dgd_admission.manifests.kustomize import Built
from dgd_admission.manifests.sources import Unreadable

_MAX_HINTS = 20
"""The most unused policies that get a hint, since each hint searches all DGDs."""


class Located(NamedTuple):
    finding: Finding
    place: Place


@dataclass
class Reviewed:
    manifest: Manifest
    dgd: Json
    """The DGD as its author wrote it, without the injected values that the plan adds again."""
    plan: Plan
    policies: list[Definition]
    """Every policy that targets the DGD."""
    findings: list[Located] = field(default_factory=list)

    def add(self, finding: Finding) -> None:
        self.findings.append(Located(finding, self.manifest.place(finding.path, finding.near)))


@dataclass
class Review:
    inputs: Inputs
    graphs: list[Reviewed]
    unreadable: list[Unreadable]
    notices: list[Notice]
    notes: list[str]
    """Remarks on input that is valid, but may not be what the user meant."""
    strict: bool = False

    def count(self, severity: Severity) -> int:
        findings = (located.finding for graph in self.graphs for located in graph.findings)
        return sum(each.severity == severity for each in findings) + sum(
            each.severity == severity for each in self.notices
        )

    def make_errors(self, rules: Collection[InputRule | Rule]) -> None:
        self.notices = [
            each._replace(severity=Severity.ERROR) if each.rule in rules else each
            for each in self.notices
        ]

    @property
    def exit_code(self) -> int:
        if self.unreadable:
            return EXIT_UNUSABLE
        fails = self.count(Severity.ERROR) or (self.strict and self.count(Severity.WARNING))
        return EXIT_FINDINGS if fails else EXIT_OK


def review(
    inputs: Inputs, runtime_version: str | None, *, rerender: bool = False, standalone: bool = False
) -> Review:
    """Plans every DGD. Values from an earlier `render` count as the user's, unless `rerender`."""
    result = Review(inputs, [], list(inputs.unreadable), list(inputs.notices), list(inputs.notes))
    used: set[Definition] = set()
    readable: dict[Manifest, tuple[Json, Graph]] = {}
    for manifest in inputs.graphs:
        with suppress(GraphError):  # The loop below reports the error.
            readable[manifest] = _read(inputs, manifest, rerender)
    neighbours = neighbours_in({each: graph for each, (_, graph) in readable.items()}, standalone)
    for manifest in inputs.graphs:
        hidden = sops.hidden_outline(manifest)
        try:
            dgd, graph = readable.get(manifest) or _read(inputs, manifest, rerender)
            found = list(_policies(graph, manifest, result, used))
            policies = rank_policies(graph, (each.policy for each in found))
            # Without its policy, a DGD from a cluster is shown with the limits that it has.
            if policies and INJECTED_ANNOTATION in graph.annotations:
                dgd = strip(dgd)
                config_maps = inputs.catalog.config_maps_for(inputs.seen_from(manifest))
                graph = read_graph(inputs.namespaced(dgd), config_maps)
        except GraphError as error:
            if error.path in sops.encrypted_paths(manifest.obj):
                result.notices.append(_encrypted(manifest, error.path, "this DGD is not checked"))
            else:
                result.unreadable.append(manifest.unreadable(error.path, str(error)))
            continue
        if hidden:
            result.notices.append(_encrypted(manifest, hidden, "a limit may be missed"))
        result.unreadable += (
            manifest.unreadable(p.path, str(p)) for p in outline_problems(dgd, graph)
        )
        if not rerender and (note := _version_note(dgd, graph)):
            result.notes.append(note)
        graph = neighbours[manifest].beside(graph)
        plan = make_plan(graph, policies, runtime_version=runtime_version, preview=True)
        result.graphs.append(reviewed := Reviewed(manifest, dgd, plan, found))
        result.notices += lost_pools(manifest, plan)
        for finding in plan.findings:
            reviewed.add(finding)
        if not rerender:
            _add_invalid_fields(reviewed)
        result.notes += (
            f"{graph.namespace}/{graph.name} takes {what} from policy {winner.ref}, "
            f"and not from policy {policy.ref}"
            for policy in policies[1:]
            for what, winner in overrides(graph, policies, policy)
            if policy.ref.namespace or not winner.ref.namespace
        )
    result.notices += _above_ceilings(result)
    if not result.unreadable:  # Otherwise a missing DGD may be in the unreadable input.
        result.notices += _missing(result, used)
    return result


def _read(inputs: Inputs, manifest: Manifest, rerender: bool) -> tuple[Json, Graph]:
    dgd = strip(manifest.obj, annotation=RENDERED_ANNOTATION) if rerender else manifest.obj
    config_maps = inputs.catalog.config_maps_for(inputs.seen_from(manifest))
    return dgd, read_graph(inputs.namespaced(dgd), config_maps)


def _add_invalid_fields(reviewed: Reviewed) -> None:
    dgd, plan = reviewed.dgd, reviewed.plan
    reported = [each.path for each in plan.errors]
    reported += (each.path for each in outline_problems(dgd, plan.graph))
    for finding in invalid_fields(dgd, plan.graph, reported):
        reviewed.add(finding)


def _policies(
    graph: Graph, manifest: Manifest, result: Review, used: set[Definition]
) -> Iterator[Definition]:
    inputs = result.inputs
    catalog, scopes = inputs.catalog, inputs.seen_from(manifest)
    labels = catalog.namespace_labels(scopes)
    for same_name in (
        *catalog.policies_for(graph, scopes),
        *catalog.policies_for(graph, cluster_wide(scopes)),
    ):
        matching = [each for each in same_name if targets(each.policy, graph)]
        if labels is None and (asking := next(filter(_label_keys, matching), None)):
            used.add(asking)
            message = (
                f"policy {asking.policy.ref} selects namespaces by their labels, and the input has "
                f"no Namespace {graph.namespace}, so no labels are assumed; add the Namespace"
            )
            result.notices.append(Notice(InputRule.UNKNOWN_NAMESPACE, manifest.place(), message))
        for each in matching:
            if keys := _label_keys(each) & catalog.disputed_labels(scopes):
                used.add(each)
                message = (
                    f"policy {each.policy.ref} selects namespaces by {', '.join(sorted(keys))}, on "
                    f"which the input's definitions of Namespace {graph.namespace} differ, so the "
                    "label is assumed unset; make the definitions agree, or check each separately"
                )
                result.notices.append(
                    Notice(InputRule.UNKNOWN_NAMESPACE, manifest.place(), message)
                )
        matching = [each for each in matching if each.policy.covers(graph.namespace, labels or {})]
        used.update(matching)
        last = same_name[-1]
        # Within one file the last definition wins. Between files the order is not known.
        per_file = {each.manifest.document.source: each for each in same_name}.values()
        differing = next((each for each in per_file if each.policy.spec != last.policy.spec), None)
        if matching and differing:
            places = (each.manifest.place() for each in (differing, last))
            one, other = (f"{place}{place.remark}" for place in places)
            message = (
                f"policy {last.policy.ref} is defined differently in {one} and {other}, "
                f"and which of them {graph.name} gets is not known, so the second is assumed; "
                "check each separately, or list them in kustomizations"
            )
            result.notices.append(Notice(InputRule.AMBIGUOUS_POLICY, manifest.place(), message))
        if last in matching:
            yield last


def _label_keys(definition: Definition) -> set[str]:
    policy = definition.policy
    selector = policy.spec.target.namespace_selector if isinstance(policy, ClusterPolicy) else None
    if selector is None:
        return set()
    keys = {*selector.match_labels, *(each.key for each in selector.match_expressions)}
    return keys - {NAMESPACE_LABEL}


def _above_ceilings(result: Review) -> Iterator[Notice]:
    """Reports limits above a ceiling, which the webhook refuses even if no DGD uses them."""
    catalog = result.inputs.catalog
    wide = [each for each in catalog.definitions if not each.policy.ref.namespace]
    findings = (located.finding for graph in result.graphs for located in graph.findings)
    reported = {
        finding.subject[-2:] for finding in findings if finding.rule == Rule.LIMIT_ABOVE_MAXIMUM
    }
    for definition in catalog.definitions if wide else ():
        policy, seen = definition.policy, set(cluster_wide(definition.scopes))
        labels = catalog.namespace_labels(definition.scopes) or {}
        in_scope = [
            each.policy
            for each in wide
            if seen.intersection(each.scopes) and not are_apart(each.manifest, definition.manifest)
            if not policy.ref.namespace or each.policy.covers(policy.ref.namespace, labels)
        ]
        for found in above_maximum(policy, in_scope):
            if found.subject[-2:] not in reported:
                message = f"{format_path(found.path)}: {found.message}"
                place = definition.manifest.place(found.path)
                yield Notice(Rule.LIMIT_ABOVE_MAXIMUM, place, message, Severity.ERROR)


def _encrypted(manifest: Manifest, path: FieldPath, outcome: str) -> Notice:
    message = f"{format_path(path)} is encrypted, so {outcome}; {sops.ADVICE}"
    return Notice(InputRule.NOT_CHECKED, manifest.place(path), message)


def _version_note(dgd: Json, graph: Graph) -> str | None:
    other = "v1beta1" if graph.shape == "v1alpha1" else "v1alpha1"
    if dgd.get("apiVersion") != f"{DGD_GROUP}/{other}":
        return None
    return (
        f"{graph.namespace}/{graph.name} declares {other} but has {graph.shape} fields, which "
        f"only standalone mode reads; for NVIDIA's operator write {DGD_GROUP}/{graph.shape}"
    )


def _missing(result: Review, used: set[Definition]) -> Iterator[Notice]:
    unused = (each for each in result.inputs.catalog.definitions if each not in used)
    for count, definition in enumerate(unused):
        ref = definition.policy.ref
        hint = _hint(definition, result) if count < _MAX_HINTS else None
        message = (
            f"policy {Key(*ref) if ref.namespace else ref} targets no DGD of this input: "
            f"{hint or 'correct its target, or add its DGD to the input'}"
        )
        place = definition.manifest.place(("spec", "target"))
        yield Notice(InputRule.POLICY_WITHOUT_TARGET, place, message)
    if not result.graphs:
        message = "no DGD was checked; give the files or folders that contain DGDs, or pipe them in"
        yield Notice(InputRule.NO_GRAPH, None, message)


def _hint(definition: Definition, result: Review) -> str | None:
    policy, manifest = definition.policy, definition.manifest
    name = policy.spec.target.name
    if why := result.inputs.unlisted.get(manifest.document.source):
        return why
    if manifest in result.inputs.unapplied:
        return "no Flux Kustomization applies it; move it into the path of one"
    if name and any(sign in name for sign in "*?["):
        return "a name has no wildcards; use `target.selector`"
    graphs = result.graphs
    if isinstance(manifest, Built):
        own = [
            each
            for each in graphs
            if isinstance(each.manifest, Built) and each.manifest.build is manifest.build
        ]
        graphs = own or graphs
    for each in graphs:
        graph, written = each.plan.graph, each.manifest
        origin = written.origin if isinstance(written, Built) else None
        if origin and origin.metadata("name") == name != graph.name:
            return (
                f"kustomize renames {name} to {graph.name}, but not in a policy's target; "
                "use `target.selector`, or tell kustomize of the field with a `nameReference`"
            )
    return _near_miss(policy, [each.plan.graph for each in graphs])


def _near_miss(policy: Policy, graphs: list[Graph]) -> str | None:
    name, selector = policy.spec.target.name, policy.spec.target.selector
    if not policy.ref.namespace:
        return None
    matching = [g for g in graphs if (selector.matches(g.labels) if selector else g.name == name)]
    if any(graph.namespace == policy.metadata.namespace for graph in matching):
        return "its DGD uses another overlay's policies, or a nearer policy of the same name"
    if matching:
        graph = matching[0]
        return (
            f"{graph.name} is in namespace {graph.namespace}, and a policy applies only in its own"
        )
    close = difflib.get_close_matches(name, [graph.name for graph in graphs], n=1) if name else ()
    return f"did you mean `{close[0]}`?" if close else None
