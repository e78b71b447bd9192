"""Real traces on a GPU's timings: the defaults, the best fixed limits of a sweep, and Live."""

import asyncio

from e2e.rig import contest, workloads
from e2e.rig.sweep import Limits, grid
from e2e.rig.workloads import Workload

SWEEPS: dict[Workload, list[Limits]] = {
    workloads.CONVERSATION: grid("aggregated", (16, 20, 24, 29, 35), (0,)),
    workloads.SYNTHETIC: grid("aggregated", (8, 11, 14, 18, 24), (0,)),
    workloads.AZURE: grid("aggregated", (8, 16, 26, 33, 40), (0,)),
    workloads.AZURE_DISAGGREGATED: [
        *grid("prefill", (4, 6, 9), (0,), decode=(32, 0)),
        *grid("prefill", (6,), (0,), decode=(28, 0)),
        *grid("prefill", (6, 9), (0,), decode=(37, 0)),
        *grid("prefill", (7,), (0,), decode=(42, 0)),
    ],
    workloads.MOE_REPLICAS: grid("aggregated", (8, 12, 16, 20, 24), (0,)),
    workloads.AGGREGATED_DAY: grid("aggregated", (10, 14, 16, 18, 20), (0,)),
}

if __name__ == "__main__":
    asyncio.run(contest.main(__doc__, SWEEPS))
