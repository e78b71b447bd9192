"""What the operator counts of a graph's requests, and whom its status blames for refusals."""

import pytest

from dgd_admission.clients.kube.kinds import DGD, POLICY
from tests.controller.shedder.test_loop import KV, LIVE, holding, live, message, metric, tuning
from tests.support import dgds
from tests.support.fake.graphs import graph


def counted(name, **labels):
    return metric(f"{name}_requests_total", model="m", **{"class": ""}, **labels)


def gains(cluster, seconds, *names):
    """Returns the increase of each counter, or of each cause of refusals."""

    def now():
        causes = ("objective", "limit", "foreign", "other")
        return [counted("refused", cause=n) if n in causes else counted(n) for n in names]

    before = now()
    cluster.run(seconds)
    return [after - earlier for after, earlier in zip(now(), before, strict=True)]


def report(cluster):
    return cluster.get(POLICY, "chat")["status"]["tuning"]["graphs"][0]


def test_requests_are_counted_as_offered_refused_on_time_and_late(either):
    mock = holding(either)
    mock.offered, mock.refused = 12, 9
    assert gains(either, 10, "offered", "objective", "on_time", "late") == [120, 90, 30, 0]

    mock.ttft = 1.5
    either.run(20)
    assert gains(either, 10, "on_time", "late") == pytest.approx([0, 30], abs=0.1)
    assert (metric("objective_percentile"), metric("replicas", component="aggregated")) == (95, 2)


def test_the_status_says_when_too_few_requests_are_on_time(standalone):
    mock = holding(standalone)
    for second in range(70):
        mock.itl = 0.13 if second % 4 == 0 else 0.05
        standalone.run(1)

    assert report(standalone)["models"][0]["onTimeShare"] == pytest.approx(0.75, abs=0.03)
    assert "under 95% of the requests were on time for m" in message(standalone)

    mock.offered, mock.refused = 12, 9
    for second in range(70):
        mock.itl = 0.13 if second % 4 == 0 else 0.05
        standalone.run(1)

    assert "`percentile` of 95 is infeasible" in message(standalone)
    assert "Set `percentile: 7" in message(standalone)


def test_what_a_frontend_counted_while_it_could_not_be_read_is_counted_once(standalone):
    mock = holding(standalone)
    before, mock.hangs = counted("offered"), True
    standalone.run(30)
    assert metric("shed_share", model="m") is None
    assert report(standalone)["models"][0]["offered"] == 3

    for _ in range(30):
        mock.page()
    mock.hangs = False
    standalone.run(8)

    assert counted("offered") - before == pytest.approx(3 * 38, abs=9)
    assert report(standalone)["models"][0]["offered"] <= 3


def test_a_restart_of_a_frontend_loses_no_count(standalone):
    holding(standalone).restart()
    assert gains(standalone, 10, "offered") == [30]


def test_the_counters_outlast_the_lead_and_end_with_their_graph(standalone):
    holding(standalone)
    standalone.stop_operator()
    assert gains(standalone, 30, "offered") == [0]

    standalone.start_operator()
    standalone.run(20)
    assert gains(standalone, 10, "offered") == [30]

    standalone.delete(DGD, "chat")
    standalone.run(30)
    assert counted("offered") is None


def test_no_refusal_is_shown_once_the_load_has_stopped(standalone):
    mock = holding(standalone)
    mock.offered, mock.refused = 12, 9
    standalone.run(30)
    mock.active = mock.offered = mock.refused = 0
    standalone.run(25)
    assert (report(standalone)["models"][0]["shedShare"], metric("shed_share", model="m")) == (0, 0)

    standalone.run(75)
    assert "nothing is refused" in message(standalone)
    assert "onTimeShare" not in report(standalone)["models"][0]
    assert metric("ttft_seconds", model="m") is None


def test_refusals_at_a_gate_are_blamed_on_its_limits(either):
    mock = holding(either, live(defaults={"requestLimit": 8, "queueLimit": 2}), graph())
    mock.offered, mock.refused, mock.at_gate, mock.itl = 6, 3, 1, 0.044

    assert gains(either, 20, "limit", "objective") == [60, 0]
    assert tuning(either) == ("True", "RefusedByLimit")
    assert "`requestLimit: 8`" in message(either)
    assert report(either)["models"][0]["refusedBy"] == {"limit": 1}


def test_refusals_by_somebody_elses_thresholds_are_named_and_ask_for_no_replicas(either):
    mock = holding(either)
    mock.offered, mock.refused = 12, 9
    for _ in range(40):
        mock.thresholds["m"][KV] = 0
        either.run(1)

    assert tuning(either) == ("False", "ForeignThresholds")
    assert report(either)["models"][0]["refusedBy"] == {"foreign": 1}
    assert "desiredReplicas" not in report(either)

    mock.offered, mock.refused = 3, 0
    either.run(45)
    assert tuning(either) == ("True", "Holding")
    assert report(either)["desiredReplicas"]["aggregated"] <= 2


def test_one_foreign_write_is_undone_without_an_alarm(standalone):
    holding(standalone).thresholds["m"][KV] = 0
    for _ in range(10):
        standalone.run(1)
        assert tuning(standalone) == ("True", "Holding")


def test_an_audit_says_what_is_late_and_what_would_be_refused(either):
    mock = holding(either, dgds.policy("chat", tuning=LIVE, mode="Audit"), graph())
    mock.active, mock.offered, mock.itl = 60, 6, 0.2
    either.run(70)

    (model,) = report(either)["models"]
    assert (model["shedShare"], model["onTimeShare"]) == (0, 0)
    assert model["wouldShedShare"] > 0.2
    assert "under 95% of the requests were on time for m. Live would refuse about" in message(
        either
    )
    assert report(either)["desiredReplicas"]["aggregated"] > 2


def test_a_gates_refusal_that_migration_turns_into_a_503_is_a_refusal(standalone):
    mock = holding(standalone)
    mock.offered, mock.unavailable, mock.at_gate = 6, 3, 9
    assert gains(standalone, 20, "limit", "late") == [60, 0]


def test_a_stray_refusal_at_a_gate_calls_for_no_action(standalone):
    mock = holding(standalone)
    mock.refused = mock.at_gate = 1
    standalone.run(1)
    mock.refused = mock.at_gate = 0
    standalone.run(20)
    assert tuning(standalone) == ("True", "Holding")


def test_requests_that_all_fail_are_named_and_shrink_no_pool(standalone):
    mock = holding(standalone)
    mock.active, mock.unavailable = 0, mock.offered
    standalone.run(75)

    assert tuning(standalone) == ("False", "RequestsFailing")
    assert report(standalone)["models"][0]["onTimeShare"] == 0
    assert "desiredReplicas" not in report(standalone)
    assert "capacity" not in report(standalone)["models"][0]


def test_one_failure_among_requests_that_are_not_timed_gives_no_share_on_time(standalone):
    mock = holding(standalone)
    mock.times_tokens = False
    mock.restart()
    standalone.restart_operator()
    standalone.run(30)
    mock.unavailable = 1
    assert gains(standalone, 10, "late") == [0]


def test_a_page_that_is_empty_once_counts_nothing_twice(standalone):
    mock = holding(standalone)
    before, mock.models = counted("offered"), ()
    standalone.run(1)
    mock.models = ("m",)
    standalone.run(9)
    assert counted("offered") - before == 30
