"""Damaged files end in an exit code and a message, never in a traceback."""

import json
import os
import random
import re

import pytest
import yaml

from tests.support.samples import GRAPH, MERGED, policy, stream, with_variable

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
ERROR = re.compile(r"^(.*: )?error: \S", re.MULTILINE)
"""A line that says what is wrong. The summary, with its "0 errors", is none."""
SAMPLES = [
    stream(with_variable('"8"'), policy()),
    stream(MERGED, policy("prefill: {maxNumActiveSeqs: 8}\n  rollout: {drain: true}")),
    json.dumps({"kind": "List", "items": [*yaml.safe_load_all(stream(GRAPH, policy()))]}, indent=1),
]
PIECES = [
    *(bytes([byte]) for byte in b"\n\r\t :-,#&*!|>?%'\"\\[]{}$\x00\x1b\x85\xff"),
    *(b"\n---\n", b"\n...\n", b"<<: ", b"&a ", b"*a ", b"*prefill", b"!!binary ", b"!%ff "),
    *(b"\xef\xbb\xbf", b"\xe2\x80\xa8", b"\\ud800", b"null", b"9" * 5000, b"${X}", b"|+\n"),
]
VALUES = [None, True, 0, -1, 1.5, "", "x", [], [None], [[]], {}, {"a": None}, [{"name": 1}]]


def damage_bytes(rng, sample):
    data = bytearray(sample.encode())
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        piece = rng.choice([rng.choice(PIECES), b"", data[other : other + 30]])
        data[at : at + rng.choice([0, 0, 1, 8])] = piece
    return bytes(data)


def damage_values(rng, sample):
    def places(value):
        if isinstance(value, dict | list):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                yield value, key
                yield from places(value[key])

    documents = list(yaml.safe_load_all(sample))
    parent, key = rng.choice(list(places(documents)))
    parent[key] = rng.choice(VALUES)
    return yaml.safe_dump_all(documents, default_flow_style=rng.choice([None, False]))


@pytest.mark.parametrize("damage", [damage_bytes, damage_values])
def test_no_damage_crashes_a_command(cli, damage):
    rng, codes = random.Random(1), set()
    for _ in range(ROUNDS):
        data = damage(rng, rng.choice(SAMPLES))
        command = rng.choice([["explain"], ["render"], ["render", "--workloads"]])
        result = cli(*command, "-", stdin=data)
        assert bool(ERROR.search(result.err + result.out)) == (result.code != 0), data
        codes.add(result.code)
    assert {0, 2} <= codes
