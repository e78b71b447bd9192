"""The tuner's queries against a real Prometheus, filled with the histories that mislead tuners."""

import dataclasses
import math
import time
from datetime import UTC, datetime

import pytest
import requests
from prometheus_api_client import PrometheusConnect

from dgd_admission.api.tuning_status import TuningReason
from dgd_admission.cli.compare.server import pool_queries
from dgd_admission.clients.prometheus import Prometheus
from dgd_admission.clients.prometheus_settings import PrometheusSettings
from dgd_admission.controller.tuner.observe import observe
from dgd_admission.tuning.subject import SkipTuningError, Subject, TunedPool, TunerObjective
from e2e.host.commands import background, free_port, run
from e2e.host.programs import program, promtool
from e2e.host.wait import wait_until
from hack import dashboard

NOW = int(time.time()) // 7200 * 7200 - 601
"""No multiple of any step."""
AGE, WINDOW, SCRAPE = 1500, 300, 15
F, GATE = "dynamo_frontend_", "dynamo_backend_admission_"
GENERATE = 'dynamo_endpoint="generate"'


def rising(rate):
    return lambda seconds: rate * seconds


def tripled(seconds_ago):
    started = {
        (f"{F}requests_started_total", ""): lambda t: 3 * t + 6 * max(t - AGE + seconds_ago, 0)
    }
    return frontend() | started


def frontend(offered=10, completed=6, rejected=4, **errors):
    """`errors` are rates by `error_type`."""
    series = {
        (f"{F}disconnected_clients", ""): 0,
        (f"{F}inflight_requests", ""): 3 * completed,
        (f"{F}queued_requests", ""): completed / 2,
        (f"{F}requests_started_total", ""): rising(offered),
        (f"{F}requests_total", 'status="success"'): rising(completed),
    }
    if rejected:
        series[f"{F}model_rejection_total", ""] = rising(rejected)
    for kind, rate in errors.items():
        series[f"{F}requests_total", f'error_type="{kind}"'] = rising(rate)
    means = {
        "time_to_first_token_seconds": 0.5,
        "inter_token_latency_seconds": 0.05,
        "input_sequence_tokens": 256,
        "output_sequence_tokens": 50,
    }
    for name, mean in means.items():
        series[f"{F}{name}_sum", ""] = rising(completed * mean)
        series[f"{F}{name}_count", ""] = rising(completed)
    for edge, share in {"0.47": 0.5, "1": 0.9, "+Inf": 1}.items():
        series[f"{F}time_to_first_token_seconds_bucket", f'le="{edge}"'] = rising(completed * share)
    return series


def worker(running=16):
    return {
        ("dynamo_component_inflight_requests", GENERATE): running + 2,
        ("dynamo_component_requests_total", GENERATE): rising(9),
        ("dynamo_component_request_duration_seconds_sum", GENERATE): rising(running + 2),
        (f"{GATE}engine_request_count", 'dp_rank="0"'): 0,
        (f"{GATE}engine_request_count", 'dp_rank="unspecified"'): running,
        (f"{GATE}request_queue_count", 'dp_rank="unspecified"'): 2,
        (f"{GATE}request_admit_total", 'source="direct"'): rising(2),
        (f"{GATE}request_admit_total", 'source="queue"'): rising(4),
    }


