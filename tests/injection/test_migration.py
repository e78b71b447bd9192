import pytest

from dgd_admission.injection import migration
from tests.support.builders import dgd, frontend, plan_of, policy, worker


def pod(value):
    return {"spec": {"containers": [{"env": [{"name": "DYN_MIGRATION_LIMIT", "value": value}]}]}}


@pytest.mark.parametrize(("pool", "limit"), [(0, 3), (3, 3), (4, 4), (5, 8), (33, 64)])
def test_the_limit_covers_the_pool(pool, limit):
    assert migration.enough_for(pool) == limit


@pytest.mark.parametrize(
    ("router", "roles", "limited", "free"),
    [
        ("round-robin", ["aggregated"], "aggregated", True),
        ("kv", ["aggregated"], "aggregated", False),
        ("round-robin", ["prefill", "decode"], "prefill", True),
        ("round-robin", ["prefill", "decode"], "decode", False),
    ],
)
def test_migration_is_free_unless_the_router_is_kv_or_decode_rejects(router, roles, limited, free):
    modes = {"aggregated": "agg", "prefill": "prefill", "decode": "decode"}
    pools = [worker(f"--disaggregation-mode {modes[role]}", name=role) for role in roles]
    graph = dgd(frontend(f"--router-mode {router}"), *pools)
    assert migration.is_free(plan_of(graph, policy(**{limited: {"requestLimit": 4}}))) == free


@pytest.mark.parametrize(
    ("env", "pods", "limit"),
    [
        ({}, [{"spec": {}}], 0),
        ({}, [{"spec": {}}, pod("8")], 8),
        ({"DYN_MIGRATION_LIMIT": "0"}, [pod("3")], 0),
        ({"DYN_MIGRATION_LIMIT": "5"}, [], 5),
    ],
)
def test_the_limit_in_force_is_the_dgds_or_else_that_of_its_pods(env, pods, limit):
    assert migration.in_force(plan_of(dgd(frontend(env=env), worker())).graph, pods) == limit


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        ("--migration-limit 0", 0),
        ("--migration-limit 1 --migration-limit=2", 2),
        ("--migration-lim 7", 7),
        ("--migration-limit $(ELSEWHERE)", 0),
        ("--migration-max-seq-len 9", 5),
    ],
)
def test_the_frontends_migration_flag_beats_its_variable(flags, limit):
    plan = plan_of(dgd(frontend(flags, env={"DYN_MIGRATION_LIMIT": "5"}), worker()))
    assert migration.in_force(plan.graph, []) == limit
