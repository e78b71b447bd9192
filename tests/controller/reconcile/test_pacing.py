"""Related changes make one rollout, and graphs roll out a shared change one at a time."""

import pytest

from dgd_admission.clients.kube.kinds import DGD, POLICY
from tests.support.builders import REQUEST, env_of
from tests.support.fake.graphs import (
    graph,
    limiting,
    readiness,
    request_limits,
    selecting,
    serving,
    started,
)


@pytest.mark.parametrize("order", [1, -1])
def test_two_changes_a_moment_apart_make_one_rollout(standalone, order):
    starts = started(serving(standalone))
    for change in [limiting(8), graph("chat", "--max-num-seqs", "32")][::order]:
        standalone.apply(change)
        standalone.run(2)
    standalone.settle()
    assert (starts, request_limits(standalone)) == (["aggregated"] * 2, [8, 8])


def test_a_policy_and_then_its_dgd_make_one_rollout_beside_nvidias_operator(companion):
    starts = started(serving(companion))
    companion.apply(limiting(8))
    companion.run(2)
    companion.apply(graph("chat", "--max-num-seqs", "32"))
    companion.settle()
    assert (starts, request_limits(companion)) == (["aggregated"] * 2, [8, 8])


def test_a_policy_that_is_deleted_and_made_again_restarts_nothing(either):
    starts = started(serving(either))
    either.delete(POLICY, "chat")
    either.run(3)
    either.apply(limiting(4))
    either.settle()
    assert starts == []


def test_a_new_dgd_waits_for_the_policy_that_follows_it(standalone):
    starts = started(standalone)
    standalone.apply(graph())
    standalone.run(2)
    standalone.apply(limiting(4))
    standalone.settle()
    assert starts.count("aggregated") == 2


def test_changes_that_never_stop_defer_a_rollout_for_half_a_minute_at_most(standalone):
    starts = started(serving(standalone))
    for limit in range(5, 21):
        standalone.apply(limiting(limit))
        standalone.run(2)
    assert starts


def test_graphs_take_a_selectors_change_one_at_a_time_also_across_a_restart(either):
    names = ("a", "b", "c")
    either.apply(selecting(4), *(graph(name) for name in names))
    either.settle()
    either.nodes.start_seconds = 30
    either.apply(selecting(8))
    either.run(10)
    either.restart_operator()

    def done():
        pools = [either.pods(name, "aggregated") for name in names]
        limits = [{env_of(pod["spec"]["containers"][0])[REQUEST] for pod in pods} for pods in pools]
        # Beside NVIDIA's operator a slot is freed while the last old pod drains.
        assert sum(len(set(request_limits(either, name))) > 1 for name in names) <= 1
        return limits == [{"8"}] * 3

    either.until(done)


def test_a_pool_that_restarts_anyway_takes_its_deferred_limits_along(standalone):
    standalone.apply(selecting(4), graph("a"), graph("b"))
    standalone.settle()
    standalone.nodes.start_seconds, starts = 60, started(standalone)
    standalone.apply(selecting(8))
    standalone.run(10)
    (waiting,) = (name for name in "ab" if readiness(standalone, DGD, name)[0] == "WaitingForTurn")

    standalone.apply(graph(waiting, "--max-num-seqs", "32"))
    standalone.settle(quiet=100)

    assert starts == ["aggregated"] * 4
