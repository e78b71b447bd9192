"""A mock of what Dynamo's frontend shows an operator: its metrics and its busy thresholds."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

from aiohttp import web

from dgd_admission.api.names import Json
from dgd_admission.clients.frontend import root_url

FIELDS = (
    "active_decode_blocks_threshold",
    "active_prefill_tokens_threshold",
    "active_prefill_tokens_threshold_frac",
)
_EDGES = (0, 0.002, 0.005, 0.01, 0.02, 0.035, 0.064, 0.12, 0.22, 0.47, 1, 2.2, 4.7, 10, 22, "+Inf")
_OTHER_SERIES = "".join(
    f"# HELP dynamo_component_other_{family}_seconds A histogram that the operator does not read\n"
    f"# TYPE dynamo_component_other_{family}_seconds histogram\n"
    + "".join(
        f'dynamo_component_other_{family}_seconds_bucket{{dynamo_component="backend",'
        f'dynamo_namespace="dynamo",worker_id="164089bcf92fce90",le="{edge}"}} 12\n'
        for edge in _EDGES
    )
    for family in range(50)
)
"""With these a page has the 1,000 lines and 120 kB of a real one."""


class MockFrontend:
    """Each read of its page is one more second of the same traffic, for each model."""

    def __init__(
        self,
        models: Sequence[str] = ("m",),
        prefix: str = "dynamo_frontend",
        filler: bool = True,
        **start: float,
    ) -> None:
        self.models, self.prefix = models, prefix
        self._filler = _OTHER_SERIES if filler else ""
        self.active, self.offered, self.refused, self.itl = 8, 3, 0, 0.06
        self.admin_api, self.hangs = True, False
        self.posts: list[Json] = []
        self._start = dict.fromkeys(FIELDS) | start
        self.restart()

    def restart(self) -> None:
        self.thresholds = {model: dict(self._start) for model in self.models}
        self._totals: Counter[str] = Counter()
        self._itl_seconds = 0.0

    def kv_share(self, model: str = "m") -> float | None:
        return self.thresholds[model][FIELDS[0]]

    def page(self) -> str:
        admitted = self.offered - self.refused
        self._totals.update(offered=self.offered, refused=self.refused, done=admitted)
        self._itl_seconds += admitted * 47 * self.itl
        lines = ["# TYPE ~disconnected_clients gauge", "~disconnected_clients 0"]
        for worker, model in enumerate(self.models):
            lines += self._series(model, worker)
        return self._filler + "\n".join(lines).replace("~", f"{self.prefix}_") + "\n"

    def _series(self, model: str, worker: int) -> list[str]:
        done, label = self._totals["done"], f'model="{model}"'
        rank = f'dp_rank="0",worker_id="{worker}",worker_type="decode"'
        routed = f'{label},router_worker_id="{worker}",state="available",worker_type="decode"'
        values = {
            "model_total_kv_blocks": 1280,
            "model_kv_cache_block_size": 16,
            "model_max_num_seqs": 64,
            "inflight_requests": self.active,
            "queued_requests": 0,
            "requests_started_total": self._totals["offered"],
            "model_rejection_total": self._totals["refused"],
            "input_sequence_tokens_sum": 256 * done,
            "output_sequence_tokens_sum": 48 * done,
            "output_sequence_tokens_count": done,
            "time_to_first_token_seconds_sum": 0.15 * done,
            "time_to_first_token_seconds_count": done,
            "inter_token_latency_seconds_sum": self._itl_seconds,
            "inter_token_latency_seconds_count": 47 * done,
        }
        histograms = {"time_to_first_token": (0.15, done), "inter_token_latency": (0.06, 47 * done)}
        return [
            *(f"~{name}{{{label}}} {value}" for name, value in values.items()),
            *(
                f'~{name}_seconds_bucket{{{label},le="{edge}"}} {count * (float(edge) >= typical)}'
                for name, (typical, count) in histograms.items()
                for edge in _EDGES
            ),
            f"~router_worker_state{{{routed}}} 1",
            f"~worker_active_decode_blocks{{{rank}}} {16 * self.active}",
            f"~worker_active_prefill_tokens{{{rank}}} 0",
        ]

    async def answer(self, method: str, path: str, body: Any) -> web.Response:
        if self.hangs:
            await asyncio.Event().wait()
        if path == "/metrics":
            return web.Response(text=self.page())
        if path != "/busy_threshold" or not self.admin_api:
            return web.Response(status=404)
        if method == "GET":
            listed = [{"model": model, **values} for model, values in self.thresholds.items()]
            return web.json_response({"thresholds": listed})
        if body["model"] not in self.thresholds:
            return web.Response(status=404)
        self.posts.append(body)
        self.thresholds[body["model"]] |= {f: body[f] for f in FIELDS if body.get(f) is not None}
        return web.json_response(body)

    async def listen(self, address: str = "127.0.0.1", port: int = 0) -> Self:
        async def handle(request: web.BaseRequest) -> web.Response:
            body = await request.json() if request.can_read_body else None
            return await self.answer(request.method, request.path, body)

        self._runner = web.ServerRunner(
            web.Server(handle, handler_cancellation=True, access_log=None), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, address, port).start()
        self.url = root_url(*self._runner.addresses[0])
        return self

    async def close(self) -> None:
        await self._runner.cleanup()
