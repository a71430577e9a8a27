import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.bundled.comparing import agrees, bundled

PIECES = [b"a", b"b", b"ab", b",", b" ", b"\t\n", b"\v\f\r", b"\0", b"\x1c", b"\x85", b"\xc2\xa0"]
texts = st.lists(st.sampled_from(PIECES), max_size=10).map(b"".join)


@given(st.lists(st.binary(max_size=80) | st.text().map(str.encode), max_size=6))
def test_lower(items):
    assert agrees("StringLower", input=np.array(items, object))


@pytest.mark.parametrize("shape", [(), (2, 3), (2, 0)])
def test_lower_takes_every_byte_in_any_shape(shape):
    text = np.empty(shape, object)
    text.fill(bytes(range(256)))
    assert agrees("StringLower", input=text)


def test_lower_does_not_guess_at_unicode():
    with pytest.raises(ValueError, match="encoding"):
        bundled("StringLower")(["É"], encoding="utf-8")


@settings(max_examples=300)
@given(
    st.lists(texts, max_size=4),
    st.sampled_from([b"", b"", b" ", b",", b"ab", b"aa", b"aba", b"\0", b"\xc2"]),
    st.sampled_from([-1, -1, -(2**31), 0, 1, 2, 3, 2**31 - 1]),
)
def test_split(items, sep, maxsplit):
    items, sep = np.array(items, object), np.array(sep, object)
    assert agrees("StringSplitV2", input=items, sep=sep, maxsplit=maxsplit)


@pytest.mark.parametrize(
    "change", [{"input": b"a b"}, {"input": [[b"a"]]}, {"sep": [b" "]}, {"maxsplit": 2**31}]
)
def test_split_refuses(change):
    assert not agrees("StringSplitV2", **{"input": [b"a b"], "sep": b" "} | change)
