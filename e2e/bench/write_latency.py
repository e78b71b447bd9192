"""The time of a DGD write with the webhooks, against the same write with none. For `scale`."""

import asyncio
import contextlib
import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence

from dgd_admission.api.meta import Key
from dgd_admission.api.names import PING_ANNOTATION, Json
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import DGD, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from dgd_admission.graph.shapes import GPU
from e2e.harness.release import NAME

ROUNDS = 4
WRITES_PER_ROUND = 20
PAUSE = 0.1
"""Between a lone client's writes, so that each finds the last one reconciled."""
CLIENTS = 50


def graph(namespace: str, name: str, *decode_args: str) -> Json:
    """A frontend, a vLLM prefill pool and a vLLM decode pool."""

    def component(role: str, module: str, *args: str, **more: Json) -> Json:
        container = {
            "name": "main",
            "image": "registry.example/dynamo/vllm-runtime:1.7.0",
            "command": ["python3", "-m", module, *args],
            "envFrom": [{"secretRef": {"name": "hf-token"}}],
            **more,
        }
        template = {"spec": {"containers": [container]}}
        return {"name": role, "type": role, "replicas": 1, "podTemplate": template}

    engine = ("dynamo.vllm", "--model", "Qwen/Qwen3-8B", "--max-num-seqs", "128")
    gpu = {"limits": {GPU: "1"}}
    components = [
        component("frontend", "dynamo.frontend", "--router-mode", "kv"),
        component("prefill", *engine, "--disaggregation-mode", "prefill", resources=gpu),
        component(
            "decode", *engine, "--disaggregation-mode", "decode", *decode_args, resources=gpu
        ),
    ]
    return DGD.new(Key(namespace, name), spec={"components": components})


async def in_parallel(
    clients: int, write: Callable[[str], Awaitable[object]], names: Iterable[str], pause: float = 0
) -> list[float]:
    """Writes each name once, and returns the milliseconds that each write took."""
    waiting, times = iter(names), []

    async def client() -> None:
        for name in waiting:
            started = time.perf_counter()
            await write(name)
            times.append(1000 * (time.perf_counter() - started))
            await asyncio.sleep(pause)

    await asyncio.gather(*(client() for _ in range(clients)))
    return times


async def measure(
    api: Api, namespace: str, names: Sequence[str], settle: Callable[[], Awaitable[None]]
) -> Json:
    """The two arms take turns, and the operator reconciles in both."""
    serial = itertools.count(3)

    async def scale(name: str) -> None:
        patch = [{"op": "replace", "path": "/spec/components/2/replicas", "value": next(serial)}]
        await api.patch(DGD, namespace, name, patch)

    async def edit(name: str) -> None:
        await api.apply(graph(namespace, name, "--seed", str(next(serial))))

    async def create(_: str) -> None:
        await api.create(graph(namespace, f"new-{next(serial)}"))

    async def alone(times: dict[str, list[float]]) -> None:
        for write in (scale, edit, create):
            await settle()
            times[write.__name__] += await in_parallel(1, write, names[:WRITES_PER_ROUND], PAUSE)

    async def crowd_p99() -> int:
        await settle()
        return round(statistics.quantiles(await in_parallel(CLIENTS, scale, names), n=100)[98])

    checked: dict[str, list[float]] = defaultdict(list)
    bare: dict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        await alone(checked)
        async with _no_admission(api, namespace):
            await alone(bare)
    p99 = await crowd_p99()
    async with _no_admission(api, namespace):
        bare_p99 = await crowd_p99()
    for times in (checked, bare):
        times["all"] = list(itertools.chain(*times.values()))
    medians = {kind: [statistics.median(arm[kind]) for arm in (checked, bare)] for kind in checked}
    return {
        "webhook_ratio": round(medians["all"][0] / medians["all"][1], 2),
        "write_ms_with_and_without": {k: [round(ms, 1) for ms in v] for k, v in medians.items()},
        "p99_ms_at_50_clients": p99,
        "bare_p99_ms_at_50_clients": bare_p99,
    }


@contextlib.asynccontextmanager
async def _no_admission(api: Api, namespace: str) -> AsyncIterator[None]:
    kinds = (VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS)
    saved = {kind: (await api.get(kind, None, NAME) or {})["webhooks"] for kind in kinds}
    for kind in kinds:
        await api.patch(kind, None, NAME, {"webhooks": []})
    await _until_admission_is(False, api, namespace)
    yield
    for kind in kinds:
        await api.patch(kind, None, NAME, {"webhooks": saved[kind]})
    await _until_admission_is(True, api, namespace)


async def _until_admission_is(on: bool, api: Api, namespace: str) -> None:
    probe = graph(namespace, "probe")
    probe["metadata"]["annotations"] = {PING_ANNOTATION: ""}
    async with asyncio.timeout(60):
        while True:
            try:
                refused = not await api.create(probe, dry_run=True)
            except ApiError:
                refused = True
            if refused == on:
                return
            await asyncio.sleep(0.1)
