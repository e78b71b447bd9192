"""Properties of every graph and policy. `test_against_bash.py` has those of scripts."""

import copy
import random

import pytest

from dgd_admission.admission.token_budget import lowest_budget
from dgd_admission.injection.edit import inject, strip
from dgd_admission.standalone.unsupported import unsupported
from tests.support.builders import as_v1alpha1, plan_of, policy, rules_of
from tests.support.generators import any_graph, any_policy


@pytest.fixture(scope="module")
def cases():
    made = []
    for seed in range(300):
        rng = random.Random(seed)
        graph = any_graph(rng)
        plan = plan_of(graph, any_policy(rng))
        made.append((seed, graph, plan, inject(graph, plan)))
    assert sum(graph != injected for _, graph, _, injected in made) > 200
    return made


def values(plan):
    return [{limit: value for limit, (value, _) in pool.limits.items()} for pool in plan.pools]


def test_injecting_twice_equals_injecting_once(cases):
    for seed, _, plan, once in cases:
        assert inject(once, plan_of(once, plan.policy)) == once, seed


def test_reading_what_was_injected_gives_back_the_limits(cases):
    valid = [case for case in cases if not case[2].errors]
    assert len(valid) > 100
    for seed, _, plan, injected in valid:
        again = plan_of(injected)
        assert (values(again), again.errors) == (values(plan), ()), seed


def test_removing_the_policy_restores_the_original(cases):
    for seed, graph, _, injected in cases:
        stripped = strip(injected)
        assert inject(stripped, plan_of(stripped)) == graph, seed


def test_the_lowest_budget_of_a_pool_adds_no_finding(cases):
    advised = 0
    for seed, graph, *_ in cases:
        bare = plan_of(graph)
        for pool in bare.pools:
            tokens = lowest_budget(pool, seed + 1)
            if tokens and "maxNumBatchedTokens" not in pool.hand_written:
                advised += 1
                own = policy(components={pool.component.name: {"maxNumBatchedTokens": tokens}})
                assert rules_of(graph, own) == rules_of(graph), seed
    assert advised > 200


def test_both_api_versions_give_the_same_result(cases):
    def outcome(plan):
        pools = [(p.role, p.backend, p.dialect, p.ranks, p.limits) for p in plan.pools]
        return pools, [(f.rule, f.severity, f.component) for f in plan.findings]

    for seed, graph, plan, injected in cases:
        alpha = as_v1alpha1(graph)
        alpha_plan = plan_of(alpha, plan.policy)
        assert outcome(alpha_plan) == outcome(plan), seed
        assert inject(alpha, alpha_plan) == as_v1alpha1(injected), seed


def test_no_finding_or_limit_depends_on_the_replicas(cases):
    """The webhook admits a change of replicas without planning the graph."""

    def outcome(graph, plan):
        pools = [(pool.limits, pool.injections) for pool in plan.pools]
        return pools, plan.findings, unsupported(graph, plan.graph)

    for seed, graph, plan, _ in cases:
        rng, scaled = random.Random(seed), copy.deepcopy(graph)
        for component in scaled["spec"]["components"]:
            component["replicas"] = rng.choice([0, 2, 3, 1000])
        assert outcome(scaled, plan_of(scaled, plan.policy)) == outcome(graph, plan), seed
