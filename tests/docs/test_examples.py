"""Every example in the manual is run or checked. CONTRIBUTING.md says how to write one."""

import functools
import itertools
import json
import os
import re
import shlex
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import yaml

from dgd_admission.cli.main import build_parser, main
from e2e.harness import chart
from e2e.host.cache import REPOSITORY
from e2e.host.commands import run
from e2e.host.programs import program
from tests.support import pages

LANGUAGES = {"console", "json", "mermaid", "promql", "python", "sh", "text", "yaml"}
OUR_PATH = re.compile(r"(charts|crds|docs|e2e|hack|manifests|operator|requirements|tests)/[\w./-]*")


def each(*languages):
    return pytest.mark.parametrize("block", pages.blocks(*languages), ids=str)


each_page = pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)


def test_every_block_says_what_it_holds():
    assert [str(block) for block in pages.blocks() if block.language not in LANGUAGES] == []


@each("json")
def test_json_parses(block):
    assert json.loads(block.text)


@each("yaml")
def test_yaml_is_accepted_by_whatever_reads_it(block, tmp_path):
    assert any(yaml.safe_load_all(block.text))
    if block.text.startswith("# values.yaml"):
        assert chart.template(**yaml.safe_load(block.text))
    elif block.resources or block.invalid:
        (tmp_path / "example.yaml").write_text(block.text)
        assert (main(["check", str(tmp_path)]) != 0) == block.invalid


@pytest.mark.parametrize(
    ("folder", "rules"),
    [("classes", []), ("demo", ["prefill-limit-under-round-robin"]), ("vllm", [])],
)
def test_the_shipped_manifests_have_no_finding_that_they_do_not_explain(folder, rules, capsys):
    assert main(["check", "-o", "json", str(REPOSITORY / "manifests" / folder)]) == 0
    graphs = json.loads(capsys.readouterr().out)["graphs"]
    assert graphs
    assert [finding["rule"] for graph in graphs for finding in graph["findings"]] == rules


@each("console")
def test_a_transcript_shows_the_real_output(block, capsys, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    sessions = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE)
    assert sessions
    for command, expected in sessions:
        name, *arguments = shlex.split(command)
        assert Path(name).name == "dgd-admission"
        main(arguments)
        output = "".join(capsys.readouterr())
        lines = (
            r"(?:.*\n)*?" if line.strip() == "..." else f"{re.escape(line)}\n"
            for line in expected.rstrip().splitlines()
        )
        assert re.fullmatch("".join(lines), f"{output.rstrip()}\n"), output


@each("sh")
def test_commands_exist_and_take_their_arguments(block):
    for name, *arguments in block.commands():
        match Path(name).name, arguments:
            case ("dgd-admission", words) | ("kubectl", ["dgd-admission", *words]):
                assert_parses(words)
            case "make", words:
                assert_targets_exist(words)
            case "helm", words:
                assert_takes_flags("helm", *words)
                assert_values_fit(words)
            case "kubectl", words:
                assert_takes_flags("kubectl", *words)
        assert [word for word in (name, *arguments) if is_missing(word)] == []


def assert_parses(words):
    try:
        build_parser(words).parse_args(words)
    except SystemExit as stop:
        if stop.code:  # `--help` and `--version` stop with 0.
            pytest.fail(f"dgd-admission refuses {words}")


def assert_targets_exist(words):
    targets = re.findall(r"^([a-z0-9-]+):", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    benchmarks = (REPOSITORY / "e2e" / "bench").glob("*.py")
    targets += [f"bench-{file.stem.replace('_', '-')}" for file in benchmarks]
    opt_in = (REPOSITORY / "e2e" / "opt_in").glob("test_*.py")
    targets += [file.stem.replace("_", "-") for file in opt_in]
    assert {word for word in words if "=" not in word} <= set(targets)


@functools.cache
def assert_takes_flags(name, *words):
    """With `--help` a program parses its command line and does nothing."""
    own = itertools.takewhile(lambda word: word != "--", words)
    run(program(name), *own, "--help", env={"KUBECONFIG": os.devnull})


def assert_values_fit(words):
    settings = [
        part
        for word, following in itertools.pairwise([*words, ""])
        if word.startswith("--set")
        for part in ([word] if "=" in word else [word, following])
    ]
    if settings and any("dgd-admission" in word for word in words):
        chart.render(*settings)


def is_missing(word):
    path = word.partition("::")[0]
    return OUR_PATH.fullmatch(path) and "NAME" not in path and not (REPOSITORY / path).exists()


@each_page
def test_paths_in_the_text_exist(page):
    assert [span for span in pages.code_spans(page) if is_missing(span)] == []


@each_page
def test_links_lead_somewhere(page):
    def is_broken(link):
        target = (page.parent / unquote(link.path)).resolve() if link.path else page
        return not target.exists() or (link.fragment and link.fragment not in pages.anchors(target))

    local = [link for link in map(urlsplit, pages.links(page)) if not link.scheme]
    assert [link.geturl() for link in local if is_broken(link)] == []
