"""From the frontends' pages to a sample."""

import math

import pytest

from dgd_admission.shedding.catalog import catalog_of
from dgd_admission.shedding.reading import LAST_GAP, LAST_TTFT, TTFT, Layout, Pair, Series, read
from dgd_admission.shedding.sampling import View, observe

AGGREGATED, DISAGGREGATED = Layout(), Layout(1, 1)


def of(name="m", **values):
    return [Series(series, {"model": name}, value) for series, value in values.items()]


def card(name="m", blocks=1000, sequences=64, ready=True):
    sizes = {"model_total_kv_blocks": blocks, "model_max_num_seqs": sequences} if blocks else {}
    return of(name, model_kv_cache_block_size=16, **sizes, **({"model_ready": 1} if ready else {}))


def gauge(name, worker, value, role="decode"):
    return [Series(name, {"worker_id": worker, "dp_rank": "0", "worker_type": role}, value)]


def booked(worker, blocks, role="decode"):
    return gauge("worker_active_decode_blocks", worker, blocks, role)


def routed(worker, model="m", role="decode", state="available"):
    labels = {"model": model, "router_worker_id": worker, "worker_type": role, "state": state}
    return [Series("router_worker_state", labels, 1)]


def ended(error, count):
    labels = {"model": "m", "endpoint": "completions", "status": "error", "error_type": error}
    return [Series("requests_total", labels, count)]


def sample(*pages, earlier=(), model="m", layout=AGGREGATED):
    pairs = [Pair(read(earlier), read(page)) for page in pages]
    catalog = catalog_of([pair.later for pair in pairs], pairs)
    return observe(model, View(pairs, catalog, layout)).sample


def test_counts_are_what_the_tick_gained():
    def page(n):
        counts = of(output_sequence_tokens_sum=900 + 7 * n, output_sequence_tokens_count=n)
        return card() + counts + ended("cancelled", n) + ended("internal", 5 * n)

    found = sample(page(12), earlier=page(10))
    assert (found.output_tokens, found.finished, found.refused) == (14, 2, 0)


@pytest.mark.parametrize("rejections", [0, 4])
def test_a_refusal_counts_once_whichever_series_has_it(rejections):
    assert sample(card() + of(model_rejection_total=rejections) + ended("overload", 4)).refused == 4


@pytest.mark.parametrize(
    "gauges",
    [
        of(inflight_requests=9, queued_requests=3, awaiting_first_token_requests=4),
        of(active_requests=9, awaiting_first_token_requests=3),
        of(active_requests=9)
        + [Series("stage_requests", {"stage": s}, 1) for s in ("preprocess", "route", "dispatch")],
    ],
)
def test_open_and_waiting_requests_come_from_the_gauges_that_a_release_has(gauges):
    found = sample(card() + gauges)
    assert (found.active, found.waiting) == pytest.approx((9, 3))


@pytest.mark.parametrize("table", [[], routed("1")], ids=["1.6", "1.7"])
def test_an_adapters_traffic_is_its_base_models(table):
    traffic = [s for name in "mz" for s in of(name, requests_started_total=2, inflight_requests=1)]
    page = card() + card("z", blocks=None) + booked("1", 100) + traffic + table
    found = sample(page)
    assert catalog_of([read(page)]).names == {"m": ("m", "z")}
    assert (found.offered, found.active, found.bookings.kv_share) == (4, 2, 0.1)


def test_a_model_that_the_dgd_names_is_no_adapter():
    page = read(card() + card("embedder", blocks=None))
    assert list(catalog_of([page], written={"embedder"}).names) == ["embedder", "m"]


def test_before_1_7_a_model_that_has_gone_does_not_hide_the_bookings():
    page = card("old", ready=False) + card() + booked("1", 100) + of(inflight_requests=1)
    assert list(catalog_of([read(page)]).names) == ["m"]
    assert sample(page).bookings.kv_share == 0.1


def two_models(first_tokens):
    page = card() + card("n") + booked("1", 100) + booked("2", 300)
    for model, worker, seconds in (("m", "1", 0.2), ("n", "2", 0.5)):
        page += of(model, inflight_requests=2) + gauge(LAST_GAP, worker, seconds / 10)
        if model in first_tokens:
            page += of(model, **{f"{TTFT}_count": 1, f"{TTFT}_sum": seconds})
            page += gauge(LAST_TTFT, worker, seconds)
    return page


def test_before_1_7_first_tokens_show_which_model_a_worker_serves():
    assert sample(two_models("m")).bookings is None
    assert [sample(two_models("mn"), model=m).bookings.kv_share for m in "mn"] == [0.1, 0.3]


def test_which_model_a_worker_serves_is_remembered():
    page = read(two_models("mn"))
    learned = catalog_of([page], [Pair(read(()), page)]).owners
    assert catalog_of([page], [Pair(page, page)], owners=learned).owners == {"1": {"m"}, "2": {"n"}}


def test_a_lone_model_keeps_its_workers_when_another_model_joins():
    learned = catalog_of([read(card() + booked("1", 100))]).owners
    assert catalog_of([read(two_models(""))], owners=learned).owners == {"1": {"m"}}


def beside_prefill(blocks):
    return card(blocks=blocks, sequences=4) + booked("1", 100) + booked("2", 50, "prefill")


@pytest.mark.parametrize("registered", [200, 2000])
def test_beside_a_prefill_pool_the_sizes_are_decodes_own(registered):
    layout = Layout(1, 1, decode_sequences=256, decode_kv_blocks=2000)
    found = sample(beside_prefill(registered), layout=layout)
    assert (found.pool.sequences, found.pool.kv_tokens) == (256, 32000)
    assert found.bookings.kv_share == 0.05


def test_sizes_that_may_be_prefills_err_towards_serving():
    found = sample(beside_prefill(2000), beside_prefill(200), layout=DISAGGREGATED)
    assert (found.pool.sequences, found.pool.kv_tokens) == (math.inf, 3200)
    assert found.bookings.kv_share * found.pool.kv_tokens == 100 * 16


def test_a_worker_without_a_request_yet_is_a_rank_and_an_excluded_one_is_not():
    table = routed("1") + routed("2") + routed("3", state="excluded")
    found = sample(card() + table + booked("1", 100))
    assert (found.pool.ranks, found.bookings.kv_share) == (2, 0.05)


@pytest.mark.parametrize(("counted", "complete"), [(20, True), (10, False)])
def test_frontends_that_do_not_share_their_bookings_after_all_give_none(counted, complete):
    requests = gauge("worker_active_requests", "1", counted) + of(inflight_requests=10)
    page = card() + routed("1") + booked("1", 100) + requests
    assert bool(sample(page, page).bookings) == complete


def test_the_latest_gap_of_a_frontend_that_has_gone_quiet_does_not_count():
    def page(gap):
        return read(
            card() + booked("1", 10) + gauge("worker_last_inter_token_latency_seconds", "1", gap)
        )

    pairs = [Pair(page(0.15), page(0.15)), Pair(page(0.03), page(0.02))]
    catalog = catalog_of([pair.later for pair in pairs], pairs)
    assert observe("m", View(pairs, catalog, AGGREGATED)).sample.last_gap == 0.02
