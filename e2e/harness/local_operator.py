"""The operator as a local process, with the chart's RBAC and webhooks, on a bare control plane."""

import contextlib
import secrets
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path
from typing import Any, Self

from dgd_admission.api.names import Json
from e2e.cluster.control_plane import ControlPlane
from e2e.harness.chart import CHART, template
from e2e.harness.release import NAME
from e2e.host.cache import REPOSITORY
from e2e.host.commands import Argument, CommandError, HarnessError, background, free_port, run
from e2e.host.wait import wait_until

ACCESS_KINDS = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "ServiceAccount")
WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class LocalOperator:
    """Runs `dgd-admission run FLAGS` inside a `with` block. `values` are the chart's.

    A second replica on the same control plane takes `webhooks=False`. `checkout` has the source
    and the chart of another release, which runs with the libraries of `python`.
    """

    def __init__(
        self,
        plane: ControlPlane,
        *flags: str,
        webhooks: bool = True,
        python: Argument = sys.executable,
        checkout: Path | None = None,
        **values: Any,
    ) -> None:
        self._python = python
        self._env = {"PYTHONPATH": str(checkout / "operator")} if checkout else {}
        self._chart = checkout / CHART.relative_to(REPOSITORY) if checkout else CHART
        self._plane, self._flags, self._webhooks, self._values = plane, flags, webhooks, values
        self.webhook_port, self._http_port = free_port(), free_port()
        self._running = contextlib.ExitStack()
        self.url = f"http://127.0.0.1:{self._http_port}"
        """Of its probes and metrics."""
        self.folder = plane.folder / f"operator-{secrets.token_hex(3)}"
        self.log = self.folder / "log"
        self.process: subprocess.Popen[bytes]

    def __enter__(self) -> Self:
        self._write_credentials()
        self._install_chart()
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._webhooks:
            self._plane.kubectl.delete(",".join(WEBHOOK_KINDS), NAME)

    def start(self, *, ping: bool = True) -> None:
        """Returns once it is ready, and the API server reaches its webhook."""
        command: tuple[Argument, ...] = (
            *(self._python, "-m", "dgd_admission", "run", "--kubeconfig", self._kubeconfig),
            *("--namespace", NAME, "--cert-dir", self.folder, "--bind-address=127.0.0.1"),
            *("--webhook-port", self.webhook_port, "--http-port", self._http_port),
            *self._flags,
        )
        self.process = self._running.enter_context(
            background(*command, log=self.log, env=self._env)
        )
        try:
            wait_until(self._is_ready, "the operator")
            if self._webhooks and ping:
                self._ping()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """As by Ctrl-C, which unlike SIGTERM does not go on answering for a while."""
        self.process.send_signal(signal.SIGINT)
        self._running.close()

    def restart(self) -> None:
        self.stop()
        self.start()

    def logs(self) -> str:
        return self.log.read_text()

    def get(self, path: str) -> str:
        """The body of `/metrics`, `/healthz` or `/readyz`."""
        with DIRECT.open(f"{self.url}{path}", timeout=30) as response:
            return str(response.read().decode())

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise HarnessError(f"the operator exited:\n{self.logs()[-6000:]}")
        self.get("/readyz")
        return True

    def _ping(self) -> None:
        namespace = next(iter(self._values.get("watchNamespaces", ())), "default")
        ping = (sys.executable, "-m", "dgd_admission", "ping", "--namespace", namespace)
        try:
            run(*ping, "--timeout=120", env={"KUBECONFIG": str(self._plane.kubeconfig)})
        except CommandError as error:
            raise HarnessError(f"{error}\n{self.logs()[-6000:]}") from None

    def _write_credentials(self) -> None:
        credentials, name = self._plane.credentials, self.folder.name
        self.folder.mkdir()
        certificate, key = credentials.issue(f"{name}-webhook", "127.0.0.1")
        for file, source in {"tls.crt": certificate, "tls.key": key}.items():
            source.rename(self.folder / file)
        (self.folder / "ca.crt").write_bytes(credentials.ca.read_bytes())
        account = f"system:serviceaccount:{NAME}:{NAME}"
        self._kubeconfig = credentials.kubeconfig(name, self._plane.url, account)

    def _install_chart(self) -> None:
        kube = self._plane.kubectl.within(NAME)
        objects: list[Json] = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAME}}
        ]
        for obj in template("--no-hooks", chart=self._chart, **self._values):
            if obj["kind"] in (*ACCESS_KINDS, "CustomResourceDefinition"):
                objects.append(obj)
            elif obj["kind"] in WEBHOOK_KINDS and self._webhooks:
                for webhook in obj["webhooks"]:
                    path = webhook["clientConfig"]["service"]["path"]
                    webhook["clientConfig"] = {
                        "url": f"https://127.0.0.1:{self.webhook_port}{path}"
                    }
                objects.append(obj)
        for obj in objects:
            namespace = obj["metadata"].get("namespace", NAME)
            kube.within(namespace).apply(obj, options=["--server-side"])
