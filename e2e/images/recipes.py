"""What each image is built from. Its name holds a hash of that, so a name is never stale."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

from e2e.host import dynamo, programs
from e2e.host.cache import REPOSITORY, fingerprint

DOCKERFILES = REPOSITORY / "operator" / "images"


@dataclass(frozen=True)
class Recipe:
    name: str
    tag: str
    dockerfile: Path
    target: str
    inputs: tuple[Path, ...] = ()
    arguments: tuple[str, ...] = ()
    program: str | None = None
    """One of `e2e.host.programs`. Its folder is the build context `program`."""
    context: Path = REPOSITORY

    @functools.cached_property
    def unique_name(self) -> str:
        """The hash is not in the tag, which is where the operator reads Dynamo's version."""
        digest = fingerprint(self.dockerfile, self.target, *self.inputs, *self.arguments)
        return f"{self.name}-{digest}"

    def named(self, registry: str = "localhost", tag: str | None = None) -> str:
        return f"{registry}/{self.unique_name}:{tag or self.tag}"

    @property
    def build_options(self) -> list[str | Path]:
        """Those that Docker, Podman and Buildah share."""
        arguments = [f"--build-arg={argument}" for argument in self.arguments]
        if self.program:
            arguments.append(f"--build-context=program={programs.program(self.program).parent}")
        return ["--file", self.dockerfile, "--target", self.target, *arguments]


def engine(version: str = dynamo.NIGHTLY, target: str = "cpu") -> Recipe:
    return Recipe(
        name=f"dgd-admission-engine-{target}",
        tag=version,
        dockerfile=DOCKERFILES / "engine" / "Dockerfile",
        target=target,
        inputs=(dynamo.requirements(version, target),),
        arguments=(f"DYNAMO_VERSION={version}",),
    )


def _test_image(target: str, *inputs: Path) -> Recipe:
    return Recipe(target, "dev", Path(__file__).with_name("Dockerfile"), target, inputs)


def operator(checkout: Path = REPOSITORY) -> Recipe:
    inputs = (
        *("LICENSE", "README.md", "pyproject.toml", "operator/dgd_admission"),
        *("requirements/build.txt", "requirements/operator.txt"),
    )
    return Recipe(
        name="dgd-admission",
        tag="dev",
        dockerfile=checkout / DOCKERFILES.relative_to(REPOSITORY) / "operator" / "Dockerfile",
        target="operator",
        inputs=tuple(checkout / path for path in inputs),
        context=checkout,
    )


OPERATOR = operator()
ENGINE = engine()
LEGACY_ENGINE = engine(dynamo.LEGACY)
GUARD = _test_image("haproxy")
PAUSE = _test_image("pause")
PROMETHEUS = replace(_test_image("prometheus"), program="prometheus")
RELAY = _test_image("relay", REPOSITORY / "e2e" / "cluster" / "relay.py")
TRAEFIK = replace(_test_image("traefik"), program="traefik")
