"""What makes `check` fail in CI, and what it says when it had nothing to check."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.samples import BROKEN, GRAPH, MERGED, policy, stream, with_variable

AUDIT = policy("mode: Audit\n  decode: {requestLimit: 8}")


def test_strict_fails_on_a_warning(cli):
    text = with_variable('"${LIMIT}"')
    assert cli("check", "-", stdin=text).code == 0
    result = cli("check", "--strict", "-", stdin=text)
    assert (result.code, result.out.endswith("With --strict, warnings fail.\n")) == (1, True)
    assert cli("check", "--strict", "-", stdin=GRAPH).code == 0


@pytest.mark.parametrize(
    "text",
    [
        stream(GRAPH, policy()),
        with_variable('"8"'),
        with_variable('"${LIMIT}"'),
        stream(with_variable('"8"'), AUDIT),
        GRAPH.replace("--model", "--max-num-queued-reqs 200 --model"),
    ],
    ids=["policy", "by-hand", "unknown", "rendered", "engine-queue"],
)
def test_a_limit_from_any_source_protects_a_pool(cli, text):
    assert cli("check", "--require-limits", "-", stdin=text).code == 0


@pytest.mark.parametrize(
    ("text", "pool", "cause"),
    [
        (GRAPH, "decode", "no policy targets this DGD"),
        (GRAPH.replace("--model", "--max-num-active-seqs 8 --model"), "decode", "no policy"),
        (stream(GRAPH, AUDIT), "decode", "only audits"),
        (
            stream(GRAPH, policy("tuning: {mode: Recommend, ttft: 1s}")),
            "decode",
            "sets none for it",
        ),
        (stream(MERGED, policy()), "prefill", "add `requestLimit` under `prefill`"),
    ],
    ids=["nothing", "active-cap", "audit", "recommends", "other-role"],
)
def test_a_pool_without_limits_is_an_error_only_on_request(cli, text, pool, cause):
    assert cli("check", "-", stdin=text).code == 0
    result = cli("check", "--require-limits", "-o", "json", "-", stdin=text)
    [finding] = [each for each in result.findings if each["rule"] == "unprotected-pool"]
    assert (result.code, finding["component"], finding["severity"]) == (1, pool, "error")
    assert cause in finding["message"]


def test_a_limit_that_the_runtime_cannot_take_does_not_protect(cli):
    text = stream(GRAPH, policy("decode: {requestLimit: 8}"))
    result = cli("check", "--require-limits", "--runtime-version", "0.9.0", "-", stdin=text)
    assert "has no gate; use a later image [unprotected-pool]" in result.out


@pytest.mark.parametrize(
    ("text", "rule", "words"),
    [
        ("kind: Service\n", "no-graph", "no DGD was checked"),
        (stream(GRAPH, policy(target="{name: chatt}")), "policy-without-target", "mean `chat`?"),
        (
            stream(GRAPH, policy(target="{selector: {matchLabels: {a: b}}}")),
            "policy-without-target",
            "correct its target",
        ),
    ],
    ids=["no-graph", "typo", "selector"],
)
def test_what_is_missing_shows_in_every_format(cli, text, rule, words):
    for command in ("check", "explain", "check -o github", "check -o json", "explain -o json"):
        result = cli(*command.split(), "-", stdin=text)
        assert (result.code, rule in result.out, words in result.out) == (0, True, True)
    assert rule in cli("render", "-", stdin=text).err
    assert cli("check", "--strict", "-", stdin=text).code == 1


def test_a_typo_in_one_folder_is_not_hidden_by_the_same_name_in_another(cli):
    files = {"dev/g.yaml": GRAPH, "dev/p.yaml": policy(), "prod/g.yaml": GRAPH}
    files["prod/p.yaml"] = policy(target="{name: caht}")
    [finding] = cli("check", "-o", "json", ".", files=files).findings
    assert (finding["rule"], finding["file"]) == ("policy-without-target", "prod/p.yaml")


def test_unreadable_input_shows_in_the_json(cli):
    [finding] = cli("check", "-o", "json", "-", stdin="a: [").findings
    assert (finding["rule"], finding["severity"]) == ("unreadable-input", "error")


def test_two_policies_of_one_name_are_both_named_and_nothing_is_rendered(cli):
    files = {"base/g.yaml": GRAPH, "prod/p.yaml": policy()}
    assert cli("check", "--strict", ".", files=files | {"staging/p.yaml": policy()}).code == 0
    files["staging/p.yaml"] = policy("decode: {requestLimit: 2}")
    assert cli("check", "-o", "json", ".", files=files).rules == ["ambiguous-policy"]
    result = cli("render", "-i", ".")
    assert (result.code, "in prod/p.yaml:1 and staging/p.yaml:1" in result.err) == (1, True)
    assert Path("base/g.yaml").read_text() == GRAPH


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
@pytest.mark.parametrize(
    ("command", "text"),
    [("check", BROKEN), ("render", stream(*[GRAPH] * 50))],
    ids=["short", "long"],
)
def test_a_full_disk_gives_a_message_and_exit_2(command, text):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "dgd_admission", command, "-"],
            input=text,
            text=True,
            stdout=full,
            stderr=subprocess.PIPE,
            check=False,
        )
    assert done.stderr == "error: the output cannot be written: no space left on device\n"
    assert done.returncode == 2
