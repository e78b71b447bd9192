"""Chat beside batch, and tenants of one priority, under Live on a GPU's timings."""

import asyncio

from e2e.rig import class_cases, class_contest

if __name__ == "__main__":
    asyncio.run(class_contest.main(__doc__, class_cases.ON_A_GPUS_TIMINGS))
