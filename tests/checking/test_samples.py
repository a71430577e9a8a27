"""Generated inputs, the comparison of arrays, and the source that reproduces a call."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import tfkit
from tfkit._arrays.closeness import Tolerance, difference
from tfkit._checking.outcomes import Outcome
from tfkit._checking.reports import literal
from tfkit._checking.samples.search import Search, find_accepted
from tfkit._checking.samples.space import Space, call_arguments, make_sample


@pytest.fixture(scope="module")
def op():
    return tfkit.op(
        lambda x, w, names: x,
        name="Sampled",
        inputs=["x: T", "w: T", "names: N * string"],
        outputs=["y: T"],
        attrs=["T: {float, int8, bfloat16}", "N: int >= 1", "k: int >= 2", "mode: {'a', 'b'}"],
        shapes="(..., n), (n, k), [m] -> (..., n)",
    )


def covered(op, seed):
    search = Search(Space.of_op(op), lambda sample: Outcome("ok"), seed)
    search.cover()
    return [sample for sample, _ in search.attempts]


def test_samples_fit_the_rule_and_cover_dtypes_attrs_sizes_and_edge_values(op):
    samples = covered(op, 0)
    for sample in samples:
        source = literal(call_arguments(op, sample))
        result = op.on("numpy")(**eval(source, {"np": np}))
        assert difference(sample.inputs[0], result).verdict == "same"
    assert {s.attrs["T"] for s in samples} == {"float32", "int8", "bfloat16"}
    assert {s.attrs["mode"] for s in samples} == {b"a", b"b"}
    assert {s.attrs["N"] for s in samples} >= {1, 2, 3}
    assert {s.inputs[0].shape[-1] for s in samples} >= {0, 1, 2, 1031}
    assert {s.inputs[0].ndim for s in samples} >= {1, 2, 3}
    numbers = np.concatenate([s.inputs[1].astype(float).ravel() for s in samples])
    assert np.isnan(numbers).any() and {np.inf, -np.inf, -128, 127} <= set(numbers)
    texts = {text for s in samples for text in s.inputs[2].flat}
    assert b"" in texts and any(b"\xff" in text for text in texts)


def test_a_seed_decides_the_samples(op):
    first, again, other = (
        [literal(call_arguments(op, sample)) for sample in covered(op, seed)[:40]]
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_one_sample_follows_its_options(op):
    sample = make_sample(op, dtype="int8", attrs={"k": 5, "N": 1}, sizes={"n": 7, "...": []})
    assert [(a.dtype, a.shape) for a in sample.inputs[:2]] == [("int8", (7,)), ("int8", (7, 5))]
    with pytest.raises(tfkit.Error, match="no size 'q'"):
        make_sample(op, sizes={"q": 1})
    with pytest.raises(tfkit.Error, match="must be one of"):
        make_sample(op, dtype="float64")


@pytest.mark.parametrize("name", ["Conv2D", "GatherV2", "Transpose", "Pad", "TopKV2", "ConcatV2"])
def test_the_search_finds_inputs_for_ops_with_no_rule(name):
    op = tfkit.get_op(name)
    sample = find_accepted(op)
    assert sample.size > 2 and op(**call_arguments(op, sample)) is not None


@pytest.mark.parametrize(
    ("dtype", "expected", "actual", "verdict"),
    [
        ("float32", [1, np.nan, 0.0], [1, -np.nan, -0.0], "same"),
        ("float32", [1], [1.000001], "rounding"),
        ("float64", [1], [1.000001], "different"),
        ("float16", [1], [1.002], "rounding"),
        ("float32", [1], [1.002], "different"),
        ("float32", [1e-40], [0], "rounding"),
        ("float32", [1e-20], [2e-20], "different"),
        ("float32", [3e38, 1], [3e38, 2], "different"),
        ("float32", [np.inf], [3.4e38], "different"),
        ("float32", [np.inf], [-np.inf], "different"),
        ("float32", [np.inf], [np.nan], "different"),
        ("float64", [1.7e308], [-1.7e308], "different"),
        ("complex64", [1 + 1j], [1 - 1j], "different"),
        ("int64", [2**62], [2**62 + 1], "different"),
        ("object", [b"a"], [b"a\0"], "different"),
        ("float32", [], [], "same"),
        ("float32", [1], [[1]], "different"),
    ],
)
def test_rounding_goes_by_dtype(dtype, expected, actual, verdict):
    assert difference(np.array(expected, dtype), np.array(actual, dtype)).verdict == verdict


def test_the_worst_element_is_one_that_really_differs():
    found = difference(np.float32([[1e6, 1, 2]]), np.float32([[1e6 + 8, 1.5, 2.1]]))
    assert (found.index, found.expected, found.actual, found.count) == ((0, 1), 1, 1.5, 2)


def test_nan_may_stand_for_an_infinity_only_after_a_non_finite_input():
    tolerance = Tolerance(inputs=[np.float32([np.inf])])
    assert difference(np.float32([np.inf]), np.float32([np.nan]), tolerance).verdict == "rounding"
    assert difference(np.float32([0]), np.float32([np.nan]), tolerance).verdict == "different"


@given(
    arrays.arrays(
        arrays.floating_dtypes(endianness="=")
        | arrays.integer_dtypes(endianness="=")
        | arrays.complex_number_dtypes(endianness="="),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_an_arrays_source_gives_it_back(array):
    np.testing.assert_array_equal(eval(literal(array), {"np": np}), array, strict=True)
