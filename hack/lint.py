"""Runs every static check, one on each core, and goes on after a failure."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2e.host.cache import REPOSITORY
from e2e.host.commands import say
from e2e.host.programs import program


def checks() -> list[list[str | Path]]:
    """Returns the commands. mypy is first, because the others can all run while it does."""
    scripts = [Path(".ci/run"), *(p for top in ("e2e", "hack") for p in Path(top).rglob("*.sh"))]
    installed = Path(sys.executable).parent
    return [
        [installed / "mypy"],
        [installed / "ruff", "check"],
        [installed / "ruff", "format", "--check"],
        [installed / "lint-imports"],
        [program("helm"), "lint", "--strict", "charts/dgd-admission"],
        [program("shellcheck"), "--external-sources", *scripts],
        [program("actionlint"), "-shellcheck", program("shellcheck")],
        [sys.executable, "-m", "hack.generate", "--check"],
    ]


def run(command: list[str | Path]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )


def main() -> int:
    os.chdir(REPOSITORY)
    commands, failed = checks(), False
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for command, future in [(command, pool.submit(run, command)) for command in commands]:
            say(f"==> {' '.join(Path(part).name for part in command[:3])}")
            if (result := future.result()).returncode:
                say(result.stdout)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
