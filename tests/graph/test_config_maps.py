"""What a ConfigMap may change in the reading of a DGD, and what it may not."""

import pytest

from dgd_admission.graph.config_maps import config_map_names
from dgd_admission.graph.read import read_graph
from tests.support.builders import (
    REQUEST,
    as_v1alpha1,
    dgd,
    env_list,
    mounted,
    plan_of,
    scripted,
    worker,
)

ENGINE = "python3 -m dynamo.vllm"
PRIVATE = "private-text"


def test_every_reference_to_a_config_map_is_found_and_none_to_a_secret():
    projected = {"sources": [{"configMap": {"name": "b"}}, {"secret": {"name": "no"}}]}
    volumes = [
        {"configMap": {"name": "a"}},
        {"projected": projected},
        {"configMap": {"name": "../x"}},
    ]
    subject = worker(
        pod={"volumes": volumes},
        envFrom=[{"configMapRef": {"name": "c"}}, {"secretRef": {"name": "no"}}],
    )
    graph = dgd(subject, env=env_list({"A": {"configMapKeyRef": {"name": "d", "key": "k"}}}))
    assert config_map_names(graph) == config_map_names(as_v1alpha1(graph)) == [*"abcd"]


def test_the_model_card_does_not_follow_a_config_map():
    graph = dgd(worker("--model m --config /c/e.yaml", **mounted("/c")))
    files = {"config": {"e.yaml": "block-size: 32\nmax-num-seqs: 8"}}
    read, bare = (read_graph(graph, each).components[0].worker for each in (files, None))
    assert read.pods[0].settings.limits["maxNumSeqs"]
    assert read.model_card == bare.model_card == (("model", "m"),)


@pytest.mark.parametrize("text", ["x" * 70_000, "f() { f; }; f"], ids=["long", "endless"])
def test_a_script_that_is_too_complex_counts_as_unread(text):
    plan = plan_of(scripted("bash /c/f", **mounted("/c")), None, {"config": {"f": text}})
    assert plan.pools[0].backend == "unknown"


def test_no_flag_is_injected_into_a_command_that_comes_from_a_config_map():
    subject = scripted(". /c/f; $ENGINE", **mounted("/c"))
    plan = plan_of(subject, {"maxNumSeqs": 8}, {"config": {"f": f"ENGINE='{ENGINE}'"}})
    assert plan.pools[0].backend == "vllm"
    assert not plan.pools[0].injections[0].flags


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("bash /c/f", f"{ENGINE} --max-num-seqs {PRIVATE}"),
        (". /c/f", f"{ENGINE} --max-num-seqs {PRIVATE}"),
        (". /c/f", f'{ENGINE} --max-num-seqs "$({PRIVATE})"'),
        (". /c/f", f'{ENGINE} "$({PRIVATE})" --max-num-active-seqs 8'),
        (f". /c/f; {ENGINE}", f"export {REQUEST}={PRIVATE}"),
        (f"{ENGINE} $(cat /c/f)", f"--max-num-sequences={PRIVATE}"),
        (f"{ENGINE} --config /c/f.yaml", f"max-num-seqs: {PRIVATE}"),
        (f"{ENGINE} --config /c/f.yaml", f"max-num-sequences: {PRIVATE}"),
        (f"{ENGINE} --max-num-seqs $f", PRIVATE),
        (f"{ENGINE} --max-num-seqs $(f)", PRIVATE),
    ],
)
def test_no_finding_quotes_a_config_map(script, text):
    subject = scripted(script, envFrom=[{"configMapRef": {"name": "config"}}], **mounted("/c"))
    findings = plan_of(subject, None, {"config": {"f": text, "f.yaml": text}}).findings
    assert findings
    assert PRIVATE not in str([*map(str, findings)])
