"""A mock of what Dynamo's frontend shows an operator: its metrics and its busy thresholds.

Its page follows the bundled nightly. `separate_admin` and `token_threshold` make it a stand-in for
later releases, which follows NVIDIA's source and has not been compared with a running one.
"""

import asyncio
import ssl
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Literal, Self

from aiohttp import web
from yarl import URL

from dgd_admission.api.names import Json
from dgd_admission.clients.frontend import root_url

FIELDS = (
    "active_decode_blocks_threshold",
    "active_prefill_tokens_threshold",
    "active_prefill_tokens_threshold_frac",
)
BATCH_TOKENS = 8192
_EDGES = (0, 0.002, 0.005, 0.01, 0.02, 0.035, 0.064, 0.12, 0.22, 0.47, 1, 2.2, 4.7, 10, 22, "+Inf")
_TTFT_EDGES = ("0", *(str(float(f"{1.3**n:.2g}")) for n in range(-25, 25)), "+Inf")
"""As many bucket edges as Live configures in a frontend."""
_LENGTH_EDGES = (0, 100, 210, 430, 880, 1800, 3700, 7600, 16000, 32000, "+Inf")
_IDLE_ITL = 0.025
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
"""These series pad a page to the 1,000 lines and 120 kB of a real frontend's page."""


@lru_cache(maxsize=4096)
def _buckets(
    name: str,
    label: str,
    seen: tuple[tuple[float, int], ...],
    times: int,
    edges: tuple[float | str, ...],
) -> str:
    """Returns the bucket lines of a histogram, from pairs of a value and its count."""
    counts = (sum(n for value, n in seen if value <= float(edge)) for edge in edges)
    return "\n".join(
        f'{name}_bucket{{{label},le="{edge}"}} {times * count}'
        for edge, count in zip(edges, counts, strict=True)
    )


