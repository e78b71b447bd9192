"""One run of a rig with limits that stay as they are."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from dgd_admission.api.names import Json
from e2e.rig.graph import RunningGraph
from e2e.rig.processes import MODEL_NAME, Processes
from e2e.rig.rigs import Rig
from e2e.rig.traffic import Load

WARM_UP_SECONDS = 15
MEASURE_SECONDS = 75
_GATE = "DYN_BACKEND_ADMISSION_"
_ADMITTED = "dynamo_backend_admission_request_admit_total"


def gate_variables(limits: Mapping[str, tuple[int, int]]) -> dict[str, dict[str, str]]:
    """By role, the variables that set a request limit and a queue limit."""
    return {
        role: {
            f"{_GATE}ENGINE_REQUEST_LIMIT": str(request),
            f"{_GATE}ENGINE_REQUEST_WAITING_LIMIT": str(request),
            f"{_GATE}REQUEST_QUEUE_LIMIT": str(queue),
        }
        for role, (request, queue) in limits.items()
    }


@dataclass(frozen=True)
class Fixed:
    rig: Rig
    limits: Mapping[str, tuple[int, int]]
    """The request and queue limit by role. A pool that is left out has the runtime's defaults."""
    migration_limit: int
    seed: int = 0

    async def run(self, processes: Processes) -> Json:
        rig, graph = self.rig, RunningGraph(self.rig, processes)
        await graph.start(gate_variables(self.limits), self.migration_limit)
        async with Load(graph.frontend.url, MODEL_NAME, rig.traffic, self.seed) as load:
            await asyncio.sleep(WARM_UP_SECONDS)
            result = await load.measure(MEASURE_SECONDS, rig.objective)
            admitted = {role: await graph.total(role, _ADMITTED) for role in graph.workers}
        return {**result, "admitted": admitted}
