"""The guard as a process in front of a frontend's, started as its container would start it."""

import functools
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from dgd_admission.standalone import guard_scripts
from dgd_admission.standalone.guard import LOOPBACK, RETRY_AFTER, GuardLayout, Sizing, configuration
from e2e.host.cache import CACHE, cached, locked
from e2e.host.commands import HarnessError, free_port, run
from e2e.host.programs import APT
from e2e.rig.processes import Pod, Processes

_PACKAGES = ("haproxy", "liblua5.3-0", "libopentracing-c-wrapper0", "libopentracing1")


@dataclass(frozen=True)
class Guard(Pod):
    """Its `url` is the clients' port. `process.terminate()` drains it."""

    layout: GuardLayout

    @property
    def admin_url(self) -> str:
        return f"http://{LOOPBACK}:{self.layout.admin}"


@functools.cache
def install() -> Path:
    """The folder with `haproxy`. Call this before entering a namespace with no network.

    One on PATH wins. Debian's package is only unpacked, as installing it would start a service.
    """
    if found := shutil.which("haproxy"):
        return Path(found).parent
    if shutil.which("apt-get") is None:
        raise HarnessError("haproxy is not on PATH: install version 2.6 or later")

    def unpack(folder: Path) -> None:
        with locked("apt"):
            if os.geteuid() == 0:
                run(*APT, "update")
            run("env", "--chdir", folder, *APT, "download", *_PACKAGES)
        for package in folder.glob("*.deb"):
            run("dpkg-deb", "--extract", package, folder)
        libraries = next(folder.glob("usr/lib/*-linux-*"))
        program = f'LD_LIBRARY_PATH="{libraries}" exec "{folder}/usr/sbin/haproxy" "$@"'
        (folder / "haproxy").write_text(f"#!/bin/sh\n{program}\n")
        (folder / "haproxy").chmod(0o755)

    return cached("programs/haproxy", f"Unpacking Debian's haproxy into {CACHE}", unpack)


def free_layout(frontend: int) -> GuardLayout:
    """On loopback, in front of that port."""
    ports: set[int] = set()
    while len(ports) < 3:
        ports |= {free_port()} - {frontend}
    clients, admin, frontend_admin = ports
    return GuardLayout(LOOPBACK, clients, admin, frontend, frontend_admin)


def launch(layout: GuardLayout, text: str) -> tuple[list[str], dict[str, str]]:
    """The command and its variables. Killing the command's process ends HAProxy too."""
    env = {
        guard_scripts.CONFIGURATION_VARIABLE: text,
        "PATH": f"{install()}{os.pathsep}{os.environ['PATH']}",
    }
    shell, flag, script, *arguments = guard_scripts.command(layout)
    script = script.replace("| haproxy ", "| setpriv --pdeathsig KILL haproxy ")
    return [shell, flag, script, *arguments], env


async def start(
    processes: Processes,
    frontend: Pod,
    sizing: Sizing | None = None,
    retry_after: range = RETRY_AFTER,
) -> Guard:
    """Returns once the frontend answers through the guard."""
    layout = free_layout(frontend.port)
    command, env = launch(layout, configuration(layout, sizing, retry_after=retry_after))
    pod = await processes.start(f"guard-{layout.clients}", layout.clients, command, env, "/health")
    return Guard(pod.name, pod.port, pod.process, pod.ready_at, layout)
