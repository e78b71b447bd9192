"""The kinds of traffic that classes send, on each rig, and the limits that find their capacity."""

from dataclasses import replace

from e2e.rig import rigs
from e2e.rig.capacity import Shape
from e2e.rig.sweep import Limits, grid
from e2e.rig.traces import Trace
from e2e.rig.traffic import Traffic

_AZURE = Trace("azure2023_conv.csv", (200, 600, 1000), speed=1)
_AZURE_RATE = 5
"""About how many requests a second that trace has."""


def _chat(rate: float) -> Trace | Traffic:
    if _AZURE.available:
        return replace(_AZURE, speed=rate / _AZURE_RATE)
    return Traffic(rate, 1150, 250, sigma=0.5)


def _short(rate: float) -> Traffic:
    return Traffic(rate, 2000, 50, sigma=0.5)


def _limits(*requests: int) -> tuple[Limits, ...]:
    return tuple(grid("aggregated", requests, (0,)))


def _split_limits(*pairs: tuple[int, int]) -> tuple[Limits, ...]:
    return tuple({"prefill": (prefill, 0), "decode": (decode, 0)} for prefill, decode in pairs)


CHAT = Shape("chat", rigs.LARGE_DENSE, _chat(9), _limits(33, 40, 46), 12)
SHORT = Shape("short", rigs.LARGE_DENSE, _short(6), _limits(6, 7, 9), 3)
LONG = Shape("long", rigs.LARGE_DENSE, Traffic(8, 500, 800, sigma=0.5), _limits(90, 120, 160), 35)

REPLICAS_CHAT = Shape("chat", rigs.MOE_REPLICAS, _chat(15), _limits(16, 20, 24), 6)
# With answers of 50 tokens a flood is 40 requests a second, which starves a small machine.
REPLICAS_SHORT = Shape(
    "short", rigs.MOE_REPLICAS, Traffic(18, 2000, 150, sigma=0.5), _limits(13, 16, 19), 4
)

_SPLIT = replace(rigs.LARGE_DENSE_DISAGGREGATED, name="large-dense-disaggregated")
SPLIT_CHAT = Shape("chat", _SPLIT, _chat(10), _split_limits((6, 28), (6, 32), (7, 37)), 7)
SPLIT_SHORT = Shape("short", _SPLIT, _short(9), _split_limits((4, 32), (6, 32)), 3)

VLLM_CHAT = Shape("chat", rigs.VLLM_ON_A_CPU, Traffic(3, 96, 24, sigma=0.5), _limits(4, 6, 8), 7)
VLLM_SHORT = Shape("short", rigs.VLLM_ON_A_CPU, Traffic(2, 192, 12, sigma=0.5), _limits(2, 3, 4), 4)
