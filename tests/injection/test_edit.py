"""What is written into a DGD, where, and how it comes out again."""

import copy
import json

import pytest

from dgd_admission.api.names import INJECTED_ANNOTATION, RENDERED_ANNOTATION
from dgd_admission.injection.edit import inject, strip, write
from dgd_admission.injection.record import InjectedEntry, read_record
from tests.support.builders import (
    QUEUE,
    REQUEST,
    WAITING,
    as_v1alpha1,
    component,
    container,
    dgd,
    env_of,
    frontend,
    gate_of,
    main_of,
    plan_of,
    policy,
    pool_of,
    rules_of,
    scripted,
    worker,
)

ENGINE = "python3 -m dynamo.vllm"
FOUR = {"requestLimit": 4}
GATE = {REQUEST: "4", WAITING: "4", QUEUE: "8"}
FLAG = {"maxNumSeqs": 4}


def applied(subject, limits, **options):
    made = subject if "spec" in subject else dgd(subject)
    before = copy.deepcopy(made)
    result = inject(made, plan_of(made, limits, **options))
    assert made == before
    assert strip(result) == made
    return result


def test_each_pool_gets_its_own_limits_and_the_frontend_none():
    graph = dgd(frontend(), worker(name="p", kind="prefill"), worker(kind="decode", env={"A": "b"}))
    result = applied(graph, policy(prefill=FOUR, decode={"requestLimit": 9, "queueLimit": 0}))
    assert main_of(result, 0) == main_of(graph, 0)
    assert env_of(main_of(result, 1)) == GATE
    assert list(env_of(main_of(result, 2)).items()) == [
        ("A", "b"),
        (REQUEST, "9"),
        (WAITING, "9"),
        (QUEUE, "0"),
    ]


def test_without_a_policy_nothing_changes():
    assert applied(worker(), None) == dgd(worker())


@pytest.mark.parametrize(
    ("engine", "flag"),
    [
        ("vllm", "--max-num-seqs"),
        ("sglang", "--max-running-requests"),
        ("trtllm", "--max-batch-size"),
        ("mocker", "--max-num-seqs"),
    ],
)
def test_capacity_is_written_as_the_engines_own_flag(engine, flag):
    assert main_of(applied(worker("--model m", engine), FLAG))["args"] == [
        "--model",
        "m",
        flag,
        "4",
    ]


def test_a_multinode_argument_list_stays_a_list():
    main = main_of(applied(worker() | {"multinode": {"nodeCount": 2}}, FLAG))
    assert main["command"] == [*ENGINE.split(), "--max-num-seqs", "4"]
    assert "args" not in main


@pytest.mark.parametrize(
    "script",
    [
        f"{ENGINE} --model m@",
        f"# naïve\nexec {ENGINE} \\\n  --model m@  # the model\necho done\n",
        f"cd /w && {ENGINE}@ 2>&1 | tee log",
        f"echo $$ $(MODEL); {ENGINE} --model $(MODEL)@; echo $(MODEL)",
        "$(LAUNCH)@ &\nwait",
        f"{ENGINE} --model <model>@",
    ],
)
def test_a_flag_goes_on_the_engines_command_inside_the_script(script):
    env = {"MODEL": "org/model", "LAUNCH": ENGINE}
    main = main_of(applied(scripted(script.replace("@", ""), "sh -lc", env=env), FLAG))
    assert main["command"] == ["sh", "-lc"]
    assert main["args"] == [script.replace("@", " --max-num-seqs 4")]


@pytest.mark.parametrize(
    "script",
    [
        f"{ENGINE} --model m>log",
        "$(LAUNCH)",
        f"eval '{ENGINE}'",
        f"{ENGINE} -- x",
        f"{ENGINE}; if x",
    ],
)
def test_a_script_that_cannot_be_edited_with_certainty_stays_untouched(script):
    subject = scripted(script, env={"LAUNCH": f"{ENGINE}; sleep 1"})
    assert main_of(applied(subject, FLAG | FOUR))["args"] == [script]
    assert rules_of(subject, FLAG | FOUR) == ["unresolved-value"]


def test_an_entry_with_value_from_is_kept_whole_and_reported():
    subject = worker(env={QUEUE: {"configMapKeyRef": {"name": "limits", "key": "queue"}}})
    limits = {"requestLimit": 4, "queueLimit": 2}
    env = main_of(applied(subject, limits))["env"]
    assert [entry for entry in env if entry["name"] == QUEUE] == main_of(dgd(subject))["env"]
    assert rules_of(subject, limits) == ["manifest-overrides-policy", "unresolved-value"]


@pytest.mark.parametrize("config_maps", [None, {"shared": {REQUEST: "99"}}])
def test_injected_limits_outrank_env_from_and_say_so(config_maps):
    subject = worker(envFrom=[{"configMapRef": {"name": "shared"}}])
    assert env_of(main_of(applied(subject, FOUR, config_maps=config_maps))) == GATE
    (finding,) = plan_of(subject, FOUR, config_maps).findings
    assert "override" in finding.message
    assert finding.path[-2:] == ("envFrom", 0)


