import json

import pytest

from dgd_admission.admission.dialects import BUNDLED_VERSION
from dgd_admission.in_force.verdict import in_force, worst
from dgd_admission.in_force.worker_report import (
    Registration,
    WorkerReport,
    gate_in,
    registration_in,
)
from tests.support.dgds import dgd, mocker
from tests.support.rendering import planned

OPEN = "INFO x: Initializing TCP server with dispatcher (concurrency=10000, queue=40000)"
FOUR_AND_TWO = {"requestLimit": 4, "queueLimit": 2}


def gate_line(request, waiting, queue, event="gate created"):
    return (
        f"INFO x: Backend admission {event} engine_request_limit={request} "
        f'engine_request_limit_source="X" engine_request_waiting_limit={waiting} '
        f"request_queue_limit={queue} dp_ranks=[0, 1) worker_engine_request_limit=99"
    )


def legacy_line(concurrency, queue):
    return f"Initializing TCP server with dispatcher (concurrency={concurrency}, queue={queue})"


def judge(log, worker=None, limits=FOUR_AND_TWO, changing=False, **registered):
    graph = dgd("chat", worker or mocker("aggregated"))
    (pool,) = planned(graph, **({"defaults": limits} if limits else {})).pools
    registration = Registration(instances=(1,), **registered)
    report = WorkerReport(container="id", gate=gate_in(log), registration=registration)
    return in_force(pool, {"pod-1": report}, changing)


def test_the_last_line_of_the_gate_counts():
    log = "\n".join([gate_line(4, 10000, 2), gate_line(4, 8, 2, "limits updated from"), OPEN])
    assert list(gate_in(log).limits.values()) == [4, 8, 2]


def test_colour_and_json_lines_read_alike():
    coloured = gate_line(4, 8, 2).replace("=", "\x1b[0m\x1b[2m=\x1b[0m").replace(" e", " \x1b[3me")
    fields = {"worker_request_queue_limit": 9, "engine_request_limit": 4, "request_queue_limit": 2}
    fields |= {"engine_request_waiting_limit": 8, "message": "Backend admission gate created"}
    as_json = json.dumps(fields, separators=(",", ":"))
    assert gate_in(coloured) == gate_in(as_json) == gate_in(gate_line(4, 8, 2))


def test_limits_that_the_worker_logged_are_in_force():
    assert judge(gate_line(4, 4, 2)).status == "True"


def test_another_value_is_named_with_the_pod():
    verdict = judge(gate_line(64, 4, 2))
    assert verdict.status == "False"
    assert "pod pod-1: requestLimit is 64, not 4" in verdict.message


def test_old_pods_in_a_rollout_raise_no_alarm():
    verdict = judge(gate_line(64, 4, 2), changing=True)
    assert (verdict.status, verdict.reason) == ("Unknown", "RollingOut")


@pytest.mark.parametrize("tag", [BUNDLED_VERSION, "1.6.1"])
def test_an_image_that_ignores_the_variables_is_caught(tag):
    verdict = judge(OPEN, mocker("aggregated", image=f"dynamo:{tag}"))
    assert "requestLimit is not applied, and should be 4" in verdict.message


@pytest.mark.parametrize("tag", ["1.7.0", "1.8.0", "my-tag"])
@pytest.mark.parametrize(
    "log",
    [
        OPEN,
        legacy_line(30000, 40000),
        f"INFO x: Admission control enabled request_limit=4\n{OPEN}",
        gate_line(4, 4, 2).replace("request_queue_limit", "queue"),
    ],
)
def test_a_log_in_an_untested_format_is_not_a_difference(tag, log):
    verdict = judge(log, mocker("aggregated", image=f"dynamo:{tag}"))
    assert (verdict.status, verdict.reason) == ("Unknown", "NotReported")