LEGACY_WORKER = {
    ("dynamo_component_inflight_requests", GENERATE): 16,
    ("dynamo_component_requests_total", GENERATE): rising(6),
    ("dynamo_component_request_duration_seconds_sum", GENERATE): rising(16),
    ("dynamo_request_queue", ""): 1,
    ("dynamo_work_handler_permit_wait_seconds_sum", ""): rising(1),
}
GATE_OFF = dict.fromkeys(worker(), 0) | {
    ("dynamo_component_inflight_requests", GENERATE): 16,
    ("dynamo_component_requests_total", GENERATE): rising(6),
    ("dynamo_component_request_duration_seconds_sum", GENERATE): rising(16),
}
DEPRECATED = (f"{F}disconnected_clients", f"{F}inflight_requests", f"{F}queued_requests")
SUCCESSORS = {
    (f"{F}model_ready", 'model="m"'): 1,
    (f"{F}active_requests", ""): 18,
    (f"{F}stage_requests", 'stage="route"'): 1,
    (f"{F}stage_requests", 'stage="dispatch"'): 2,
}
SIZES = {
    (f"{F}router_{counter}_total", f'policy_class="{name}",worker_type="{role}"'): rising(rate)
    for counter, name, role, rate in (
        ("admission_received", "tokens-0", "prefill", 10),
        ("admission_received", "tokens-0", "decode", 6),
        ("queue_backpressure", "tokens-0", "prefill", 4),
        ("queue_backpressure", "tokens-0", "decode", 0),
        ("admission_received", "batch", "prefill", 1),
        ("queue_backpressure", "batch", "prefill", 1),
    )
}
ALWAYS = range(0, AGE + 1, SCRAPE)
PODS = {
    "front": (frontend(), ALWAYS),
    "front-other-graph": (frontend(offered=99), ALWAYS),
    "front-twice": (frontend(), ALWAYS),
    "front-kv": (frontend(rejected=1, overload=1, unavailable=3), ALWAYS),
    "front-router-queue": (frontend(rejected=0, overload=4), ALWAYS),
    "front-code-503": (frontend(unavailable=4), ALWAYS),
    "front-sizes": (frontend() | SIZES, ALWAYS),
    "front-odd-code": (frontend(internal=4), ALWAYS),
    "front-both-names": (frontend() | SUCCESSORS, ALWAYS),
    "front-new-names": (
        {key: each for key, each in frontend().items() if key[0] not in DEPRECATED} | SUCCESSORS,
        ALWAYS,
    ),
    "front-calm": (frontend(offered=6, rejected=0), ALWAYS),
    "front-thin": (frontend(0.2, 0.2, 0), ALWAYS),
    "front-thinner": (frontend(0.01, 0.01, 0), ALWAYS),
    "front-idle": (frontend(0, 0, 0), ALWAYS),
    "front-unused": ({(f"{F}disconnected_clients", ""): 0}, ALWAYS),
    "front-nan": (frontend() | {(f"{F}inter_token_latency_seconds_sum", ""): math.nan}, ALWAYS),
    "front-lull": (
        frontend() | {(f"{F}requests_started_total", ""): lambda t: 9 * min(t, AGE - 60) + t},
        ALWAYS,
    ),
    **{f"front-tripled-{ago}": (tripled(ago), ALWAYS) for ago in (31, 200, 800)},
    "work.a": (worker(), ALWAYS),
    "work-a": (worker(running=64), ALWAYS),
    "work-twice": (worker(), ALWAYS),
    "work-legacy": (LEGACY_WORKER, ALWAYS),
    "work-gate-off": (GATE_OFF, ALWAYS),
    "work-stale": (worker(), range(0, AGE - 120, SCRAPE)),
    "work-gap": (worker(), [t for t in ALWAYS if not AGE - 240 < t < AGE - 60]),
}


def open_metrics():
    lines = []
    for pod, (series, times) in PODS.items():
        for job in ("nvidia", "ours") if pod.endswith("twice") else ("ours",):
            for (name, extra), value in series.items():
                labels = f'namespace="team",pod="{pod}",job="{job}",{extra}'.rstrip(",")
                labels += f',dgd="{pod}",dgd_component="any"'
                lines += [
                    f"{name}{{{labels}}} {value(t) if callable(value) else value} {NOW - AGE + t}"
                    for t in times
                ]
    return "\n".join([*lines, "# EOF\n"])


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    (folder / "history").write_text(open_metrics())
    (folder / "config").write_text("{}")
    run(promtool(), "tsdb", "create-blocks-from", "openmetrics", folder / "history", folder / "db")
    flags = f"--config.file={folder / 'config'}", f"--storage.tsdb.path={folder / 'db'}"
    listen = f"--web.listen-address={address}"
    with background(program("prometheus"), *flags, listen, log=folder / "log"):
        wait_until(lambda: requests.get(f"http://{address}/-/ready", timeout=9).ok, "Prometheus")
        yield Prometheus(PrometheusSettings(f"http://{address}"))


def subject(front="front", *workers, age=AGE):
    pods = workers or ("work.a",)
    pool = TunedPool("worker", pods, len(pods), 1, None)
    return Subject(
        "team", "chat", TunerObjective(1, 0.1), 60, (front,), None, None, pool, NOW - age
    )


@pytest.mark.parametrize(
    "pods",
    [
        ("front", "work.a"),
        ("front", "work-legacy"),
        ("front", "work.a", "work-legacy"),
        ("front-twice", "work-twice"),
        ("front-kv", "work.a"),
        ("front-router-queue", "work.a"),
        ("front-code-503", "work.a"),
        ("front-odd-code", "work.a"),
        ("front-both-names", "work.a"),
        ("front-new-names", "work.a"),
    ],
    ids="+".join,
)
async def test_it_reads_exactly_the_graphs_own_pods_once_each(prometheus, pods):
    seen = await observe(prometheus, subject(*pods), WINDOW, NOW)
    *figures, pools = dataclasses.astuple(seen.current)
    assert figures == pytest.approx([10, 6, 4, 0.5, 0.05, 256, 50, 15])
    assert pools["worker"] == pytest.approx((16, 0, 2, 6, 18, 0))
    assert seen.ttft_share(1) == pytest.approx(0.9)
    assert (seen.window, len(seen.earlier)) == (WINDOW, 3)
    assert seen.scrape_interval == pytest.approx(SCRAPE, rel=0.2)
    assert seen.steady


