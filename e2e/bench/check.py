"""How fast `check` starts and reads, against what Python and libyaml cannot avoid.

Every figure is of whole processes, run in turn; times are the median of the rounds.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from dgd_admission.api.names import DGD_KIND, POLICY_API_VERSION, POLICY_KIND
from e2e.host.cache import REPOSITORY
from e2e.host.commands import say

_CHECK = [str(Path(sys.executable).with_name("dgd-admission")), "check"]
_IMPORT = [sys.executable, "-c", "import yaml; from pydantic import BaseModel"]
_LOAD = """
import pathlib, sys, yaml
for path in pathlib.Path(sys.argv[1]).rglob("*.y*ml"):
    list(yaml.load_all(path.read_bytes(), yaml.CSafeLoader))
"""
_TARGETS = {
    "start_ratio": 3,
    "corpus_ratio": 8,
    "time_growth": 11,
    "memory_growth": 11,
    "fleet_ratio": 8,
    "fleet_growth": 11,
}
_FLEET = 10_000


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def measure(command: list[str]) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit(f"this command failed: {' '.join(command)}")
    megabyte = 2**20 if sys.platform == "darwin" else 2**10
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - started, cpu_seconds, usage.ru_maxrss / megabyte)


def medians(commands: dict[str, list[str]], rounds: int) -> dict[str, Cost]:
    runs = [{name: measure(each) for name, each in commands.items()} for _ in range(rounds)]
    costs = {
        name: Cost(*map(statistics.median, zip(*(run[name] for run in runs), strict=True)))
        for name in commands
    }
    for name, (seconds, cpu_seconds, peak_mb) in costs.items():
        say(f"{name:10}{seconds:8.2f} s{cpu_seconds:8.2f} s of CPU{peak_mb:6.0f} MB")
    return costs


def copies(folder: Path, count: int, destination: Path) -> Path:
    for number in range(count):
        shutil.copytree(folder, destination / str(number), copy_function=shutil.copyfile)
    return destination


def fleet(count: int, destination: Path) -> Path:
    """DGDs of one namespace, each with a policy: by name, or by a common and a rare label."""
    text = (REPOSITORY / "manifests" / "vllm" / "disaggregated.yaml").read_text()
    graph = next(obj for obj in yaml.safe_load_all(text) if obj["kind"] == DGD_KIND)
    graph["metadata"] = {"name": "NAME", "labels": {"app": "llm", "model": "NAME"}}
    targets = [
        {"name": "NAME"},
        {"selector": {"matchLabels": graph["metadata"]["labels"]}},
        {
            "selector": {
                "matchExpressions": [{"key": "model", "operator": "In", "values": ["NAME"]}]
            }
        },
    ]
    head = {"apiVersion": POLICY_API_VERSION, "kind": POLICY_KIND, "metadata": {"name": "NAME"}}
    policies = [
        yaml.safe_dump(head | {"spec": {"target": target, "defaults": {"requestLimit": 8}}})
        for target in targets
    ]
    for folder, texts in (("graphs", [yaml.safe_dump(graph)]), ("policies", policies)):
        (destination / folder).mkdir(parents=True)
        for number in range(count):
            text = texts[number % len(texts)].replace("NAME", f"model-{number}")
            (destination / folder / f"{number}.yaml").write_text(text)
    return destination


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=REPOSITORY.parent / "shared" / "corpus")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    one_file = str(REPOSITORY / "manifests" / "vllm" / "disaggregated.yaml")
    with tempfile.TemporaryDirectory() as scratch:
        # Both sides run from bytecode, as they do after a first run or an install by pip.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = scratch
        measure([*_CHECK, one_file])
        costs = medians({"imports": _IMPORT, "one file": [*_CHECK, one_file]}, 5 * args.rounds)
        corpus = args.corpus
        if not corpus.is_dir():
            say(f"{corpus} is absent: using copies of this repository's examples")
            corpus = copies(REPOSITORY / "manifests" / "vllm", 200, Path(scratch, "one"))
        large = str(fleet(_FLEET, Path(scratch, "large")))
        commands = {
            "libyaml": [sys.executable, "-c", _LOAD, str(corpus)],
            "corpus": [*_CHECK, str(corpus)],
            "ten times": [*_CHECK, str(copies(corpus, 10, Path(scratch, "ten")))],
            "fleet yaml": [sys.executable, "-c", _LOAD, large],
            "fleet/10": [*_CHECK, str(fleet(_FLEET // 10, Path(scratch, "small")))],
            "fleet": [*_CHECK, large],
        }
        costs |= medians(commands, args.rounds)
    imports, one, libyaml, whole, tenfold, fleet_libyaml, tenth, whole_fleet = costs.values()
    figures = {
        "start_ratio": one.seconds / imports.seconds,
        "corpus_ratio": whole.seconds / libyaml.seconds,
        "time_growth": tenfold.seconds / whole.seconds,
        "memory_growth": tenfold.peak_mb / whole.peak_mb,
        "fleet_ratio": whole_fleet.seconds / fleet_libyaml.seconds,
        "fleet_growth": whole_fleet.seconds / tenth.seconds,
        "start_cpu_ratio": one.cpu_seconds / imports.cpu_seconds,
        "corpus_cpu_ratio": whole.cpu_seconds / libyaml.cpu_seconds,
        "cpu_growth": tenfold.cpu_seconds / whole.cpu_seconds,
        "fleet_cpu_ratio": whole_fleet.cpu_seconds / fleet_libyaml.cpu_seconds,
        "fleet_cpu_growth": whole_fleet.cpu_seconds / tenth.cpu_seconds,
    }
    missed = [name for name, target in _TARGETS.items() if figures[name] > target]
    print(json.dumps({name: round(x, 2) for name, x in figures.items()} | {"missed": missed}))


if __name__ == "__main__":
    main()
