"""One graph as the validating webhook sees it, and the answer that a webhook gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dgd_admission.admission.choose import Ranked, identity_of, rank_policies
from dgd_admission.admission.decision import Decision
from dgd_admission.admission.findings import Finding, Severity
from dgd_admission.admission.neighbours import VisibleNeighbours
from dgd_admission.api.meta import key_of
from dgd_admission.api.names import Json
from dgd_admission.api.policy import Policy
from dgd_admission.clients.kube.kinds import POD
from dgd_admission.controller.context import Context
from dgd_admission.controller.webhooks.config_maps import config_maps_of
from dgd_admission.controller.webhooks.load import Lowered
from dgd_admission.graph.model import ConfigMaps, GraphError
from dgd_admission.injection.stored import StoredDgd, read_stored


@dataclass
class AdmissionResponse:
    denials: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    patch: list[Json] = field(default_factory=list)
    crashed: bool = False
    lowered: list[Lowered] = field(default_factory=list)
    """Limits that are yet to be compared with what their pools run right now."""


class Preview(NamedTuple):
    """A DGD under a set of policies."""

    findings: Sequence[Finding]
    """The findings on what would really run."""
    decision: Decision | None = None

    @property
    def audit(self) -> list[str]:
        """The findings that enforcing the policies under `Audit` would add."""
        wanted = self.decision.wanted.replanned(preview=True).findings if self.decision else ()
        return [f"in Audit: {finding}" for finding in wanted if finding not in self.findings]


class Previewer(NamedTuple):
    """A snapshot of the cache for one graph, so that a thread can preview a large graph."""

    decide: Callable[[StoredDgd, Ranked], Decision]
    policies: Sequence[Policy]
    runs_pods: bool
    config_maps: ConfigMaps
    has_pods: bool
    found: VisibleNeighbours

    @classmethod
    async def of(cls, ctx: Context, dgd: Json, previous: Json | None) -> "Previewer":
        config_maps = await config_maps_of(ctx, dgd)
        decide = ctx.mode.preview(ctx, dgd, previous)
        key = key_of(dgd)
        has_pods = ctx.cache.has_any(POD, key)
        policies, found = ctx.cache.policies(key), ctx.found_by(key)
        return cls(decide, policies, ctx.mode.runs_pods, config_maps, has_pods, found)

    def preview(self, dgd: Json, policies: Sequence[Policy]) -> Preview:
        try:
            stored = read_stored(dgd, self.config_maps, self.found)
            decision = self.decide(stored, rank_policies(identity_of(dgd), policies))
        except GraphError as error:
            # NVIDIA's operator may well know a shape that we cannot read.
            severity = Severity.ERROR if self.runs_pods else Severity.WARNING
            return Preview([Finding("unreadable", severity, "", error.path, error.message)])
        return Preview(decision.findings, decision)
