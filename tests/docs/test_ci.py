"""The recipes for CI, run by a shell as they are printed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.host.cache import REPOSITORY
from e2e.host.programs import program
from tests.support import pages

RECIPES = [block for block in pages.blocks("sh") if block.place.startswith("docs/ci.md")]


def run(recipe, folder):
    programs = (Path(sys.executable), program("kubectl"), program("helm"))
    return subprocess.run(
        [shutil.which("sh"), "-c", recipe.text],
        cwd=folder,
        env=os.environ | {"PATH": os.pathsep.join(str(each.parent) for each in programs)},
        capture_output=True,
        text=True,
        check=False,
    )


def test_there_is_a_recipe_for_each_way_to_keep_manifests():
    texts = "".join(recipe.text for recipe in RECIPES)
    assert all(f"manifests/{folder}" in texts for folder in ("vllm", "kustomize", "flux", "chart"))


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_a_recipe_passes_until_the_policies_stop_enforcing(recipe, tmp_path):
    copy = shutil.copytree(REPOSITORY / "manifests", tmp_path / "manifests")
    passed = run(recipe, tmp_path)
    assert (passed.returncode, passed.stderr) == (0, ""), passed.stdout
    for file in copy.rglob("*.yaml"):
        file.write_text(file.read_text().replace("\n  target:", "\n  mode: Audit\n  target:"))
    failed = run(recipe, tmp_path)
    assert (failed.returncode, "[unprotected-pool]" in failed.stdout) == (1, True)
