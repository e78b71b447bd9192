"""Installs programs on first use: from conda-forge into the cache, or else from Debian."""

import asyncio
import functools
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2e.host.cache import CACHE, cached, locked
from e2e.host.commands import HarnessError, run, step

APT = ("apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300")
KUBERNETES = "1.34.3"
CONDA_PACKAGES = {
    "actionlint=1.7.12": ("actionlint",),
    "coredns=1.8.4": ("coredns",),
    "etcd=3.4.16": ("etcd", "etcdctl"),
    f"kubernetes-client={KUBERNETES}": ("kubectl",),
    "kubernetes-helm=4.2.0": ("helm",),
    "kubernetes-kind=0.31.0": ("kind",),
    f"kubernetes-node={KUBERNETES}": ("kubelet", "kube-proxy"),
    f"kubernetes-server={KUBERNETES}": (
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    ),
    "prometheus=2.34.0": ("prometheus",),
    "runc=1.4.1": ("runc",),
    "shellcheck=0.11.0": ("shellcheck",),
    "traefik=3.7.1": ("traefik",),
}


@functools.cache
def program(name: str) -> Path:
    """The path of one of the programs in `CONDA_PACKAGES`."""
    package = next((spec for spec, names in CONDA_PACKAGES.items() if name in names), None)
    if package is None:
        raise HarnessError(f"no package in {__name__}.CONDA_PACKAGES provides {name}")

    def install(folder: Path) -> None:
        # In a thread, because the caller may be running an event loop of its own.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _install_conda_package(package, folder)).result()

    doing = f"Installing {package} from conda-forge into {CACHE}"
    return cached(f"programs/{package.replace('=', '-')}", doing, install) / "bin" / name


def promtool() -> Path:
    """From Debian, as conda-forge lacks it. Installing that package would start a service."""
    if found := shutil.which("promtool"):
        return Path(found)
    if shutil.which("apt-get") is None:
        raise HarnessError("promtool is not on PATH: it comes with Prometheus's own releases")

    def unpack(folder: Path) -> None:
        with locked("apt"):
            if os.geteuid() == 0:
                run(*APT, "update")
            run("env", "--chdir", folder, *APT, "download", "prometheus")
        run("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)

    doing = f"Unpacking Debian's prometheus into {CACHE}"
    return cached("programs/promtool", doing, unpack) / "usr" / "bin" / "promtool"


async def _install_conda_package(package: str, prefix: Path) -> None:
    import rattler  # Slow to import, and needed once.

    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=CACHE / "conda" / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=CACHE / "conda" / "packages", show_progress=False
    )


def require_debian_packages(purpose: str, *packages: str) -> None:
    """Installs those that are missing, after naming them."""
    if shutil.which("dpkg-query") is None:
        raise HarnessError(f"{purpose} needs Debian's packages {', '.join(packages)}")
    with locked("apt"):
        missing = [package for package in packages if not _is_installed(package)]
        if not missing:
            return
        if os.geteuid() != 0:
            raise HarnessError(f"{purpose} needs: sudo apt-get install {' '.join(missing)}")
        with step(f"Installing system packages for {purpose}: {' '.join(missing)}"):
            run(*APT, "update")
            quiet = {"DEBIAN_FRONTEND": "noninteractive"}
            run(*APT, "install", "--yes", "--no-install-recommends", *missing, env=quiet)


def _is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat", "${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True, check=False).stdout == b"installed"
