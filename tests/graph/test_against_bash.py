"""What we read from a generated script is what bash passes to a stand-in for Python."""

import os
import random
import shlex
import shutil
import subprocess

import pytest

from dgd_admission.engines.programs import ProgramKind
from dgd_admission.graph.budget import Budget
from dgd_admission.graph.containers import ContainerReader
from dgd_admission.graph.fields import Field
from dgd_admission.graph.shapes import templates_of
from dgd_admission.injection.edit import inject
from tests.support.builders import dgd, main_of, plan_of, scripted

ENV = {"NUMBER": "64", "SPACED": " a  b ", "EMPTY": "", "FLAGS": "--tp 2", "QUOTE": "it's"}
STAND_IN = """#!/bin/sh
printf '%s\\0' "${PROBE-unset}" "$@" >"$SEEN"
"""
NAMES = [*ENV, "OWN"]
PLAIN = [
    "--model",
    "a/b-0.6B",
    "--x=1",
    "7",
    "a=b",
    "a#b",
    "é",
    "%",
    "a,b",
    "@",
    "0.5",
    "-x",
    "a:b",
]
DOUBLE_QUOTED = [
    *(
        "a b",
        "'",
        " ",
        "#",
        ";",
        "&&",
        "|",
        '\\"',
        "\\\\",
        "\\$ ",
        "\\a",
        "\n",
        "\\\n",
        "{",
        "é",
        "@",
    ),
    *("${1}", "$*", "${UNSET:-x y}", "${UNSET:-'q'}", "${EMPTY:-$NUMBER}", "$((NUMBER / 2))"),
]
UNQUOTED = [
    *("''", '""', "'a b'", "'$NUMBER'", "'\"'", "'{\"a\": [1, 2]}'", "'\\'", "a\\ b", '\\"', "\\;"),
    *("${UNSET:-8}", "${UNSET-a b}", '${UNSET:-"a b"}', "${EMPTY:-${NUMBER}}", "${EMPTY-no}"),
    *("${NUMBER:+--on}", "${UNSET:+--off}", "${NUMBER:?}", "${UNSET:-}", "$((NUMBER * 2 + 1))"),
    *("\\ ", "\\\t", "\r"),
    *('"$@"', "$@", "$1", '"${LIST[@]}"', "${LIST[1]}", '"${LIST[*]}"'),
]
PREAMBLES = [
    "# python3 -m dynamo.vllm --max-num-seqs 1",
    "echo python3 -m dynamo.vllm 'it is' >/dev/null",
    "set -e",
    "export PROBE=$NUMBER",
    'export PROBE="${UNSET:-x y}" OTHER=1',
    "PROBE=late; export PROBE",
    "set -a; PROBE=all; set +a",
    "NUMBER=8",
    "NUMBER=9 true",
    "(NUMBER=10)",
    "true | NUMBER=11",
    "OWN+=more",
    'OWN="$OWN --y $SPACED"',
    'LIST+=(--z "$SPACED" $FLAGS)',
    ': "${DEFAULTED:=5}"; OWN=$DEFAULTED',
    "unset EMPTY; EMPTY=",
    "set -- x 'y z'",
    "if [ -f /nothing ]; then echo found; fi",
    "for i in 1 2; do :; done",
    "helper() { OWN=helped; }",
    "setup() { OWN=$1; }; setup 12",
    "cat >/dev/null <<'EOF'\npython3 -m dynamo.vllm --max-num-seqs 2\nEOF",
]
FRAMES = [
    *("%s", "exec %s", "%s\n", "%s # done", "%s;", "true && %s", "cd / && %s && true"),
    *("false || %s", "%s 2>&1 | cat", "%s >/dev/null 2>&1", "%s &\nwait", "(%s)", "{ %s; }"),
    *("PROBE=inline %s", "env PROBE=$NUMBER %s", "export PROBE=chained && %s", "nice -n 1 %s"),
    *("if true; then\n  %s\nfi", 'go() {\n  %s\n}\ngo "$@"', "true | %s", "%s || exit 1"),
]
GAPS = [" ", " ", "  ", "\t", " \\\n", " \\\n  ", " \\\n \\\n "]


def part(rng):
    name = rng.choice(NAMES)
    kind = rng.randrange(5)
    if kind == 0:
        inside = [*DOUBLE_QUOTED, f"${{{name}}}", f"${name} "]
        return '"' + "".join(rng.choices(inside, k=rng.randint(1, 3))) + '"'
    return rng.choice(
        {1: UNQUOTED, 2: [f"${{{name}}}", f"${name}/", f'"${name}"']}.get(kind, PLAIN)
    )


def word(rng):
    return rng.choice(["", "", "", "\\\n"]).join(part(rng) for _ in range(rng.choice([1, 1, 2, 3])))


def script(rng):
    words = ["python3", "-m", "dynamo.vllm", *(word(rng) for _ in range(rng.randint(0, 5)))]
    command = "".join(item + rng.choice(GAPS) for item in words[:-1]) + words[-1]
    lines = ["OWN=own", "LIST=(one 'two three')", *rng.sample(PREAMBLES, rng.randint(0, 3))]
    return "\n".join([*lines, rng.choice(FRAMES) % command])


def read(made):
    spec = Field(made).at("spec")
    (template,) = templates_of(spec, spec.at("components").items()[0], "v1beta1")
    reader = ContainerReader(template.containers[0], template.pod, {}, Budget())
    (start,) = reader.starts(ProgramKind.WORKER)
    probe = reader.launch(start).env.get("PROBE")
    return [
        probe.text if probe else "unset",
        "-m",
        "dynamo.vllm",
        *(arg.text for arg in start.args),
    ]


@pytest.fixture(scope="module")
def bash(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    (folder / "python3").write_text(STAND_IN)
    (folder / "python3").chmod(0o755)
    seen = folder / "seen"

    def run(made):
        seen.unlink(missing_ok=True)
        env = {**ENV, "SEEN": str(seen), "PATH": f"{folder}:{os.defpath}"}
        argv = [shutil.which("bash"), "-c", *main_of(made)["args"]]
        subprocess.run(argv, env=env, cwd=folder, check=True, timeout=60, capture_output=True)
        return seen.read_bytes().decode().split("\0")[:-1]

    return run


def generated(seed):
    made = dgd(scripted(script(random.Random(seed)), "bash -c", env=ENV))
    main_of(made)["args"] += shlex.split("zero first 'second one'")
    return made


@pytest.mark.parametrize("block", range(4))
def test_the_arguments_and_exports_that_we_read_are_those_that_bash_passes(bash, block):
    for seed in range(block * 75, block * 75 + 75):
        made = generated(seed)
        assert read(made) == bash(made), main_of(made)["args"][0]


def test_bash_passes_an_injected_flag_and_all_else_as_before(bash):
    for seed in range(100):
        made = generated(seed)
        injected = inject(made, plan_of(made, {"maxNumSeqs": 16}))
        assert bash(injected) == [*bash(made), "--max-num-seqs", "16"], main_of(injected)["args"][0]
