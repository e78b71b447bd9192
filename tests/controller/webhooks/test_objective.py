"""The warning for an objective that is tightened beyond what a graph does now."""

from tests.support import dgds
from tests.support.fake.graphs import graph

LIVE = {"mode": "Live", "ttft": "1s", "itl": "100ms", "bySize": False}
TIGHT = LIVE | {"itl": "40ms"}
NUMBERS = (
    "m: `itl` 40 ms is below the last minute's mean of 60 ms, so more requests will be refused"
)


def serving(cluster, policy, names=("chat",)):
    cluster.apply(policy, *map(graph, names))
    cluster.run(150)


def test_a_replica_that_does_not_lead_warns_with_both_numbers_and_only_once(either):
    serving(either, dgds.policy("chat", tuning=LIVE))
    either.start_operator()
    either.run(5)

    assert either.apply(dgds.policy("chat", tuning=TIGHT)) == [
        f"DynamoGraphDeployment chat: {NUMBERS}"
    ]
    either.run(5)
    assert either.apply(dgds.policy("chat", tuning=TIGHT | {"ttft": "2s"})) == []


def test_a_new_policy_is_compared_with_the_one_that_it_takes_the_graph_from(either):
    serving(either, dgds.cluster_policy(tuning=LIVE))
    assert f"DynamoGraphDeployment chat: {NUMBERS}" in either.apply(
        dgds.policy("chat", tuning=TIGHT)
    )


def test_a_policy_that_does_not_give_the_objective_gets_no_warning(standalone):
    serving(standalone, dgds.policy("chat", tuning=LIVE))
    assert standalone.apply(dgds.cluster_policy(tuning=TIGHT)) == []


def test_a_fleet_gets_a_few_warnings_and_a_count(companion):
    serving(companion, dgds.cluster_policy(tuning=LIVE), "abcdefgh")

    *first, rest = companion.apply(dgds.cluster_policy(tuning=TIGHT))

    assert first == [f"DynamoGraphDeployment serving/{name}: {NUMBERS}" for name in "abcde"]
    assert rest.endswith("in 3 more cases, in 8 DGDs in all")
