"""From requests to figures."""

from dataclasses import replace

import pytest

from dgd_admission.cli.compare.aiperf import read_records
from dgd_admission.cli.compare.report import saturation
from dgd_admission.cli.compare.report.figures import (
    Request,
    RequestOutcome,
    ServerView,
    Workload,
    summarise,
)
from dgd_admission.cli.errors import CommandError

WORKLOAD = Workload(256, 48, warmup=5, duration=10, seed=1, ttft=1.0, itl=0.1)


def answered(due, ttft=0.2, itl=0.05, lag=0.0):
    return Request(
        due, due + lag, due + lag + ttft + 1, RequestOutcome.ANSWERED, ttft, itl, 48, 256, 0
    )


def test_arrivals_have_the_rate_asked_for_and_follow_the_seed():
    arrivals = WORKLOAD.arrivals(4, repeat=0)
    assert (len(arrivals), sum(map(WORKLOAD.measures, arrivals))) == (60, 40)
    assert arrivals == sorted(arrivals) == WORKLOAD.arrivals(4, repeat=0)
    assert WORKLOAD.arrivals(4, repeat=1) != arrivals != replace(WORKLOAD, seed=2).arrivals(4, 0)


def test_rejections_and_failures_stay_in_the_denominator_and_warm_up_stays_out():
    requests = [
        answered(1, ttft=0.9),
        *(answered(6) for _ in range(3)),
        answered(7, ttft=1.1),
        answered(7, itl=0.2),
        *(Request(8, 8, 8, RequestOutcome.REJECTED) for _ in range(4)),
        Request(9, 9, 9, RequestOutcome.FAILED),
    ]
    figures = summarise(requests, WORKLOAD, ServerView()).figures
    expected = {"goodput": 0.3, "withinObjective": 0.3, "rejected": 0.4, "failed": 0.1}
    expected |= {"requestsPerSecond": 0.5, "outputTokensPerSecond": 24, "ttftP50": 0.2}
    expected |= {"ttftP95": 0.92, "itlP50": 0.05, "itlP95": 0.17}
    assert {key: figures[key] for key in expected} == pytest.approx(expected)


def test_a_backlog_that_is_answered_after_the_run_is_not_throughput():
    figures = summarise([answered(6), answered(7, ttft=30)], WORKLOAD, ServerView()).figures
    assert figures["requestsPerSecond"] == 0.1


def test_with_no_answer_latency_is_unknown_and_goodput_is_zero():
    figures = summarise([Request(8, 8, 8, RequestOutcome.REJECTED)], WORKLOAD, ServerView()).figures
    assert (figures["goodput"], figures["ttftP95"], figures["prefixCacheHits"]) == (0, None, None)


@pytest.mark.parametrize(
    ("request_", "frontend_ttft", "cause"),
    [
        (answered(6, lag=0.01), 0.19, None),
        (answered(6, ttft=3), 2.8, None),
        (answered(6, lag=2), 0.19, "left the client up to 2.00 s late"),
        (answered(6, ttft=3), 0.19, "3.00 s at the client but 0.19 s at the frontend"),
    ],
)
def test_a_queue_in_or_near_the_client_is_detected(request_, frontend_ttft, cause):
    masked = summarise([request_], WORKLOAD, ServerView(mean_ttft=frontend_ttft)).masked
    assert cause in masked if cause else masked is None


def record(index, sent, error=None, **metrics):
    moment = int((1_800_000_000 + sent) * 1e9)
    times = dict.fromkeys(("credit_issued_ns", "request_start_ns", "request_end_ns"), moment)
    return {
        "metadata": {"conversation_id": str(index), **times},
        "metrics": {name: {"value": value} for name, value in metrics.items()},
        **({"error": error} if error else {}),
    }


def test_rejections_are_told_from_failures_whatever_the_overload_code():
    errors = [{"code": 529}, {"code": 503}, {"code": 418, "message": '{"type":"Overloaded"}'}]
    errors += [{"code": 500}, {"message": "timed out"}, None]
    sent = read_records([record(n, n, error) for n, error in enumerate(errors)], range(6))
    assert [request.outcome for request in sent.requests] == ["rejected"] * 3 + ["failed"] * 3


def test_waiting_for_a_connection_is_the_clients_lag_and_not_the_servers_latency():
    records = [record(1, 3, time_to_first_token=2200, http_req_blocked=2000), record(0, 0)]
    started, (late, _) = read_records(records, [0.5, 2.5])
    assert (late.due, late.sent, late.ttft) == pytest.approx((2.5, 5.5, 0.2))
    assert started == pytest.approx(1_799_999_999.5, abs=1e-3)


def test_a_run_in_which_everything_fails_stops_with_the_cause():
    with pytest.raises(CommandError, match="every request failed: Model not found"):
        read_records([record(0, 0, {"code": 404, "message": "Model not found"})], [0])


@pytest.mark.parametrize("capacity", [0, 0.3, 1, 3.8, 250, 1e9])
def test_the_search_finds_saturation_within_a_fifth_or_says_that_it_did_not(capacity):
    shares = {}
    while (rate := saturation.next_probe(shares, first=1)) is not None:
        shares[rate] = 1.0 if rate <= capacity else 0.5
    found = saturation.saturation(shares)
    assert len(shares) <= saturation.MAX_PROBES
    assert found is None if capacity in (0, 1e9) else capacity / 1.2 <= found <= capacity
