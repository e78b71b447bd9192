import pytest

from dgd_admission.clients.kube.wire import MAX_DEPTH, decode, too_deep


def nested(depth):
    return b'{"a":[' * (depth // 2) + b'"]}\\"["' + b"]}" * (depth // 2)


def test_one_absurdly_nested_item_leaves_the_others_readable():
    before, deep, after = decode(b'[{"name":"a[{"},' + nested(9990) + b',{"name":"b"}]')
    assert (before, after) == ({"name": "a[{"}, {"name": "b"})
    assert too_deep(deep)


def test_only_values_beyond_the_depth_limit_are_too_deep():
    assert not too_deep(decode(nested(MAX_DEPTH)))
    assert too_deep(decode(nested(MAX_DEPTH + 2)))


@pytest.mark.parametrize("data", [b"", b"{", b"]]]", b"[" * 5000, b'"' + b'\\"' * 5000])
def test_broken_json_is_a_value_error(data):
    with pytest.raises(ValueError, match=r"line 1"):
        decode(data)
