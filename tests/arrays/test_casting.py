import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfkit
from tfkit._arrays.casting import to_array
from tfkit._arrays.dtypes import as_dtype


def cast(value, dtype):
    return to_array(value, as_dtype(dtype), "input 'x'")


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (0.1, "float32", np.float32(0.1)),
        (np.array([0.1, np.inf, np.nan]), "float32", np.float32([0.1, np.inf, np.nan])),
        ([[1, 2]], "float16", np.float16([[1, 2]])),
        ([2.0, -3.0], "int8", np.int8([2, -3])),
        ([2**60 + 1, 1.0], "int64", np.int64([2**60 + 1, 1])),
        ([2**64 - 1, 0], "uint64", np.uint64([2**64 - 1, 0])),
        (10**30, "float32", np.float32(1e30)),
        ([0, 1], "bool", np.array([False, True])),
        ([True], "int32", np.int32([1])),
        ([1 + 0j], "float32", np.float32([1])),
        ([1], "complex64", np.complex64([1])),
        ([], "int32", np.int32([])),
        (np.array([1.5], ml_dtypes.bfloat16), "float32", np.float32([1.5])),
        (np.array([1.5], ml_dtypes.float8_e5m2), "float32", np.float32([1.5])),
        (np.array([1, 2], ">i4"), "int32", np.int32([1, 2])),
        (np.array([1, 2.5], object), "float32", np.float32([1, 2.5])),
        ([-3], "qint8", np.int8([-3])),
    ],
)
def test_casts_that_keep_the_meaning(value, dtype, expected):
    np.testing.assert_array_equal(cast(value, dtype), np.asarray(expected), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype", "words"),
    [
        (1.5, "int32", "1.5 is not a whole number"),
        ([0, 2**40], "int32", r"1099511627776 at index \[1\] is outside"),
        (2**70, "int64", "is outside"),
        (np.float64(2**63), "int64", "is outside"),
        (-1, "uint8", "0 to 255"),
        (8, "int4", "-8 to 7"),
        (np.nan, "int32", "nan"),
        (np.inf, "int64", "inf"),
        (1e300, "float32", "out of its range"),
        (10**400, "float64", "out of its range"),
        (70000, "float16", "out of its range"),
        (2, "bool", "0 to 1"),
        (1j, "float32", "imaginary"),
        ("1", "float32", "is text"),
        ([1, None], "float32", "None at index"),
        ({"a": 1}, "int32", "no number"),
        (np.datetime64("2020-01-01"), "int64", "no number"),
        ([[1], [1, 2]], "int32", "different lengths"),
        ([["a"], ["b", "c"]], "string", "different lengths"),
        (["a", 501], "string", "501 at index"),
        (np.array([501]), "string", "not text"),
        ("\ud800", "string", "UTF-8"),
        (np.ma.array([1.0], mask=[True]), "float64", "masked"),
        (0, "resource", "handle"),
    ],
)
def test_casts_that_would_lose_meaning(value, dtype, words):
    with pytest.raises(tfkit.Error, match=f"input 'x'.*{words}"):
        cast(value, dtype)


@pytest.mark.parametrize(
    "value",
    [
        ["é", ""],
        np.array(["é", ""]),
        np.array(["é".encode(), b""]),
        np.array(["é", b""], object),
        np.array(["é", ""], np.dtypes.StringDType()),
        [np.array("é"), np.bytes_(b"")],
    ],
)
def test_every_kind_of_string_becomes_bytes(value):
    result = cast(value, "string")
    assert result.dtype == object
    assert [(type(item), item) for item in result] == [(bytes, b"\xc3\xa9"), (bytes, b"")]


def test_trailing_nuls_survive():
    assert cast([b"a\0", "b\0"], "string").tolist() == [b"a\0", b"b\0"]
    assert cast(b"a\0", "string").item() == b"a\0"


def test_a_right_array_is_not_copied():
    array = np.zeros(3, np.float32)
    assert cast(array, "float32") is array


@given(st.integers(-(2**65), 2**65), st.sampled_from(["int8", "uint32", "int64", "uint64"]))
def test_an_integer_is_exact_or_refused(number, dtype):
    if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        assert cast([number], dtype).tolist() == [number]
    else:
        with pytest.raises(tfkit.Error):
            cast([number], dtype)
