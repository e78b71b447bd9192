"""Moves a frontend to loopback behind its guard, and finds the frontends that cannot move."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from dgd_admission.admission.findings import Finding, Rule, warning
from dgd_admission.admission.live import ADMIN_HOST_VARIABLE, ADMIN_PORT_VARIABLE, written
from dgd_admission.api.names import Json
from dgd_admission.graph.model import Component, GraphError
from dgd_admission.graph.read import read_graph
from dgd_admission.graph.shapes import MAIN
from dgd_admission.graph.template import all_containers, port_of
from dgd_admission.standalone.blueprint import Blueprint
from dgd_admission.standalone.guard import LOOPBACK, GuardLayout

CONTAINER = "guard"

_EVERY_ADDRESS = {"0.0.0.0": "0.0.0.0", "::": "::", "[::]": "::"}
_UNPRIVILEGED = range(1024, 2**16)
_MOVED_FLAGS = {"--http-host": LOOPBACK, "--http-port": str(GuardLayout.frontend)}
_MOVED_VARIABLES = {
    "DYN_HTTP_HOST": LOOPBACK,
    "DYN_HTTP_PORT": str(GuardLayout.frontend),
    ADMIN_HOST_VARIABLE: LOOPBACK,
    ADMIN_PORT_VARIABLE: str(GuardLayout.frontend_admin),
}
_FLAG_IN_TEXT = re.compile(r"""(--http-(?:host|port))([= ]+["']?)[][0-9.:]+""")


def layout_of(blueprint: Blueprint) -> GuardLayout | None:
    """Returns the guard's layout, or None if new pods of this blueprint get no guard."""
    found = _layout_or_obstacle(blueprint)
    return found if isinstance(found, GuardLayout) else None


def unguarded(blueprints: Iterable[Blueprint]) -> Iterator[Finding]:
    for blueprint in blueprints:
        if isinstance(why := _layout_or_obstacle(blueprint), str):
            message = (
                f"{why}, so its pods get no guard: clients can reach its admin API while that API "
                "is open, and replacing a pod can fail requests on reused connections"
            )
            yield warning(Rule.UNGUARDED_FRONTEND, message, blueprint.component)


def moved(main: Json) -> Json:
    """The fields of a frontend's container that make it listen on loopback alone."""
    ours = {name: {"name": name, "value": value} for name, value in _MOVED_VARIABLES.items()}
    env = {entry["name"]: entry for entry in main.get("env") or ()} | ours
    words = {field: list(_moved(main[field])) for field in ("command", "args") if main.get(field)}
    return {**words, "env": list(env.values())}


def _moved(words: list[object]) -> Iterator[object]:
    for before, word in zip([None, *words], words, strict=False):
        if isinstance(before, str) and before in _MOVED_FLAGS:
            yield _MOVED_FLAGS[before]
        elif isinstance(word, str):
            yield _FLAG_IN_TEXT.sub(lambda flag: flag[1] + flag[2] + _MOVED_FLAGS[flag[1]], word)
        else:
            yield word


def _layout_or_obstacle(blueprint: Blueprint) -> GuardLayout | str | None:
    frontend, pod = blueprint.component, blueprint.template["spec"]
    if not (blueprint.guard and frontend.runs_frontend):
        return None
    if frontend.tls:
        return "it serves TLS itself"
    if not (listener := frontend.listener) or listener.hidden:
        return "its command does not show where it listens"
    if listener.grpc:
        return "it serves gRPC"
    host = _EVERY_ADDRESS.get(listener.host.text) if listener.host else GuardLayout.host
    if not host:
        return "it chooses the address that it listens on"
    port = port_of(pod["containers"][0], "http")
    if listener.port and not listener.port.is_imported and listener.port.integer != port:
        return "its port is not written as a plain number"
    layout = GuardLayout(host, port)
    return next(_conflicts(frontend, pod, layout), layout)


def _conflicts(frontend: Component, pod: Json, layout: GuardLayout) -> Iterator[str]:
    if pod.get("hostNetwork"):
        yield "it uses the node's network"
    for variable in (ADMIN_HOST_VARIABLE, ADMIN_PORT_VARIABLE):
        if written(frontend, variable):
            yield f"it sets {variable}"
    needed = (layout.admin, layout.frontend, layout.frontend_admin)
    if layout.clients in needed or layout.clients not in _UNPRIVILEGED:
        yield f"the guard cannot serve clients on port {layout.clients}"
    for container in all_containers(pod):
        if container.get("name") == CONTAINER:
            yield f"it has a container named `{CONTAINER}`"
        for port in container.get("ports") or ():
            number = port.get("containerPort")
            if port.get("name") == "http" and (container["name"], number) != (MAIN, layout.clients):
                yield "its port `http` is not the frontend's"
            if number in needed:
                yield f"it declares port {number}, which the guard needs"
    if not _listens_on_loopback(json.dumps(moved(pod["containers"][0]), default=str)):
        yield "its command hard-codes where it listens"


@lru_cache(maxsize=1024)
def _listens_on_loopback(fields: str) -> bool:
    """Checks the moved container, ignoring ConfigMaps, which could change while its pods run."""
    template = {"spec": {"containers": [{"name": MAIN, **json.loads(fields)}]}}
    frontend = {"name": "frontend", "type": "frontend", "podTemplate": template}
    dgd = {"metadata": {"name": "moved"}, "spec": {"components": [frontend]}}
    try:
        listener = read_graph(dgd).components[0].listener
    except GraphError:
        return False
    if not listener or listener.hidden:
        return False
    found = [value and value.text for value in (listener.host, listener.port)]
    return found == [LOOPBACK, str(GuardLayout.frontend)]
