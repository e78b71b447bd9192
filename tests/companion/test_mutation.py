"""The mutating webhook's decision. e2e sends it the requests of the real tools."""

import copy
import json

import pytest

from dgd_admission.admission.plan import make_plan
from dgd_admission.api.names import (
    ENFORCED_ANNOTATION,
    INJECTED_ANNOTATION,
    RENDERED_ANNOTATION,
    REVISION_ANNOTATION,
    TUNED_ANNOTATION,
    TUNER_STATE_ANNOTATION,
)
from dgd_admission.companion.mutation import mutated, revision_of, split
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.record import read_record
from dgd_admission.injection.wanted import injected, wanted_record
from tests.support import corpus
from tests.support.builders import (
    OLD_REQUEST,
    QUEUE,
    REQUEST,
    WAITING,
    as_v1alpha1,
    component,
    container,
    dgd,
    env_of,
    frontend,
    main_of,
    policy,
    worker,
)

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
FIRST = policy(prefill={"requestLimit": 4}, decode={"maxNumActiveSeqs": 16})
SECOND = policy(prefill={"requestLimit": 8}, decode={"maxNumActiveSeqs": 32})
DRAINING = policy(defaults={"requestLimit": 4}, rollout={"drain": True})
PREFILL, DECODE, FRONTEND = range(3)


def manifest(flags="--max-num-seqs 128", env=None, replicas=1, **fields):
    prefill = worker("--disaggregation-mode prefill", name="prefill", kind="prefill")
    decode = worker(flags, name="decode", kind="decode", env={"A": "1", **(env or {})}, **fields)
    return dgd(prefill, decode | {"replicas": replicas}, frontend())


def annotated(obj, **annotations):
    """A copy, in which None removes an annotation."""
    obj = copy.deepcopy(obj)
    merged = obj["metadata"].get("annotations", {}) | annotations
    obj["metadata"]["annotations"] = {k: v for k, v in merged.items() if v is not None}
    return obj


def asking(stored, wanted):
    """The reconciler's write."""
    base, current = split(stored)
    record = wanted_record(base, make_plan(read_graph(base), wanted), current)
    return annotated(stored, **{REVISION_ANNOTATION: revision_of(record)})


def landed(stored, wanted):
    return mutated(stored, asking(stored, wanted), wanted)


def applied(stored, obj, wanted):
    """As a client-side apply of a v1beta1 DGD arrives: it replaces the list of components."""
    new = annotated(stored | {"spec": obj["spec"]}, **{LAST_APPLIED: json.dumps(obj)})
    return mutated(stored, new, wanted)


def requests(obj):
    return [env_of(main_of(obj, index)).get(REQUEST) for index in (PREFILL, DECODE)]


@pytest.fixture
def stored():
    return mutated(None, manifest(), FIRST)


def test_a_new_dgd_gets_each_pools_limits_after_the_users_own_entries(stored):
    assert requests(stored) == ["4", "16"]
    assert list(env_of(main_of(stored, DECODE))) == ["A", REQUEST, WAITING, QUEUE]
    assert main_of(stored, DECODE)["args"][-2:] == ["--max-num-active-seqs", "16"]
    assert main_of(stored, FRONTEND) == main_of(manifest(), FRONTEND)


@pytest.mark.parametrize("shape", [copy.deepcopy, as_v1alpha1])
@pytest.mark.parametrize("wanted", [FIRST, DRAINING])
def test_it_is_idempotent_and_deleting_the_policy_undoes_it(shape, wanted):
    written = shape(manifest())
    stored = mutated(None, written, wanted)

    assert stored != written == shape(manifest())
    assert mutated(None, stored, wanted) == stored
    assert mutated(stored, stored, wanted) == stored
    assert mutated(stored, written, wanted) == stored
    assert landed(stored, None) == written


@pytest.mark.parametrize("wanted", [None, policy(mode="Audit", defaults={"requestLimit": 4})])
def test_nothing_is_injected_without_an_enforced_policy(wanted):
    assert mutated(None, manifest(), wanted) == manifest()
    assert mutated(manifest(), manifest("--max-num-seqs 8"), wanted) == manifest("--max-num-seqs 8")


@pytest.mark.parametrize("wanted", [SECOND, None])
@pytest.mark.parametrize("change", [{}, {"replicas": 5}, {"env": {"B": "2"}}, {"tag": "1.7.1"}])
def test_an_update_keeps_the_stored_limits_whatever_the_policy_now_asks_for(stored, wanted, change):
    assert mutated(stored, manifest(**change), wanted) == mutated(None, manifest(**change), FIRST)


def test_scaling_a_dgd_that_has_no_limits_yet_gives_it_none():
    assert mutated(manifest(), manifest(replicas=2), FIRST) == manifest(replicas=2)


def test_scaling_does_not_bring_back_limits_that_were_lost_while_uninstalled(stored):
    bare = stored | {"spec": manifest()["spec"]}
    scaled = stored | {"spec": manifest(replicas=2)["spec"]}

    result = mutated(bare, scaled, FIRST)
    assert (result["spec"], read_record(result)) == (manifest(replicas=2)["spec"], {})


