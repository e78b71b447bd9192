"""Finding the engine's command, and its values, behind shells and variables."""

import pytest

from dgd_admission.graph.budget import MAX_SCRIPT
from dgd_admission.graph.model import GraphError
from tests.support.builders import (
    REQUEST,
    capacity_of,
    component,
    container,
    gate_of,
    mounted,
    plan_of,
    pool_of,
    rules_of,
    scripted,
    worker,
)

ENGINE = "python3 -m dynamo.vllm"
CONFIG_MAP = [{"configMapRef": {"name": "settings"}}]


@pytest.mark.parametrize(
    "shell",
    ["sh -c", "/bin/bash -lc", "bash -euxo pipefail -c", "bash --login -c --", "tini -- sh -ec"],
)
def test_every_way_to_hand_a_shell_its_script(shell):
    assert capacity_of(scripted(f"{ENGINE} --max-num-seqs 64", shell)) == 64


def test_args_alone_run_under_a_shell():
    assert capacity_of(worker(command=None, args=[f"{ENGINE} --max-num-seqs 64"])) == 64


@pytest.mark.parametrize(
    "script",
    [
        f"{ENGINE} --max-num-seqs $(SEQS)",
        f"{ENGINE} --max-num-seqs $$SEQS",
        f"{ENGINE} --max-num-seqs=${{MISSING:-64}}",
        f"{ENGINE} --model <your-model> --max-num-seqs 64",
        f"{ENGINE} --model {{{{ .Values.model }}}} --max-num-seqs 64",
        f"{ENGINE} `# the capacity` \\\n --max-num-seqs 64",
        f"{ENGINE} >log --max-num-seqs 64",
        f"{ENGINE} --help; {ENGINE} --max-num-seqs 64",
        f"source /opt/venv/bin/activate && {ENGINE} --max-num-seqs $SEQS",
        "numactl -N 0 /usr/bin/python3.12 -u -m dynamo.vllm --max-num-seqs 64",
        "python3 -um dynamo.vllm --max-num-seqs 64",
        f"declare -i N=64; {ENGINE} --max-num-seqs $N",
        f"bash -c '{ENGINE} --max-num-seqs $SEQS'",
        f'COMMAND="{ENGINE} --max-num-seqs 64"; eval "$COMMAND"',
        f'A="--max-num-seqs 64"; if [ "$X" ]; then A="$A --more"; fi; {ENGINE} $A',
        f'A=(--max-num-seqs 64); [ "$X" ] && A+=(--more); {ENGINE} "${{A[@]}}"',
        f'if [ "$X" ]; then {ENGINE} --max-num-seqs 64 -a; else {ENGINE} --max-num-seqs 64; fi',
        f"until {ENGINE} --max-num-seqs 64; do sleep 1; done",
        f"case $X in a) {ENGINE} --max-num-seqs 64;; esac",
        f"python3 -m dynamo.frontend & {ENGINE} --max-num-seqs 64",
        f"cat >/tmp/run <<'END'\n{ENGINE} --max-num-seqs $SEQS\nEND\nbash /tmp/run",
    ],
)
def test_a_value_that_the_script_states_is_read(script):
    subject = scripted(script, env={"SEQS": "64"})
    assert (capacity_of(subject), rules_of(subject)) == (64, [])


