"""`status.history`, and `dgd-admission undo`, which reads it."""

import argparse
import json

import pytest

from dgd_admission.api.meta import Key
from dgd_admission.api.names import TUNED_ANNOTATION
from dgd_admission.api.status import LimitChange, PoolChange, TuningChange
from dgd_admission.cli.errors import CommandError
from dgd_admission.cli.live.undo import undo_last_change
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import CLUSTER_POLICY, DGD, POLICY
from dgd_admission.controller.memory.results import GraphResult
from dgd_admission.controller.reconcile.history import merged
from tests.support import dgds
from tests.support.fake.cluster import ADMIN, NAMESPACE
from tests.support.fake.graphs import graph, limiting, request_limits, selecting, serving, started
from tests.support.fake.server import Failure, Request
from tests.support.fake.session import Session


def change(cluster, *manifests):
    cluster.apply(*manifests)
    cluster.settle()
    return cluster


def history(cluster, kind=POLICY):
    return cluster.get(kind, "chat")["status"].get("history", [])


def values(entry, limit="requestLimit"):
    (pool,) = entry["pools"]
    return [pool[side].get(limit, {}).get("value") for side in ("old", "new")]


def undo(cluster, yes=True, dry_run=False):
    args = argparse.Namespace(yes=yes, dry_run=dry_run)
    cluster.clock.run(
        undo_last_change(Session(cluster.server, ADMIN).api(), Key(NAMESPACE, "chat"), args)
    )
    cluster.settle()


def tune(cluster, request_limit):
    change(cluster, limiting(4, tuning={"mode": "Apply", "ttft": "1s"}), graph())
    tuned = {TUNED_ANNOTATION: f'{{"aggregated": {{"requestLimit": {request_limit}}}}}'}
    cluster.patch(DGD, "chat", {"metadata": {"annotations": tuned}})
    cluster.settle()


def test_a_change_is_recorded_once_with_its_cause_and_outlasts_the_operator(either):
    assert history(serving(either)) == []
    change(either, limiting(8))
    (entry,) = history(either)
    assert (entry["cause"], entry["source"]) == ("Policy", "policy chat, generation 2")
    assert (values(entry), values(entry, "queueLimit")) == ([4, 8], [8, 16])

    either.writes()
    either.restart_operator(kill=True)
    either.settle()
    assert (history(either), either.writes()) == ([entry], [])


def test_the_history_keeps_the_last_ten_changes_the_newest_first(standalone):
    serving(standalone, replicas=1)
    for limit in range(5, 17):
        standalone.apply(limiting(limit))
        standalone.run(30)
    assert [values(entry)[1] for entry in history(standalone)] == list(range(16, 6, -1))
    assert history(standalone, DGD) == history(standalone)


def test_changes_by_the_dgd_the_tuner_and_the_policy_have_different_causes(either):
    tune(either, 12)
    change(either, graph("chat", "--max-num-seqs", "32"))
    assert [entry["cause"] for entry in history(either)] == ["Manifest", "Tuner"]


def test_undo_puts_a_number_back_where_it_was_written(either, capsys):
    undo(change(serving(either), limiting(8)))
    assert either.get(POLICY, "chat")["spec"] == limiting(4)["spec"]
    assert request_limits(either) == [4, 4]
    printed = capsys.readouterr().out
    assert "spec.defaults.requestLimit: 8 -> 4" in printed
    assert "Warning: DynamoGraphDeployment chat: this change restarts the pods" in printed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"defaults": {"requestLimit": "auto"}}, {"defaults": {"requestLimit": 8}}),
        ({"defaults": {"requestLimit": 4}}, {"defaults": {"requestLimit": 4, "maxNumSeqs": 9}}),
        ({"defaults": {"requestLimit": 4, "queueLimit": 0}}, {"defaults": {"requestLimit": 4}}),
        ({}, {"aggregated": {"requestLimit": 8}}),
        ({"aggregated": {"requestLimit": 8}}, {}),
    ],
    ids=["auto", "one more", "one fewer", "the first", "the last"],
)
def test_undo_restores_every_limit(standalone, before, after):
    def limits():
        (pool,) = standalone.get(DGD, "chat")["status"]["admission"]["pools"]
        return pool["limits"]

    had = change(standalone, dgds.policy("chat", **before), graph()) and limits()
    change(standalone, dgds.policy("chat", **after))
    assert limits() != had
    undo(standalone)
    assert limits() == had


def test_undo_under_a_shared_policy_changes_no_other_graph(either):
    change(either, selecting(4), graph(), graph("code"))
    undo(change(either, selecting(8)))
    assert (request_limits(either), request_limits(either, "code")) == ([4, 4], [8, 8])
    assert either.get(POLICY, "undo-chat")["spec"]["components"]


def test_undo_brings_back_the_limits_of_a_deleted_policy(standalone):
    serving(standalone).delete(POLICY, "chat")
    standalone.settle()
    undo(standalone)
    assert request_limits(standalone) == [4, 4]


def test_undo_of_a_tuners_step_stops_the_tuner_from_making_it_again(either):
    tune(either, 12)
    undo(either)
    assert request_limits(either) == [4, 4]
    assert either.get(POLICY, "chat")["spec"]["tuning"]["mode"] == "Recommend"