def test_without_a_policy_env_from_gives_the_limit():
    subject = worker(envFrom=[{"configMapRef": {"name": "shared"}}])
    assert gate_of(pool_of(subject, None, {"shared": {REQUEST: "99"}}))[0] == "99 manifest"


def test_pools_that_share_their_lists_are_injected_apart():
    prefill = worker("--model m", name="p", kind="prefill", env={"A": "b"})
    graph = dgd(prefill, prefill | {"name": "d", "type": "decode"})
    result = applied(graph, policy(decode=FLAG))
    assert main_of(result, 0) == main_of(graph, 0) != main_of(result, 1)


def test_every_role_of_a_multinode_sidecar_worker_gets_the_leaders_limits():
    def role(name, env=None):
        runtime = container("dynamo-vllm-sidecar", env, name="runtime")
        made = component(name, None, container("vllm serve m"), pod={"initContainers": [runtime]})
        return {"name": name, "podTemplate": made["podTemplate"]}

    roles = [role("worker"), role("leader", {REQUEST: "4"})]
    result = applied({"name": "w", "type": "worker", "roles": roles}, {"maxNumSeqs": 16})
    for made in result["spec"]["components"][0]["roles"]:
        pod = made["podTemplate"]["spec"]
        assert env_of(pod["initContainers"][0]) == GATE
        assert pod["containers"] == [container("vllm serve m --max-num-seqs 16")]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"podTemplate": None},
        {"podTemplate": {"spec": {}}},
        {"podTemplate": {"spec": {"containers": [{"name": "other"}]}}},
        {"podTemplate": {"spec": {"containers": [{"name": "main"}]}}},
        {"podTemplate": {"spec": {"containers": [{"name": "main", "env": []}]}}},
        {"podTemplate": {"spec": {"containers": [{"name": "main", "env": None}]}}},
    ],
)
@pytest.mark.parametrize("annotations", [None, {}, {"a": "b"}])
def test_missing_and_empty_fields_come_back_as_they_were(fields, annotations):
    graph = dgd({"name": "w", "type": "worker", **fields})
    graph["metadata"]["annotations"] = annotations
    assert gate_of(pool_of(applied(graph, FOUR)))[0] == "4 manifest"


def test_what_the_user_has_changed_since_stays():
    result = applied(worker("--model m"), FLAG)
    main_of(result)["env"][0]["value"] = "3"
    main_of(result)["args"][-1] = "40"
    assert strip(result) == dgd(worker("--model m --max-num-seqs 40", env={REQUEST: "3"}))


@pytest.mark.parametrize(
    ("edited", "left"),
    [
        (
            f"{ENGINE} --max-num-seqs 4 --more # --max-num-seqs 4",
            f"{ENGINE} --more # --max-num-seqs 4",
        ),
        (f"{ENGINE} --max-num-seqs 4 || {ENGINE}", f"{ENGINE} || {ENGINE}"),
        (f"{ENGINE} --max-num-seqs 40", f"{ENGINE} --max-num-seqs 40"),
    ],
)
def test_a_flag_is_found_in_a_script_that_was_edited_around_it(edited, left):
    result = applied(scripted(ENGINE), FLAG)
    main_of(result)["args"] = [edited]
    assert main_of(strip(result))["args"] == [left]


def test_the_record_outlasts_a_conversion():
    graph = dgd(worker("--model m"))
    converted = as_v1alpha1(applied(graph, FLAG))
    service = converted["spec"]["services"]["worker"]
    service["envs"] = service["extraPodSpec"]["mainContainer"].pop("env")
    assert strip(converted) == as_v1alpha1(graph)


def test_rendered_values_are_hand_written_to_the_cluster():
    graph = dgd(worker())
    rendered = inject(graph, plan_of(graph, FOUR), RENDERED_ANNOTATION)
    assert strip(rendered) == rendered
    assert strip(rendered, annotation=RENDERED_ANNOTATION) == graph


def test_a_record_adds_only_what_is_free_and_remembers_only_that():
    graph = dgd(frontend(), worker(env={REQUEST: "9"}, pod={"terminationGracePeriodSeconds": 5}))
    drain = {"preStop": ["wait"], "gracePeriod": 120}
    record = {
        "frontend": InjectedEntry(env={"A": "3"}, **drain),
        "worker": InjectedEntry(env=GATE, **drain),
    }
    result = write(graph, record)
    assert read_record(result) == {
        "frontend": record["frontend"],
        "worker": InjectedEntry(env={WAITING: "4", QUEUE: "8"}, preStop=["wait"]),
    }
    assert main_of(result)["lifecycle"] == {"preStop": {"exec": {"command": ["wait"]}}}
    assert write(result, record) == result
    assert strip(result) == graph


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "[" * 100_000,
        '{"worker": 1}',
        json.dumps({"worker": {"flags": {"--max-num-seqs": "4; reboot"}}}),
    ],
    ids=lambda text: text[:20],
)
def test_a_damaged_record_takes_nothing_out_and_puts_nothing_in(text):
    graph = dgd(scripted(ENGINE, env=GATE))
    damaged = graph | {"metadata": {"name": "chat", "annotations": {INJECTED_ANNOTATION: text}}}
    assert read_record(damaged) == {}
    assert strip(damaged) == graph