@pytest.mark.parametrize(
    "script",
    [
        f"{ENGINE} --max-num-seqs ${{MISSING}}",
        f'{ENGINE} --max-num-seqs "$(nproc)"',
        f"{ENGINE} --max-num-seqs 6`nproc`",
        f"{ENGINE} --max-num-seqs ${{SEQS%4}}",
        f"{ENGINE} --max-num-seqs ${{SECRET:-64}}",
        f"{ENGINE} --max-num-seqs <seqs>",
        f". /etc/engine.env; {ENGINE} --max-num-seqs ${{MISSING:-64}}",
        f"read SEQS </etc/seqs; {ENGINE} --max-num-seqs $SEQS",
        f'if [ "$BIG" ]; then SEQS=128; fi; {ENGINE} --max-num-seqs $SEQS',
        f'[ "$BIG" ] && SEQS=128; {ENGINE} --max-num-seqs $SEQS',
        f'[ "$BIG" ] || SEQS=8; {ENGINE} --max-num-seqs $SEQS',
        f"declare -i N=SEQS*2; {ENGINE} --max-num-seqs $N",
        f'{ENGINE} --max-num-seqs "64',
        f"((SEQS *= 2)); {ENGINE} --max-num-seqs $SEQS",
        f"for SEQS in 1 2; do {ENGINE} --max-num-seqs $SEQS; done",
        f"while true; do {ENGINE} --max-num-seqs $SEQS; SEQS=8; done",
        f'if [ "$X" ]; then {ENGINE} --max-num-seqs 8; else {ENGINE} --max-num-seqs 64; fi',
    ],
)
def test_a_value_that_only_the_running_pod_knows_is_unknown(script):
    secret = {"secretKeyRef": {"name": "s", "key": "k"}}
    subject = scripted(script, env={"SEQS": "64", "SECRET": secret})
    assert (capacity_of(subject), rules_of(subject)) == (None, ["unresolved-value"])


def test_a_default_is_not_trusted_where_an_unseen_config_map_may_set_the_variable():
    subject = scripted(f"{ENGINE} --max-num-seqs ${{SEQS:-64}}", envFrom=CONFIG_MAP)
    assert capacity_of(subject) is None
    assert capacity_of(subject, config_maps={"settings": {}}) == 64
    assert capacity_of(subject, config_maps={"settings": {"SEQS": "8"}}) == 8


@pytest.mark.parametrize(
    ("env", "capacity"),
    [
        ({"A": "64", "SEQS": "$(A)"}, 64),
        ({"SEQS": "$(A)", "A": "64"}, None),  # Only an operator that sorts the list resolves it.
        ({"Z": "64", "SEQS": "$(Z)"}, None),  # Only one that keeps the order does.
        ({"A": "64", "SEQS": "$$(A)"}, None),
        ({"SEQS": {"configMapKeyRef": {"name": "settings", "key": "seqs"}}}, 32),
    ],
)
def test_the_kubelet_expands_only_what_comes_earlier(env, capacity):
    subject = worker("--max-num-seqs $(SEQS)", env=env)
    assert capacity_of(subject, config_maps={"settings": {"seqs": "32"}}) == capacity


def test_a_reference_that_no_order_resolves_reaches_the_gate_as_text():
    assert rules_of(worker(env={REQUEST: "$(Z)", "Z": "8"})) == ["invalid-limit!"]


@pytest.mark.parametrize(
    ("prefix", "request_limit"),
    [
        (f"export {REQUEST}=8;", "8 manifest"),
        (f"{REQUEST}=8", "8 manifest"),
        (f"env {REQUEST}=8", "8 manifest"),
        (f"{REQUEST}=8;", "None manifest"),
        (f"unset {REQUEST};", "None manifest"),
        (f"(export {REQUEST}=8);", "4 policy"),
    ],
)
def test_a_variable_that_the_script_sets_is_hand_written(prefix, request_limit):
    assert gate_of(pool_of(scripted(f"{prefix} {ENGINE}"), {"requestLimit": 4}))[0] == request_limit


def test_a_script_from_a_config_map_is_read():
    subject = worker(command=["/scripts/run.sh"], args=["64"], **mounted("/scripts"))
    files = {"config": {"run.sh": f"#!/usr/bin/env bash\nexec {ENGINE} --max-num-seqs $1\n"}}
    assert capacity_of(subject, config_maps=files) == 64


