"""Scripts that take their flags and variables from files, or add flags on some branches only."""

import pytest

from dgd_admission.injection.edit import inject, strip
from tests.support.builders import (
    REQUEST,
    capacity_of,
    dgd,
    gate_of,
    main_of,
    mounted,
    plan_of,
    pool_of,
    rules_of,
    scripted,
    worker,
)

ENGINE = "python3 -m dynamo.vllm"


def beside(script, text, limits=None):
    return plan_of(scripted(script, **mounted("/c")), limits, {"config": {"f": text}})


@pytest.mark.parametrize(
    ("script", "text"),
    [
        (f". /c/f && {ENGINE} --max-num-seqs $N", "N=40"),
        (f"cd /c; source ./f 40; {ENGINE} $FLAGS", 'FLAGS="--max-num-seqs $1"'),
        ("source /c/f; serve 40", f'serve() {{ {ENGINE} --max-num-seqs "$1"; }}'),
        (f"{ENGINE} $(cat /c/f)", "--max-num-seqs\n40\n"),
        (f'{ENGINE} --max-num-seqs "$(< /c/f)"', "40\n"),
        (f'mapfile -t A < /c/f; {ENGINE} "${{A[@]}}"', "--max-num-seqs\n40\n"),
        (f'A=; while read k v\ndo A="$A --$k=$v"; done </c/f; {ENGINE} $A', "max-num-seqs  40\n"),
        ("/c/f 40", f"{ENGINE} --max-num-seqs $1"),
        ("exec env A=1 /c/f 40", f"# Starts it.\n#!/bin/sh\n{ENGINE} --max-num-seqs $1"),
    ],
)
def test_a_value_in_a_file_that_the_script_reads_is_hand_written(script, text):
    (pool,) = beside(script, text, {"maxNumSeqs": 8}).pools
    assert pool.limits["maxNumSeqs"] == (40, "manifest")
    assert not pool.injections[0].flags


def test_a_sourced_variable_overrides_the_policy():
    (pool,) = beside(f"set -a; . /c/f; {ENGINE}", f"{REQUEST}=5", {"requestLimit": 9}).pools
    assert gate_of(pool) == ["5 manifest", "5 derived", "10 derived"]


def test_an_engine_that_a_sourced_file_starts_is_not_edited():
    plan = beside("source /c/f", ENGINE, {"maxNumSeqs": 8, "requestLimit": 4})
    assert [finding.rule for finding in plan.findings] == ["unresolved-value"]
    assert not plan.pools[0].injections[0].flags


def test_only_a_shell_runs_a_file_that_names_no_interpreter():
    files = {"config": {"f": f"{ENGINE} --max-num-seqs 40"}}
    assert capacity_of(worker(command=["/c/f"], **mounted("/c")), config_maps=files) is None
    assert beside("/c/f", f"#!/usr/bin/python3\n{ENGINE}").pools[0].backend == "unknown"


@pytest.mark.parametrize(
    "script",
    [
        f"{ENGINE} $MORE",
        f"{ENGINE} --config /in/the/image.yaml",
        f'A=(); while read k; do x || continue; A+=("--$k"); done </c/f; {ENGINE} "${{A[@]}}"',
    ],
)
def test_a_flag_that_is_written_over_unread_settings_gets_a_warning(script):
    (finding,) = beside(script, "a\n", {"maxNumSeqs": 8}).findings
    assert (finding.rule, "may set --max-num-seqs too" in finding.message) == (
        "unresolved-value",
        True,
    )


@pytest.mark.parametrize(
    ("engine", "added", "ranks"),
    [
        ("vllm", '--seed "$SEED" --trust-remote-code', 1),
        ("sglang", "--log-level=debug", 1),
        ("mocker", "--speedup-ratio 2", 1),
        ("vllm", "-dp 2", None),
        ("vllm", "--seed 1 $MORE", None),
        ("sglang", "--dp=2", None),
        ("trtllm", "--enable-attention-dp", None),
    ],
)
@pytest.mark.parametrize(
    "form",
    [
        'A=(--model m); [ -f /x ] && A+=({0}); [ -f /y ] && A+=(--y); {1} "${{A[@]}}"',
        "A=; case $X in a) A='{0}';; b) A=--b;; esac; {1} $A",
    ],
)
def test_an_optional_flag_hides_the_ranks_only_if_it_may_change_them(form, engine, added, ranks):
    script = form.format(added, f"python3 -m dynamo.{engine}")
    assert pool_of(scripted(script)).ranks == ranks


def test_a_limit_that_one_branch_sets_again_is_unknown():
    script = f'A=(--max-num-seqs 8); [ "$BIG" ] && A+=(--max-num-seqs 9); {ENGINE} "${{A[@]}}"'
    assert capacity_of(scripted(script)) is None


@pytest.mark.parametrize("end", [" \\\n", "\\\n  \n", " \\\n\necho done\n"])
def test_a_flag_goes_before_a_backslash_that_nothing_follows(end):
    graph = dgd(scripted(f"python3 -m dynamo.sglang \\\n  --tp 2{end}"))
    injected = inject(graph, plan_of(graph, {"maxNumSeqs": 6}))
    assert main_of(injected)["args"][0].endswith(f"--tp 2 --max-running-requests 6{end}")
    assert strip(injected) == graph


@pytest.mark.parametrize(
    "subject",
    [
        worker(command=["/opt/serve"], args=["--max-num-seqs", "8"]),
        scripted("./serve.py --engine-request-limit=8"),
    ],
)
def test_a_limit_that_goes_to_an_unknown_program_gets_a_warning(subject):
    assert rules_of(subject) == ["unresolved-value"]
