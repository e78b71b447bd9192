"""kubectl and helm, bound to one kubeconfig and one namespace."""

import contextlib
import dataclasses
import json
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

from dgd_admission.api.names import Json
from e2e.host.commands import Argument, CommandError, HarnessError, execute, run
from e2e.host.programs import program

TIMEOUT = 600


@dataclasses.dataclass(frozen=True)
class Kubectl:
    """Every call raises `CommandError`, which has the `stderr`, if the command fails."""

    kubeconfig: Path
    namespace: str = "default"

    @property
    def command(self) -> tuple[Argument, ...]:
        return (program("kubectl"), *self._scope, "--cache-dir", self._discovery_cache)

    @property
    def _scope(self) -> tuple[Argument, ...]:
        return ("--kubeconfig", self.kubeconfig, "--namespace", self.namespace)

    @property
    def _discovery_cache(self) -> Path:
        """Not the user's own, where a stale entry would outlive the cluster."""
        return self.kubeconfig.parent / "discovery"

    def __call__(self, *arguments: Argument, stdin: str = "") -> str:
        return run(*self.command, *arguments, stdin=stdin, timeout=TIMEOUT)

    def helm(self, *arguments: Argument, stdin: str = "") -> str:
        env = {"KUBECACHEDIR": str(self._discovery_cache)}
        return run(program("helm"), *self._scope, *arguments, stdin=stdin, env=env, timeout=TIMEOUT)

    def within(self, namespace: str) -> "Kubectl":
        return dataclasses.replace(self, namespace=namespace)

    @contextlib.contextmanager
    def new_namespace(self, prefix: str) -> Iterator["Kubectl"]:
        """Its pods get a second to end, so that their GPUs are free for the next test."""
        inner = self.within(f"{prefix}-{secrets.token_hex(3)}")
        self("create", "namespace", inner.namespace)
        try:
            yield inner
        finally:
            self.delete("namespace", inner.namespace, "--wait=false")
            inner("delete", "pods", "--all", "--grace-period=1")

    def apply(self, *objects: Json, options: Sequence[str] = ()) -> str:
        """Applies the objects in order, and returns the server's warnings."""
        documents = "\n".join(json.dumps(obj) for obj in objects)
        apply = (*self.command, "apply", "--filename=-", *options)
        return execute(*apply, stdin=documents, timeout=TIMEOUT).stderr

    def replace(self, obj: Json) -> None:
        """kubectl reads the version and then writes, and a controller may come in between."""

        for tries_left in reversed(range(10)):
            try:
                self("replace", "--filename=-", stdin=json.dumps(obj))
            except CommandError as error:
                if "(Conflict)" not in error.stderr or not tries_left:
                    raise
            else:
                return

    def refusal(self, *objects: Json, options: Sequence[str] = ()) -> str:
        """Applies objects that the server must refuse, and returns what the user reads."""
        try:
            self.apply(*objects, options=options)
        except CommandError as error:
            return error.stderr
        raise HarnessError("the API server accepted what it should have refused")

    def get(self, kind: str, name: str, *options: str) -> Json:
        obj: Json = json.loads(self("get", kind, name, "--output=json", *options))
        return obj

    def exists(self, kind: str, name: str) -> bool:
        return bool(self("get", kind, name, "--ignore-not-found", "--output=name"))

    def patch(self, kind: str, name: str, patch: Json | Sequence[Json], *options: str) -> None:
        """A mapping is a merge patch, and a list is a JSON patch."""
        style = "merge" if isinstance(patch, dict) else "json"
        self("patch", kind, name, "--type", style, "--patch", json.dumps(patch), *options)

    def delete(self, kind: str, name: str, *options: str) -> None:
        self("delete", kind, name, "--ignore-not-found", *options)

    def logs(self, pod: str, *options: str) -> str:
        return self("logs", pod, *options)

    def ready_pods(self, selector: str = "") -> Sequence[Json]:
        """Those that are Ready and not being deleted."""
        return [
            pod
            for pod in self.list("pods", selector)
            if condition(pod, "Ready").get("status") == "True"
            and "deletionTimestamp" not in pod["metadata"]
        ]

    def list(self, kind: str, selector: str = "") -> list[Json]:
        listing = json.loads(self("get", kind, "--selector", selector, "--output=json"))
        items: list[Json] = listing["items"]
        return items


def condition(obj: Json, name: str) -> Json:
    """The condition of that type, or an empty mapping."""
    conditions = obj.get("status", {}).get("conditions", [])
    return next((entry for entry in conditions if entry["type"] == name), {})