@pytest.mark.parametrize(
    "change", [{"flags": "--max-num-seqs 64"}, {"flags": "--max-num-seqs 128 -dp 2"}]
)
def test_a_change_to_an_engine_takes_the_current_policy_in_the_same_restart(stored, change):
    assert mutated(stored, manifest(**change), SECOND) == mutated(None, manifest(**change), SECOND)


def test_another_runtime_gets_the_limits_in_its_own_dialect():
    wanted = policy(decode={"requestLimit": 4})
    older = mutated(mutated(None, manifest(), wanted), manifest(tag="1.6.1"), wanted)

    assert env_of(main_of(older, DECODE))[OLD_REQUEST] == "4"
    assert REQUEST not in env_of(main_of(older, DECODE))


def test_the_reconcilers_request_lands_the_policy_and_is_not_stored(stored):
    request = asking(stored, SECOND)
    fields = {"f:metadata": {"f:annotations": {f"f:{REVISION_ANNOTATION}": {}}}}
    helm = {"manager": "helm", "operation": "Apply", "fieldsV1": {"f:spec": {}}}
    request["metadata"]["managedFields"] = [helm, {"manager": "dgd-admission", "fieldsV1": fields}]

    result = mutated(stored, request, SECOND, "dgd-admission")

    assert result["metadata"].pop("managedFields") == [helm]
    assert result == mutated(None, manifest(), SECOND)


@pytest.mark.parametrize(("writer", "under"), [("dynamo", FIRST), ("dgd-admission", SECOND)])
def test_a_request_stored_while_the_webhook_was_off_lands_only_when_repeated(stored, writer, under):
    unanswered = asking(stored, SECOND)

    assert mutated(unanswered, unanswered, SECOND, writer) == mutated(None, manifest(), under)


def test_a_replica_with_another_version_of_the_policy_writes_nothing(stored):
    between = policy(defaults={"requestLimit": 6})

    assert mutated(stored, asking(stored, SECOND), between) == stored
    assert mutated(stored, asking(stored, SECOND), None) == stored


@pytest.mark.parametrize(
    "wanted",
    [policy(mode="Audit", decode={"requestLimit": 9}), policy(decode={"maxNumActiveSeqs": 999})],
    ids=["audit", "error"],
)
def test_a_policy_that_cannot_be_enforced_leaves_the_last_good_limits(stored, wanted):
    assert landed(stored, wanted) == stored
    assert requests(mutated(stored, manifest("--max-num-seqs 64"), wanted)) == ["4", "16"]


def test_an_old_copy_of_the_dgd_neither_brings_back_its_values_nor_makes_them_the_users(stored):
    current = landed(stored, SECOND)

    assert mutated(current, stored, SECOND) == current


def test_a_restored_backup_gets_the_policys_present_limits(stored):
    assert mutated(None, stored, SECOND) == mutated(None, manifest(), SECOND)


def test_a_backup_that_is_restored_before_its_policy_keeps_its_limits(stored):
    assert requests(mutated(None, stored, None)) == requests(stored)


def test_an_edited_value_is_the_users_and_outlasts_the_policy(stored):
    edit = copy.deepcopy(stored)
    main_of(edit, DECODE)["env"][1]["value"] = "10"

    result = mutated(stored, edit, FIRST)

    assert env_of(main_of(result, DECODE)) == {"A": "1", REQUEST: "10", WAITING: "10", QUEUE: "20"}
    assert landed(result, None) == manifest(env={REQUEST: "10"})


@pytest.mark.parametrize("tool", [applied, mutated], ids=["apply", "replace"])
@pytest.mark.parametrize(
    "own", [{"env": {REQUEST: "16"}}, {"flags": "--max-num-seqs 128 --max-num-active-seqs 16"}]
)
def test_the_same_value_in_the_users_manifest_belongs_to_the_user(stored, tool, own):
    result = tool(stored, manifest(**own), FIRST)

    assert result["spec"] == stored["spec"]
    assert landed(result, None)["spec"] == manifest(**own)["spec"]


def test_a_variable_that_the_user_adds_to_a_services_envs_leaves_no_copy_of_ours():
    stored, own = mutated(None, as_v1alpha1(manifest()), FIRST), as_v1alpha1(manifest())
    merged = copy.deepcopy(stored)
    for obj in (own, merged):
        obj["spec"]["services"]["prefill"]["envs"] = [{"name": REQUEST, "value": "4"}]

    result = mutated(stored, annotated(merged, **{LAST_APPLIED: json.dumps(own)}), FIRST)

    assert landed(result, None)["spec"] == own["spec"]


def test_committing_the_output_of_render_takes_the_values_over_with_no_restart(stored):
    rendered = injected(manifest(), make_plan(read_graph(manifest()), FIRST), RENDERED_ANNOTATION)

    assert annotated(mutated(stored, rendered, FIRST), **{ENFORCED_ANNOTATION: None}) == rendered
    assert rendered["spec"] == stored["spec"]