async def test_a_gate_that_is_off_is_not_taken_for_an_empty_engine(prometheus):
    seen = await observe(prometheus, subject("front", "work-gate-off"), WINDOW, NOW)
    assert dataclasses.astuple(seen.current.pools["worker"]) == pytest.approx((16, 0, 0, 6, 16, 0))
    delay = pool_queries("team", ["work-gate-off"], WINDOW)["queueDelay"]
    assert [series.value for series in await prometheus.instant(delay, NOW)] == [0]


@pytest.mark.parametrize(
    ("title", "pod", "value"),
    [
        ("Running per pod", "work-gate-off", 16),
        ("Running per pod", "work.a", 16),
        ("Wait at the gate", "work-gate-off", 0),
        ("Wait at the gate", "work.a", 2 / 6),
        ("Requests", "front-router-queue", 4),
        ("Requests", "front-code-503", 4),
        ("Live: share refused by size", "front-sizes", 0.4),
    ],
)
async def test_the_dashboard_agrees_with_the_tuner(prometheus, title, pod, value):
    *_, query = next(p for p in dashboard.PANELS if p.title == title).queries.values()
    for name, text in {"namespace": "team", "dgd": pod, "__rate_interval": "5m"}.items():
        query = query.replace(f"${name}", text)
    assert [s.value for s in await prometheus.instant(query, NOW)] == [pytest.approx(value)]


async def test_a_query_frontend_that_rounds_times_changes_nothing(prometheus, monkeypatch):
    """Thanos's rounds the start and the end of a range query down to a multiple of the step."""
    direct, ask = (
        await observe(prometheus, subject(), WINDOW, NOW),
        PrometheusConnect.custom_query_range,
    )

    def rounding(self, query, start, end, step):
        times = (moment.timestamp() // int(step) * int(step) for moment in (start, end))
        return ask(self, query, *(datetime.fromtimestamp(at, UTC) for at in times), step)

    monkeypatch.setattr(PrometheusConnect, "custom_query_range", rounding)
    assert await observe(prometheus, subject(), WINDOW, NOW) == direct


async def test_a_rejection_counter_that_has_yet_to_appear_means_none(prometheus):
    assert (await observe(prometheus, subject("front-calm"), WINDOW, NOW)).current.rejected == 0


async def test_nothing_from_before_the_newest_pod_had_warmed_up_is_read(prometheus):
    seen = await observe(prometheus, subject(age=200), WINDOW, NOW)
    assert (seen.window, seen.earlier) == (160, ())


async def test_thin_traffic_is_read_over_a_longer_window(prometheus):
    assert (await observe(prometheus, subject("front-thin"), WINDOW, NOW)).window >= 500


@pytest.mark.parametrize(
    ("front", "window"), [("front-lull", 300), *(("front-tripled-31", w) for w in (60, 300, 900))]
)
async def test_a_change_of_load_moments_ago_is_not_steady(prometheus, front, window):
    assert not (await observe(prometheus, subject(front), window, NOW)).steady


@pytest.mark.parametrize("ago", [200, 800])
async def test_after_a_change_of_load_only_what_followed_it_is_read(prometheus, ago):
    seen = await observe(prometheus, subject(f"front-tripled-{ago}"), 900, NOW)
    assert seen.steady
    assert ago / 2 < seen.window < ago
    assert seen.current.offered == pytest.approx(9)


@pytest.mark.parametrize(
    ("graph", "reason", "cause"),
    [
        (subject("front-idle"), TuningReason.IDLE, "no request"),
        (subject("front-unused"), TuningReason.IDLE, "no request"),
        (subject("front-unscraped"), TuningReason.NOT_ENOUGH_DATA, "pod=front-unscraped; check"),
        (
            subject("front", "work.a", "work-new"),
            TuningReason.NOT_ENOUGH_DATA,
            "pod=work-new; check",
        ),
        (subject("front", "work-stale"), TuningReason.NOT_ENOUGH_DATA, "work-stale are stale"),
        (subject("front", "work-gap"), TuningReason.NOT_ENOUGH_DATA, "have gaps"),
        (subject("front-nan"), TuningReason.NOT_ENOUGH_DATA, "no value for `itl`"),
        (subject("front-thinner"), TuningReason.NOT_ENOUGH_DATA, "fewer than 100"),
        (subject(age=20), TuningReason.NOT_ENOUGH_DATA, "only just become ready"),
        (
            subject('front"} or vector(1) #\\'),
            TuningReason.NOT_ENOUGH_DATA,
            "check that it scrapes",
        ),
    ],
)
async def test_idle_and_unknown_are_told_apart_and_neither_is_zero(
    prometheus, graph, reason, cause
):
    with pytest.raises(SkipTuningError, match=cause) as hold:
        await observe(prometheus, graph, WINDOW, NOW)
    assert hold.value.reason == reason


async def test_a_prometheus_that_refuses_the_connection_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(SkipTuningError, match=f"{address}.*refused") as hold:
        await observe(Prometheus(PrometheusSettings(f"http://{address}")), subject(), WINDOW, NOW)
    assert hold.value.reason == TuningReason.PROMETHEUS_UNAVAILABLE
