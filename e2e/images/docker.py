"""Builds images with Docker or Podman, which cache them by themselves."""

import functools

from e2e.host.commands import CommandError, run, step
from e2e.images.recipes import Recipe


@functools.cache
def running_engine() -> str | None:
    """The first of Docker and Podman that works. A client with no engine behind it does not."""
    return next((engine for engine in ("docker", "podman") if _succeeds(engine, "info")), None)


def build(engine: str, recipe: Recipe) -> str:
    """Returns the image's name."""
    if not _succeeds(engine, "image", "inspect", recipe.named()):
        with step(f"Building the image {recipe.name}:{recipe.tag}"):
            run(engine, "build", "--tag", recipe.named(), *recipe.build_options, recipe.context)
    return recipe.named()


def _succeeds(*command: str) -> bool:
    try:
        run(*command)
    except (CommandError, OSError):
        return False
    return True
