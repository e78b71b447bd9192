"""Traffic that changes over time, as lists of arrivals that several runs can share."""

import random
from dataclasses import dataclass, replace

from e2e.rig import rigs
from e2e.rig.rigs import Rig
from e2e.rig.traces import Trace
from e2e.rig.traffic import Arrival, Clump, Traffic


@dataclass(frozen=True)
class Phase:
    name: str
    seconds: float
    source: Traffic | Trace | Clump
    calm: bool = False
    """Whether the rig could serve all of it: at most about 70% of its capacity."""

    def arrivals(self, rng: random.Random, seed: int) -> list[Arrival]:
        if isinstance(self.source, Trace):
            return self.source.arrivals(self.seconds, seed)
        if isinstance(self.source, Clump):
            traffic = self.source.traffic
            return [Arrival(0, *traffic.lengths(rng)) for _ in range(self.source.requests)]
        traffic, at, found = self.source, 0.0, []
        while (at := at + rng.expovariate(traffic.rate)) < self.seconds:
            found.append(Arrival(at, *traffic.lengths(rng)))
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
        return all(p.source.available for p in self.phases if isinstance(p.source, Trace))

    def spans(self) -> list[tuple[Phase, float, float]]:
        """Each phase with its start and end."""
        starts = [sum(p.seconds for p in self.phases[:n]) for n in range(len(self.phases))]
        return [(p, at, at + p.seconds) for p, at in zip(self.phases, starts, strict=True)]

    def with_token_budget(self, tokens: int) -> "Workload":
        pools = tuple(
            replace(pool, token_budget=tokens) if not isinstance(pool, rigs.Workers) else pool
            for pool in self.rig.pools
        )
        return Workload(f"{self.name}-{tokens}", replace(self.rig, pools=pools), self.phases)

    def later_calm(self, seconds: float) -> "Workload":
        """More of the last phase: a part of the trace that this workload does not replay."""
        last = self.phases[-1]
        source = last.source
        if isinstance(source, Trace):
            source = source.after(last.seconds, source.speed)
        return replace(self, phases=(replace(last, seconds=seconds, source=source),))

    def arrivals(self, seed: int, calm_only: bool = False) -> list[Arrival]:
        rng = random.Random(seed)
        return [
            replace(arrival, at=start + arrival.at)
            for phase, start, _ in self.spans()
            for arrival in phase.arrivals(rng, seed)
            if phase.calm or not calm_only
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


def _overload(name: str, rig: Rig, calm: Trace, speed: float) -> Workload:
    """One trace without a break, which plays faster in the middle."""
    overload = calm.after(50, speed)
    return Workload(
        name,
        rig,
        (
            Phase("calm", 50, calm, calm=True),
            Phase("overload", 110, overload),
            Phase("calm", 40, overload.after(110, calm.speed), calm=True),
        ),
    )


def _changing(name: str, rig: Rig, calm: Trace, speed: float, label: str, other: Trace) -> Workload:
    """Calm chat, an overload of chat, one of other traffic, and calm chat again."""
    chat = calm.after(40, speed)
    return Workload(
        name,
        rig,
        (
            Phase("calm", 40, calm, calm=True),
            Phase("chat", 60, chat),
            Phase(label, 60, other),
            Phase("calm", 40, chat.after(60, calm.speed), calm=True),
        ),
    )


AGGREGATED_DAY = _day(rigs.AGGREGATED, 2.6, 11.4, 3.6, 14)
DISAGGREGATED_DAY = _day(rigs.DISAGGREGATED, 4, 17, 5, 20)

_CHAT = Trace("azure2023_conv.csv", (200, 600, 1000), speed=0.4)
_CODE = Trace("azure2023_code.csv", (560, 1360, 1680), speed=1.8)
_CONVERSATIONS = Trace("mooncake_conversation.jsonl", (600, 900, 1200), speed=0.35)
_SYNTHETIC = Trace("mooncake_synthetic.jsonl", (500, 0, 170), speed=0.5)

CONVERSATION = _overload("conversation", rigs.SMALL_DENSE, _CONVERSATIONS, 1.6)
SYNTHETIC = _overload("synthetic", rigs.SMALL_DENSE_STRICT, _SYNTHETIC, 2.5)
AZURE = _changing("azure", rigs.LARGE_DENSE, _CHAT, 1.8, "code", _CODE)
AZURE_DISAGGREGATED = _changing(
    "azure-disaggregated", rigs.LARGE_DENSE_DISAGGREGATED, _CHAT, 1.8, "code", _CODE
)
MOE_REPLICAS = _changing(
    "moe-replicas",
    rigs.MOE_REPLICAS,
    replace(_CHAT, speed=0.7),
    3,
    "long conversations",
    replace(_CONVERSATIONS, speed=2.5),
)
VLLM_DAY = Workload(
    "vllm",
    rigs.VLLM_ON_A_CPU,
    (
        Phase("calm", 50, Traffic(0.4, 96, 24, sigma=0.5), calm=True),
        Phase("burst", 60, Traffic(4, 96, 24, sigma=0.5)),
        Phase("long prompts", 60, Traffic(1.5, 320, 24, sigma=0.5)),
        Phase("calm", 40, Traffic(0.4, 96, 24, sigma=0.5), calm=True),
    ),
)


def with_clump(workload: Workload) -> Workload:
    """The first calm, 100 requests of the usual size at once, and 25 s more of that calm."""
    calm = workload.phases[0]
    after = replace(workload, phases=(calm,)).later_calm(25).phases[0]
    phases = calm, Phase("clump", 0.001, Clump(100, workload.rig.traffic)), after
    return Workload(f"{workload.name}-clump", workload.rig, phases)
