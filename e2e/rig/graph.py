"""A rig's frontend and worker pools, running."""

import asyncio
from collections.abc import Mapping

from dgd_admission.api.names import Json
from e2e.harness.metrics import total
from e2e.host import dynamo
from e2e.rig.processes import MODEL_NAME, Pod, Processes, answers
from e2e.rig.rigs import MAX_NUM_SEQS, Rig, Workers

Env = Mapping[str, str]


def mocker_args(pool: Workers) -> list[str]:
    mode = "agg" if pool.role == "aggregated" else pool.role
    return [
        *("-m", "dynamo.mocker", "--model-path", str(dynamo.model()), "--model-name", MODEL_NAME),
        *("--max-num-seqs", str(MAX_NUM_SEQS), "--disaggregation-mode", mode),
        *("--block-size", "16", "--num-gpu-blocks-override", str(pool.blocks)),
        *("--speedup-ratio", str(pool.speedup), *pool.args),
    ]


def component(name: str, type_: str, args: list[str], replicas: int) -> Json:
    """A DGD's component that runs Python with these arguments."""
    main = {"name": "main", "command": ["python3"], "args": args}
    template = {"spec": {"containers": [main]}}
    return {"name": name, "type": type_, "replicas": replicas, "podTemplate": template}


class RunningGraph:
    def __init__(self, rig: Rig, processes: Processes) -> None:
        self.rig = rig
        self.workers: dict[str, list[Pod]] = {}
        self._processes = processes

    @property
    def pods(self) -> dict[str, list[Pod]]:
        return {"frontend": [self.frontend], **self.workers}

    async def start(self, envs: Mapping[str, Env], migration_limit: int) -> None:
        """Starts every pool with its variables in `envs`, and waits until the model is served."""
        self.frontend = await self._processes.frontend(
            ["--router-mode", self.rig.router], {"DYN_MIGRATION_LIMIT": str(migration_limit)}
        )
        await self.start_workers(envs)

    async def start_workers(self, envs: Mapping[str, Env]) -> None:
        for pool in self.rig.pools:
            await self.replace(pool, envs.get(pool.role, {}))
        await answers(f"{self.frontend.url}/v1/models", f'"{MODEL_NAME}"')

    async def replace(self, pool: Workers, env: Env) -> None:
        """Starts a pool's workers, then ends those that it had."""
        old = self.workers.get(pool.role, [])
        self.workers[pool.role] = [
            await self._processes.worker(pool.role, mocker_args(pool), env)
            for _ in range(pool.replicas)
        ]
        for pod in old:
            pod.process.terminate()
        for pod in old:
            await asyncio.to_thread(pod.process.wait)

    async def total(self, role: str, metric: str) -> float:
        """The sum of a metric over a pool's series, straight from its workers."""
        pages = [await answers(f"{pod.url}/metrics") for pod in self.workers[role]]
        return sum(total(page, metric) for page in pages)
