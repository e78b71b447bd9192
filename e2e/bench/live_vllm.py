"""Real vLLM on the CPU: the defaults, three fixed limits, and Live. It installs about 6 GB."""

import asyncio

from e2e.rig import contest, workloads
from e2e.rig.sweep import grid

SWEEPS = {workloads.VLLM_DAY: grid("aggregated", (4, 6, 8), (0,))}

if __name__ == "__main__":
    # The engine takes a core, and its speed depends on what else the machine does.
    asyncio.run(contest.main(__doc__, SWEEPS, jobs=1, seeds=1))
