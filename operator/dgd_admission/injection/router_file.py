"""Puts the router's policy file into a frontend's pod template, and takes it out again.

The text is an annotation of the pod, which a downward API volume shows as a file. So it changes
only with the template, and a container that restarts finds the file that it started with.
"""

from collections.abc import Callable, Mapping
from typing import Any

from dgd_admission.admission.live import POLICY_FILE_VARIABLE
from dgd_admission.api.meta import FieldPath
from dgd_admission.api.names import ROUTER_POLICY_ANNOTATION, Json
from dgd_admission.graph.model import Container
from dgd_admission.injection.document import DgdCopy

VOLUME = "dgd-admission-router"
_FOLDER, _FILE = "/etc/dgd-admission-router", "policy.yaml"
VARIABLE = {"name": POLICY_FILE_VARIABLE, "value": f"{_FOLDER}/{_FILE}"}
MOUNT = {"name": VOLUME, "mountPath": _FOLDER}
"""No `readOnly`: the volume is that anyway, and a conversion to v1alpha1 would drop the field."""
_SOURCE = {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{ROUTER_POLICY_ANNOTATION}']"}
_OF_POD = "pod."
"""In `InjectedEntry.empty`, this prefix tells the pod's metadata from the DGD's."""


def add(document: DgdCopy, main: Container, pod: FieldPath, text: str, empty: Json) -> bool:
    """Adds the file, unless the DGD has a part of it already. `pod` is the path of a pod's spec."""
    annotations = _annotations(pod)
    lists = {
        (*main.path, "env"): dict(VARIABLE),
        (*main.path, "volumeMounts"): dict(MOUNT),
        (*pod, "volumes"): _volume(),
    }
    taken = any(
        not isinstance(found := document.get(path) or [], list) or any(map(_is_ours, found))
        for path in lists
    )
    own = any(not value.is_imported for value in main.env.get(POLICY_FILE_VARIABLE, ()))
    maps = (document.get(annotations[:end]) or {} for end in (-1, None))
    if taken or own or any(not isinstance(m, dict) or ROUTER_POLICY_ANNOTATION in m for m in maps):
        return False
    for path, item in lists.items():
        document.make(path, empty).append(item)
    found_empty: dict[str, str] = {}
    document.make(annotations, found_empty)[ROUTER_POLICY_ANNOTATION] = text
    empty.update({_OF_POD + key: value for key, value in found_empty.items()})
    return True


def remove(
    document: DgdCopy,
    component: FieldPath,
    main: Container,
    pod: FieldPath,
    text: str,
    empty: Mapping[str, str],
) -> bool:
    """Removes the file, and returns whether all its parts were there. An apply can drop some."""

    def from_list(is_it: Callable[[Any], bool], *paths: FieldPath) -> bool:
        for path in paths:
            items = document.get(path)
            for index, item in enumerate(items) if isinstance(items, list) else ():
                if is_it(item):
                    document.remove((*path, index), empty, len(component))
                    return True
        return False

    key = (*_annotations(pod), ROUTER_POLICY_ANNOTATION)
    if (found := document.get(key)) is not None:
        of_pod = {k.removeprefix(_OF_POD): v for k, v in empty.items() if k.startswith(_OF_POD)}
        document.remove(key, of_pod, len(component))
    # A conversion to v1alpha1 may have moved the mount and the variable to the service.
    parts = [
        from_list(_is_ours, (*pod, "volumes")),
        from_list(_is_ours, (*main.path, "volumeMounts"), (*component, "volumeMounts")),
        from_list(lambda item: item == VARIABLE, (*main.path, "env"), (*component, "envs")),
    ]
    return found == text and all(parts)


def is_part(field: str) -> bool:
    """Whether the path of a field in a pod template leads to the file."""
    return any(name in field for name in (VOLUME, POLICY_FILE_VARIABLE, ROUTER_POLICY_ANNOTATION))


def _volume() -> Json:
    return {"name": VOLUME, "downwardAPI": {"items": [{"path": _FILE, "fieldRef": dict(_SOURCE)}]}}


def _is_ours(item: object) -> bool:
    return isinstance(item, dict) and item.get("name") == VOLUME


def _annotations(pod: FieldPath) -> FieldPath:
    return *pod[:-1], "metadata" if pod[-1] == "spec" else "extraPodMetadata", "annotations"
