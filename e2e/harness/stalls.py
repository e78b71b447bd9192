"""Stops and slows a worker's process, from within its pod."""

import contextlib
from collections.abc import Iterator

from dgd_admission.api.names import Json
from e2e.cluster.kubectl import Kubectl

_FIND = """
import pathlib
for path in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
    if path.read_bytes().split(b"\\0")[1:3] == [b"-m", b"dynamo.mocker"]:
        print(path.parent.name)
"""
_STUTTER = """
import os, signal, sys, time
pid, pause, end = int(sys.argv[1]), float(sys.argv[2]), time.monotonic() + float(sys.argv[3])
while time.monotonic() < end:
    os.kill(pid, signal.SIGSTOP)
    time.sleep(pause)
    os.kill(pid, signal.SIGCONT)
    time.sleep(0.015)
"""


def stoppable(component: Json) -> Json:
    """Keeps the worker from being process 1, which nothing in its own pod can stop."""
    template = component["podTemplate"]
    spec = template["spec"] | {"shareProcessNamespace": True}
    return component | {"podTemplate": template | {"spec": spec}}


class Worker:
    """The mocker in the first pod that `selector` finds, whose component is `stoppable`."""

    def __init__(self, kube: Kubectl, selector: str) -> None:
        pod, *_ = kube.ready_pods(selector)
        self._kube, self.pod = kube, pod["metadata"]["name"]
        self._pid = int(self._exec("python3", "-c", _FIND))

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self._exec("sh", "-c", f"kill -STOP {self._pid}")
        try:
            yield
        finally:
            self._exec("sh", "-c", f"kill -CONT {self._pid}")

    def stutter(self, pause: float, seconds: float) -> None:
        """For `seconds`, lets it take only about one step after each `pause`."""
        self._exec("python3", "-c", _STUTTER, str(self._pid), str(pause), str(seconds))

    def _exec(self, *command: str) -> str:
        return self._kube("exec", self.pod, "--", *command)
