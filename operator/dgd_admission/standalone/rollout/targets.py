"""Chooses the revision that each component should roll out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from dgd_admission.api.meta import digest
from dgd_admission.api.names import CARD_LABEL, REVISION_LABEL, ROLE_LABEL, Json
from dgd_admission.standalone.blueprint import Blueprint
from dgd_admission.standalone.naming import GLOBAL_SCOPE, scope_prefix
from dgd_admission.standalone.pod import pod_template, with_guard
from dgd_admission.standalone.revision import Revision, RevisionRecord, restart_id
from dgd_admission.standalone.rollout.pool import PoolRollout

RevisionsByComponent: TypeAlias = Mapping[str, Sequence[Revision]]
"""The revisions that exist, by component, the most recent last."""


@dataclass(frozen=True)
class Targets:
    existing: RevisionsByComponent
    engine_image: str
    unreadable: Mapping[str, Json] = field(default_factory=dict)

    def scope(self, members: Sequence[Blueprint], prefix: str, together: bool) -> str:
        """Returns the workers' Dynamo namespace: an existing one that fits them, or a new one."""
        scopes: dict[str, list[RevisionRecord]] = {}
        for revisions in self.existing.values():
            for record in (revision.record for revision in reversed(revisions)):
                if not record.is_frontend and record.scope != GLOBAL_SCOPE:
                    scopes.setdefault(record.scope, []).append(record)
        members = [member for member in members if not member.is_global]
        for scope, records in scopes.items():
            if self._fits(members, records, together):
                return scope
        # If no worker's record is readable, a frontend's record may still name their namespace.
        seen = {r.record.scope for each in self.existing.values() for r in each if self.unreadable}
        cards = {member.card for member in members}
        compatible = not (scopes or together) and self._unreadable_cards() <= cards
        for scope in sorted(seen - {prefix, GLOBAL_SCOPE}):
            names = {self.pool(member, scope).target.record.deployment_name for member in members}
            if compatible or (names and names <= self.unreadable.keys()):
                return scope
        identity = {member.name: (member.card, together and member.spec) for member in members}
        return prefix + digest(identity)

    def pool(self, blueprint: Blueprint, scope: str) -> PoolRollout:
        """Returns the rollout to a blueprint. It reuses an existing revision if one matches."""
        scope = GLOBAL_SCOPE if blueprint.is_global else scope
        graph, existing = blueprint.graph.name, self.existing.get(blueprint.name, ())
        same = (
            r for r in existing[::-1] if (r.record.spec, r.record.scope) == (blueprint.spec, scope)
        )
        target = next(same, None)
        if target is None:
            image = self.bundled_image(blueprint.name, restart_id(blueprint.template))
            template, displaced = with_guard(blueprint, pod_template(blueprint, scope, image))
            revision = digest(graph, blueprint.name, blueprint.spec, scope, 0)  # Ids are stored.
            template["metadata"]["labels"][REVISION_LABEL] = revision
            record = RevisionRecord(
                spec=blueprint.spec,
                card=blueprint.card,
                scope=scope,
                bundled_image=image,
                injected=blueprint.injected,
                buckets=dict(blueprint.buckets),
                displaced=displaced,
                template=template,
            )
            target = Revision(record)
        meaning, limits = target.record.meaning or blueprint.meaning, dict(blueprint.limits)
        return PoolRollout(
            blueprint.component.replicas,
            target.noting(
                limits=limits,
                live=blueprint.live,
                withheld=blueprint.withheld,
                router_file=blueprint.router_file,
                announced=blueprint.announced,
                meaning=meaning,
                model=blueprint.model,
            ),
            tuple(revision for revision in existing if revision is not target),
        )

    def unchanged(self, name: str, replicas: int | None) -> PoolRollout:
        """Returns a rollout that keeps its target. With `replicas` None, the pool is removed."""
        *old, target = self.existing[name]
        return PoolRollout(replicas or 0, target, tuple(old), removed=replicas is None)

    def _unreadable_cards(self) -> set[str | None]:
        labels = (each["metadata"]["labels"] for each in self.unreadable.values())
        return {each.get(CARD_LABEL) for each in labels if each.get(ROLE_LABEL) != "frontend"}

    def _fits(
        self, members: Sequence[Blueprint], records: list[RevisionRecord], together: bool
    ) -> bool:
        """Whether a namespace has every existing member. A partly removed namespace never fits."""
        known = [
            member
            for member in members
            if any(r.record.scope != GLOBAL_SCOPE for r in self.existing.get(member.name, ()))
        ]
        if len(known) < len(members):
            # A component that replaces another under a new name may bring a new model too.
            cards = {member.card for member in members}
            models = {member.model for member in members if member not in known}
            replaced = [record for record in records if record.card not in cards]
            # If other pools stay, only a different model card under the same model name conflicts.
            if any(not known or record.model in models or not record.model for record in replaced):
                return False
        return all(
            any(
                (record.component, record.card) == (member.name, member.card)
                and (record.spec == member.spec or not together)
                for record in records
            )
            for member in known
        )

    def bundled_image(self, name: str, restart: str | None) -> str:
        """Returns the engine image that a pool started with. It is pinned until `spec.restart`."""
        for revision in reversed(self.existing.get(name, ())):
            record = revision.record
            if record.proven and record.restart_id == restart:
                return record.bundled_image
        return self.engine_image


def graph_prefix(blueprint: Blueprint) -> str:
    return scope_prefix(blueprint.graph.namespace, blueprint.graph.name)


def most_recent(pool: PoolRollout) -> PoolRollout:
    """Gives the target the highest serial, which records that the component is rolling it out."""
    highest = max((old.record.serial for old in pool.old), default=0)
    if pool.target.record.serial > highest:
        return pool
    return replace(pool, target=pool.target.noting(serial=highest + 1))
