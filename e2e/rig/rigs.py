"""The graphs, traffic and objectives that the benchmarks run."""

from dataclasses import dataclass, replace

from e2e.rig.traffic import Objective, Traffic

MAX_NUM_SEQS = 64


@dataclass(frozen=True)
class Workers:
    """A pool of mockers. `role` is also its component's name."""

    role: str
    speedup: float
    blocks: int
    replicas: int = 1
    args: tuple[str, ...] = ()


@dataclass(frozen=True)
class TimedWorkers:
    """A pool of mockers with the step times and cache size that NVIDIA measured on a GPU."""

    role: str
    model: str
    gpu: str
    replicas: int = 1
    token_budget: int | None = None
    """`maxNumBatchedTokens`, where it is not the engine's default."""


@dataclass(frozen=True)
class VllmWorkers:
    """Real vLLM with a small model, on one core."""

    role: str = "aggregated"
    replicas: int = 1
    token_budget: int | None = None


Pool = Workers | TimedWorkers | VllmWorkers


@dataclass(frozen=True)
class Rig:
    name: str
    pools: tuple[Pool, ...]
    traffic: Traffic
    """About twice what the rig can serve within its objective."""
    objective: Objective
    router: str = "round-robin"
    frontends: int = 1

    @property
    def capacity(self) -> float:
        return self.traffic.rate / 2


AGGREGATED = Rig(
    "aggregated",
    (Workers("aggregated", speedup=0.25, blocks=1280),),
    Traffic(7.6, 256, 48),
    Objective(ttft=1.0, itl=0.1),
)
AGGREGATED_LONGER = replace(AGGREGATED, name="aggregated-longer", traffic=Traffic(3.6, 640, 48))
DISAGGREGATED = Rig(
    "disaggregated",
    (Workers("prefill", speedup=0.1, blocks=1280), Workers("decode", speedup=0.25, blocks=1280)),
    Traffic(11.5, 256, 48),
    Objective(ttft=1.0, itl=0.1),
)
LONG_PROMPTS = Rig(
    "long-prompts",
    (Workers("aggregated", speedup=0.3, blocks=8192),),
    Traffic(4.4, 3000, 40, spread=0.25),
    Objective(ttft=2.0, itl=0.12),
)
TWO_REPLICAS = Rig(
    "two-replicas",
    (Workers("aggregated", speedup=0.15, blocks=4096, replicas=2),),
    Traffic(12.5, 512, 32, spread=0.5),
    Objective(ttft=1.5, itl=0.15),
)

SMALL_DENSE = Rig(
    "small-dense",
    (TimedWorkers("aggregated", "Qwen/Qwen3-8B", "h200_sxm"),),
    Traffic(4.8, 9000, 320),
    Objective(ttft=3.0, itl=0.05),
    router="kv",
)
SMALL_DENSE_STRICT = replace(SMALL_DENSE, objective=Objective(ttft=2.0, itl=0.05))
LARGE_DENSE = Rig(
    "large-dense",
    (TimedWorkers("aggregated", "Qwen/Qwen3-32B", "h200_sxm"),),
    Traffic(9, 1150, 250),
    Objective(ttft=2.0, itl=0.05),
    router="kv",
)
LARGE_DENSE_DISAGGREGATED = replace(
    LARGE_DENSE,
    pools=tuple(TimedWorkers(role, "Qwen/Qwen3-32B", "h200_sxm") for role in ("prefill", "decode")),
    objective=Objective(ttft=2.0, itl=0.025),
)
MOE_REPLICAS = Rig(
    "moe-replicas",
    (TimedWorkers("aggregated", "Qwen/Qwen3-30B-A3B", "h100_sxm", replicas=2),),
    Traffic(15, 1150, 250),
    Objective(ttft=2.0, itl=0.025),
    router="kv",
    frontends=2,
)
VLLM_ON_A_CPU = Rig(
    "vllm", (VllmWorkers(),), Traffic(2, 96, 24), Objective(ttft=3.0, itl=0.3), router="kv"
)
