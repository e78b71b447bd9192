"""Invariant 2: we delete only what we made and can read, and no claim dies because of us."""

from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import DGD_KIND, MANAGER, RECORD_ANNOTATION
from tests.support.invariants.facts import ViolationError, uid_of

RULE = "2 (only what is ours is deleted)"
_CLAIM = "PersistentVolumeClaim"
_NOT_OURS_TO_CHANGE = ("Deployment", "Service", "PodDisruptionBudget", "ServiceAccount", _CLAIM)


class Deletes:
    def __init__(self, world):
        self._made = set()
        self.records = {}
        """By a Deployment's uid, the record that the operator last gave it."""

    def on_change(self, change):
        old, new, what = change.old, change.new, f"{change.kind} {change.key.name}"
        if change.kind == _CLAIM and not new:
            raise ViolationError(RULE, f"{change.actor} deleted {what}")
        if change.actor != MANAGER:
            return
        if not old:
            self._made.add(uid_of(new))
        elif uid_of(old) not in self._made and (not new or change.kind in _NOT_OURS_TO_CHANGE):
            raise ViolationError(RULE, f"the operator's {change.verb} hit another's {what}")
        if new and change.kind == _CLAIM and new["metadata"].get("ownerReferences"):
            raise ViolationError(RULE, f"{what} was made to die with its owner")
        if new and change.kind == "Deployment" and _record(new) != (old and _record(old)):
            self.records[uid_of(new)] = _record(new)
        if not new:
            if all(o["kind"] != DGD_KIND for o in old["metadata"].get("ownerReferences", ())):
                raise ViolationError(RULE, f"{what} was deleted, though no DGD owned it")
            if change.kind == "Deployment" and _record(old) != self.records[uid_of(old)]:
                raise ViolationError(RULE, f"{what} was deleted with its record damaged")


def _record(deployment):
    return annotations_of(deployment).get(RECORD_ANNOTATION)
