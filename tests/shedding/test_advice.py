"""The token budget in the status, and how the command line prints it and the sizes."""

import functools

import pytest

from dgd_admission.admission.objectives import Objective
from dgd_admission.api.live_status import BudgetAdvice, LiveModel, PromptSize
from dgd_admission.cli.live.thresholds import models_table
from dgd_admission.shedding.report import LoopSnapshot, advice_of
from dgd_admission.shedding.setup import setup_of
from e2e.rig.traffic import Traffic
from tests.support.builders import dgd, frontend, plan_of, policy, worker
from tests.support.shedding.engine import SMALL_DENSE
from tests.support.shedding.scenes import one_rank, play


@functools.cache
def stalled():
    phases = (30, Traffic(1.2, 6000, 150, sigma=1)), (90, Traffic(10, 6000, 40, sigma=1))
    return play(one_rank(SMALL_DENSE), *phases, objective=Objective(2, 0.05))


def setup(*pools):
    written = dgd(frontend(), *pools)
    plan = plan_of(written, policy(tuning={"mode": "Live", "ttft": "2s", "itl": "50ms"}))
    return setup_of(written, plan, {})


@pytest.mark.parametrize(
    ("pools", "advised"),
    [
        ([worker("--max-num-seqs 256")], 1024),
        ([worker("--max-num-seqs 1100")], 1100),
        ([worker("--max-num-seqs 4096")], None),
        ([worker("--max-num-seqs 256 --no-enable-chunked-prefill")], None),
        ([worker("--max-num-seqs 256"), worker("--max-num-seqs 256", name="second")], None),
    ],
    ids=["usual", "a large batch", "too large a batch", "no chunks", "two pools"],
)
def test_the_status_advises_only_a_budget_that_the_pool_takes(pools, advised):
    situation = LoopSnapshot({"m": stalled()}, {}, 1, False, stalled().at)

    (model,) = advice_of("chat", setup(*pools), situation).models

    assert (model.advice and model.advice.max_num_batched_tokens) == advised


def test_sglangs_budget_comes_from_its_flag_because_it_registers_another():
    assert setup(worker("--chunked-prefill-size 1024", "sglang")).layout.token_budget == 1024
    assert setup(worker("--max-num-batched-tokens 1024")).layout.token_budget is None


def test_the_command_line_prints_the_shares_and_the_advice():
    shares = {0: 0.0, 750: None, 4800: 0.62}
    model = LiveModel(
        name="m",
        kv_threshold=1,
        offered=9,
        shed_share=0.3,
        sizes=tuple(PromptSize(min_tokens=n, refused_share=share) for n, share in shares.items()),
        advice=BudgetAdvice(max_num_batched_tokens=1024, prefill_rate_cost=0.17),
    )

    *_, sizes, advice = models_table([model]).splitlines()

    assert sizes == "m: refused by the prompt's tokens: 0% from 0, 62% from 4800"
    assert "`maxNumBatchedTokens: 1024`" in advice
    assert "17% of the prefill rate" in advice
