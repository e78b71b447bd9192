"""Notices are findings about the input as a whole, whereas a `Finding` is about one DGD."""

from enum import StrEnum
from typing import NamedTuple

from dgd_admission.admission.findings import Rule, Severity
from dgd_admission.manifests.documents import Place


class InputRule(StrEnum):
    NO_GRAPH = "no-graph"
    POLICY_WITHOUT_TARGET = "policy-without-target"
    AMBIGUOUS_POLICY = "ambiguous-policy"
    ENCRYPTED_POLICY = "encrypted-policy"
    UNKNOWN_NAMESPACE = "unknown-namespace"
    RENAMED_CONFIG_MAP = "renamed-config-map"
    REPLACED_LIST = "replaced-list"
    NO_POOL = "no-pool"
    UNSET_VARIABLE = "unset-variable"
    NOT_BUILT = "not-built"
    NOT_CHECKED = "not-checked"


POLICY_UNCERTAIN: frozenset[InputRule | Rule] = frozenset(
    {
        InputRule.AMBIGUOUS_POLICY,
        InputRule.ENCRYPTED_POLICY,
        InputRule.NOT_BUILT,
        InputRule.UNKNOWN_NAMESPACE,
        Rule.UNRESOLVED_VALUE,
    }
)
"""After one of these notices, a pool's limits in the cluster may differ from those shown."""
POOL_UNCERTAIN = frozenset({InputRule.NOT_CHECKED, InputRule.NO_POOL, InputRule.REPLACED_LIST})
"""After one of these notices, a pool may have gone unchecked."""


class Notice(NamedTuple):
    rule: InputRule | Rule
    place: Place | None
    message: str
    severity: Severity = Severity.WARNING

    def __str__(self) -> str:
        return f"{self.message} [{self.rule}]"
