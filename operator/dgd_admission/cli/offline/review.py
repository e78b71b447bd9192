"""Plans each DGD of the input under its policy, as the webhook and the controller would."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dgd_admission.admission.choose import choose_policy
from dgd_admission.admission.findings import Finding, Severity
from dgd_admission.admission.plan import Plan, make_plan
from dgd_admission.api.names import DGD_GROUP, INJECTED_ANNOTATION, RENDERED_ANNOTATION, Json
from dgd_admission.api.policy import Policy
from dgd_admission.cli.errors import EXIT_FINDINGS, EXIT_OK, EXIT_UNUSABLE
from dgd_admission.cli.offline.inputs import Inputs
from dgd_admission.cli.offline.outline import slips
from dgd_admission.graph.model import Graph, GraphError
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import strip
from dgd_admission.manifests.documents import Manifest
from dgd_admission.manifests.sources import Unreadable


class Located(NamedTuple):
    finding: Finding
    line: int


@dataclass
class Reviewed:
    manifest: Manifest
    dgd: Json
    """As its author wrote it: without the values that the plan puts in again."""
    plan: Plan
    findings: list[Located] = field(default_factory=list)

    def add(self, finding: Finding) -> None:
        self.findings.append(Located(finding, self.manifest.line(finding.path, finding.near)))


@dataclass
class Review:
    inputs: Inputs
    graphs: list[Reviewed]
    unreadable: list[Unreadable]
    notes: list[str]
    """What a person may have meant otherwise, though nothing is wrong with any one DGD."""

    def count(self, severity: Severity) -> int:
        findings = (located.finding for graph in self.graphs for located in graph.findings)
        return sum(finding.severity == severity for finding in findings)

    @property
    def exit_code(self) -> int:
        if self.unreadable:
            return EXIT_UNUSABLE
        return EXIT_FINDINGS if self.count(Severity.ERROR) else EXIT_OK


def review(inputs: Inputs, runtime_version: str | None, *, rerender: bool = False) -> Review:
    """With `rerender`, an earlier `render` is undone. To the cluster its values are the user's."""
    result = Review(inputs, [], list(inputs.unreadable), [])
    used = set()
    for manifest in inputs.graphs:
        config_maps = inputs.config_maps_for(manifest)
        try:
            dgd = strip(manifest.obj, annotation=RENDERED_ANNOTATION) if rerender else manifest.obj
            graph = read_graph(inputs.namespaced(dgd), config_maps)
            policy, losers = choose_policy(graph, inputs.policies_for(manifest, graph.name))
            # Without its policy, a DGD from a cluster is shown with the limits that it has.
            if policy and INJECTED_ANNOTATION in graph.annotations:
                dgd = strip(dgd)
                graph = read_graph(inputs.namespaced(dgd), config_maps)
        except GraphError as error:
            result.unreadable.append(manifest.unreadable(error.path, str(error)))
            continue
        result.unreadable += (manifest.unreadable(p.path, str(p)) for p in slips(dgd, graph.shape))
        if not rerender and (note := _version_note(dgd, graph)):
            result.notes.append(note)
        reviewed = Reviewed(
            manifest, dgd, make_plan(graph, policy, runtime_version=runtime_version)
        )
        for finding in reviewed.plan.findings:
            reviewed.add(finding)
        result.graphs.append(reviewed)
        if policy:
            used |= {(graph.namespace, each.metadata.name) for each in (policy, *losers)}
            result.notes += (
                f"{graph.namespace}/{graph.name} follows policy {policy.metadata.name}, "
                f"so policy {loser.metadata.name} does not apply to it"
                for loser in losers
            )
    namespaces = {each.plan.graph.name: each.plan.graph.namespace for each in result.graphs}
    result.notes += (
        _unused_note(policy, namespaces)
        for policy in inputs.policies
        if not result.unreadable and (policy.metadata.namespace, policy.metadata.name) not in used
    )
    return result


def _version_note(dgd: Json, graph: Graph) -> str | None:
    other = "v1beta1" if graph.shape == "v1alpha1" else "v1alpha1"
    if dgd.get("apiVersion") != f"{DGD_GROUP}/{other}":
        return None
    return (
        f"{graph.namespace}/{graph.name} says {other} but has the fields of {graph.shape}, which "
        f"only standalone mode reads; for NVIDIA's operator write {DGD_GROUP}/{graph.shape}"
    )


def _unused_note(policy: Policy, namespaces: dict[str, str]) -> str:
    """`namespaces` has the namespace of each DGD, by its name."""
    note = f"policy {policy.metadata.namespace}/{policy.metadata.name} targets no DGD of this input"
    name = policy.spec.target.name
    if name in namespaces and namespaces[name] != policy.metadata.namespace:
        return (
            f"{note}: {name} is in namespace {namespaces[name]}, and a policy reaches only its own"
        )
    return note
