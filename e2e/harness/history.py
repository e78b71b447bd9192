"""A real Prometheus as a local process, filled with the past scrapes of imagined operator pods."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import requests

from e2e.host.commands import background, free_port, run
from e2e.host.programs import program, promtool
from e2e.host.wait import wait_until


class History:
    """Samples by series. Those of one series must be added in the order of time."""

    def __init__(self) -> None:
        self._samples = defaultdict[tuple[str, tuple[tuple[str, str], ...]], list[str]](list)

    def add(self, metric: str, labels: Mapping[str, str], value: float, at: int) -> None:
        self._samples[metric, tuple(labels.items())].append(f"{value} {at}")

    def lines(self) -> Iterator[str]:
        """In the OpenMetrics format."""
        for (metric, labels), samples in sorted(self._samples.items()):
            pairs = ",".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in labels)
            yield from (f"{metric}{{{pairs}}} {sample}\n" for sample in samples)
        yield "# EOF\n"


@contextlib.contextmanager
def prometheus_with(history: History, folder: Path) -> Iterator[str]:
    """Gives its URL. It scrapes nothing."""
    source, data, config = folder / "history.txt", folder / "data", folder / "config.yaml"
    with source.open("w", encoding="utf-8") as file:
        file.writelines(history.lines())
    config.write_text("{}")
    # The input is read once for each block, and by default a block is two hours.
    backfill = ("tsdb", "create-blocks-from", "--max-block-duration=1000h", "openmetrics")
    run(promtool(), *backfill, source, data)
    address = f"127.0.0.1:{free_port()}"
    with background(
        program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={data}",
        "--storage.tsdb.retention.time=100y",
        f"--web.listen-address={address}",
        log=folder / "log",
    ):
        wait_until(lambda: requests.get(f"http://{address}/-/ready", timeout=5).ok, "Prometheus")
        yield f"http://{address}"
