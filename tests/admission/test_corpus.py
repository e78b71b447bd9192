"""NVIDIA's own manifests, which set no limits and, but for two, are taken to be correct."""

import json
import re
from collections import Counter

import pytest

from dgd_admission.admission.token_budget import lowest_budget
from dgd_admission.api.limits import BUDGET, Limit
from dgd_admission.injection.edit import inject, strip
from tests.support.builders import plan_of, policy
from tests.support.corpus import graphs, needs_corpus

pytestmark = needs_corpus


def has_folded_backslashes(component):
    """Continuations in a `>` script: the shell gives the engine `" --flag"`, which is no flag."""
    return r" \\ --" in json.dumps(component.raw)


@pytest.fixture(scope="module")
def plans():
    return {name: plan_of(graph | {"spec": graph.get("spec")}) for name, graph in graphs().items()}


def test_every_graph_is_read_without_a_false_finding(plans):
    assert len(plans) == 381
    found = [(plan, finding) for plan in plans.values() for finding in plan.findings]
    assert [(each.rule, each.severity) for _, each in found] == [("malformed-flag", "warning")] * 2
    assert all(any(map(has_folded_backslashes, plan.graph.components)) for plan, _ in found)


def test_live_finds_no_error_no_foreign_frontend_and_only_the_expected_obstacles():
    live = policy(tuning={"mode": "Live", "ttft": "1s", "itl": "100ms"})
    plans = [plan_of(graph | {"spec": graph.get("spec")}, live) for graph in graphs().values()]
    rules = {obstacle.finding.rule for plan in plans for obstacle in plan.obstacles}
    assert not [error for plan in plans for error in plan.errors]
    assert not [c.name for plan in plans for c in plan.graph.components if c.runs_other_program]
    assert rules == {
        *("live-without-frontend", "live-on-old-dynamo"),
        *("live-without-kv-router", "live-without-kv-use"),
    }


def test_every_engine_is_found_with_the_role_and_capacity_that_its_command_states(plans):
    backends = Counter()
    for name, plan in plans.items():
        pools = {pool.component.name: pool for pool in plan.pools}
        for component in plan.graph.components:
            words = re.sub(r'\\[n\\]|[\s",=]+', " ", json.dumps(component.raw))
            if not (
                engine := re.search(
                    r"(?:-m +dynamo\.|dynamo-)(vllm|sglang|trtllm|mocker)(?: |-sidecar)", words
                )
            ):
                continue
            pool = pools[component.name]
            backends[pool.backend] += 1
            assert pool.backend == engine[1], name
            if has_folded_backslashes(component):
                continue
            if role := re.search(r"--(?:disaggregation-mode +|is-)(prefill|decode)[ -]", words):
                assert pool.role == role[1], name
            if capacity := re.search(r"--max-(?:num-seqs|running-requests) +(\d+)", words):
                assert pool.limits[Limit.MAX_NUM_SEQS].value == int(capacity[1]), name
    assert backends == {"vllm": 316, "trtllm": 100, "sglang": 75, "mocker": 29}


def test_every_budget_that_would_be_advised_goes_in_without_a_finding(plans):
    advised = Counter()
    for name, graph in graphs().items():
        pools = [pool for pool in plans[name].pools if BUDGET not in pool.hand_written]
        budgets = {pool.component.name: lowest_budget(pool, 1024) for pool in pools}
        advised.update(pool.backend for pool in pools if budgets[pool.component.name])
        if given := {pool: {BUDGET.value: tokens} for pool, tokens in budgets.items() if tokens}:
            plan = plan_of(graph, policy(components=given))
            assert plan.findings == plans[name].findings, name
            assert not any(pool.unwritten for pool in plan.pools), name
            assert strip(inject(graph, plan)) == graph, name
    assert advised == {"vllm": 259, "sglang": 57, "mocker": 29}


def test_a_policy_goes_into_every_graph_and_comes_out_again():
    for name, graph in graphs().items():
        if graph.get("spec"):
            plan = plan_of(graph, {"requestLimit": 4, "maxNumSeqs": 64})
            injected = inject(graph, plan)
            again = plan_of(injected)
            assert not plan.errors + again.errors, name
            assert [pool.capacity for pool in again.pools] == [pool.capacity for pool in plan.pools]
            assert strip(injected) == graph, name