@pytest.mark.parametrize("form", ["{}", "Some({})", '"{}"'])
def test_the_values_that_a_later_release_does_log_are_compared(form):
    worker = mocker("aggregated", image="dynamo:1.8.0")
    assert judge(gate_line(*map(form.format, (4, 4, 2))), worker).status == "True"
    wrong = judge(gate_line(form.format(64), "None", "None"), worker)
    assert "requestLimit is 64, not 4. Check" in wrong.message


@pytest.mark.parametrize("image", ["dynamo:1.6.1", "dynamo:my-tag"])
def test_a_legacy_gate_counts_per_process_and_logs_one_less_for_the_queue(image):
    worker = mocker("aggregated", "--data-parallel-size", "2", image=image)
    assert judge(legacy_line(8, 3), worker, ranks=2).status == "True"
    assert judge(legacy_line(4, 3), worker, ranks=2).status == "False"


def test_a_log_without_the_limits_gives_unknown_and_names_the_fix():
    verdict = judge("nothing of note")
    assert verdict.status == "Unknown"
    assert "DYN_LOG" in verdict.message


def test_a_capacity_other_than_the_stated_one_is_a_difference():
    worker = mocker("aggregated", "--max-num-seqs", "8")
    assert "maxNumSeqs is 256, not 8" in judge(gate_line(4, 4, 2), worker, capacity=256).message


@pytest.mark.parametrize(
    ("flags", "registers", "differs"),
    [
        ((), 1024, False),
        ((), None, False),
        ((), 8192, True),
        (("--engine-type", "sglang"), 8192, False),
        (("--max-num-batched-tokens", "512"), 8192, False),
    ],
)
def test_a_policys_token_budget_is_compared_where_it_is_registered(flags, registers, differs):
    found = registered(runtime_config={"max_num_batched_tokens": registers}).token_budget
    limits = {"maxNumBatchedTokens": 1024}
    verdict = judge(OPEN, mocker("aggregated", *flags), limits, token_budget=found)
    assert verdict.status == str(not differs)
    assert ("maxNumBatchedTokens is 8192, not 1024" in verdict.message) == differs


def test_the_cap_is_checked_against_a_capacity_that_only_the_worker_knows():
    worker = mocker("aggregated")
    main = worker["podTemplate"]["spec"]["containers"][0]
    main["command"], main["args"] = ["python3", "-m", "dynamo.vllm"], ["--max-num-active-seqs=512"]
    assert judge(OPEN, worker, limits=None, capacity=1024).status == "True"
    verdict = judge(OPEN, worker, limits=None, capacity=256)
    assert (verdict.status, verdict.reason) == ("False", "CapAboveCapacity")
    assert "cap 512 is above the capacity 256" in verdict.message


def registered(**card):
    entry = {"instance_id": 7, "card_json": {"display_name": "m", **card}}
    return registration_in({"spec": {"data": {"model_cards": {"a/b/generate/7": entry}}}})


def test_the_card_digest_follows_the_model_and_not_the_capacity():
    small, large = (registered(runtime_config={"max_num_seqs": n}) for n in (8, 16))
    assert (small.instances, small.capacity, small.card) == ((7,), 8, large.card)
    assert registered(kv_cache_block_size=32).card != small.card


@pytest.mark.parametrize("data", [None, [], {"model_cards": 3}, {"endpoints": {}}])
def test_a_worker_that_offers_nothing_has_not_registered(data):
    assert registration_in({"spec": {"data": data}}) is None


@pytest.mark.parametrize(("replicas", "status"), [(0, "True"), (1, "Unknown")])
def test_only_a_pool_that_should_have_pods_is_waited_for(replicas, status):
    (spare,) = planned(dgd("chat", mocker("aggregated", replicas=replicas))).pools
    unconfirmed = in_force(spare, {}, changing=False)
    assert worst([("spare", unconfirmed)]).status == "Unknown"
    assert worst([("spare", unconfirmed), ("main", judge(gate_line(4, 4, 2)))]).status == status
