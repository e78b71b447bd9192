"""What `status` makes of the statuses in a cluster."""

from dgd_admission.api.meta import key_of
from dgd_admission.cli.live import overview as gathering
from dgd_admission.cli.live.overview_text import to_text
from tests.support import dgds
from tests.support.builders import REQUEST


def gather(graphs, policies, name=None):
    return gathering.gather(graphs, {key_of(each): each for each in policies}, name=name)


def limit(value, origin="policy"):
    return {"value": value, "origin": origin}


def pool(**fields):
    limits = {"requestLimit": limit(4), "waitingLimit": limit(4, "derived")}
    return {
        "component": "decode",
        "role": "decode",
        "dialect": "per-rank",
        "limits": limits | {"queueLimit": limit(0), "maxNumSeqs": {"origin": "default"}},
        "inForce": {"status": "True", "reason": "Confirmed"},
        **fields,
    }


def report(*pools, **fields):
    known = {"name": "chat", "policy": "limits", "observedGeneration": 1, "policyGeneration": 1}
    return known | {"reason": "Serving", "pools": list(pools or [pool()])} | fields


def dgd(name="chat", generation=1, **status):
    return {
        "metadata": {"namespace": "a", "name": name, "generation": generation},
        "status": status,
    }


def policy(*reports, name="limits", generation=1, ready=("True", "Serving", "")):
    condition = dict(zip(("type", "status", "reason", "message"), ("Ready", *ready), strict=True))
    obj = dgd(name, generation, graphs=list(reports), conditions=[condition])
    return obj | {"spec": {"target": {"name": "chat"}}}


def test_a_rollout_shows_origins_progress_and_deferred_limits():
    rolling = pool(
        pendingLimits=pool()["limits"] | {"requestLimit": limit(8, "tuned")},
        rollout={"reason": "RollingOut", "replicas": 3, "serving": 2, "updated": 1},
        inForce={"status": "False", "reason": "LimitsDiffer", "message": "queueLimit is 16"},
        reportedCapacity=256,
    )
    graph = dgd(admission=report(rolling, reason="RollingOut", message="1 of 3 pods are new"))

    assert to_text(gather([graph], [policy()])).splitlines() == [
        "a/chat: RollingOut (policy limits)",
        "  POOL    REQUEST                  WAITING      QUEUE       MAX SEQS        SERVING  UPDATED  IN FORCE",  # noqa: E501
        "  decode  4 (policy) -> 8 (tuned)  4 (derived)  0 (policy)  256 (reported)  2/3      1/3      no",  # noqa: E501
        "  1 of 3 pods are new",
        "  decode: queueLimit is 16",
    ]


def test_beside_nvidias_operator_the_report_comes_from_the_governing_policy():
    loser = policy(
        report(reason="PolicyConflict"), name="other", ready=("False", "PolicyConflict", "lost")
    )

    overview = gather([dgd(state="successful"), dgd("bare")], [policy(report()), loser])

    bare, chat = overview.to_json()["graphs"]
    assert bare == {"namespace": "a", "name": "bare", "current": False}
    assert (chat["reason"], chat["current"]) == ("Serving", True)
    assert "a/bare: no report" in to_text(overview)
    assert to_text(overview).endswith("policy a/other: PolicyConflict\n  lost")


def test_a_report_on_an_earlier_edit_is_marked_as_outdated():
    for graph, governing in (
        (dgd(generation=2, admission=report()), policy()),
        (dgd(admission=report()), policy(generation=2)),
    ):
        assert "not reported on the latest change" in to_text(gather([graph], [governing]))
    assert "latest change" not in to_text(gather([dgd(admission=report())], [policy()]))


def test_a_policys_trouble_is_shown_once():
    stalled = policy(ready=("False", "NoSpareGPU", "waits"))
    assert not gather([dgd(admission=report(reason="NoSpareGPU"))], [stalled]).policies
    assert gather([], [stalled]).policies
    assert not gather([], [stalled], name="another").policies


def test_a_quoted_log_and_an_unknown_reason_are_printed_harmlessly():
    graph = dgd(admission=report(reason="FromALaterRelease", message="crashed:\n\x1b[2Jboom"))
    text = to_text(gather([graph], [policy()]))
    assert "FromALaterRelease" in text
    assert text.endswith("  crashed:\n  \\x1b[2Jboom")


def test_a_fleet_ends_with_a_summary_and_can_show_only_its_unprotected_pools():
    pools = pool(protected=True), pool(component="prefill", protected=False)
    graphs = [
        dgd(admission=report(*pools)),
        dgd("code", admission=report(pools[0], reason="RolloutHalted")),
    ]
    shown = to_text(gather(graphs, [policy()]).unprotected(), with_totals=True)

    assert [word in shown for word in ("unprotected: prefill", "decode", "code:")] == [1, 0, 0]
    assert shown.splitlines()[-1] == (
        "2 DGDs in 1 namespace: 1 ready, 0 waiting, 1 stalled. 3 pools: 2 protected, 1 unprotected."
    )


def test_a_dgd_with_no_report_is_protected_by_its_current_limits():
    def stored(name, **env):
        return dgds.dgd(name, dgds.mocker("aggregated", env=env)) | dgd(name)

    overview = gather([stored("bare"), stored("limited", **{REQUEST: "4"})], [])
    assert [entry.unprotected for entry in overview.graphs] == [["aggregated"], []]


def test_a_clusters_policy_reports_on_graphs_by_namespace():
    wide = policy(
        report(namespace="a", policy="cdap/limits"), report(namespace="b", reason="Other")
    )
    del wide["metadata"]["namespace"]
    (entry,) = gather([dgd()], [wide]).graphs
    assert (entry.status.reason, entry.current) == ("Serving", True)
