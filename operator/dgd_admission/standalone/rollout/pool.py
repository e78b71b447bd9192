"""One component's revisions, and the arithmetic of replacing its old pods."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from dgd_admission.in_force.pod_state import Phase, Replica
from dgd_admission.standalone.revision import Revision


@dataclass(frozen=True)
class PoolRollout:
    replicas: int
    target: Revision
    """The revision to roll out."""
    old: tuple[Revision, ...] = ()
    """The other revisions, the most recent last."""
    halted: Revision | None = None
    """The revision that the DGD asks for, if it is halted and `target` is the fallback."""
    removed: bool = False
    """The DGD no longer names this component."""
    frozen: bool = False
    """The pool keeps its size, because what the DGD asks of it cannot be carried out yet."""
    waiting: str = ""
    """What the rollout waits for."""
    made_room: bool = False
    """In this step the pool removes an old pod to make room, before the replacement serves."""

    @property
    def name(self) -> str:
        return self.target.record.component

    @property
    def revisions(self) -> tuple[Revision, ...]:
        return (*self.old, self.target)

    @property
    def old_replicas(self) -> int:
        return sum(revision.replicas for revision in self.old)

    @property
    def old_serving(self) -> int:
        return sum(revision.serving for revision in self.old)

    @property
    def short(self) -> bool:
        """Whether the pool has removed an old pod whose replacement does not serve yet."""
        return self.old_replicas + self.target.serving < self.replicas

    @property
    def unplaced(self) -> list[Replica]:
        return self.target.pods_in(Phase.UNPLACED) if self.target.replicas else []

    @property
    def loading(self) -> bool:
        return bool(self.target.pods_in(Phase.STARTING, Phase.JOINING))

    @property
    def settled(self) -> bool:
        return self.target.serving >= self.replicas and all(old.gone for old in self.old)

    @property
    def last_good(self) -> Revision | None:
        good = (old for old in reversed(self.old) if old.record.proven and not old.record.halted)
        return next(good, None)

    def heading_for(self, revision: Revision) -> Self:
        others = tuple(r for r in self.revisions if r.record.id != revision.record.id)
        return replace(self, target=revision, old=others)

    def without_unserved_old_pods(self) -> Self:
        """Drops old pods that never served, if their revision is not good or new pods need room."""
        return replace(
            self,
            old=tuple(
                old.scaled(old.established)
                if self.unplaced or old.record.halted or not old.record.proven
                else old
                for old in self.old
            ),
        )

    def keeping(self, count: int) -> Self:
        """Scales the old revisions down to `count` pods.

        Pods that never served go first, then pods that do not serve now, each starting with the
        least proven revision. In a move, pods of the old namespace go last, as they take the
        traffic.
        """
        excess = self.old_replicas - max(count, 0)
        replicas = {old.record.id: old.replicas for old in self.old}
        order = sorted(self.old, key=lambda old: (old.record.proven, old.record.serial))
        floors = [(old.record.id, old.served) for old in order]
        floors += [(old.record.id, min(old.served, old.been_ready)) for old in order]
        for being_left in (False, True):
            group = [r for r in order if (r.record.scope != self.target.record.scope) == being_left]
            floors += [(old.record.id, old.serving) for old in group]
            floors += [(old.record.id, 0) for old in group]
        for id_, floor in floors:
            cut = max(0, min(excess, replicas[id_] - floor))
            replicas[id_] -= cut
            excess -= cut
        return replace(self, old=tuple(old.scaled(replicas[old.record.id]) for old in self.old))

    @property
    def leftover(self) -> int:
        """The pods that a removed component still has."""
        return sum(revision.replicas for revision in self.revisions) if self.removed else 0

    def replacements(self, pools: Iterable[Self]) -> list[Self]:
        """Returns the pools that replace this pool if it is removed: those of the same role."""
        return [p for p in pools if p.replicas and p.target.record.role == self.target.record.role]

    @property
    def missing(self) -> int:
        """How many serving pods, of any revision, the pool lacks."""
        return max(0, self.replicas - self.target.serving - self.old_serving)

    def shrunk(self, count: int) -> Self:
        """Scales all revisions down to `count` pods in total."""
        *old, target = replace(self, old=self.revisions).keeping(count).old
        return replace(self, target=target, old=tuple(old))

    def grown(self, most: int | None = None) -> Self:
        """Scales the target up to fill the pool, plus a surge of new pods.

        One pod tries a new revision first. After that, up to a quarter of the pool starts at once.
        """
        serving = self.target.serving
        surge = max(1, min(serving, self.replicas // 4))
        wanted = max(self.target.replicas, serving + surge)
        if most is not None:
            wanted = min(wanted, most)
        wanted = max(wanted, self.replicas - self.old_replicas)
        return replace(self, target=self.target.scaled(min(wanted, self.replicas)))
