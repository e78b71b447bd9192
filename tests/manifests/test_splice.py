"""Editing a document's text: the exact result, and that nothing else moves."""

import copy
import json
from textwrap import dedent

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_admission.manifests.documents import parse
from dgd_admission.manifests.splice import splice

ENTRY = {"name": "LIMIT", "value": "8"}


def read(text, is_json=False):
    return parse(text, is_json=is_json).value


def edited(text, change, is_json=False):
    wanted = copy.deepcopy(read(text, is_json))
    change(wanted)
    return splice(text, wanted, is_json=is_json)


def add_entry(data):
    data["a"].setdefault("env", []).append(ENTRY)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "a:\n  env:\n  - name: 'X'  # why\n\n# next\nb: 1\n",
            "a:\n  env:\n  - name: 'X'  # why\n  - name: LIMIT\n    value: \"8\"\n\n# next\nb: 1\n",
        ),
        (
            "a:\n  args:\n    - |\n      run\n\nb: 1\n",
            "a:\n  args:\n    - |\n      run\n  env:\n    - name: LIMIT\n"
            '      value: "8"\n\nb: 1\n',
        ),
        (
            "a:\n  keep: |+\n    x\n\nb: 1\n",
            'a:\n  keep: |+\n    x\n\n  env:\n    - name: LIMIT\n      value: "8"\nb: 1\n',
        ),
        ("a:\n  x: é😀\n", 'a:\n  x: é😀\n  env:\n    - name: LIMIT\n      value: "8"\n'),
        ("a: {env: []}  # c\n", 'a: {env: [{name: LIMIT, value: "8"}]}  # c\n'),
        ("a: {x: 1}\n", 'a: {x: 1, env: [{name: LIMIT, value: "8"}]}\n'),
        (
            "a:\n  env: [\n    {name: X},\n  ]\n",
            'a:\n  env: [\n    {name: X},\n    {name: LIMIT, value: "8"},\n  ]\n',
        ),
    ],
)
def test_an_entry_is_added_in_the_style_around_it_and_taken_out_again(before, after, newline):
    before, after = before.replace("\n", newline), after.replace("\n", newline)
    assert edited(before, add_entry) == after
    assert splice(after, read(before)) == before


def test_a_file_with_no_final_line_break_gets_none():
    assert edited("a:\n  x: 1", add_entry).endswith('value: "8"')


@pytest.mark.parametrize(
    "written",
    [
        "run --x 1{} | tee log",
        "run\n    --x 1{}\n    | tee log",
        "'echo ''hi''; run --x 1{} | tee log'",
        '"echo \\"\\u00e9\\"\\nrun \\\n    --x 1{} | tee log"',
        "&script |  # why\n    set -e\n\n    run \\\n      --x 1{} | tee log",
        ">-\n    run\n    --x 1{}\n    | tee log",
    ],
)
def test_a_script_keeps_its_style_and_line_breaks(written):
    def document(flag):
        return f"args:\n  - {written.format(flag)}\nb: 1\n"

    plain, eight, nine = document(""), document(" --cap 8"), document(" --cap 9")
    assert splice(plain, read(eight)) == eight
    assert splice(eight, read(nine)) == nine
    assert splice(nine, read(plain)) == plain


def test_new_arguments_are_quoted_like_their_neighbours():
    def add(data):
        data["args"][1:1] = ["--cap", "8"]

    assert edited('args: ["a", "b"]\n', add) == 'args: ["a", "--cap", "8", "b"]\n'
    assert edited("args:\n- a\n- b\n", add) == 'args:\n- a\n- --cap\n- "8"\n- b\n'


SHARED = dedent("""\
    a: &pool
      replicas: ${N}
      env: &env
        - name: X
          value: "${X}"
    b:
      <<: *pool
      role: decode
    c:
      env: *env  # shared
    """)


def test_editing_an_anchor_leaves_its_aliases_meaning_what_they_did():
    result = edited(SHARED, add_entry)
    own_copy = '\n    - name: X\n      value: "${X}"\n'
    assert f"  <<: *pool\n  role: decode\n  env:{own_copy}" in result
    assert f"c:\n  env:  # shared{own_copy}" in result
    assert [len(pool["env"]) for pool in yaml.safe_load(result).values()] == [2, 1, 1]


def test_an_alias_stays_where_it_gets_the_same_edit_as_its_anchor():
    def add_to_all(data):
        for pool in data.values():
            pool["env"] = [pool["env"][0], ENTRY]

    added = '    - name: LIMIT\n      value: "8"\nb:'
    assert edited(SHARED, add_to_all) == SHARED.replace("b:", added)


def test_a_merge_that_would_pass_on_a_new_key_is_spelt_out_with_its_placeholders_as_written():
    result = edited(SHARED, lambda data: data["a"].update(grace=60))
    assert "<<" not in result
    assert (result.count("replicas: ${N}\n"), result.count('value: "${X}"\n')) == (2, 2)
    assert "grace" not in yaml.safe_load(result)["b"]


@pytest.mark.parametrize("indent", [None, 2, 4, "\t"])
def test_json_stays_json_in_its_own_indentation(indent):
    data = {"a": {"emoji": "😀", "env": [{"name": "X"}]}, "b": None}
    before = json.dumps(data, indent=indent)
    add_entry(data)
    assert edited(before, add_entry, is_json=True) == json.dumps(data, indent=indent)


texts = st.sampled_from(
    [
        "",
        "a",
        "y",
        "8",
        "1e3",
        "a b  c",
        "it's",
        'say "x"',
        "a: b",
        "# c",
        "l1\nl2\n",
        " x\n\n",
        "é",
    ]
)
keys = st.sampled_from("abcd")
values = st.recursive(
    texts | st.integers(0, 9) | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


def collections(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from collections(item)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(keys, values, min_size=1), st.data())
def test_any_edit_to_any_layout_reads_back_as_wanted(shared, data):
    form = data.draw(st.sampled_from([False, None, True, "json"]))
    original = {"base": shared, "same": shared, "other": data.draw(values)}
    if form == "json":
        text = json.dumps(original, indent=data.draw(st.sampled_from([None, 2])))
    else:
        style = data.draw(st.sampled_from([None, "|", ">", "'"]))
        text = yaml.safe_dump(original, default_flow_style=form, default_style=style, width=30)
        if form is False:
            text += "merged:\n  <<: *id001\n  a: 1\n      # a comment\n"
    text = text.replace("\n", data.draw(st.sampled_from(["\n", "\r\n"])))
    wanted = json.loads(json.dumps(read(text, form == "json")))
    for _ in range(data.draw(st.integers(1, 4))):
        target = data.draw(st.sampled_from(list(collections(wanted))))
        places = list(target) if isinstance(target, dict) else range(len(target))
        if places and target is not wanted and data.draw(st.booleans()):
            del target[data.draw(st.sampled_from(places))]
        elif isinstance(target, dict):
            target[data.draw(keys)] = data.draw(values)
        else:
            target.insert(data.draw(st.integers(0, len(target))), data.draw(values))
    result = splice(text, wanted, is_json=form == "json")
    assert (json.loads(result) if form == "json" else read(result)) == wanted
