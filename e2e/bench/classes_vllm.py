"""Chat beside a batch flood, under Live on real vLLM on the CPU. It installs about 6 GB."""

import asyncio

from e2e.rig import class_cases, class_contest

if __name__ == "__main__":
    # The engine takes a core, and its speed depends on what else the machine does.
    asyncio.run(class_contest.main(__doc__, class_cases.ON_VLLM, jobs=1))
