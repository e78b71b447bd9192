"""Writes limits into a DGD, and takes them out again. No function changes its argument."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dgd_admission.admission.plan import Plan
from dgd_admission.api.meta import FieldPath, annotations_of
from dgd_admission.api.names import INJECTED_ANNOTATION, Json
from dgd_admission.graph.model import Container, Graph, Pod, Slot
from dgd_admission.graph.read import read_graph
from dgd_admission.graph.shapes import MAIN
from dgd_admission.injection import router_file
from dgd_admission.injection.document import DgdCopy
from dgd_admission.injection.record import (
    Injected,
    InjectedEntry,
    Item,
    dump_record,
    entry_key,
    env_entry,
    file_item,
    read_record,
    record_of,
)

_ANNOTATIONS = ("metadata", "annotations")
_GRACE_PERIOD = "terminationGracePeriodSeconds"


class _Site(NamedTuple):
    """A pod template that an entry of the record applies to."""

    key: str
    component: FieldPath
    container: Container
    pod: Pod | None

    @property
    def lifecycle(self) -> FieldPath:
        """The path to `main`'s lifecycle. Sidecars stop after `main`, so its hook delays them."""
        others = self.pod.others if self.pod else ()
        main = next((other for other in others if other.name == MAIN), self.container)
        return (*main.path, "lifecycle")

    @property
    def pod_spec(self) -> FieldPath:
        path = self.container.path
        return path[:-2] if isinstance(path[-1], int) else path[:-1]


def inject(dgd: Json, plan: Plan, annotation: str = INJECTED_ANNOTATION) -> Json:
    """Returns the DGD that `plan` was made from, with the limits and a record of them.

    The policy's mode does not count here: callers honour `Audit`.
    """
    return write(dgd, record_of(plan), annotation, plan.graph.bare or plan.graph)


def write(
    dgd: Json, record: Injected, annotation: str = INJECTED_ANNOTATION, graph: Graph | None = None
) -> Json:
    """Adds each item of a record that the DGD does not set already, and records the items."""
    document = DgdCopy(dgd)
    written = read_record(dgd, annotation)
    added = False
    for site in _sites(graph or read_graph(dgd)):
        if wanted := record.get(site.key):
            before = written.get(site.key, InjectedEntry())
            after = _add(document, site, wanted, before)
            if after and after != before:
                written[site.key], added = after, True
    if added:
        first = written[min(written)]
        annotations = document.make(_ANNOTATIONS, first.empty)
        annotations[annotation] = dump_record(written)
    return document.root


def strip(dgd: Json, record: Injected | None = None, annotation: str = INJECTED_ANNOTATION) -> Json:
    """Takes out what the record lists, by default the DGD's own, and the annotation.

    An item that the user has since changed belongs to the user, and stays.
    """
    record = read_record(dgd, annotation) if record is None else record
    return take_out(dgd, record, annotation)[0]


def as_written(dgd: Json) -> Json:
    """Like `strip`, for callers that only read: a DGD with nothing injected is not copied."""
    return strip(dgd) if INJECTED_ANNOTATION in annotations_of(dgd) else dgd


def take_out(
    dgd: Json, record: Injected, annotation: str = INJECTED_ANNOTATION
) -> tuple[Json, frozenset[Item]]:
    """Returns the stripped DGD, and the record's items that the DGD really contained."""
    document = DgdCopy(dgd)
    found: set[Item] = set()
    for site in _sites(read_graph(dgd)) if record else ():
        if entry := record.get(site.key):
            found.update(_remove(document, site, entry))
    if document.get((*_ANNOTATIONS, annotation)) is not None:
        empty = {key: text for entry in record.values() for key, text in entry.empty.items()}
        document.remove((*_ANNOTATIONS, annotation), empty, keep=0)
    return document.root, frozenset(found)


def _sites(graph: Graph) -> Iterator[_Site]:
    for component in graph.components:
        if component.worker is None:
            yield _Site(component.name, component.path, component.containers[0], None)
            continue
        for pod in component.worker.pods:
            yield _Site(entry_key(component.name, pod), component.path, pod.gate, pod)


