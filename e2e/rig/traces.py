"""Public traces of real requests, as arrivals."""

import csv
import functools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from e2e.host.cache import REPOSITORY
from e2e.rig.traffic import Arrival

TRACES = REPOSITORY.parent / "shared" / "traces"
LONGEST_PROMPT = 32_000
"""Longer ones do not fit the rigs' models, and are left out."""
SHORTEST_ANSWER, LONGEST_ANSWER = 8, 600
"""A shorter answer has next to no inter-token latency to judge. A longer one outlasts a phase."""


@dataclass(frozen=True)
class Trace:
    """A part of one of Azure's or Mooncake's traces."""

    file: str
    starts: tuple[float, ...]
    """The second of the trace at which each seed begins."""
    speed: float

    @property
    def available(self) -> bool:
        return (TRACES / self.file).exists()

    def arrivals(self, seconds: float, seed: int) -> list[Arrival]:
        start = self.starts[seed % len(self.starts)]
        return [
            replace(
                arrival,
                at=(arrival.at - start) / self.speed,
                output_tokens=min(max(arrival.output_tokens, SHORTEST_ANSWER), LONGEST_ANSWER),
            )
            for arrival in _read(TRACES / self.file)
            if start <= arrival.at < start + seconds * self.speed
            and arrival.input_tokens <= LONGEST_PROMPT
        ]

    def holding(self, requests: int, seconds: float, seed: int) -> "Trace":
        """This seed's part, at the speed at which so many requests arrive in `seconds`."""
        part = Trace(self.file, (self.starts[seed % len(self.starts)],), speed=1)
        last, following = part.arrivals(math.inf, seed)[requests - 1 : requests + 1]
        return replace(part, speed=(last.at + following.at) / 2 / seconds)

    def after(self, seconds: float, speed: float) -> "Trace":
        """The part that follows once this one has played for `seconds`."""
        return Trace(self.file, tuple(at + seconds * self.speed for at in self.starts), speed)


@functools.cache
def _read(path: Path) -> list[Arrival]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    return list(_azure(lines) if path.suffix == ".csv" else _mooncake(lines))


def _azure(lines: list[str]) -> Iterator[Arrival]:
    rows = list(csv.DictReader(lines))
    first = datetime.fromisoformat(rows[0]["TIMESTAMP"])
    for row in rows:
        at = (datetime.fromisoformat(row["TIMESTAMP"]) - first).total_seconds()
        yield Arrival(at, int(row["ContextTokens"]), int(row["GeneratedTokens"]))


def _mooncake(lines: list[str]) -> Iterator[Arrival]:
    for row in map(json.loads, lines):
        lengths = row["input_length"], row["output_length"]
        yield Arrival(row["timestamp"] / 1000, *lengths, tuple(row["hash_ids"]))