class MockFrontend:
    """Each read of its page is one more second of the same traffic, for each model.

    Only the first of those seconds is faster, so that load is seen to cost something.
    """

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
        self.ttft, self.shows_metrics = 0.15, True
        self.at_gate = 0
        """How many of the `refused` a worker turns away."""
        self.unavailable = 0
        """How many of the `offered` end with HTTP 503."""
        self.booked_by_others = 0
        """The requests of other frontends, which count in this frontend's router load."""
        self.separate_admin = False
        """Whether the admin API is on a port of its own, and no longer on the clients' port."""
        self.token_threshold: Literal["taken", "ignored", "refused"] = "taken"
        self.adapters: list[str] = []
        """The LoRA adapters of the first model."""
        self.kv_router, self.times_tokens, self.kv_blocks = True, True, 1280
        self.posts: list[Json] = []
        self._start = dict.fromkeys(FIELDS) | start
        self._runners: list[web.ServerRunner] = []
        self.admin_url: URL | None = None
        self._pages = 0
        self.restart()

    def restart(self) -> None:
        self.thresholds = {model: dict(self._start) for model in self.models}
        self._totals: Counter[str] = Counter()
        self._itl_seconds = self._ttft_seconds = 0.0
        self._ttfts: Counter[float] = Counter()
        self._itls: Counter[float] = Counter()

    def start_over(self) -> None:
        """Shows the faster second again, which a leader that came later has missed."""
        self._pages = 0

    def kv_share(self, model: str = "m") -> float | None:
        return self.thresholds[model][FIELDS[0]]

    def page(self) -> str:
        admitted = self.offered - self.refused - self.unavailable
        self._totals.update(offered=self.offered, refused=self.refused, done=admitted)
        self._pages += 1
        self._ttft_seconds += admitted * self.ttft
        itl = _IDLE_ITL if self._pages == 2 else self.itl
        self._itl_seconds += admitted * 47 * itl
        self._totals.update(at_gate=self.at_gate, unavailable=self.unavailable)
        self._ttfts[self.ttft] += admitted * self.times_tokens
        self._itls[itl] += admitted * self.times_tokens
        lines = ["# TYPE ~disconnected_clients gauge", "~disconnected_clients 0"]
        for worker, model in enumerate(self.models):
            lines += self._series(model, worker)
        for adapter in self.adapters:
            lines += [
                f'~model_kv_cache_block_size{{model="{adapter}"}} 16',
                f'~model_ready{{model="{adapter}"}} 1',
            ]
        return self._filler + "\n".join(lines).replace("~", f"{self.prefix}_") + "\n"

    def _series(self, model: str, worker: int) -> list[str]:
        done, label = self._totals["done"] * self.times_tokens, f'model="{model}"'
        ended = f'endpoint="completions",error_type="",{label},status="success"'
        failed = f'endpoint="completions",error_type="unavailable",{label},status="error"'
        rank = f'dp_rank="0",worker_id="{worker}",worker_type="decode"'
        routed = f'{label},router_worker_id="{worker}",state="available",worker_type="decode"'
        values = {
            "model_ready": 1,
            "model_total_kv_blocks": self.kv_blocks,
            "model_max_num_batched_tokens": BATCH_TOKENS,
            "active_requests": self.active,
            "awaiting_first_token_requests": 0,
            "cached_tokens_sum": 0,
            "cached_tokens_count": done,
            "output_tokens_total": 48 * done,
            "model_kv_cache_block_size": 16,
            "model_max_num_seqs": 64,
            "inflight_requests": self.active,
            "queued_requests": 0,
            "requests_started_total": self._totals["offered"],
            "model_rejection_total": self._totals["refused"],
            "model_migration_total": self._totals["at_gate"],
            "input_sequence_tokens_sum": 256 * done,
            "output_sequence_tokens_sum": 48 * done,
            "output_sequence_tokens_count": done,
            "time_to_first_token_seconds_sum": self._ttft_seconds * self.times_tokens,
            "time_to_first_token_seconds_count": done,
            "inter_token_latency_seconds_sum": self._itl_seconds * self.times_tokens,
            "inter_token_latency_seconds_count": 47 * done,
        }
        bookings = [
            f"~worker_active_decode_blocks{{{rank}}} {16 * (self.active + self.booked_by_others)}",
            f"~worker_active_prefill_tokens{{{rank}}} 0",
        ]
        ttfts, itls = tuple(self._ttfts.items()), tuple(self._itls.items())
        return [
            *(f"~{name}{{{label}}} {value}" for name, value in values.items()),
            _buckets("~time_to_first_token_seconds", label, ttfts, 1, _TTFT_EDGES),
            _buckets("~inter_token_latency_seconds", label, itls, 47, _EDGES),
            _buckets("~output_sequence_tokens", label, ((48, done),), 1, _LENGTH_EDGES),
            f"~router_worker_state{{{routed}}} 1",
            f"~requests_total{{{ended}}} {self._totals['done']}",
            f"~requests_total{{{failed}}} {self._totals['unavailable']}",
            *(bookings if self.kv_router else ()),
        ]

    async def answer(self, method: str, path: str, body: Any) -> web.Response:
        """Answers a request to the clients' port."""
        if self.hangs:
            await asyncio.Event().wait()
        if path == "/metrics":
            return web.Response(text=self.page(), status=200 if self.shows_metrics else 500)
        if self.separate_admin:
            return web.Response(status=404)
        return await self.answer_admin(method, path, body)

    async def answer_admin(self, method: str, path: str, body: Any) -> web.Response:
        if self.hangs:
            await asyncio.Event().wait()
        if path != "/busy_threshold" or not self.admin_api:
            return web.Response(status=404)
        if method == "GET":
            names = [*self.thresholds, *self.adapters]
            return web.json_response({"thresholds": [self._entry(name) for name in names]})
        if (values := self._thresholds_of(body["model"])) is None:
            return web.Response(status=404)
        if self.token_threshold == "refused" and FIELDS[1] in body:
            return web.Response(status=422)
        self.posts.append(body)
        values |= {field: body[field] for field in self._fields if body.get(field) is not None}
        return web.json_response(self._entry(body["model"]))

    @property
    def _fields(self) -> tuple[str, ...]:
        return FIELDS if self.token_threshold == "taken" else FIELDS[::2]

    def _thresholds_of(self, name: str) -> dict[str, float | None] | None:
        return self.thresholds.get(self.models[0] if name in self.adapters else name)

    def _entry(self, name: str) -> Json:
        values = self._thresholds_of(name) or {}
        return {"model": name, **{field: values[field] for field in self._fields}}

    async def listen(
        self, address: str = "127.0.0.1", port: int = 0, tls: ssl.SSLContext | None = None
    ) -> Self:
        self.url = await self._serve("answer", address, port, tls)
        return self

    async def listen_for_admin(self, port: int = 0) -> URL:
        """Moves the admin API to a port of its own."""
        self.separate_admin = True
        self.admin_url = await self._serve("answer_admin", self.url.host or "", port, None)
        return self.admin_url

    async def _serve(self, answer: str, address: str, port: int, tls: ssl.SSLContext | None) -> URL:
        handler = partial(self._handle, answer)
        runner = web.ServerRunner(
            web.Server(handler, handler_cancellation=True, access_log=None), shutdown_timeout=0.1
        )
        self._runners.append(runner)
        await runner.setup()
        await web.TCPSite(runner, address, port, ssl_context=tls).start()
        return root_url(address, runner.addresses[0][1], bool(tls))

    async def _handle(self, answer: str, request: web.BaseRequest) -> web.Response:
        body = await request.json() if request.can_read_body else None
        response: web.Response = await getattr(self, answer)(request.method, request.path, body)
        return response

    async def close(self) -> None:
        while self._runners:
            await self._runners.pop().cleanup()