@pytest.mark.parametrize(
    "script",
    [
        "cat >/tmp/e.yaml <<EOF\n  max_batch_size: $SEQS\n  other: $(hostname)\nEOF\n%s",
        "cat <<'EOF' >/tmp/e.yaml && %s\nmax_batch_size: 64\nEOF\n",
        "cat <<-EOF | cat\n\tx\n\tEOF\ncd /tmp; tee e.yaml <<-EOF\n\tmax_batch_size: 64\n\tEOF\n%s",
        "echo 'a: 1' >/tmp/e.yaml; echo \"max_batch_size: $SEQS\" >>/tmp/e.yaml; %s",
        "printf 'a: 1\\nmax_batch_size: 64\\n' >/tmp/e.yaml; %s",
    ],
)
def test_configuration_that_the_script_writes_is_read(script):
    engine = "python3 -m dynamo.trtllm --extra-engine-args /tmp/e.yaml"
    assert capacity_of(scripted(script % engine, env={"SEQS": "64"})) == 64


@pytest.mark.parametrize("edit", ["sed -i s/64/8/ /tmp/e.yaml", "generate >/tmp/e.yaml"])
def test_configuration_that_the_script_then_changes_is_unknown(edit):
    script = f"echo 'max_batch_size: 64' >/tmp/e.yaml; {edit}\n"
    script += "python3 -m dynamo.trtllm --extra-engine-args /tmp/e.yaml"
    assert capacity_of(scripted(script)) is None


def test_a_script_that_does_not_parse_is_not_edited_or_blamed():
    subject = scripted(f"if then (\n{ENGINE}\n--max-num-seqs 64")
    assert rules_of(subject, {"maxNumSeqs": 8, "requestLimit": 4})[-1] == "unresolved-value"
    assert not plan_of(subject).errors


def test_a_long_chain_of_commands_is_not_deep():
    assert capacity_of(scripted("true && " * 500 + f"{ENGINE} --max-num-seqs 64")) == 64


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("x" * (MAX_SCRIPT + 1), "longer than 64 KiB"),
        ("( " * 500 + "x" + " )" * 500, "nested more than"),
        ('echo "' + "${a:-" * 500 + "}" * 500 + '"', "nested more than"),
        ("f() { f; }; f", "nested more than"),
        ("while x; do " * 25 + "x" + "; done" * 25, "steps"),
        (
            "".join(f"f{n}() {{ f{n + 1}; f{n + 1}; f{n + 1}; f{n + 1}; }}\n" for n in range(10))
            + "f0",
            "steps",
        ),
        ("a|" * 30_000, "steps"),
        ("a=(" * 20_000, "steps"),
    ],
    ids=["length", "subshells", "defaults", "recursion", "loops", "calls", "pipes", "arrays"],
)
def test_a_script_past_the_limits_is_refused_with_its_path(script, problem):
    with pytest.raises(GraphError, match=problem) as refusal:
        plan_of(scripted(script))
    assert refusal.value.path[-2:] == ("args", 0)


def test_a_character_beyond_ascii_after_a_brace_does_not_crash_the_parser():
    assert capacity_of(scripted(f"echo {{1\U0010ffff; {ENGINE} --max-num-seqs 64")) == 64


def test_variables_that_double_do_not_fill_the_memory():
    env = {"V00": "6"} | {f"V{n:02}": f"$(V{n - 1:02})" * 2 for n in range(1, 60)}
    script = "A=6;" + "A=$A$A;" * 60 + f"{ENGINE} --max-num-seqs $A"
    assert capacity_of(worker("--max-num-seqs $(V59)", env=env)) is None
    assert capacity_of(scripted(script)) is None


def test_a_sidecar_engine_may_be_found_by_a_command_substitution():
    script = 'exec "$(command -v vllm-rs)" serve m --max-num-seqs 64'
    engine = container("sh -c", name="engine", args=["-c", script])
    sidecar = container("dynamo-vllm-sidecar")
    assert capacity_of(component("w", "worker", sidecar, pod={"initContainers": [engine]})) == 64


@pytest.mark.parametrize(
    ("gap", "fix"),
    [(" \\ ", "a folded (`>`) script needs none"), (" \\\r\n", "end that line with a backslash")],
    ids=["folded", "crlf"],
)
def test_a_backslash_that_continues_no_line_keeps_the_flag_from_the_engine(gap, fix):
    (finding,) = plan_of(scripted(f"{ENGINE} --model m{gap}--max-num-seqs 64")).findings
    assert finding.rule == "malformed-flag"
    assert fix in finding.message
