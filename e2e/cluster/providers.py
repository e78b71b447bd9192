"""Chooses a provider, and starts and removes its cluster. As a program, it is `make down`."""

import contextlib
import os
import shutil
import signal
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from e2e.cluster.base import Cluster
from e2e.cluster.existing import ExistingCluster
from e2e.cluster.kind import KindCluster
from e2e.cluster.namespaces.provider import NamespacesCluster
from e2e.host.cache import REPOSITORY, locked
from e2e.host.commands import STOP_SIGNALS, HarnessError, HostLimitError, say, uninterrupted
from e2e.host.programs import program
from e2e.images.recipes import ENGINE, GUARD, OPERATOR, Recipe

FOLDER = REPOSITORY / ".cluster"
PROVIDERS: dict[str, Callable[[str, Path], Cluster]] = {
    "existing": ExistingCluster,
    "kind": KindCluster,
    "namespaces": NamespacesCluster,
}
AUTOMATIC = ("kind", "namespaces")


def keep_requested() -> bool:
    return os.environ.get("KEEP", "").lower() not in ("", "0", "no", "false")


@contextlib.contextmanager
def running_cluster(
    purpose: str, images: Sequence[Recipe] = (OPERATOR, ENGINE, GUARD)
) -> Iterator[Cluster]:
    """This checkout's cluster for `purpose`. With KEEP=1 it stays up, and the next run reuses it.

    Raises `HostLimitError` where no provider can run.
    """
    for stop in STOP_SIGNALS:  # Each of them unwinds the stack, as Ctrl-C does.
        signal.signal(stop, signal.default_int_handler)
    provider, cluster = _choose(purpose)
    with locked(f"clusters/{cluster.name}"):
        keep = False
        try:
            if not (keep_requested() and cluster.kubeconfig.exists() and cluster.is_up()):
                _remove(purpose)
                cluster.kubeconfig.parent.mkdir(parents=True, exist_ok=True)
                _record(purpose).write_text(provider)
                cluster.start(images, keep=keep_requested())
            keep = keep_requested()
            yield cluster
        finally:
            if keep:
                _explain_use(cluster)
            else:
                _remove(purpose)


def _choose(purpose: str) -> tuple[str, Cluster]:
    if asked := os.environ.get("CLUSTER"):
        if asked not in PROVIDERS:
            raise HarnessError(f"CLUSTER is {asked!r}: use one of {', '.join(PROVIDERS)}")
        try:
            return asked, PROVIDERS[asked](purpose, _kubeconfig(purpose))
        except HostLimitError as limit:  # Asked for by name, so this is no reason to skip.
            raise HarnessError(f"CLUSTER is {asked}, but {limit}") from None
    limits = []
    for provider in AUTOMATIC:
        try:
            return provider, PROVIDERS[provider](purpose, _kubeconfig(purpose))
        except HostLimitError as limit:
            limits.append(str(limit))
    raise HostLimitError(f"no cluster can start here: {'; '.join(limits)}")


def _kubeconfig(purpose: str) -> Path:
    return (FOLDER if purpose == "demo" else FOLDER / purpose) / "kubeconfig"


def _record(purpose: str) -> Path:
    """Names the provider of a cluster that may be up."""
    return FOLDER / f"{purpose}.provider"


def _remove(purpose: str) -> None:
    if not _record(purpose).exists():
        return
    provider = _record(purpose).read_text()
    kubeconfig = _kubeconfig(purpose)
    with uninterrupted():
        if provider in AUTOMATIC:
            say(f"==> Removing the {purpose} cluster")
            PROVIDERS[provider](purpose, kubeconfig).stop()
        kubeconfig.unlink(missing_ok=True)
        shutil.rmtree(kubeconfig.parent / "discovery", ignore_errors=True)
        _record(purpose).unlink()


def _explain_use(cluster: Cluster) -> None:
    tools = FOLDER / "bin"
    tools.mkdir(exist_ok=True)
    for name in ("helm", "kubectl"):
        (tools / name).unlink(missing_ok=True)
        (tools / name).symlink_to(program(name))
    say("The cluster stays up until `make down`. To use it:")
    say(f'  export KUBECONFIG="{cluster.kubeconfig}" PATH="{tools}:$PATH"')


def remove_all() -> None:
    for record in sorted(FOLDER.glob("*.provider")):
        _remove(record.stem)
    shutil.rmtree(FOLDER / "bin", ignore_errors=True)


if __name__ == "__main__":
    remove_all()
