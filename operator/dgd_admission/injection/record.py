"""The record of what was injected into a DGD, which lives in one of its annotations.

It contains no paths, so it outlasts a conversion between API versions, and no timestamps, so the
same input always gives the same DGD.
"""

import json
from collections.abc import Iterator, Mapping, Set
from typing import Annotated, Literal, NamedTuple, TypeAlias

from pydantic import Field, StrictBool, StrictInt

from dgd_admission.admission.live import (
    LIVE_VARIABLES,
    POD_ADDRESS,
    POLICY_FILE_VARIABLE,
    live_variables,
)
from dgd_admission.admission.plan import Plan
from dgd_admission.admission.resolve import Injection
from dgd_admission.admission.router_file import RouterFile
from dgd_admission.api.names import INJECTED_ANNOTATION, Json
from dgd_admission.api.policy import Model
from dgd_admission.graph.model import Pod

# Anybody who may edit a DGD may edit its record, and its values can end up in a script.
_Digits = Annotated[str, Field(pattern=r"^[0-9]{1,19}$")]
_Word = Literal["kv", "round-robin", "lru", "true", "false", "status.podIP"]
_Flag = Annotated[str, Field(pattern=r"^--[a-z][a-z_-]*$")]
_SINGLE_FIELDS = ("pre_stop", "grace_period")
_FILE = "router_file", POLICY_FILE_VARIABLE


class InjectedEntry(Model):
    """What was added to one pod template."""

    env: dict[str, _Digits | _Word] = Field(default_factory=dict)
    """On the gate's container, or on `main` where there is no gate."""
    flags: dict[_Flag, _Digits] = Field(default_factory=dict)
    pre_stop: tuple[str, ...] | None = None
    grace_period: StrictInt | None = None
    router_file: RouterFile | None = None
    announced: StrictBool = False
    """See `BySize.announced`. It changes no pod, so it is written only with another change."""
    empty: dict[str, Annotated[str, Field(pattern=r"^(null|\[\]|\{\})$")]] = Field(
        default_factory=dict
    )
    """The fields that existed but were empty. Removing our items leaves them empty again."""

    def with_env(self, env: Mapping[str, str]) -> "InjectedEntry":
        return self.model_copy(update={"env": {**self.env, **env}})

    def __bool__(self) -> bool:
        added = self.env or self.flags or self.pre_stop or self.router_file
        return bool(added) or self.grace_period is not None


Injected: TypeAlias = Mapping[str, InjectedEntry]
"""By component name, or by `entry_key` for a component with several pod templates."""


class Item(NamedTuple):
    """One thing that was added: a variable, a flag, a hook, a grace period or the router's file."""

    key: str
    field: str
    name: str
    value: object


def items_of(record: Injected) -> frozenset[Item]:
    return frozenset(item for key, entry in record.items() for item in _items(key, entry))


def only(record: Injected, items: Set[Item]) -> dict[str, InjectedEntry]:
    """Returns the part of a record that contains these items."""
    parts = {}
    for key, entry in record.items():
        chosen = {(item.field, item.name) for item in _items(key, entry) if item in items}
        if chosen:
            fields = {
                "env": {n: value for n, value in entry.env.items() if ("env", n) in chosen},
                "flags": {n: value for n, value in entry.flags.items() if ("flags", n) in chosen},
                **{field: None for field in _SINGLE_FIELDS if (field, "") not in chosen},
                "router_file": entry.router_file if _FILE in chosen else None,
            }
            parts[key] = entry.model_copy(update=fields)
    return parts


def _items(key: str, entry: InjectedEntry) -> Iterator[Item]:
    yield from (Item(key, "env", name, value) for name, value in entry.env.items())
    yield from (Item(key, "flags", name, value) for name, value in entry.flags.items())
    for field in _SINGLE_FIELDS:
        if (value := getattr(entry, field)) is not None:
            yield Item(key, field, "", value)
    if entry.router_file:
        yield file_item(key, entry.router_file)


def file_item(key: str, file: RouterFile) -> Item:
    return Item(key, *_FILE, file)


def files_of(record: Injected) -> dict[str, RouterFile]:
    return {key: entry.router_file for key, entry in record.items() if entry.router_file}


def with_files(
    record: Injected, files: Mapping[str, RouterFile], announced: bool = False
) -> dict[str, InjectedEntry]:
    """Returns the record with these files, by frontend, in place of its own."""
    entries = {}
    for key in {**record, **files}:
        entry, file = record.get(key, InjectedEntry()), files.get(key)
        is_live = not LIVE_VARIABLES.isdisjoint(entry.env)
        if file or entry.router_file or is_live:
            told = entry.announced or announced or bool(file)
            entry = entry.model_copy(update={"router_file": file, "announced": told})
        if entry:
            entries[key] = entry
    return entries


def entry_key(component: str, pod: Pod) -> str:
    return component if pod.role_name in (None, "leader") else f"{component}/{pod.role_name}"


def record_of(plan: Plan) -> dict[str, InjectedEntry]:
    """Returns what a plan asks to add."""
    frontends = live_variables(plan.graph) if plan.live else {}
    record = {name: InjectedEntry(env=env) for name, env in sorted(frontends.items())}
    record = with_files(record, plan.by_size.files, plan.by_size.announced)
    for pool in plan.pools:
        pods = pool.component.worker.pods if pool.component.worker else ()
        for pod, injection in zip(pods, pool.injections, strict=True):
            if injection:
                record[entry_key(pool.component.name, pod)] = entry_of(injection)
    return record


def env_entry(name: str, value: str) -> Json:
    """Returns a variable of a record as an item of a container's `env`."""
    if value == POD_ADDRESS:
        return {"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": value}}}
    return {"name": name, "value": value}


def entry_of(injection: Injection) -> InjectedEntry:
    return InjectedEntry(
        env={name: str(value) for name, value in injection.env.items()},
        flags={name: str(value) for name, value in injection.flags.items()},
    )


def read_record(dgd: Json, annotation: str = INJECTED_ANNOTATION) -> dict[str, InjectedEntry]:
    """Returns an empty record if the annotation is absent or damaged."""
    try:
        entries = json.loads(dgd["metadata"]["annotations"][annotation])
        return {key: InjectedEntry.model_validate(entry) for key, entry in entries.items()}
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        return {}


def dump_record(record: Injected) -> str:
    entries = {
        key: entry.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        for key, entry in record.items()
    }
    return json.dumps(entries, sort_keys=True, separators=(",", ":"))
