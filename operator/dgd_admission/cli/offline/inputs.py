"""The DGDs, policies and ConfigMaps that a command was given."""

import argparse
import difflib
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dgd_admission.admission.dialects import UNKNOWN_RUNTIME, runtime_of
from dgd_admission.admission.findings import Rule
from dgd_admission.api.cluster_policy import ClusterPolicySpec
from dgd_admission.api.meta import format_path
from dgd_admission.api.names import (
    CLUSTER_POLICY_KIND,
    DGD_GROUP,
    DGD_KIND,
    GROUP,
    POLICY_API_VERSION,
    POLICY_KIND,
    Json,
)
from dgd_admission.api.parse import PolicyError, Problem, parse_policy
from dgd_admission.api.policy import Policy
from dgd_admission.api.selectors import selector_problems
from dgd_admission.cli.offline import placeholders
from dgd_admission.cli.offline.catalog import Definition, InputCatalog, InputScope
from dgd_admission.cli.offline.notices import InputRule, Notice
from dgd_admission.cli.offline.scopes import own_parts, seen_by
from dgd_admission.engines.values import ENCRYPTED, Value
from dgd_admission.manifests import mentions, sops
from dgd_admission.manifests.documents import OUR_KINDS, Manifest
from dgd_admission.manifests.kustomize import Build, Built
from dgd_admission.manifests.paths import mapping_at
from dgd_admission.manifests.sources import Source, Unreadable, is_excluded

_POLICY_FIELDS = {each.alias for each in ClusterPolicySpec.model_fields.values()}
_VAGUE_VERSION = re.compile(r"unknown|v?\d\.\d.*(dev|nightly).*")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="YAML or JSON files, folders of them, kustomizations, or - for standard input",
    )
    parser.add_argument(
        "-n", "--namespace", default="default", help="the namespace of objects that name none"
    )
    parser.add_argument(
        "--runtime-version",
        metavar="V",
        type=_version,
        help="assume this Dynamo version, such as 1.6.1, whatever the image tags say",
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="skip files and folders, such as vendor or '*.tmpl.yaml'; may be repeated",
    )


def _version(text: str) -> str:
    if runtime_of(text) is UNKNOWN_RUNTIME and not _VAGUE_VERSION.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 1.6.1 or 1.7.0.dev20261026")
    return text


