"""The operator as users run it: pods that Helm installs, from the images of this checkout."""

import json
from pathlib import Path
from typing import Any

from dgd_admission.api.names import MANAGER, Json
from e2e.cluster.base import Cluster
from e2e.harness.chart import CHART
from e2e.host.cache import REPOSITORY, cached, fingerprint
from e2e.host.commands import CommandError, run
from e2e.host.wait import wait_until
from e2e.images import recipes

NAME = MANAGER
"""Of the release, its namespace and its Deployment."""


def released_source(commit: str) -> Path:
    """The files of an earlier release, from this repository's history."""

    def extract(folder: Path) -> None:
        archive = folder / "source.tar"
        run("git", "-C", REPOSITORY, "archive", "--output", archive, commit)
        run("tar", "--extract", "--file", archive, "--directory", folder)

    return cached(f"releases/{commit}", f"Checking out {commit}", extract)


class Release:
    def __init__(self, cluster: Cluster, checkout: Path = REPOSITORY) -> None:
        """`checkout` has the operator's source and its chart."""
        self._image = recipes.operator(checkout)
        self._chart = checkout / CHART.relative_to(REPOSITORY)
        self._cluster = cluster
        self.kube = cluster.kubectl.within(NAME)

    def image_values(self) -> Json:
        """Loads this checkout's images, and returns the chart's values that name them."""
        repository, _, tag = self._cluster.load(self._image).rpartition(":")
        engine = self._cluster.load(recipes.ENGINE)
        values = {"image": {"repository": repository, "tag": tag}, "engineImage": engine}
        if "frontendGuard" not in (self._chart / "values.yaml").read_text():  # An old release.
            return values
        return values | {"frontendGuard": {"image": self._cluster.load(recipes.GUARD)}}

    def install(self, **values: Any) -> None:
        """Installs or upgrades to these values over the defaults, unless it has them already."""
        document = json.dumps({**self.image_values(), **values}, sort_keys=True)
        description = f"e2e {fingerprint(self._chart, document)}"
        if self._description() != description:
            self.kube.helm(
                *("upgrade", "--install", NAME, self._chart, "--create-namespace", "--values=-"),
                *("--wait", "--timeout=8m", "--force-conflicts", "--description", description),
                stdin=document,
            )

    def uninstall(self) -> None:
        self.kube.helm("uninstall", NAME, "--wait", "--ignore-not-found")

    def restart(self) -> None:
        self.kube("rollout", "restart", f"deployment/{NAME}")
        self.kube("rollout", "status", f"deployment/{NAME}", "--timeout=5m")

    def pods(self) -> list[Json]:
        """The Deployment's pods, without those of the chart's hooks."""
        return self.kube.list("pods", f"app.kubernetes.io/name={NAME},pod-template-hash")

    def wait_until_leading(self) -> None:
        """Waits until only this checkout's pods run, and one of them holds the Lease."""
        image = self._cluster.load(self._image)

        def leads() -> bool:
            holder = self.kube.get("lease", NAME)["spec"]["holderIdentity"] or ""
            pods = {p["metadata"]["name"]: p["spec"]["containers"][0]["image"] for p in self.pods()}
            return set(pods.values()) == {image} and holder.rpartition("_")[0] in pods

        wait_until(leads, "the new operator to lead")

    def logs(self, *options: str) -> str:
        """Of every replica."""
        return self.kube.logs(f"deployment/{NAME}", "--all-pods", "--tail=-1", *options)

    def _description(self) -> str | None:
        try:
            status = json.loads(self.kube.helm("status", NAME, "--output=json"))
        except CommandError:
            return None
        return str(status["info"]["description"])
