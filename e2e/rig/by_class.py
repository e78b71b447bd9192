"""One run of Live with frontends for each class of traffic, all on the same workers."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dgd_admission.admission.live import POLICY_FILE_VARIABLE
from dgd_admission.admission.objectives import GraphClass, Objective
from dgd_admission.admission.sizes import policy_file, sizes_of
from dgd_admission.api.names import Json
from dgd_admission.shedding.sizing import Measurement
from e2e.rig.processes import MODEL_NAME, Processes
from e2e.rig.replay import live_frontend, replay, shedding, slow_first_request, start
from e2e.rig.workloads import Workload

_SEED_GAP = 1000
"""Classes with one seed would send the same prompts at related times."""


@dataclass(frozen=True)
class Sender:
    """A class and its traffic. The rig of `workload` has the class's objective."""

    name: str
    workload: Workload
    begins: float = 0
    priority: int = 0
    weight: int = 1

    async def send(self, urls: Sequence[str], seed: int) -> list[Json]:
        """The fate of each request, with its lengths."""
        await asyncio.sleep(self.begins)
        requests = (await replay(self.workload, seed, urls))["requests"]
        return [
            request
            | {"at": self.begins + request["at"]}
            | {"input_tokens": arrival.input_tokens, "output_tokens": arrival.output_tokens}
            for arrival, request in zip(self.workload.arrivals(seed), requests, strict=True)
        ]


@dataclass(frozen=True)
class ClassReplay:
    """The loop starts with nothing learned."""

    name: str
    senders: tuple[Sender, ...]
    """From the highest on. The first has the policy's objective, which is the strictest."""
    source: str
    """A fingerprint of the loop's code, so that no result outlives it."""
    measurement: Measurement | None
    """What the router's file is made from. None: a new graph, which has no file."""
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.name} by class, seed {self.seed}"

    async def run(self, processes: Processes) -> Json:
        rig = self.senders[0].workload.rig
        env = live_frontend(rig)
        if self.measurement:
            sizes = sizes_of(rig.objective.ttft, self.measurement.prefill_rate)
            path = processes.folder / "router-policy.json"
            path.write_text(policy_file(sizes, by_header=False))
            env[POLICY_FILE_VARIABLE] = str(path)
        count = len(self.senders)
        whole = replace(rig, frontends=count * rig.frontends)
        workers, frontends = await start(whole, processes, env, {})
        urls = [frontend.url for frontend in frontends]
        classes = tuple(self._class(each, urls[n::count]) for n, each in enumerate(self.senders))
        entered = time.monotonic()
        async with shedding(rig, urls, MODEL_NAME, classes=classes) as journal:
            await slow_first_request(workers, urls[0])
            lead = time.monotonic() - entered
            sent = await asyncio.gather(
                *(
                    sender.send(classes[n].frontends, self.seed + n * _SEED_GAP)
                    for n, sender in enumerate(self.senders)
                )
            )
        return {
            "classes": {each.name: some for each, some in zip(self.senders, sent, strict=True)},
            "worker_restarts": sum(pod.process.poll() is not None for pod in workers),
            # On the requests' clock.
            "journal": [entry | {"at": entry["at"] - lead} for entry in journal],
        }

    def _class(self, sender: Sender, urls: Sequence[str]) -> GraphClass:
        """It states only those halves of its objective that are not the policy's."""
        policy, own = (each.workload.rig.objective for each in (self.senders[0], sender))
        stated = Objective(
            own.ttft if own.ttft != policy.ttft else None,
            own.itl if own.itl != policy.itl else None,
        )
        is_highest = sender.priority == self.senders[0].priority
        return GraphClass(
            sender.name, tuple(urls), sender.priority, sender.weight, stated, is_highest
        )