def _add(
    document: DgdCopy, site: _Site, wanted: InjectedEntry, before: InjectedEntry
) -> InjectedEntry:
    """Returns `before` with what was added."""
    container, empty = site.container, dict(before.empty)
    env = {
        name: value
        for name, value in sorted(wanted.env.items())
        if all(setting.is_imported for setting in container.env.get(name, ()))
    }
    if env:
        entries = document.make((*container.path, "env"), empty)
        entries += [env_entry(name, value) for name, value in env.items()]

    flags = _free_flags(site.pod, wanted.flags) if site.pod else {}
    if flags and site.pod and site.pod.slot:
        _insert_flags(document, site.pod.slot, flags)

    pre_stop, grace_period = before.pre_stop, before.grace_period
    if wanted.pre_stop and _is_free(document, site.lifecycle, "preStop"):
        pre_stop = wanted.pre_stop
        document.make(site.lifecycle, empty)["preStop"] = {"exec": {"command": list(pre_stop)}}
    if wanted.grace_period is not None and _is_free(document, site.pod_spec, _GRACE_PERIOD):
        grace_period = document.make(site.pod_spec, empty)[_GRACE_PERIOD] = wanted.grace_period
    file, new = before.router_file, None if site.pod else wanted.router_file
    if new and router_file.add(document, container, site.pod_spec, new.text, empty):
        file = new
    return InjectedEntry.model_validate(
        {
            "env": {**before.env, **env},
            "flags": {**before.flags, **flags},
            "preStop": pre_stop,
            "gracePeriod": grace_period,
            "routerFile": file,
            "announced": before.announced or wanted.announced,
            "empty": empty,
        }
    )


def _is_free(document: DgdCopy, path: FieldPath, key: str) -> bool:
    parent = document.get(path)
    return parent is None or (isinstance(parent, dict) and key not in parent)


def _free_flags(pod: Pod, flags: Mapping[str, str]) -> dict[str, str]:
    """Returns the flags that this engine has and its command does not set, in a fixed order."""
    return {
        flag: flags[flag]
        for limit, flag in pod.settings.flags.items()
        if flag in flags and pod.slot and not pod.settings.limits.get(limit)
    }


def _insert_flags(document: DgdCopy, slot: Slot, flags: Mapping[str, str]) -> None:
    words = [word for flag in flags.items() for word in flag]
    if slot.in_script:
        script = document.get(slot.path)
        edited = " ".join([script[: slot.position], *words]) + script[slot.position :]
        document.get(slot.path[:-1])[slot.path[-1]] = edited
    else:
        document.get(slot.path)[slot.position : slot.position] = words


def _remove(document: DgdCopy, site: _Site, entry: InjectedEntry) -> Iterator[Item]:
    container, keep = site.container, len(site.component)
    for flag in _remove_flags(document, site.pod, entry.flags) if site.pod else ():
        yield Item(site.key, "flags", flag, entry.flags[flag])
    if (file := entry.router_file) and router_file.remove(
        document, site.component, container, site.pod_spec, file.text, entry.empty
    ):
        yield file_item(site.key, file)
    grace_period = (*site.pod_spec, _GRACE_PERIOD)
    if entry.grace_period is not None and document.get(grace_period) == entry.grace_period:
        document.remove(grace_period, entry.empty, keep)
        yield Item(site.key, "grace_period", "", entry.grace_period)
    hook = (*site.lifecycle, "preStop")
    if entry.pre_stop and document.get(hook) == {"exec": {"command": list(entry.pre_stop)}}:
        document.remove(hook, entry.empty, keep)
        yield Item(site.key, "pre_stop", "", entry.pre_stop)

    # A conversion to v1alpha1 may have moved a variable to the service's `envs`.
    for name, value in entry.env.items():
        for path in ((*container.path, "env"), (*site.component, "envs")):
            entries, item = document.get(path), env_entry(name, value)
            if isinstance(entries, list) and item in entries:
                last = len(entries) - 1 - entries[::-1].index(item)
                document.remove((*path, last), entry.empty, keep)
                yield Item(site.key, "env", name, value)
                break


def _remove_flags(document: DgdCopy, pod: Pod, flags: Mapping[str, str]) -> Iterator[str]:
    """Yields each flag that it finds and removes."""
    lists = [(*pod.engine.path, key) for key in ("args", "command")]
    script = pod.slot if pod.slot and pod.slot.in_script else None
    end = script.position if script else None
    for flag, value in flags.items():
        if script and end is not None:
            text = document.get(script.path)
            shorter = _without(text[:end], flag, value)
            document.get(script.path[:-1])[script.path[-1]] = shorter + text[end:]
            if len(shorter) < end:
                yield flag
            end = len(shorter)
        elif any(_remove_from_list(document.get(path) or [], flag, value) for path in lists):
            yield flag


def _remove_from_list(words: list[object], flag: str, value: str) -> bool:
    for index in reversed(range(len(words))):
        word = words[index]
        if words[index : index + 2] == [flag, value]:
            del words[index : index + 2]
            return True
        # The user has since changed the script around our flag, so that it has no slot.
        if isinstance(word, str) and (shorter := _without(word, flag, value)) != word:
            words[index] = shorter
            return True
    return False


def _without(script: str, flag: str, value: str) -> str:
    """Removes the last ` FLAG VALUE`. The record admits no characters that need escaping."""
    matches = list(re.finditer(rf" {flag} {value}(?![^\s;&|)])", script))
    return script[: matches[-1].start()] + script[matches[-1].end() :] if matches else script
