"""The scoring of `make bench-classes`, on runs whose figures are known."""

import math
from collections.abc import Iterable

import pytest

from dgd_admission.api.names import Json
from e2e.rig.class_cases import ON_A_GPUS_TIMINGS, ON_VLLM, Case
from e2e.rig.class_contest import judge, worst
from e2e.rig.class_score import Account, leftover_used, share_error
from e2e.rig.traffic import Objective

CASES = {case.name: case for case in ON_A_GPUS_TIMINGS}
GOAL = Objective(ttft=2, itl=0.05)


def done(at: float, ttft: float = 0.5, itl: float = 0.025, tokens: int = 21) -> Json:
    """Returns an answered request, which by default is on time and lasts for a second."""
    lengths = {"input_tokens": 100, "output_tokens": tokens}
    return {"at": at, "outcome": "done", "ttft": ttft, "itl": itl, **lengths}


def unserved(at: float, outcome: str = "rejected") -> Json:
    return done(at, math.inf, math.inf) | {"outcome": outcome}


def steady(rate: int, start: int, end: int) -> list[Json]:
    return [done(n / rate) for n in range(start * rate, end * rate)]


def account(requests: Iterable[Json], capacity: float = 10) -> Account:
    return Account(sorted(requests, key=lambda request: request["at"]), GOAL, capacity)


@pytest.mark.parametrize(
    ("miss", "refused"),
    [
        (unserved(1), 0.5),
        (unserved(1, "failed"), 0),
        (unserved(1, "open"), 0),
        (done(1, ttft=2.1), 0),
        (done(1, itl=0.06), 0),
    ],
)
def test_every_offered_request_of_the_span_counts(miss: Json, refused: float) -> None:
    chat = account([done(0), miss, unserved(10)])
    assert (chat.on_time((0, 10)), chat.refused((0, 10))) == (0.5, refused)


def test_a_long_answer_counts_where_it_ran() -> None:
    batch = account([done(0, ttft=1, tokens=1561)], capacity=0.1)  # It lasts for 40 s.
    assert batch.used((30, 50)) == pytest.approx(10 / 4 / 20)
    assert batch.used((50, 60)) == 0


def test_a_late_answer_uses_the_pool_and_a_refusal_does_not() -> None:
    batch = account([done(0), done(1, ttft=3), unserved(2), unserved(3, "open")], capacity=1)
    assert batch.used((0, 10)) == pytest.approx(0.2)
    assert batch.used((0, 10), only_on_time=True) == pytest.approx(0.1)


def test_refusing_chat_makes_no_leftover() -> None:
    batch, served = account(steady(1, 0, 60), capacity=5), steady(6, 0, 60)
    for chat in (served, [unserved(request["at"]) for request in served]):
        assert leftover_used(account(chat), batch, (10, 50)) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("a", "b", "error"), [(0.6, 0.2, 0), (0.7, 0.3, 0.2), (0.9, 0, 1), (0, 0, 1)]
)
def test_the_share_error_is_relative_to_each_share(a: float, b: float, error: float) -> None:
    assert share_error({"a": a, "b": b}, {"a": 3, "b": 1}) == pytest.approx(error)


def test_shares_are_of_the_pools_time_and_not_of_requests() -> None:
    cheap, dear = account(steady(4, 0, 130), capacity=8), account(steady(1, 0, 130), capacity=2)
    assert judge(CASES["shares-1-1"], cheap, dear)["share_error"] == pytest.approx(0)


@pytest.mark.parametrize(
    ("missed", "seconds"),
    [((), 0), ((0,), 1), (range(8), 8), ((*range(4), *range(6, 12)), 12), (range(45), 60)],
)
def test_settling_ends_where_a_whole_stretch_is_on_time(
    missed: Iterable[int], seconds: int
) -> None:
    chat = account(unserved(at) if at in missed else done(at) for at in range(60))
    assert chat.settle_seconds((0, 60)) == seconds


def test_chat_is_scored_from_the_floods_first_instant() -> None:
    chat = account(unserved(at) if at < 25 else done(at) for at in range(130))
    assert judge(CASES["short"], chat, account([]))["top_on_time"] == pytest.approx(0.95)


def test_a_return_is_timed_from_chats_first_request() -> None:
    chat = account([*map(unserved, range(80, 86)), *steady(1, 86, 150)])
    figures = judge(CASES["returns"], chat, account(steady(9, 0, 80)))
    assert figures["settle_seconds"] == 6
    assert figures["alone_used"] == pytest.approx(0.9, abs=0.01)


def test_only_a_cases_headline_figures_count() -> None:
    good = {"top_on_time": 0.99, "top_refused": 0.01, "leftover_used": 0.9}
    bad = {"top_on_time": 0.9, "top_refused": 0.1, "leftover_used": 0.5}
    figures = worst(
        {
            CASES["short"]: [good],
            CASES["quiet-chat"]: [good, bad],
            CASES["short-new"]: [bad | {"top_on_time": 0.1}],
        }
    )
    unknown = dict.fromkeys(("share_error", "settle_seconds", "alone_used"))
    assert figures == bad | {"leftover_used": 0.9} | unknown


@pytest.mark.parametrize("case", [*ON_A_GPUS_TIMINGS, *ON_VLLM], ids=lambda case: case.name)
def test_each_class_offers_its_load_beyond_the_scored_seconds(case: Case) -> None:
    for part in case.parts:
        sender = part.sender(capacity=10, ends=case.steady[1], seed=1)
        arrivals = sender.workload.arrivals(seed=1)
        rate = (len(arrivals) - part.clump) / sender.workload.seconds
        assert rate == pytest.approx(10 * part.load, rel=0.15)
        assert sender.begins + arrivals[-1].at > case.steady[1]
        assert sum(arrival.at == 0 for arrival in arrivals) == part.clump
