"""Traffic that changes over time, as lists of arrivals that several runs can share."""

import csv
import random
from dataclasses import dataclass
from datetime import datetime

from e2e.host.cache import REPOSITORY
from e2e.rig import rigs
from e2e.rig.rigs import Rig
from e2e.rig.traffic import Traffic

TRACES = REPOSITORY.parent / "shared" / "traces"


@dataclass(frozen=True)
class Arrival:
    at: float
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Trace:
    """A part of one of Azure's LLM inference traces of 2023."""

    file: str
    start: float
    speed: float
    shrink: int = 4
    """Lengths are divided by this, to suit the rig's small KV cache."""
    least_output: int = 8
    """A shorter answer has next to no inter-token latency to judge."""

    def arrivals(self, seconds: float) -> list[Arrival]:
        with (TRACES / self.file).open() as lines:
            rows = list(csv.DictReader(lines))
        first = datetime.fromisoformat(rows[0]["TIMESTAMP"])
        every = (
            Arrival(
                ((datetime.fromisoformat(row["TIMESTAMP"]) - first).total_seconds() - self.start)
                / self.speed,
                max(int(row["ContextTokens"]) // self.shrink, 1),
                max(int(row["GeneratedTokens"]) // self.shrink, self.least_output),
            )
            for row in rows
        )
        return [arrival for arrival in every if 0 <= arrival.at < seconds]


@dataclass(frozen=True)
class Phase:
    name: str
    seconds: float
    source: Traffic | Trace
    calm: bool = False
    """Whether the rig could serve all of it: about 70% of its capacity."""

    def arrivals(self, rng: random.Random) -> list[Arrival]:
        if isinstance(self.source, Trace):
            return self.source.arrivals(self.seconds)
        traffic, at, found = self.source, 0.0, []
        while (at := at + rng.expovariate(traffic.rate)) < self.seconds:
            lengths = (traffic.input_tokens, traffic.output_tokens)
            prompt, answer = (round(n * (1 + traffic.spread * rng.uniform(-1, 1))) for n in lengths)
            found.append(Arrival(at, prompt, answer))
        return found


@dataclass(frozen=True)
class Workload:
    name: str
    rig: Rig
    phases: tuple[Phase, ...]

    @property
    def seconds(self) -> float:
        return sum(phase.seconds for phase in self.phases)

    @property
    def available(self) -> bool:
        traces = [phase.source for phase in self.phases if isinstance(phase.source, Trace)]
        return all((TRACES / trace.file).exists() for trace in traces)

    def spans(self) -> list[tuple[Phase, float, float]]:
        """Each phase with its start and end."""
        starts = [sum(p.seconds for p in self.phases[:n]) for n in range(len(self.phases))]
        return [(p, at, at + p.seconds) for p, at in zip(self.phases, starts, strict=True)]

    def arrivals(self, seed: int) -> list[Arrival]:
        rng = random.Random(seed)
        return [
            Arrival(start + arrival.at, arrival.input_tokens, arrival.output_tokens)
            for phase, start, _ in self.spans()
            for arrival in phase.arrivals(rng)
        ]


def _day(rig: Rig, calm: float, burst: float, long: float, short: float) -> Workload:
    return Workload(
        rig.name,
        rig,
        (
            Phase("calm", 40, Traffic(calm, 256, 48, 0.5), calm=True),
            Phase("burst", 60, Traffic(burst, 256, 48, 0.5)),
            Phase("long prompts", 60, Traffic(long, 768, 48, 0.5)),
            Phase("short prompts", 60, Traffic(short, 64, 48, 0.5)),
            Phase("calm", 40, Traffic(calm, 256, 48, 0.5), calm=True),
        ),
    )


AGGREGATED_DAY = _day(rigs.AGGREGATED, 2.6, 11.4, 3.6, 14)
DISAGGREGATED_DAY = _day(rigs.DISAGGREGATED, 4, 17, 5, 20)
AZURE = Workload(
    "azure",
    rigs.AGGREGATED,
    (
        Phase("chat", 150, Trace("azure2023_conv.csv", start=1200, speed=1.2)),
        Phase("code", 150, Trace("azure2023_code.csv", start=1000, speed=3)),
    ),
)
STEADY = Workload(
    "steady", rigs.AGGREGATED, (Phase("twice capacity", 180, rigs.AGGREGATED.traffic),)
)
HELD_OUT = Workload(
    "held-out",
    rigs.TWO_REPLICAS,
    (
        Phase("calm", 40, Traffic(4.4, 512, 32, 0.5), calm=True),
        Phase("long answers", 70, Traffic(9, 160, 150, 0.8)),
        Phase("burst", 50, Traffic(22, 512, 32, 0.5)),
        Phase("documents", 60, Traffic(6, 1800, 24, 0.6)),
        Phase("calm", 40, Traffic(4.4, 512, 32, 0.5), calm=True),
    ),
)
"""The law was not tuned on this one, in simulation or otherwise."""
