"""Views of tensors, their checks, and sizing outputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from native.kernels import define, line_of, switch

import tfkit

X = np.arange(24, dtype="float32").reshape(2, 3, 4)
PRELUDE = """
    from libcpp.vector cimport vector

    cdef void size_like(Out[float] y, In[float] x):
        y.resize(x.shape)

    cdef float total(In[float] values) noexcept nogil:
        result = 0
        for value in values:
            result += value
        return result

    cdef float fourth(In[float] values) noexcept nogil:
        return values[3]
"""
WORKING = {
    "transpose": (
        """
        y.resize(x.shape[-1], x.shape[1], x.shape[0])
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                for k in range(x.shape[2]):
                    y[k, j, i] = x.row(i).row(j)[k]
        """,
        X.T,
    ),
    "sums": (
        """
        y.resize(x.shape.slice(0, -1))
        for i in range(y.size):
            y[i] = total(x.batches(1).row(i))
        """,
        X.sum(-1),
    ),
    "batch of one": ("y.assign(x.batches(3))", X[None]),
    "slice": ("y.assign(x.row(1).slice(1, 3))", X[1, 1:3]),
    "parts": (
        "y.resize(3, x.shape)\ny.zero()\ny.row(0).fill(2)\ny.row(2).assign(x)",
        np.stack([X * 0 + 2, X * 0, X]),
    ),
    "sized in a helper": (
        "size_like(y, x)\nfor i in range(y.size):\n    y[i] = max(5, x[i])",
        np.maximum(5, X),
    ),
    "read back": ("y.assign(x)\ny[0] = total(y.readonly())", np.where(X == 0, X.sum(), X)),
    "scalar": ("y.resize()\ny.data[0] = x.data[5] + x.ndim", np.float32(8)),
    "empty": ("y.resize(2, 0)\ny.zero()", np.zeros((2, 0), "float32")),
}
SLIPS = {
    "y.resize(1); y[0] = x[x.size]": "index 24 is out of range for x, with 24 elements",
    "y.resize(1); y[0] = x[-1]": "does not count from the end",
    "y.resize(2); y[2] = 1": "index 2 is out of range for y",
    "y.resize(1); y[0] = x.row(2)[0]": "out of range for x, with 2 rows",
    "y.resize(1); y[0] = x[0, 0, 4]": "index 4 is out of range for x, with 4 elements",
    "y.resize(1); y[0] = x[0, 0]": "x has rank 3, but is given 2 indices",
    "y.resize(x.shape[3])": r"shape\[3\] is out of range for rank 3",
    "y.assign(x.slice(1, 3))": r"slice\(1, 3\) is out of range for x",
    "y.assign(x.batches(4))": "x has rank 3",
    "y.resize(); y.row(0).fill(0)": "y has rank 0",
    "y[1] = 1": "output y is used before it has a shape",
    "y.resize(y.size)": "output y is used before it has a shape",
    "y.data[1] = 1": "output y is used before it has a shape",
    "y.resize(2, 2); y.row(0).resize(3)": "only a whole output can be resized",
    "y.resize(2, 2); y.row(0).assign(x)": "with 2 elements is assigned 24",
    "table[x.size] = 1": "index 24 is out of range for table, with 4 elements",
    "items[0] = 1": "index 0 is out of range for items, with 0 elements",
}
OTHERS = {
    "helper": "y.resize(1); y[0] = fourth(x.slice(0, 0))",
    "never sized": "pass",
    "negative size": "y.resize(-1)",
    "sized twice": "y.resize(1); y.resize(2)",
}


def source_of(cases):
    source = switch("In[float] x, Out[float] y", cases, PRELUDE)
    locals_ = "\n    cdef float[4] table\n    cdef vector[int] items"
    return source.replace("String case):", f"String case):{locals_}")


WORKING_CASES = {name: body for name, (body, _) in WORKING.items()}
SOURCE = source_of(WORKING_CASES | {f"slip {k}": body for k, body in enumerate(SLIPS)} | OTHERS)


@pytest.fixture(scope="module")
def checked():
    return define(SOURCE, attrs=["case: string"])


@pytest.fixture(scope="module")
def unchecked():
    op = define(SOURCE, attrs=["case: string"])
    op.op.register_native(source_of(WORKING_CASES | {"unsized": "y[0] = 1"}), checked=False)
    return op


@pytest.mark.parametrize("mode", ["checked", "unchecked"])
@pytest.mark.parametrize("case", WORKING)
def test_views_index_as_numpy_does(request, mode, case):
    result = request.getfixturevalue(mode)(X, case=case)
    np.testing.assert_array_equal(result, WORKING[case][1], strict=True)


@pytest.mark.parametrize(("number", "body"), list(enumerate(SLIPS)))
def test_a_slip_fails_at_its_line(checked, number, body):
    with pytest.raises(tfkit.Error, match=f"line {line_of(SOURCE, body)} of .*{SLIPS[body]}"):
        checked(X, case=f"slip {number}")


def test_a_slip_in_a_noexcept_helper_is_not_swallowed(checked):
    with pytest.raises(tfkit.Error, match=f"line {line_of(SOURCE, 'values[3]')} of .*index 3"):
        checked(X, case="helper")


@pytest.mark.parametrize("case", ["never sized", "negative size", "sized twice"])
def test_a_badly_sized_output_is_named(checked, case):
    with pytest.raises(tfkit.Error, match=r"output '?y\b"):
        checked(X, case=case)


def test_an_unsized_output_fails_even_unchecked(unchecked):
    with pytest.raises(tfkit.Error, match="used before it has a shape"):
        unchecked(X, case="unsized")
    never_resizes = define("cdef void invoke(In[float] x, Out[float] y): pass")
    never_resizes.op.register_native(
        "cdef void invoke(In[float] x, Out[float] y):\n    y[0] = 1", checked=False
    )
    with pytest.raises(tfkit.Error, match="used before it has a shape"):
        never_resizes(X)


# Loops whose checks are made beforehand, and loops that only look as if they could be.
LOOPS = {
    "offset": "y[i] = x[i + k]",
    "subtracted": "y[i] = x[i - k - 1]",
    "in place": "y[i + k] += x[i]",
    "guarded": "if i + k < 6 and i + k >= 0: y[i] = x[k + i]",
    "offset changes": "y[i] = x[i + k]; k += 1",
    "counter changes": "i += k; y[i] = x[i]",
    "changes by reference": "y[i] = x[i + j]; bump(j)",
    "changes by pointer": "y[i] = x[i + m]; pointer[0] += 1",
    "view changes": "y[i] = x[i]; x = x.slice(0, x.size - 1)",
}


@pytest.fixture(scope="module")
def loops():
    start = "y.zero()\nj = 0\nj += k\nm = j\npointer = &m\nfor i in range(ends[0], ends[1]):\n    "
    signature = "In[float] x, In[int64_t] ends, Out[float] y"
    cases = {name: f"k = ends[2]\n{start}{body}" for name, body in LOOPS.items()}
    source = switch(signature, cases, "cdef void bump(int64_t& value):\n    (&value)[0] += 1")
    inputs = ["x: float", "ends: int64"]
    return define(source, inputs, attrs=["case: string"], shapes="(n), (3) -> (n)")


class Strict(list):
    def __getitem__(self, index):
        return super().__getitem__(index if index >= 0 else len(self))

    def __setitem__(self, index, value):
        super().__setitem__(index if index >= 0 else len(self), value)


@pytest.mark.parametrize("case", LOOPS)
@given(start=st.integers(-1, 3), stop=st.integers(0, 7), k=st.integers(-3, 3))
def test_a_loop_fails_exactly_when_an_index_is_out_of_range(loops, case, start, stop, k):
    body = LOOPS[case].replace("bump(j)", "j += 1").replace("pointer[0]", "m")
    body = body.replace("x.slice(0, x.size - 1)", "Strict(list(x)[:-1])")
    x = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
    names = {"x": Strict(x), "y": Strict([0] * 6), "k": k, "j": k, "m": k, "Strict": Strict}
    try:
        exec(f"for i in range({start}, {stop}):\n    {body}", names)
    except IndexError:
        with pytest.raises(tfkit.Error, match="out of range"):
            loops(x, [start, stop, k], case=case)
    else:
        assert loops(x, [start, stop, k], case=case).tolist() == names["y"]
