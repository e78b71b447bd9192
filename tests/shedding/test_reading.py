"""From the frontends' scrapes to a sample."""

import math
from dataclasses import replace

import pytest

from dgd_admission.shedding.catalog import catalog_of
from dgd_admission.shedding.reading import (
    LAST_GAP,
    LAST_TTFT,
    TTFT,
    MetricSeries,
    PoolLayout,
    ScrapePair,
    read,
)
from dgd_admission.shedding.sampling import GraphScrapes, observe

AGGREGATED, DISAGGREGATED = PoolLayout(), PoolLayout(1, 1)


def of(name="m", **values):
    return [MetricSeries(series, {"model": name}, value) for series, value in values.items()]


def card(name="m", blocks=1000, sequences=64, ready=True):
    sizes = {"model_total_kv_blocks": blocks, "model_max_num_seqs": sequences} if blocks else {}
    return of(name, model_kv_cache_block_size=16, **sizes, **({"model_ready": 1} if ready else {}))


def gauge(name, worker, value, role="decode"):
    return [MetricSeries(name, {"worker_id": worker, "dp_rank": "0", "worker_type": role}, value)]


def tracked(worker, blocks, role="decode"):
    return gauge("worker_active_decode_blocks", worker, blocks, role)


def routed(worker, model="m", role="decode", state="available"):
    labels = {"model": model, "router_worker_id": worker, "worker_type": role, "state": state}
    return [MetricSeries("router_worker_state", labels, 1)]


def ended(error, count):
    labels = {"model": "m", "endpoint": "completions", "status": "error", "error_type": error}
    return [MetricSeries("requests_total", labels, count)]


def sample(*pages, earlier=(), model="m", layout=AGGREGATED):
    pairs = [ScrapePair(read(earlier), read(page)) for page in pages]
    catalog = catalog_of([pair.later for pair in pairs], pairs)
    return observe(model, GraphScrapes(pairs, catalog, layout)).sample


def test_counts_are_what_the_tick_gained():
    def page(n):
        counts = of(output_sequence_tokens_sum=900 + 7 * n, output_sequence_tokens_count=n)
        return card() + counts + ended("cancelled", n) + ended("internal", 5 * n)

    found = sample(page(12), earlier=page(10))
    assert (found.output_tokens, found.finished, found.refused) == (14, 2, 0)


def test_a_release_that_counts_no_started_requests_still_shows_what_is_offered():
    earlier = card() + of(inflight_requests=5) + ended("cancelled", 1)
    later = card() + of(inflight_requests=7) + ended("cancelled", 2) + ended("overload", 3)
    assert sample(later, earlier=earlier).offered == 6


@pytest.mark.parametrize("rejections", [0, 4])
def test_a_refusal_counts_once_whichever_series_has_it(rejections):
    assert sample(card() + of(model_rejection_total=rejections) + ended("overload", 4)).refused == 4


@pytest.mark.parametrize(
    "gauges",
    [
        of(inflight_requests=9, queued_requests=3, awaiting_first_token_requests=4),
        of(active_requests=9, awaiting_first_token_requests=3),
        of(active_requests=9)
        + [
            MetricSeries("stage_requests", {"stage": s}, 1)
            for s in ("preprocess", "route", "dispatch")
        ],
    ],
)
def test_open_and_waiting_requests_come_from_the_gauges_that_a_release_has(gauges):
    found = sample(card() + gauges)
    assert (found.active, found.waiting) == pytest.approx((9, 3))


@pytest.mark.parametrize("table", [[], routed("1")], ids=["1.6", "1.7"])
def test_an_adapters_traffic_is_its_base_models(table):
    traffic = [s for name in "mz" for s in of(name, requests_started_total=2, inflight_requests=1)]
    page = card() + card("z", blocks=None) + tracked("1", 100) + traffic + table
    found = sample(page)
    assert catalog_of([read(page)]).names == {"m": ("m", "z")}
    assert (found.offered, found.active, found.router_load.kv_share) == (4, 2, 0.1)


def test_a_model_that_the_dgd_names_is_no_adapter():
    page = read(card() + card("embedder", blocks=None))
    assert list(catalog_of([page], written={"embedder"}).names) == ["embedder", "m"]


def test_before_1_7_a_model_that_has_gone_does_not_hide_the_router_load():
    page = card("old", ready=False) + card() + tracked("1", 100) + of(inflight_requests=1)
    assert list(catalog_of([read(page)]).names) == ["m"]
    assert sample(page).router_load.kv_share == 0.1


def two_models(first_tokens):
    page = card() + card("n") + tracked("1", 100) + tracked("2", 300)
    for model, worker, seconds in (("m", "1", 0.2), ("n", "2", 0.5)):
        page += of(model, inflight_requests=2) + gauge(LAST_GAP, worker, seconds / 10)
        if model in first_tokens:
            page += of(model, **{f"{TTFT}_count": 1, f"{TTFT}_sum": seconds})
            page += gauge(LAST_TTFT, worker, seconds)
    return page


def test_before_1_7_first_tokens_show_which_model_a_worker_serves():
    assert sample(two_models("m")).router_load is None
    assert [sample(two_models("mn"), model=m).router_load.kv_share for m in "mn"] == [0.1, 0.3]


def test_which_model_a_worker_serves_is_remembered():
    page = read(two_models("mn"))
    learned = catalog_of([page], [ScrapePair(read(()), page)]).owners
    assert catalog_of([page], [ScrapePair(page, page)], owners=learned).owners == {
        "1": {"m"},
        "2": {"n"},
    }


