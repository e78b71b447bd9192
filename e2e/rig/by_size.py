"""Runs of Live that first measure the prefill rate, and then have the router's file for it."""

import asyncio
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

from dgd_admission.admission.objectives import DEFAULT_PERCENTILE
from dgd_admission.admission.sizes import SizeBucket, policy_file, sizes_of
from dgd_admission.api.names import Json
from dgd_admission.shedding.sizing import Measurement
from dgd_admission.standalone.guard import Sizing
from e2e.host import dynamo
from e2e.rig import guard
from e2e.rig.processes import Pod, Processes
from e2e.rig.replay import live_frontend, replay, shedding, slow_first_request, start, under_live
from e2e.rig.traffic import TOKEN_IDS
from e2e.rig.workloads import Workload

LONGEST_MEASURING_SECONDS = 900


@dataclass(frozen=True)
class Measuring:
    """A new graph under calm traffic, until Live would store a measurement."""

    workload: Workload
    source: str
    """A fingerprint of the code that measures."""
    seed: int = 0
    by_header: bool = False

    def __str__(self) -> str:
        return f"measuring {self.workload.name}{' by header' * self.by_header}, seed {self.seed}"

    async def run(self, processes: Processes) -> Json:
        calm = self.workload.later_calm(LONGEST_MEASURING_SECONDS)
        workers, frontends = await start(calm.rig, processes, live_frontend(calm.rig), {})
        urls, guards = await _doors(processes, frontends, self.by_header, None)
        words = _words() if self.by_header else {}
        async with shedding(calm.rig, urls, guards=guards) as journal:
            await slow_first_request(workers, urls[0])
            began = time.monotonic()
            sending = asyncio.create_task(replay(calm, self.seed, urls, words=words))
            while not (sending.done() or (journal and journal[-1]["due"])):
                await asyncio.wait([sending], timeout=0.2)
            if not sending.cancel():
                sending.result()
        return {"measurement": journal[-1]["due"], "seconds": time.monotonic() - began}


@dataclass(frozen=True)
class SizedReplay:
    """The frontends have the file, and the loop starts with nothing learned."""

    workload: Workload
    source: str
    measurement: Measurement
    seed: int = 0
    by_header: bool = False
    """Prompts are then text, and pass the guard."""
    queue: int = 0
    """How many requests of each size may wait, in place of Live's choice."""
    percentile: float = DEFAULT_PERCENTILE

    def __str__(self) -> str:
        how = " by header" * self.by_header + f" with a queue of {self.queue}" * bool(self.queue)
        return f"{self.workload.name} by size{how} at {self.percentile:g}%, seed {self.seed}"

    async def run(self, processes: Processes) -> Json:
        rig, (rate, bytes_per_token) = self.workload.rig, self.measurement
        sizes = sizes_of(rig.objective.ttft, rate)
        file = json.loads(policy_file(sizes, self.by_header))
        for each in file["policy_classes"] if self.queue else ():
            each["request_queue_limit_per_worker"] = self.queue
        path = processes.folder / "router-policy.json"
        path.write_text(json.dumps(_for_the_nightly(file, sizes) if self.by_header else file))
        env = live_frontend(rig) | {"DYN_ROUTER_POLICY_CONFIG": str(path)}
        workers, frontends = await start(rig, processes, env, {})
        sizing = Sizing(sizes, bytes_per_token) if bytes_per_token else None
        urls, guards = await _doors(processes, frontends, self.by_header, sizing)
        words = _words() if self.by_header else {}
        return await under_live(
            self.workload, self.seed, workers, urls, guards, words, self.percentile
        )


async def _doors(
    processes: Processes, frontends: Sequence[Pod], guarded: bool, sizing: Sizing | None
) -> tuple[list[str], list[str]]:
    """The clients' addresses, and those of the guards' admin ports."""
    guards = [await guard.start(processes, each, sizing) for each in frontends if guarded]
    return [pod.url for pod in guards or frontends], [pod.admin_url for pod in guards]


def _for_the_nightly(file: Json, sizes: Sequence[SizeBucket]) -> Json:
    """The nightly lets a header name a class too, but its default class must be in a family."""
    family = json.loads(policy_file(sizes[:1], by_header=False))
    default = family["policy_classes"][0] | {"name": "unnamed"}
    return dict(family, policy_classes=[default, *file["policy_classes"]])


def _words() -> dict[int, str]:
    """For each token ID, a word that the rigs' tokenizer takes as one token."""
    vocabulary = json.loads((dynamo.model() / "tokenizer.json").read_bytes())["model"]["vocab"]
    words = [f" {t[1:]}" for t in vocabulary if t[0] == "Ġ" and t[1:].isascii() and t[1:].isalpha()]
    return {id_: words[id_ % len(words)] for id_ in TOKEN_IDS}
