"""Real vLLM on the CPU behind Dynamo, started as a policy would have it."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from dgd_admission.admission.plan import make_plan
from dgd_admission.api.names import Json
from dgd_admission.api.parse import parse_policy
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import inject
from e2e.harness import graphs, load
from e2e.harness.metrics import total
from e2e.rig.graph import VLLM_ON_A_SMALL_CPU, component
from e2e.rig.processes import Processes, answers

_GAUGES = {
    "running": "vllm:num_requests_running",
    "waiting": "vllm:num_requests_waiting",
    "admitted": "dynamo_backend_admission_engine_request_count",
}


@dataclass(frozen=True)
class Burst:
    """Sends requests all at once, and reports the highest value of each gauge meanwhile."""

    python: Path
    model: Path
    limits: Json
    requests: int

    async def run(self, processes: Processes) -> Json:
        main = self._container()
        env = {variable["name"]: variable["value"] for variable in main["env"]}
        frontend = await processes.frontend([], {})
        worker = await processes.worker(
            "vllm", main["args"], VLLM_ON_A_SMALL_CPU | env, self.python
        )
        await answers(f"{frontend.url}/v1/models", graphs.MODEL)
        sending = asyncio.create_task(
            asyncio.to_thread(load.burst, frontend.url, self.requests, tokens=32, timeout=900)
        )
        peaks = dict.fromkeys(_GAUGES, 0.0)
        while not sending.done():
            page = await answers(f"{worker.url}/metrics")
            peaks = {name: max(peaks[name], total(page, _GAUGES[name])) for name in peaks}
            await asyncio.sleep(0.2)
        return {**peaks, "answered": sending.result().answered}

    def _container(self) -> Json:
        args = ["-m", "dynamo.vllm", "--model", str(self.model), "--max-num-seqs", "32"]
        args += ["--served-model-name", graphs.MODEL, "--max-model-len", "512", "--enforce-eager"]
        dgd = graphs.dgd("chat", component("vllm", "worker", args, replicas=1))
        policy = parse_policy(graphs.policy("chat", aggregated=self.limits))
        (worker,) = inject(dgd, make_plan(read_graph(dgd), policy))["spec"]["components"]
        return dict(worker["podTemplate"]["spec"]["containers"][0])
