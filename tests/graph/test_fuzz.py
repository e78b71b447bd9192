"""Damaged input gives a plan or a `GraphError` with a path, and never another exception."""

import copy
import random

import pytest

from dgd_admission.graph.model import GraphError
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import inject, strip
from tests.support.builders import REQUEST, as_v1alpha1, dgd, mounted, plan_of, scripted, worker
from tests.support.generators import any_graph, any_policy

JUNK = [
    None,
    True,
    0,
    -1,
    1.5,
    10**400,
    "",
    "main",
    "\0",
    "\ud800",
    "$(",
    "--",
    [],
    [None],
    [[]],
    {},
    {"a": 1},
]
KEYS = [
    *("env", "envs", "envFrom", "valueFrom", "value", "args", "command", "roles", "multinode"),
    *("replicas", "resources", "volumeMounts", "volumes", "frontendSidecar", "initContainers"),
    *("services", "annotations", "labels", "image", "name", "lifecycle", "podTemplate"),
]
TOKENS = [
    *(
        "python3 -m dynamo.vllm",
        "python3 -m dynamo.trtllm --extra-engine-args /f",
        "--max-num-seqs",
    ),
    *(
        " ",
        " ",
        " ",
        "\n",
        "\\\n",
        "\\",
        ";",
        "&&",
        "||",
        "|",
        "&",
        "(",
        ")",
        "{ ",
        "; }",
        "#",
        "'",
        '"',
        "`",
    ),
    *(
        "$",
        "$A",
        "${A",
        "${A:-",
        "${A[@]}",
        "}",
        "$(",
        "$((",
        "))",
        "$@",
        "$1",
        "A=",
        "A+=(",
        "A[0]=",
    ),
    *(
        "<<E\n",
        "\nE\n",
        "<<<",
        ">/f",
        ">>",
        "2>&1",
        "<",
        "cat ",
        "tee ",
        "echo ",
        "printf ",
        "eval ",
        "sh -c ",
    ),
    *(
        "export ",
        "unset ",
        "env ",
        "exec ",
        "set -- ",
        "shift",
        "cd ",
        "if ",
        "; then ",
        "; else ",
        "; fi",
    ),
    *(
        "for A in ",
        "; do ",
        "; done",
        "case A in a) ",
        ";; esac",
        "f() ",
        "f",
        "8",
        "é",
        "\0",
        "\ud800",
        REQUEST,
    ),
]


def containers_in(node):
    children = node.values() if isinstance(node, dict) else node
    nested = [
        c for child in children if isinstance(child, dict | list) for c in containers_in(child)
    ]
    return [node, *nested]


def damage(rng, graph):
    node = rng.choice(containers_in(graph))
    junk = copy.deepcopy(rng.choice([*JUNK, rng.choice(containers_in(graph))]))
    if isinstance(node, dict):
        node[rng.choice([*node, *node, rng.choice(KEYS)])] = junk
    elif node:
        node[rng.randrange(len(node))] = junk


def survives(graph, rng):
    """Whether the graph could be read. If so, everything else must work on it."""
    try:
        plan = plan_of(
            graph | {"spec": graph.get("spec")}, any_policy(rng), {"config": {"f": "a: 1"}}
        )
    except GraphError as error:
        assert error.path  # noqa: PT017
        return False
    assert all("\n" not in str(finding) for finding in plan.findings)
    assert strip(inject(graph, plan)) == graph
    return True


def test_fields_of_any_type():
    read = 0
    for seed in range(1500):
        rng = random.Random(seed)
        graph = any_graph(rng)
        graph = as_v1alpha1(graph) if seed % 2 else graph
        for _ in range(rng.randint(1, 3)):
            damage(rng, graph)
        read += survives(graph, rng)
    assert 300 < read < 1200


def test_scripts_of_any_text():
    for seed in range(1500):
        rng = random.Random(seed)
        script = "".join(rng.choices(TOKENS, k=rng.randint(1, 25)))
        assert survives(dgd(scripted(script, env={"A": "8 9"}, **mounted("/"))), rng), seed


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([], "expected a mapping, found a list"),
        (
            dgd() | {"spec": {"components": {"a": {}}}},
            "spec.components: expected a list, found a mapping",
        ),
        (dgd(worker(args="--model m")), r"containers\[0\].args: expected a list, found a string"),
        (dgd(worker() | {"replicas": -1}), r"components\[0\].replicas: expected a whole number"),
        (dgd({"type": "worker"}), r"components\[0\].name: a component needs a name"),
        (dgd(worker(), worker()), r'components\[1\].name: two components are named "worker"'),
        (dgd(worker(), services={"a": {}}), "spec.services: set `services`"),
    ],
)
def test_a_wrong_structure_is_named(graph, message):
    with pytest.raises(GraphError, match=message):
        read_graph(graph)


def test_the_shape_counts_and_not_the_api_version():
    graph = as_v1alpha1(dgd(worker())) | {"apiVersion": "nvidia.com/v1beta1"}
    assert read_graph(graph).shape == "v1alpha1"
