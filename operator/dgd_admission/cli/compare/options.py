"""The options of `compare`."""

import argparse
import math
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import TypeAdapter

from dgd_admission.api.policy import Duration, seconds
from dgd_admission.cli import cluster
from dgd_admission.cli.compare.arms import CURRENT, NONE
from dgd_admission.cli.options import add_output_argument
from dgd_admission.clients import prometheus_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dgd", metavar="DGD", help="the graph to run both settings on")
    add("a", nargs="?", metavar="A", help=f"a file with one policy, `{CURRENT}` or `{NONE}`")
    add("b", nargs="?", metavar="B", help="the setting to compare with A, in the same form")
    add("--url", type=url, help="the graph's frontend, such as http://chat-frontend:8000")
    add("-y", "--yes", action="store_true", help="restart the graph's pods without asking")
    add_output_argument(parser)
    add("--report", type=Path, metavar="FILE", help="the HTML page (default: compare-DGD.html)")
    add("--restore", action="store_true", help="restore the policy after a killed comparison")
    add(
        "--rollout-timeout",
        type=duration,
        default="1h",
        metavar="TIME",
        help="how long to wait for each setting to roll out (default: 1h)",
    )

    add = parser.add_argument_group("objective (default: the `tuning` of a policy)").add_argument
    add("--ttft", type=duration, metavar="TIME", help="the longest time to first token")
    add("--itl", type=duration, metavar="TIME", help="the longest mean inter-token latency")

    add = parser.add_argument_group("load").add_argument
    add("--rate", type=rate, metavar="REQ/S", help="the fixed rate (default: half of saturation)")
    add(
        "--saturation",
        type=rate,
        metavar="REQ/S",
        help="the highest rate that meets the objective (default: measured under setting A)",
    )
    add("--input-tokens", type=count, default=1024, metavar="N", help="per request (default: 1024)")
    add("--output-tokens", type=count, default=128, metavar="N", help="per request (default: 128)")
    add("--warmup", type=duration, default="20s", metavar="TIME", help="per run (default: 20s)")
    add(
        "--duration",
        type=duration,
        default="1m",
        metavar="TIME",
        help="the measured part of each run (default: 1m)",
    )
    add("--repeats", type=count, default=3, metavar="N", help="runs per load (default: 3)")
    add("--seed", type=int, default=0, metavar="N", help="for arrival times (default: 0)")

    add = parser.add_argument_group("aiperf").add_argument
    add("--model", metavar="NAME", help="default: the only model that the frontend serves")
    add("--tokenizer", metavar="NAME", help="a Hugging Face name or a folder (default: the model)")
    add("--aiperf", metavar="PROGRAM", help="default: the aiperf of this install, or on PATH")
    add("--aiperf-arg", action="append", default=[], metavar="ARG", help="for aiperf; repeatable")
    cluster.add_arguments(parser)
    prometheus_settings.add_arguments(parser)


def duration(text: str) -> float:
    try:
        return _positive(seconds(TypeAdapter(Duration).validate_python(text)))
    except ValueError:
        raise argparse.ArgumentTypeError("expected a time such as 100ms, 30s or 2m") from None


def rate(text: str) -> float:
    return _positive(float(text))


def count(text: str) -> int:
    return int(_positive(int(text)))


def url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise argparse.ArgumentTypeError("expected a URL such as http://localhost:8000")
    return text.rstrip("/").removesuffix("/v1")


def _positive(number: float) -> float:
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError("must be above zero")
    return number
