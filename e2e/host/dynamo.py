"""Real Dynamo as local processes: a virtual environment for each version, and a model to serve."""

import sys
from pathlib import Path

from dgd_admission.admission.dialects import BUNDLED_VERSION
from e2e.host.cache import REPOSITORY, cached, fingerprint
from e2e.host.commands import run

NIGHTLY = BUNDLED_VERSION
"""The version in the bundled engine, which has the per-rank gate."""
LEGACY = "1.6.1"
"""The last release with the older gate."""

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")


def requirements(version: str, target: str = "cpu") -> Path:
    return REPOSITORY / "requirements" / f"engine-{target}-{version}.txt"


def python(version: str = NIGHTLY, target: str = "cpu") -> Path:
    """An interpreter that can run `-m dynamo.frontend` and `-m dynamo.mocker`."""
    pins = requirements(version, target)

    def install(folder: Path) -> None:
        uv = (sys.executable, "-m", "uv", "--no-config")
        run(*uv, "venv", "--python", sys.executable, folder)
        run(*uv, "pip", "install", "--python", folder, "--no-deps", "--requirement", pins)

    name = f"dynamo/{version}-{fingerprint(pins, sys.base_prefix)}"
    return cached(name, f"Installing Dynamo {version}", install) / "bin" / "python"


def model(*, weights: bool = False) -> Path:
    """A folder for `--model-path`. The mocker needs only the tokenizer."""
    files = (*MODEL_FILES, "model.safetensors") if weights else MODEL_FILES

    def download(folder: Path) -> None:
        # Several files at once need a listing of the repository, which not every mirror serves.
        for file in files:
            run(python().with_name("hf"), "download", MODEL, file, "--local-dir", folder)

    name, part = ("model-weights", "weights") if weights else ("model", "tokenizer")
    return cached(name, f"Downloading the {part} of {MODEL}", download)