def test_undo_takes_back_a_percentile_and_leaves_the_limits(either):
    tuning = {"mode": "Live", "ttft": "1s"}
    for limit, more in ((4, {}), (8, {}), (8, {"percentile": 99.5})):
        either.apply(limiting(limit, tuning=tuning | more), graph())
        either.run(200)
    assert len(either.get(POLICY, "chat")["status"]["history"]) == 2

    undo(either)
    assert request_limits(either) == [8, 8]
    assert either.get(POLICY, "chat")["spec"]["tuning"] == tuning


def test_undo_takes_back_a_change_that_is_waiting_and_not_the_one_before(either, capsys):
    change(serving(either), limiting(8))
    starts = started(change(either, limiting(1, suspend=True)))
    undo(either)
    assert (either.get(POLICY, "chat")["spec"]["defaults"], starts) == ({"requestLimit": 8}, [])
    assert "until you resume it" in capsys.readouterr().out


def test_undo_names_the_edit_to_make_where_the_dgd_itself_changed(either):
    change(either, limiting(4), graph("chat", "--max-num-seqs", "64"))
    change(either, graph("chat", "--max-num-seqs", "32"))
    with pytest.raises(CommandError, match="edit it back to maxNumSeqs 64"):
        undo(either)


def test_undo_writes_nothing_without_a_yes_or_a_change_on_record(standalone):
    with pytest.raises(CommandError, match=r"no change of .* serving/chat is on record"):
        undo(serving(standalone))
    undo(change(standalone, limiting(8)), dry_run=True)
    with pytest.raises(CommandError, match="give --yes"):
        undo(standalone, yes=False)
    assert request_limits(standalone) == [8, 8]


@pytest.mark.parametrize(
    ("metadata", "tool"),
    [
        ({"annotations": {"argocd.argoproj.io/tracking-id": "x"}}, "Argo CD"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "x"}}, "Flux"),
        ({"labels": {"app.kubernetes.io/managed-by": "Helm"}}, "Helm"),
    ],
)
def test_undo_says_when_gitops_will_put_the_change_back(standalone, capsys, metadata, tool):
    change(serving(standalone), limiting(8)).patch(POLICY, "chat", {"metadata": metadata})
    undo(standalone, dry_run=True)
    assert f"{tool} manages policy chat, and will put the change back" in capsys.readouterr().out


def test_a_deletion_is_not_blamed_on_the_policy_that_is_left(standalone):
    standalone.apply(dgds.cluster_policy(maximum={"queueLimit": 999}))
    serving(standalone).delete(POLICY, "chat")
    standalone.settle()
    assert history(standalone, DGD)[0]["source"] == "no policy gives it limits any more"


def test_more_changes_in_one_second_than_the_history_keeps_cause_no_endless_writes():
    def result(number):
        pool = PoolChange(component=f"pool-{number}", old={}, new={})
        entry = LimitChange(time="T", cause="Policy", source="p", graphs=("a/b",), pools=(pool,))
        return GraphResult(Key("a", "b"), 1, None, history=(entry,))

    results = [result(number) for number in range(11)]
    first = merged([], results)
    assert (len(first), merged(first, results)) == (10, first)


def test_many_objectives_in_one_second_cause_no_endless_writes_though_the_server_sorts_their_keys():
    def result(number):
        tuning = TuningChange(old={"mode": "Live", "itl": f"{number + 10}ms"})
        graphs = (f"a/{number}",)
        entry = LimitChange(
            time="T", cause="Policy", source="p", graphs=graphs, pools=(), tuning=tuning
        )
        return GraphResult(Key("a", str(number)), 1, None, history=(entry,))

    def stored(changes):
        texts = (json.dumps(change.to_json(), sort_keys=True) for change in changes)
        return [LimitChange.model_validate_json(text) for text in texts]

    results = [result(number) for number in range(11)]
    first = stored(merged([], results))
    assert (len(first), merged(first, results)) == (10, first)


def test_undo_does_not_take_an_older_change_for_one_that_the_history_leaves_out(companion):
    change(change(serving(companion), limiting(8)), limiting(16))
    newest, older = history(companion)
    status = {"history": [newest | {"graphs": ["serving/another"]}, older]}
    companion.fail(POLICY)
    key = Key(NAMESPACE, "chat")
    companion.send(Request(ADMIN, "patch", POLICY.kind, key, {"status": status}, "status"))
    with pytest.raises(CommandError, match="last change of serving/chat is not on record"):
        undo(companion)


def test_undo_does_not_claim_success_over_a_policy_that_its_user_cannot_read(standalone):
    change(change(standalone, graph()), dgds.cluster_policy(defaults={"requestLimit": 1}))

    def denied(request):
        return request.actor == ADMIN and request.kind == CLUSTER_POLICY.kind

    standalone.server.failures.append(Failure(denied, ApiError(403, "forbidden"), 1, False))
    with pytest.raises(CommandError, match="who may read the cluster's policies"):
        undo(standalone)
    assert standalone.all(POLICY) == []


def test_only_the_loss_of_all_limits_is_an_event(either):
    def events():
        return [
            each["message"] for each in either.all("Event") if each["reason"] == "LimitsRemoved"
        ]

    change(serving(either), limiting(8))
    assert events() == []
    either.delete(POLICY, "chat")
    either.settle()
    assert events() == ["the limits of aggregated are taken away"]