@dataclass
class Inputs:
    namespace: str
    exclude: Sequence[str] = ()
    sources: list[Source] = field(default_factory=list)
    """The files that are read as they are written."""
    builds: dict[Build, list[Built]] = field(default_factory=dict)
    given: dict[str, Source] = field(default_factory=dict)
    """Every file that the command's arguments name or contain, by its real path."""
    graphs: list[Manifest] = field(default_factory=list)
    catalog: InputCatalog = field(default_factory=InputCatalog)
    unlisted: dict[Source, str] = field(default_factory=dict)
    """Files that the kustomization of their folder does not list, each with advice for the user."""
    unapplied: set[Manifest] = field(default_factory=set)
    """Policies that Flux does not apply, if the input shows everything that Flux applies."""
    unreadable: list[Unreadable] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def policies(self) -> list[Policy]:
        return [definition.policy for definition in self.catalog.definitions]

    def is_left_out(self, source: Source) -> bool:
        """Whether `source` was found in a folder whose kustomization does not list it."""
        return source.in_folder and source in self.unlisted

    def namespaced(self, obj: Json) -> Json:
        """Returns the object with the namespace that `kubectl apply` would put it in."""
        metadata = obj.get("metadata")
        if not isinstance(metadata, dict) or metadata.get("namespace"):
            return obj
        return obj | {"metadata": metadata | {"namespace": self.namespace}}

    def seen_from(self, manifest: Manifest) -> list[InputScope]:
        """Returns the scopes in which a DGD finds policies and ConfigMaps, the nearest first."""
        return self._scopes(manifest, seen_by(manifest))

    def add(self, manifest: Manifest, serves: Sequence[Hashable]) -> None:
        """Adds an object, which applies in its own file, folder or build, and in `serves`."""
        kind = manifest.obj.get("kind")
        if kind not in OUR_KINDS:
            # A kustomization may list a file that is excluded.
            inner = _embedded(manifest)
            self.notices += (each for each in inner if not is_excluded(manifest.file, self.exclude))
        if kind == DGD_KIND:
            self.graphs.append(manifest)
        elif kind == POLICY_KIND:
            self._add_policy(manifest, self._scopes(manifest, serves))
        elif kind == CLUSTER_POLICY_KIND:
            self._add_policy(manifest, cluster_wide(self._scopes(manifest, serves)))
        elif kind == "Namespace" and (name := manifest.metadata("name")):
            pairs = mapping_at(manifest.obj, "metadata", "labels").items()
            scopes = [(name, part) for _, part in self._scopes(manifest, serves)]
            self.catalog.add_namespace({str(key): str(value) for key, value in pairs}, scopes)
        elif kind == "ConfigMap" and isinstance(data := manifest.obj.get("data"), dict):
            texts = {key: value for key, value in data.items() if isinstance(value, str)}
            scopes = self._scopes(manifest, serves)
            self.catalog.add_config_map(manifest.metadata("name"), texts, scopes)
        elif str(kind).startswith(ENCRYPTED):
            self._add_encrypted(manifest)
        elif likely := _likely_kind(manifest.obj):
            found = f"unknown kind {kind!r}" if kind else "there is no `kind`"
            self.unreadable.append(manifest.unreadable(("kind",), f"{found}; write {likely}"))

    def _add_policy(self, manifest: Manifest, scopes: list[InputScope]) -> None:
        if hidden := next(sops.encrypted_paths(manifest.obj.get("spec"), ("spec",)), None):
            message = (
                f"{format_path(hidden)} is encrypted, so policy {manifest.metadata('name')} is "
                f"left out and its limits are not known; {sops.ADVICE}"
            )
            self.notices.append(Notice(InputRule.ENCRYPTED_POLICY, manifest.place(hidden), message))
            return
        if manifest.obj.get("apiVersion") != POLICY_API_VERSION:
            message = f"a policy's apiVersion must be {POLICY_API_VERSION}"
            self.unreadable.append(manifest.unreadable(("apiVersion",), message))
        obj = {key: value for key, value in manifest.obj.items() if key != sops.METADATA_KEY}
        try:
            policy = parse_policy(self.namespaced(obj))
        except PolicyError as error:
            unknown, rest = placeholders.split_problems(manifest.obj, error.problems)
            self._report(manifest, rest)
            self.notices += (_unresolved(manifest, value) for value in unknown)
            return
        if problems := list(selector_problems(policy)):
            # A DGD's label may contain the same placeholder, and then the two match.
            self._report(manifest, placeholders.split_problems(obj, problems)[1])
        self.catalog.add_policy(Definition(policy, manifest, scopes))

    def _report(self, manifest: Manifest, problems: list[Problem]) -> None:
        self.unreadable += (manifest.unreadable(each.path, str(each)) for each in problems)

    def _add_encrypted(self, manifest: Manifest) -> None:
        """Reports a DGD or policy whose `kind` SOPS has encrypted. Its keys still identify it."""
        keys = mapping_at(manifest.obj, "spec").keys()
        if "services" in keys or "components" in keys:
            rule, what = InputRule.NOT_CHECKED, "a DGD"
        elif "target" in keys and set(keys) <= _POLICY_FIELDS:
            rule, what = InputRule.ENCRYPTED_POLICY, "a policy"
        else:
            return
        message = f"this looks like {what}, but it is encrypted whole and left out; {sops.ADVICE}"
        self.notices.append(Notice(rule, manifest.place(), message))

    def _scopes(self, manifest: Manifest, wider: Sequence[Hashable]) -> list[InputScope]:
        namespace = manifest.metadata("namespace") or self.namespace
        return [(namespace, part) for part in dict.fromkeys((*own_parts(manifest), *wider))]


def _unresolved(policy: Manifest, value: Value) -> Notice:
    message = (
        f"{format_path(value.path)} comes from {value}, which is not known here, so policy "
        f"{policy.metadata('name')} is left out; add the Flux Kustomization and the ConfigMap "
        "that set it to the input, or check the policy after substitution"
    )
    return Notice(Rule.UNRESOLVED_VALUE, policy.place(value.path), message)


def _embedded(manifest: Manifest) -> Iterator[Notice]:
    holder = f"{manifest.obj.get('kind') or 'this file'} {manifest.metadata('name')}".strip()
    for path, kind in mentions.embedded(manifest.obj):
        message = (
            f"{format_path(path)} of {holder} contains a {kind}, which is not checked; "
            "pipe the resulting manifests into `check -`, and leave this file out with --exclude"
        )
        yield Notice(InputRule.NOT_CHECKED, manifest.place(path), message)


def cluster_wide(scopes: Sequence[InputScope]) -> list[InputScope]:
    return [("", part) for _, part in scopes]


def _likely_kind(obj: Mapping[str, Any]) -> str | None:
    """Returns the kind that a misspelt object probably means, so that it is not skipped."""
    group, kind = str(obj.get("apiVersion")).partition("/")[0], obj.get("kind")
    if group == GROUP:
        return CLUSTER_POLICY_KIND if "cluster" in str(kind).lower() else POLICY_KIND
    if not kind:
        return DGD_KIND if group == DGD_GROUP else None
    ours = {name.lower(): name for name in OUR_KINDS}
    # The cutoff excludes NVIDIA's other kinds, such as DynamoGraphDeploymentRequest.
    close = difflib.get_close_matches(str(kind).lower()[:64], ours, n=1, cutoff=0.93)
    return ours[close[0]] if close else None