@pytest.mark.parametrize("record", [None, "{}", "not json", '{"decode": {"env": {"A": "1"}}}'])
def test_a_lost_or_edited_record_is_put_back(stored, record):
    edit = annotated(stored, **{INJECTED_ANNOTATION: record})

    assert mutated(stored, edit, SECOND) == stored


def test_annotations_that_arrive_as_null_leave_no_trace(stored):
    new = manifest()
    new["metadata"]["annotations"] = None

    assert mutated(stored, new, FIRST) == stored


@pytest.mark.parametrize("text", ["", "[", "[]", "7", '{"metadata": 3}', '{"spec": []}'])
def test_a_damaged_last_applied_annotation_claims_nothing(stored, text):
    result = mutated(stored, annotated(stored, **{LAST_APPLIED: text}), FIRST)

    assert read_record(result) == read_record(stored)


def test_tuned_limits_outlast_a_replace_but_can_be_removed():
    tuning = policy(decode={"requestLimit": 4}, tuning={"mode": "Apply", "ttft": "1s"})
    tuned = {TUNED_ANNOTATION: '{"decode": {"requestLimit": 6}}', TUNER_STATE_ANNOTATION: "{}"}
    stored = mutated(None, annotated(manifest(), **tuned), tuning)
    reset = mutated(stored, annotated(stored, **{TUNED_ANNOTATION: None}), tuning)

    assert mutated(stored, manifest(), tuning) == stored
    assert requests(stored) == requests(reset) == [None, "6"]
    assert requests(landed(reset, tuning)) == [None, "4"]


def test_a_variable_that_nvidias_conversion_moved_is_still_ours():
    stored = mutated(None, as_v1alpha1(manifest()), FIRST)
    service = stored["spec"]["services"]["prefill"]
    service["envs"] = service["extraPodSpec"]["mainContainer"].pop("env")
    labelled = stored | {"metadata": stored["metadata"] | {"labels": {"a": "b"}}}

    assert mutated(stored, labelled, FIRST) == labelled
    assert landed(stored, None) == as_v1alpha1(manifest())


def test_the_drain_is_a_hook_and_a_grace_period_on_workers_and_nothing_on_the_frontend():
    stored = mutated(None, manifest(env={"DYN_SYSTEM_PORT": "9191"}, replicas=6), DRAINING)

    assert "9191" in main_of(stored, DECODE)["lifecycle"]["preStop"]["exec"]["command"]
    pod = stored["spec"]["components"][DECODE]["podTemplate"]["spec"]
    assert pod["terminationGracePeriodSeconds"] == 600
    assert "env" not in main_of(stored, FRONTEND)


def test_the_drain_yields_to_the_dgds_own_settings():
    hook = {"preStop": {"sleep": {"seconds": 9}}}
    own = manifest(lifecycle=hook, pod={"terminationGracePeriodSeconds": 45})

    stored = mutated(None, own, DRAINING)

    pod = stored["spec"]["components"][DECODE]["podTemplate"]["spec"]
    assert (pod["containers"][0]["lifecycle"], pod["terminationGracePeriodSeconds"]) == (hook, 45)
    assert landed(stored, None) == own


def test_beside_a_runtime_sidecar_the_hook_is_on_the_engine():
    runtime = container("dynamo-vllm-sidecar", name="runtime", restartPolicy="Always")
    pool = component(
        "worker", "worker", container("vllm serve m"), pod={"initContainers": [runtime]}
    )

    stored = mutated(None, dgd(pool), DRAINING)

    pod = stored["spec"]["components"][0]["podTemplate"]["spec"]
    assert (list(pod["containers"][0]["lifecycle"]), "env" in main_of(stored)) == (
        ["preStop"],
        False,
    )
    assert env_of(pod["initContainers"][0])[REQUEST] == "4"
    assert landed(stored, None) == dgd(pool)


@pytest.mark.parametrize(
    ("pool", "then"), [("prefill", {"DYN_MIGRATION_LIMIT": "3"}), ("decode", {})]
)
def test_a_stored_migration_limit_goes_only_with_new_limits_that_it_would_harm(pool, then):
    def limiting(pool, limit):
        return policy(**{pool: {"requestLimit": limit}}, rollout={"drain": True})

    before = limiting("prefill", 4)
    stored = injected(manifest(), make_plan(read_graph(manifest()), before))

    assert env_of(main_of(stored, FRONTEND)) == {"DYN_MIGRATION_LIMIT": "3"}
    assert annotated(landed(stored, before), **{ENFORCED_ANNOTATION: None}) == stored
    assert env_of(main_of(landed(stored, limiting(pool, 5)), FRONTEND)) == then


def test_turning_the_drain_off_leaves_only_the_limits():
    plain = policy(defaults={"requestLimit": 4})

    assert landed(mutated(None, manifest(), DRAINING), plain) == mutated(None, manifest(), plain)


@corpus.needs_corpus
def test_each_of_nvidias_manifests_loses_exactly_what_was_injected():
    wanted = policy(defaults={"requestLimit": 16, "maxNumSeqs": 64}, rollout={"drain": True})
    for place, written in corpus.graphs().items():
        stored = mutated(None, written, wanted)
        assert landed(stored, None).get("spec") == written.get("spec"), place