def test_a_lone_model_keeps_its_workers_when_another_model_joins():
    learned = catalog_of([read(card() + tracked("1", 100))]).owners
    assert catalog_of([read(two_models(""))], owners=learned).owners == {"1": {"m"}}


def beside_prefill(blocks):
    return card(blocks=blocks, sequences=4) + tracked("1", 100) + tracked("2", 50, "prefill")


@pytest.mark.parametrize("registered", [200, 2000])
def test_beside_a_prefill_pool_the_sizes_are_decodes_own(registered):
    layout = PoolLayout(1, 1, decode_sequences=256, decode_kv_blocks=2000)
    found = sample(beside_prefill(registered), layout=layout)
    assert (found.pool.sequences, found.pool.kv_tokens) == (256, 32000)
    assert found.router_load.kv_share == 0.05


def test_sizes_that_may_be_prefills_err_towards_serving():
    found = sample(beside_prefill(2000), beside_prefill(200), layout=DISAGGREGATED)
    assert (found.pool.sequences, found.pool.kv_tokens) == (math.inf, 3200)
    assert found.router_load.kv_share * found.pool.kv_tokens == 100 * 16


def test_a_worker_without_a_request_yet_is_a_rank_and_an_excluded_one_is_not():
    table = routed("1") + routed("2") + routed("3", state="excluded")
    found = sample(card() + table + tracked("1", 100))
    assert (found.pool.ranks, found.router_load.kv_share) == (2, 0.05)


@pytest.mark.parametrize(("counted", "complete"), [(20, True), (10, False)])
def test_frontends_that_turn_out_not_to_share_router_load_give_none(counted, complete):
    requests = gauge("worker_active_requests", "1", counted) + of(inflight_requests=10)
    page = card() + routed("1") + tracked("1", 100) + requests
    assert bool(sample(page, page).router_load) == complete


def test_the_latest_gap_of_a_frontend_that_has_gone_quiet_does_not_count():
    def page(gap):
        return read(
            card() + tracked("1", 10) + gauge("worker_last_inter_token_latency_seconds", "1", gap)
        )

    pairs = [ScrapePair(page(0.15), page(0.15)), ScrapePair(page(0.03), page(0.02))]
    catalog = catalog_of([pair.later for pair in pairs], pairs)
    assert observe("m", GraphScrapes(pairs, catalog, AGGREGATED)).sample.last_gap == 0.02


def sized(tokens, offered, refused, role="decode", model="m"):
    labels = {"model": model, "policy_class": f"tokens-{tokens}", "worker_type": role}
    return [
        MetricSeries("router_admission_received_total", labels, offered),
        MetricSeries(
            "router_queue_backpressure_total", labels | {"reason": "request_limit"}, refused
        ),
        MetricSeries(
            "router_queue_backpressure_total", labels | {"reason": "cached_token_limit"}, 0
        ),
    ]


def test_sizes_count_each_request_once_and_leave_out_other_classes_and_models():
    def page(n):
        prefill = sized(4000, 5 * n, 2 * n, "prefill") + sized(0, n, 0, "prefill")
        others = sized("of-a-user", n, n) + sized(0, n, n, model="other")
        return card() + ended("overload", 3 * n) + prefill + sized(4000, 3 * n, 0) + others

    found = sample(page(3), page(3), earlier=page(2), layout=DISAGGREGATED)

    assert found.sizes == ((0, 2, 0), (4000, 10, 4))
    assert (found.refused, found.refused_by_size) == (6, 4)


def test_a_graph_admits_by_size_only_once_every_frontend_with_requests_does():
    with_file = card() + sized(0, 1, 0)

    assert sample(with_file, card() + of(inflight_requests=1)).sizes == ()
    assert sample(with_file, card()).sizes == ((0, 1, 0),)


def test_only_the_ranks_that_prefill_count_for_the_prefill_rate():
    tokens = "worker_active_prefill_tokens"
    ranks = gauge(tokens, "1", 900, "prefill") + gauge(tokens, "2", 0, "prefill")
    page = card() + ranks + gauge(tokens, "3", 7) + of(model_max_num_batched_tokens=1024)

    found = sample(page, layout=DISAGGREGATED)

    assert (found.busy_ranks, found.prefillers) == (1, {"1", "2"})
    assert found.pool.batch_tokens == math.inf
    assert sample(card() + of(model_max_num_batched_tokens=1024)).pool.batch_tokens == 1024


def test_a_model_gets_the_part_of_the_guards_bytes_that_its_tokens_explain():
    def reading(n, body_bytes):
        tokens = of(input_sequence_tokens_sum=300 * n) + of("b", input_sequence_tokens_sum=100 * n)
        return replace(read(card() + card("b") + tokens), body_bytes=body_bytes)

    def body_bytes(pair):
        return observe(
            "m", GraphScrapes([pair], catalog_of([pair.later]), AGGREGATED)
        ).sample.body_bytes

    assert body_bytes(ScrapePair(reading(1, 1600), reading(2, 3200))) == 1200
    assert body_bytes(ScrapePair(reading(1, None), reading(2, 3200))) is None


def test_the_quickest_request_is_one_of_this_tick_with_its_own_prompt():
    def page(*latest):
        found = card()
        for worker, (seconds, tokens) in zip("123", latest, strict=True):
            found += tracked(worker, 1) + gauge(LAST_TTFT, worker, seconds)
            found += gauge("worker_last_input_sequence_tokens", worker, tokens)
        return found

    earlier = page((0.01, 10), (0.5, 500), (0.5, 500))

    assert sample(page((0.01, 10), (0.3, 300), (0.2, 200)), earlier=earlier).quickest == (0.2, 200)
