"""Text is read as kubectl reads it, within stated limits."""

import json
import os
import subprocess

import pytest

from dgd_admission.manifests import nodes
from dgd_admission.manifests.documents import Manifest, read_manifests
from dgd_admission.manifests.sources import Source, Unreadable
from e2e.host.programs import program

HEAD = "apiVersion: v1\nkind: X\nmetadata: {name: a, labels: {}}\n"
JSON = '{"apiVersion": "v1", "kind": "X",\n\t"metadata": {"labels": {}}, "s": %s}'


def read(text):
    return list(read_manifests(Source("f.yaml", text)))


@pytest.mark.parametrize(
    "text",
    [
        "\n---\n".join(
            HEAD + body
            for body in (
                "s: [y, n, on, OFF, oN, ~, Null, =, <<, 1:30, 2001-01-01, 2001-01-01T00:00:00Z]",
                "s: [1e3, 1_000, _1, 010, 09, 0o10, 0x1f, 0b11, +1, 8.0, 1., .5, 1e999, 1.2.3]",
                "s: [!foo 3, !!str 3, !!int '3', !!binary aGk=, ! 3, '3']",
                "s: {a: 1, a: 2, 1: x, yes: x, 1.5: x}",
                "b: &b {a: 1, c: 1}\nd: &d {a: 3, e: 3}\nbefore: {a: 2, <<: *b}\n"
                "after: {<<: *b, a: 2}\nmany: {<<: [*b, *d]}\nquoted: {'<<': *b}",
                "b: &b 1\nc: &b 2\nd: *b",
                "s: caf\udce9  # saved as Latin-1",
                "s: |\n  no final line break",
            )
        ),
        f"--- # one\r\n{HEAD}...\n---\n\n---\n# nothing\n---\n\ufeff{HEAD}",
        JSON % '"\\ud83d\\ude00\\/"' + JSON % "[1.0, true, null]",
        "{apiVersion: v1, kind: X, metadata: {labels: {}}}",
    ],
    ids=["values", "separators", "json-stream", "flow"],
)
def test_kubectl_reads_the_same_objects(text):
    # With --local, kubectl prints what it read and asks no server.
    printed = subprocess.run(
        [program("kubectl"), "label", "--local", "-f", "-", "absent-", "-o", "json"],
        input=text.encode(errors="surrogateescape"),
        env=os.environ | {"KUBECONFIG": os.devnull},
        capture_output=True,
        check=True,
    ).stdout.decode()
    theirs = json.loads("[" + printed.replace("\n}\n{", "\n},{") + "]")
    ours = [manifest.obj for manifest in read(text)]
    assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True)


LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20)
)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\n b: 2\n", 2, "invalid YAML"),
        ('a: 1\nb: "open\nc: 2\n', 2, "quoted scalar"),
        ("a:\n\tb: 1\n", 2, "spaces, not tabs"),
        ("a: 1\nb: {{ .Values.b }}\n", 2, "template"),
        ("a: 1\n{{- if .Values.b }}\n", 2, "template"),
        ("a: [--seqs, ${SEQS}]\n", 1, "needs quotes"),
        ("a: 1\nb:\xa02\nc: 3\n", 2, "no-break space"),
        ("```yaml\n", 1, "Markdown fence"),
        ("a: 1\nb: *a\n", 2, "no anchor &a"),
        ("a: &a [*a]\n", 1, "inside the value"),
        ("a: {<<: 1}\n", 1, "takes a mapping"),
        ("a: .nan\n", 1, "quote it"),
        ("a: 1\nb: \x1b[0m\n", 2, "U+001B"),
        ("%YAML 1.1\n", 1, "directive"),
        ("--- {a: 1}\n", 1, "only a comment"),
        ("a: 1\r---\rb: 2\n", 1, "kubectl would ignore"),
        ("error: is fine\n---\nNo resources found\n", 3, "plain text"),
        ("a: " + "[" * 100_000, 1, "deeper than the limit of 100"),
        ("[" * 100_000 + "]" * 100_000, 1, "deeper than the limit of 100"),
        (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}\n", 2, "deeper than"),
        (LAUGHS, 7, "aliases expand to more than the limit of 4 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_document_is_named_by_line_and_the_next_is_still_read(text, line, cause):
    results = read(f"{text}\n---\n{HEAD}")
    [problem] = [result for result in results if isinstance(result, Unreadable)]
    assert cause in problem.message
    assert problem.line == line
    assert isinstance(results[-1], Manifest)


def test_a_document_with_too_many_values_is_refused(monkeypatch):
    monkeypatch.setattr(nodes, "MAX_VALUES", 1000)
    [problem] = read(f"a: {[1] * 1000}")
    assert "over 1,000 values; split it" in problem.message


@pytest.mark.parametrize(
    ("piece", "count", "limit"),
    [("x" * 2**20, 33, "32 MiB"), ("- 1\n", 2**20, "1,000,000 lines"), ("1,", 2**20, "commas")],
    ids=["size", "lines", "commas"],
)
def test_an_oversized_document_is_refused_before_it_is_parsed(piece, count, limit):
    # A parser would stop at the first character.
    problem, manifest = read(f"@{piece * count}\n---\n{HEAD}")
    assert (problem.line, manifest.obj["kind"]) == (1, "X")
    assert f"{limit}; split it" in problem.message


def test_aliases_become_copies():
    [manifest] = read("a: &a {env: [1]}\nb: *a\nc: {<<: *a}\n")
    manifest.obj["a"]["env"].append(2)
    assert manifest.obj["b"] == manifest.obj["c"] == {"env": [1]}


def test_a_field_is_found_where_it_is_written():
    text = "# one\n---\na: &a\n  env:\n  - x\nb:\n  <<: *a\n  run: |\n    go\n    --cap 3\n"
    [manifest] = read(text)
    assert manifest.line(("b", "env", 0)) == 5
    assert manifest.line(("b", "absent", 3)) == 6
    assert manifest.line(("b", "run"), near="--cap") == 10
