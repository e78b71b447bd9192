"""The engine's `gpu` target builds, and holds a vLLM with the flags that policies set.

It needs no GPU, and so says nothing of serving. It needs 35 GB of disk: `make test-gpu-image`.
"""

import functools

import pytest

from e2e.host.commands import run, step
from e2e.images import buildah, docker, recipes

RECIPE = recipes.engine(target="gpu")


@pytest.fixture(scope="module")
def in_image():
    """Runs a command in the image, as the image's user."""
    if engine := docker.running_engine():
        image = docker.build(engine, RECIPE)
        yield lambda *command: run(engine, "run", "--rm", image, *command)
        run(engine, "rmi", image)
    else:
        with buildah.scratch_store() as store:
            with step("Building the engine's gpu target"):
                image = buildah.build(RECIPE, store)
            in_store = functools.partial(buildah.buildah, store=store)
            container = in_store("from", "--pull-never", image)
            yield functools.partial(in_store, "run", "--isolation=chroot", container, "--")


def test_dynamos_vllm_worker_lists_every_flag_that_a_policy_can_set(in_image):
    # vLLM builds no parser until it has some device.
    words = in_image(
        "env", "VLLM_TARGET_DEVICE=cpu", "python3", "-m", "dynamo.vllm", "--help"
    ).split()

    assert {"--max-num-seqs", "--max-num-active-seqs", "--max-num-queued-reqs"} <= set(words)


def test_it_does_not_run_as_root(in_image):
    assert in_image("id", "-u").strip() == "1000"
