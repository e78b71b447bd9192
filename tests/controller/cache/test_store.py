import pytest

from dgd_admission.api.meta import Key
from dgd_admission.api.names import DYNAMO_GRAPH_LABEL
from dgd_admission.clients.kube.kinds import DEPLOYMENT, DGD, POD, POLICY
from dgd_admission.controller.cache.store import Cache

KEY = Key("team", "a")


def stored(kind, version, *, uid="first", graph="chat", generation=1, key=KEY, **fields):
    obj = kind.new(key, **fields)
    obj["metadata"] |= {
        "resourceVersion": str(version),
        "uid": uid,
        "generation": generation,
        "labels": {DYNAMO_GRAPH_LABEL: graph},
    }
    return obj


@pytest.fixture
def changes():
    return []


@pytest.fixture
def cache(changes):
    return Cache(lambda kind, old, new: changes.append(new))


def test_an_older_event_does_not_replace_our_own_write(cache):
    cache.written(DEPLOYMENT, stored(DEPLOYMENT, 10, spec={"replicas": 2}), None)
    cache.put(DEPLOYMENT, stored(DEPLOYMENT, 9, spec={"replicas": 1}))
    assert cache.get(DEPLOYMENT, KEY)["spec"] == {"replicas": 2}


def test_the_event_of_our_own_write_triggers_nothing(cache, changes):
    cache.written(DEPLOYMENT, stored(DEPLOYMENT, 10), None)
    cache.put(DEPLOYMENT, stored(DEPLOYMENT, 10))
    assert changes == []


def test_our_own_event_before_the_response_triggers_nothing_but_a_later_change_does(cache, changes):
    with cache.writing(DEPLOYMENT, KEY):
        cache.put(DEPLOYMENT, stored(DEPLOYMENT, 10))
        cache.put(DEPLOYMENT, stored(DEPLOYMENT, 11))
        cache.written(DEPLOYMENT, stored(DEPLOYMENT, 10), None)
    assert [each["metadata"]["resourceVersion"] for each in changes] == ["11"]


def test_an_edit_that_first_shows_in_the_answer_to_a_status_write_triggers_a_reconcile(
    cache, changes
):
    cache.put(DGD, stored(DGD, 1))
    cache.written(DGD, stored(DGD, 2, status={"state": "pending"}), "status")
    assert len(changes) == 1
    cache.written(DGD, stored(DGD, 4, generation=2), "status")
    assert changes[-1]["metadata"]["generation"] == 2


def test_a_status_that_first_shows_in_the_answer_to_an_apply_triggers_a_reconcile(cache, changes):
    cache.written(DEPLOYMENT, stored(DEPLOYMENT, 1, status={}), None)
    cache.written(DEPLOYMENT, stored(DEPLOYMENT, 3, status={"readyReplicas": 1}), None)
    assert [each["status"] for each in changes] == [{"readyReplicas": 1}]


def test_what_we_deleted_stays_gone_but_its_replacement_is_seen(cache):
    cache.put(DEPLOYMENT, stored(DEPLOYMENT, 1))
    cache.deleted(DEPLOYMENT, KEY)
    cache.put(DEPLOYMENT, stored(DEPLOYMENT, 2))
    assert cache.get(DEPLOYMENT, KEY) is None
    cache.written(DEPLOYMENT, stored(DEPLOYMENT, 4, uid="second"), None)
    cache.remove(DEPLOYMENT, KEY, 3)
    assert cache.get(DEPLOYMENT, KEY)["metadata"]["uid"] == "second"


def test_a_listing_from_before_a_delete_does_not_bring_the_object_back(cache):
    cache.remove(POD, KEY, 5)
    cache.put(POD, stored(POD, 4))
    assert cache.get(POD, KEY) is None


def test_a_listing_prunes_only_older_objects_of_its_own_namespace(cache, changes):
    newer, elsewhere = Key("team", "newer"), Key("other", "a")
    for key, version in ((KEY, 1), (newer, 9), (elsewhere, 2)):
        cache.put(DGD, stored(DGD, version, key=key))
    cache.prune(DGD, "team", set(), 5)
    assert set(cache.keys(DGD)) == {newer, elsewhere}
    assert changes[-1] is None


def test_children_follow_their_label(cache):
    cache.put(POD, stored(POD, 1, graph="llama"))
    cache.put(POD, stored(POD, 2, graph="llama-big"))
    assert cache.of_graph(POD, Key("team", "llama")) == []
    assert len(cache.of_graph(POD, Key("team", "llama-big"))) == 1
    cache.remove(POD, KEY, 3)
    assert cache.of_graph(POD, Key("team", "llama-big")) == []


def test_a_pod_keeps_no_variable_but_the_migration_limit(cache):
    secret, limit = ({"name": name, "value": "3"} for name in ("TOKEN", "DYN_MIGRATION_LIMIT"))
    cache.put(POD, stored(POD, 1, spec={"nodeName": "n", "containers": [{"env": [secret]}]}))
    assert cache.get(POD, KEY)["spec"] == {"nodeName": "n"}
    cache.put(POD, stored(POD, 2, spec={"containers": [{"env": [secret, limit]}]}))
    assert cache.get(POD, KEY)["spec"] == {"containers": [{"env": [limit]}]}


def test_a_policy_that_becomes_unreadable_keeps_its_last_limits(cache):
    good = {"target": {"name": "chat"}, "decode": {"requestLimit": 4}}
    cache.put(POLICY, stored(POLICY, 1, spec=good))
    cache.put(POLICY, stored(POLICY, 2, spec=good | {"decode": {"requestLimit": -1}}))
    assert cache.policy(KEY).spec.decode.request_limit == 4
    assert "spec.decode.requestLimit" in cache.problem(POLICY, KEY)
    cache.put(POLICY, stored(POLICY, 3, uid="second", spec={}))
    assert cache.policies(KEY) == []


def test_a_graph_finds_the_policies_that_name_it_or_select(cache):
    def found(namespace, name):
        return [policy.spec.target.name for policy in cache.policies(Key(namespace, name))]

    cache.put(POLICY, stored(POLICY, 1, spec={"target": {"name": "llama"}}))
    assert (found("team", "llama"), found("team", "qwen"), found("x", "llama")) == (
        ["llama"],
        [],
        [],
    )
    cache.put(POLICY, stored(POLICY, 2, spec={"target": {"selector": {}}}))
    assert found("team", "llama") == found("team", "qwen") == found("team", "") == [None]
    cache.remove(POLICY, KEY, 3)
    assert found("team", "llama") == []


@pytest.mark.parametrize("target", [{"name": "chat"}, {"selector": {}}])
def test_a_policy_that_was_never_readable_here_keeps_its_graphs_as_they_are(cache, target):
    cache.put(POLICY, stored(POLICY, 1, spec={"target": target, "fromALaterRelease": 1}))
    [policy] = cache.policies(Key("team", "chat"))
    assert policy.spec.mode == "Audit"
    assert "fromALaterRelease" in cache.problem(POLICY, KEY)
