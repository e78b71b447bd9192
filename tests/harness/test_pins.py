"""The images install requirements/ and nothing else. After a failure here, run `make pins`."""

import re
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dgd_admission.admission.dialects import BUNDLED_VERSION
from e2e.host import dynamo
from e2e.host.cache import REPOSITORY
from e2e.images.recipes import ENGINE

FOLDER = REPOSITORY / "requirements"
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


def pins(path):
    found = [
        re.fullmatch(r"([\w-]+)==([\w.]+)( ;.*)?", line) for line in path.read_text().splitlines()
    ]
    assert all(found), f"{path.name} may contain only names and exact versions"
    return {match[1]: match[2] for match in found}


@pytest.mark.parametrize(
    ("file", "wanted"),
    [
        ("operator.txt", PROJECT["dependencies"]),
        ("dev.txt", PROJECT["optional-dependencies"]["dev"]),
    ],
)
def test_every_dependency_has_a_pin_that_fits(file, wanted):
    pinned = pins(FOLDER / file)

    for requirement in map(Requirement, wanted):
        assert pinned[requirement.name.lower()] in requirement.specifier


def test_what_a_pinned_package_needs_is_pinned_too():
    pinned = pins(FOLDER / "operator.txt")
    needs = [Requirement(text) for name in pinned for text in metadata.requires(name) or ()]

    here = [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    assert {canonicalize_name(need.name) for need in here} <= pinned.keys()


def test_the_tests_run_against_the_versions_in_the_image():
    assert pins(FOLDER / "operator.txt").items() <= pins(FOLDER / "dev.txt").items()


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_the_engine_image_has_the_version_that_the_rules_assume(target):
    assert set(re.findall("DYNAMO_VERSION=(.*)", ENGINE.dockerfile.read_text())) == {
        BUNDLED_VERSION
    }
    assert pins(dynamo.requirements(BUNDLED_VERSION, target))["ai-dynamo"] == BUNDLED_VERSION
