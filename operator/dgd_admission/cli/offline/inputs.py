"""The DGDs, policies and ConfigMaps in the files that a command was given."""

import argparse
import difflib
import os
import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from dgd_admission.admission.dialects import UNKNOWN_RUNTIME, runtime_of
from dgd_admission.api.names import (
    DGD_GROUP,
    DGD_KIND,
    GROUP,
    POLICY_API_VERSION,
    POLICY_KIND,
    Json,
)
from dgd_admission.api.parse import PolicyError, parse_policy
from dgd_admission.api.policy import Policy
from dgd_admission.graph.model import ConfigMaps
from dgd_admission.manifests.documents import Manifest, read_manifests
from dgd_admission.manifests.sources import Source, Unreadable, read_sources

Reach: TypeAlias = tuple[str, str | None]
"""A namespace, and a file, a folder, or None for the whole input."""

_VAGUE_VERSION = re.compile(r"unknown|v?\d\.\d.*(dev|nightly).*")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="YAML or JSON files, folders of them, or - for standard input",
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


def _version(text: str) -> str:
    if runtime_of(text) is UNKNOWN_RUNTIME and not _VAGUE_VERSION.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 1.6.1 or 1.7.0.dev20261026")
    return text


@dataclass
class Inputs:
    """Where files define one name more than once, as overlays do, a DGD sees the nearest."""

    namespace: str
    sources: list[Source] = field(default_factory=list)
    graphs: list[Manifest] = field(default_factory=list)
    policies: list[Policy] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    _policies: dict[Reach, dict[str, Policy]] = field(default_factory=lambda: defaultdict(dict))
    _config_maps: dict[Reach, dict[str, Json]] = field(default_factory=lambda: defaultdict(dict))
    _by_target: dict[str | None, set[str]] = field(default_factory=lambda: defaultdict(set))

    def namespaced(self, obj: Json) -> Json:
        """The object in the namespace that `kubectl apply` would put it in."""
        metadata = obj.get("metadata")
        if not isinstance(metadata, dict) or metadata.get("namespace"):
            return obj
        return obj | {"metadata": metadata | {"namespace": self.namespace}}

    def policies_for(self, manifest: Manifest, name: str) -> list[Policy]:
        """The policies that may target a DGD, found without a pass over all of them."""
        visible = ChainMap(*(self._policies[scope] for scope in self._scopes(manifest)))
        names = self._by_target[name] | self._by_target[None]
        return [visible[policy] for policy in names if policy in visible]

    def config_maps_for(self, manifest: Manifest) -> ConfigMaps:
        return ChainMap(*(self._config_maps[scope] for scope in self._scopes(manifest)))

    def add(self, manifest: Manifest) -> None:
        kind = manifest.obj.get("kind")
        if kind == DGD_KIND:
            self.graphs.append(manifest)
        elif kind == POLICY_KIND:
            self._add_policy(manifest)
        elif kind == "ConfigMap":
            self._add_config_map(manifest)
        elif likely := _likely_kind(manifest.obj):
            found = f"unknown kind {kind!r}" if kind else "there is no `kind`"
            self.unreadable.append(manifest.unreadable(("kind",), f"{found}; write {likely}"))

    def _add_policy(self, manifest: Manifest) -> None:
        if manifest.obj.get("apiVersion") != POLICY_API_VERSION:
            message = f"a policy's apiVersion must be {POLICY_API_VERSION}"
            self.unreadable.append(manifest.unreadable(("apiVersion",), message))
        try:
            policy = parse_policy(self.namespaced(manifest.obj))
        except PolicyError as error:
            self.unreadable += (manifest.unreadable(p.path, str(p)) for p in error.problems)
            return
        self.policies.append(policy)
        self._by_target[policy.spec.target.name].add(policy.metadata.name)
        for scope in self._scopes(manifest):
            self._policies[scope][policy.metadata.name] = policy

    def _add_config_map(self, manifest: Manifest) -> None:
        name, data = _metadata(manifest.obj, "name"), manifest.obj.get("data")
        if not isinstance(data, dict):
            return
        data = {key: value for key, value in data.items() if isinstance(value, str)}
        own_file, *wider = self._scopes(manifest)
        self._config_maps[own_file][name] = data
        for scope in wider:
            # Which of two files gets applied is not known, so keep what they agree on.
            other = self._config_maps[scope].get(name, data)
            self._config_maps[scope][name] = dict(data.items() & other.items())

    def _scopes(self, manifest: Manifest) -> Iterator[Reach]:
        namespace = _metadata(manifest.obj, "namespace") or self.namespace
        for place in (manifest.file, manifest.file.rpartition(os.sep)[0], None):
            yield namespace, place


def read_inputs(files: Sequence[str], namespace: str = "default") -> Inputs:
    inputs = Inputs(namespace)
    for source in read_sources(files):
        if isinstance(source, Unreadable):
            inputs.unreadable.append(source)
            continue
        inputs.sources.append(source)
        for manifest in read_manifests(source):
            if isinstance(manifest, Unreadable):
                inputs.unreadable.append(manifest)
            else:
                inputs.add(manifest)
    return inputs


def _metadata(obj: Json, key: str) -> str:
    metadata = obj.get("metadata")
    return str(metadata.get(key) or "") if isinstance(metadata, dict) else ""


def _likely_kind(obj: Mapping[str, Any]) -> str | None:
    """The kind that an object was meant to be. Skipping it would pass it unchecked."""
    group, kind = str(obj.get("apiVersion")).partition("/")[0], obj.get("kind")
    if group == GROUP:
        return POLICY_KIND
    if not kind:
        return DGD_KIND if group == DGD_GROUP else None
    ours = {name.lower(): name for name in (DGD_KIND, POLICY_KIND)}
    # Above the likeness of NVIDIA's other kinds, such as DynamoGraphDeploymentRequest.
    close = difflib.get_close_matches(str(kind).lower()[:64], ours, n=1, cutoff=0.93)
    return ours[close[0]] if close else None
