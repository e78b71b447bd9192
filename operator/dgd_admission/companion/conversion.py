"""Keeps NVIDIA's conversion webhook from moving or losing the variables of a v1alpha1 DGD.

v1alpha1 has two lists of variables, `envs` and `mainContainer.env`, and v1beta1 has one. The
conversion back keeps each variable's place only if the list is unchanged, or else uses `envs`.
The same goes for the two lists of `volumeMounts`.
"""

import json

from dgd_admission.api.names import DGD_GROUP, LIMITS_MANAGER, Json
from dgd_admission.injection import router_file
from dgd_admission.injection.document import value_at
from dgd_admission.injection.record import InjectedEntry, env_entry, read_record

ALPHA = f"{DGD_GROUP}/v1alpha1"
_LITERAL: Json = {".": {}, "f:name": {}, "f:value": {}}
_FROM_FIELD: Json = {".": {}, "f:name": {}, "f:valueFrom": {".": {}, "f:fieldRef": {}}}
_MOUNT: Json = {".": {}, "f:mountPath": {}, "f:name": {}}


def written_as_alpha(dgd: Json) -> bool:
    """Whether a user owns a `mainContainer` in v1alpha1, so that we must write that version too.

    Otherwise the user's variables would move to `envs`, where they would outlive their manifest.
    """
    return any(_containers(entry) for entry in _entries(dgd))


def with_owner(dgd: Json) -> Json:
    """Claims our items in each list of a `mainContainer` that a server-side apply manages.

    Such an apply converts only the owned fields to v1beta1 and back, since NVIDIA's operator writes
    in that version. If our items have no owner, the list differs and the user's are pruned.
    """
    if dgd.get("apiVersion") != ALPHA:
        return dgd
    others = [entry for entry in _entries(dgd) if entry.get("manager") != LIMITS_MANAGER]
    appliers = [entry for entry in others if entry.get("operation") == "Apply"]
    applied = {
        (name, field) for e in appliers for name, main in _containers(e).items() for field in main
    }
    services = {
        f"f:{name}": {"f:extraPodSpec": {"f:mainContainer": ours}}
        for name, injected in read_record(dgd).items()
        if (ours := _fields(dgd, name, injected, {f for each, f in applied if each == name}))
    }
    # The API server sorts an entry with no time into this place, so a second apply changes nothing.
    rest = [entry for entry in others if entry not in appliers]
    entries = [*appliers, *([_entry(services)] if services else []), *rest]
    if not services and others == _entries(dgd):
        return dgd
    return dgd | {"metadata": dgd["metadata"] | {"managedFields": entries}}


def _entries(dgd: Json) -> list[Json]:
    return dgd["metadata"].get("managedFields") or []


def _containers(entry: Json) -> dict[str, Json]:
    """Returns what a manager owns of each service's `mainContainer`."""
    services = value_at(entry, "fieldsV1", "f:spec", "f:services") or {}
    return {
        name.removeprefix("f:"): main
        for name, service in services.items()
        if (main := value_at(service, "f:extraPodSpec", "f:mainContainer"))
    }


def _fields(dgd: Json, service: str, injected: InjectedEntry, applied: set[str]) -> Json:
    """Returns the managed fields of our items in the container's `applied` lists."""
    main = value_at(dgd, "spec", "services", service, "extraPodSpec", "mainContainer") or {}
    env = [env_entry(name, value) for name, value in injected.env.items()]
    env += [router_file.VARIABLE] if injected.router_file else []
    mounts = [router_file.MOUNT] if injected.router_file else []
    lists = {
        "f:env": {
            _key(entry, "name"): _FROM_FIELD if "valueFrom" in entry else _LITERAL
            for entry in env
            if entry in (main.get("env") or ())
        },
        "f:volumeMounts": {
            _key(mount, "mountPath"): _MOUNT
            for mount in mounts
            if mount in (main.get("volumeMounts") or ())
        },
    }
    return {field: items for field, items in lists.items() if items and field in applied}


def _key(item: Json, field: str) -> str:
    return f'k:{{"{field}":{json.dumps(item[field])}}}'


def _entry(services: Json) -> Json:
    return {
        "manager": LIMITS_MANAGER,
        "operation": "Update",
        "apiVersion": ALPHA,
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:spec": {"f:services": services}},
    }
