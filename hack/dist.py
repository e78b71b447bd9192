"""Builds what a release ships: the wheel, the chart, the plain manifests and a list of images."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from dgd_admission import __version__
from dgd_admission.api.names import MANAGER
from e2e.harness.chart import CHART
from e2e.host.cache import REPOSITORY
from e2e.host.commands import run
from e2e.host.programs import program
from e2e.images import recipes

PLACEHOLDER = "localhost"
"""The registry that the chart names in the repository. Nothing can be pulled from it."""


def build_python(folder: Path) -> None:
    """The source distribution, and the wheel from that."""
    pins = REPOSITORY / "requirements" / "build.txt"
    uv = (sys.executable, "-m", "uv", "--no-config")
    run(*uv, "build", "--build-constraint", pins, "--out-dir", folder, REPOSITORY)


def build_installers(folder: Path, registry: str) -> None:
    """The chart and the plain manifests, naming images in `registry`."""

    def relocate(source: Path, target: Path) -> None:
        text = source.read_text()
        target.write_text(text.replace(f"{PLACEHOLDER}/{MANAGER}", f"{registry}/{MANAGER}"))

    for name in ("install.yaml", "cleanup.yaml"):
        relocate(REPOSITORY / "manifests" / name, folder / name)
    with tempfile.TemporaryDirectory() as scratch:
        chart = Path(shutil.copytree(CHART, Path(scratch, CHART.name)))
        relocate(chart / "values.yaml", chart / "values.yaml")
        shutil.copy(REPOSITORY / "LICENSE", chart)
        run(program("helm"), "package", chart, "--destination", folder)


def images(registry: str) -> dict[str, recipes.Recipe]:
    gpu, cpu = recipes.engine(target="gpu"), recipes.ENGINE
    return {
        f"{registry}/{MANAGER}:{__version__}": recipes.OPERATOR,
        f"{registry}/{MANAGER}-engine:{gpu.tag}": gpu,
        f"{registry}/{MANAGER}-engine-cpu:{cpu.tag}": cpu,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="make dist", description=__doc__)
    parser.add_argument("--registry", default=PLACEHOLDER, help="where the images will be")
    parser.add_argument("--tag", choices=[f"v{__version__}"], help="check it against the version")
    registry = parser.parse_args().registry.rstrip("/")
    if not registry:
        parser.error("--registry is empty: give a host and a path")
    folder = REPOSITORY / "dist"
    shutil.rmtree(folder, ignore_errors=True)
    build_python(folder)
    build_installers(folder, registry)
    lines = (
        f"{name} {recipe.dockerfile.relative_to(REPOSITORY)} {recipe.target}\n"
        for name, recipe in images(registry).items()
    )
    (folder / "images.txt").write_text("".join(lines))
    print("\n".join(f"wrote dist/{path.name}" for path in sorted(folder.glob("[!.]*"))))


if __name__ == "__main__":
    main()
