"""Operators give Python's and NumPy's results, or fail."""

import itertools
import operator

import numpy as np
import pytest
from native.kernels import define, line_of, switch
from support import run_python

import tfkit

OPERATORS = {
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "*": operator.mul,
}
INTEGERS = ["int8", "int32", "int64", "uint8", "uint32", "uint64"]


def elementwise(symbols, types):
    loop = "for i in range(a.size):\n    y[i] = a[i]\n    y[i] {}= b[i]"
    source = switch("In[T] a, In[T] b, Out[T] y", {s: loop.format(s) for s in symbols})
    attrs = [f"T: {{{', '.join(types)}}}", "case: string"]
    return define(source, ["a: T", "b: T"], ["y: T"], attrs, shapes="(n), (n) -> (n)")


@pytest.fixture(scope="module")
def on_integers():
    return elementwise(OPERATORS, INTEGERS)


@pytest.fixture(scope="module")
def on_floats():
    return elementwise(["//", "%", "/"], ["float", "double"])


def pairs(values, dtype):
    return np.array(list(itertools.product(values, values)), dtype).T


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("symbol", OPERATORS)
def test_integer_operators_equal_numpys(on_integers, symbol, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 7, 31, 32, 63, 64, limits.max]
    a, b = pairs([value for value in values if value >= limits.min], dtype)
    defined = {"//": (b != 0) & ((a != limits.min) | (b != -1)), "%": b != 0, "**": b >= 0}
    keep = defined.get(symbol, slice(None))
    with np.errstate(all="ignore"):
        expected = OPERATORS[symbol](a[keep], b[keep])
    np.testing.assert_array_equal(on_integers(a[keep], b[keep], case=symbol), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("symbol", ["//", "%", "/"])
def test_float_division_equals_numpys(on_floats, symbol, dtype):
    a, b = pairs([-np.inf, -7.5, -2, -0.0, 0.0, 0.1, 1, 2, 1e30, np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        expected = {**OPERATORS, "/": operator.truediv}[symbol](a, b)
    result = on_floats(a, b, case=symbol)
    np.testing.assert_array_equal(result, expected)
    assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()


def test_what_would_kill_the_process_fails_at_its_line():
    done = run_python(
        """
        import tfkit
        op = tfkit.op(
            name="Dangerous", inputs=["a: T", "b: T"], outputs=["y: T"], shapes="(), () -> ()",
            attrs=["T: {int32, int64}", "case: int"],
            native='''cdef double deep(double n) noexcept nogil:
            return deep(n + 1) * deep(n + 2)
        cdef void invoke(In[T] a, In[T] b, Out[T] y, int case) noexcept nogil:
            if case == 0: y[0] = a[0] // b[0]
            if case == 1: y[0] = a[0] % b[0]
            if case == 2: y[0] = a[0] ** b[0]
            if case == 3: y[0] = <T>deep(0)
            for i in range(0, 3, b[0]): pass
        ''').on("numpy")
        import numpy as np
        least = np.int64(-2**63), np.int64(-1)
        for case, operands in [(0, (1, 0)), (1, (1, 0)), (0, (-2**31, -1)), (0, least),
                               (2, (2, -1)), (3, (0, 1)), (4, (0, 0))]:
            try:
                op(*operands, case=case)
            except tfkit.Error as error:
                print(str(error).partition("line ")[2].replace(" of the native kernel", ""))
        print(op(*least, case=1))
        """
    )
    assert done.stdout.splitlines() == [
        "4: integer division by zero",
        "5: integer modulo by zero",
        "4: integer division overflows: -2147483648 // -1",
        "4: integer division overflows: -9223372036854775808 // -1",
        "6: an integer can't be raised to a negative power; cast it with <double>",
        "1: the recursion is too deep for the thread's stack",
        "8: the step of a range is zero",
        "0",
    ]


# Each is Python too, and Python gives the expected value.
EXPRESSIONS = [
    "a // 2",
    "a % 3",
    "-7 // 2 + 7 % -2",
    "a / 2",
    "7 / b",
    "a % size",
    "b ** 3",
    "b ** -2",
    "2 ** 40 + b",
    "1 << (b * 20)",
    "-5000000000 // b",
    "f // -2",
    "f ** 0.5",
    "abs(a) + abs(-f)",
    "int(-f) + float(a) / 4",
    "max(a, b, f) - min(a, b)",
    "float('inf') > f",
    "a < b < f",
    "b in (1, 2)",
]
PRELUDE = """
    cdef int a = -7
    cdef int64_t b = 2
    cdef size_t size = 3
    cdef double f = 6.25
"""
STATEMENTS = {
    "steps": "for i in range(9, a, a // 2):\n    total = total * 3 + i",
    "no steps": "for i in range(9, 0, b):\n    total += 1",
    "inferred": "mean = 0\nmean += f\ntotal = mean",
    "swap": "y[0] = 1\ntotal = 2\ny[0], total = total, y[0]",
}


@pytest.fixture(scope="module")
def evaluate():
    cases = {text: f"y[0] = {text}" for text in EXPRESSIONS}
    cases |= {name: f"total = 0.0\n{body}\ny[0] = total" for name, body in STATEMENTS.items()}
    cases["unsigned"] = "y[0] = a // size"
    source = switch("Out[double] y", cases, PRELUDE)
    return source, define(source, [], ["y: double"], ["case: string"], shapes="-> ()")


@pytest.mark.parametrize("case", [*EXPRESSIONS, *STATEMENTS])
def test_code_means_what_it_does_in_python(evaluate, case):
    names = {"a": -7, "b": 2, "size": 3, "f": 6.25, "total": 0.0, "y": [0]}
    exec(STATEMENTS.get(case, f"total = {case}"), names)
    assert evaluate[1](case=case) == names["total"]


def test_a_negative_quotient_is_not_made_unsigned(evaluate):
    source, op = evaluate
    with pytest.raises(tfkit.Error, match=f"line {line_of(source, 'a // size')} .* unsigned"):
        op(case="unsigned")


def test_products_are_rounded_before_they_are_added():
    source = """
    cdef void invoke(In[float] a, In[float] b, Out[float] y, Out[uint64_t] mixed):
        for i in range(a.size):
            y[i] = a[i] * b[i] + a[i]
            mixed[i] = <uint64_t>i * 6364136223846793005 + 0xFFFFFFFFFFFFFFFF
    """
    outputs = ["y: float", "mixed: uint64"]
    op = define(source, ["a: float", "b: float"], outputs, shapes="(n), (n) -> (n), (n)")
    a, b = np.random.default_rng(0).normal(size=(2, 1000)).astype("float32")
    y, mixed = op(a, b)
    np.testing.assert_array_equal(y, a * b + a)
    assert mixed.tolist() == [(i * 6364136223846793005 - 1) % 2**64 for i in range(1000)]


def test_signed_and_unsigned_integers_are_ordered_by_value():
    source = """
cdef uint64_t same(uint64_t value):
    return value

cdef void invoke(In[int32_t] a, In[T] b, Out[int64_t] y) noexcept nogil:
    y.resize(9)
    y.zero()
    y[0], y[1], y[2] = a[0] < b[0], b[0] <= a[0], same(a[0]) == -1
    y[3] = -9 < a[0] < same(b[0]) < 4.5
    y[4] = b[0] > -1
    y[5] = max(a[0], b[0])
    if b[0] < 10:
        for i in range(a[0], b[0]):
            y[6] += i
        for j in range(a[0], b[0], 2):
            y[7] += j
        for k in reversed(range(a[0], b[0])):
            y[8] = 2 * y[8] + k
"""
    op = define(source, ["a: int32", "b: T"], ["y: int64"], ["T: {uint32, uint64}"])
    for dtype, a, b in itertools.product(["uint32", "uint64"], [-7, -1, 3], [0, 3, 2**32 - 1]):
        items = range(a, b if b < 10 else a)
        expected = [a < b, b <= a, a == -1, -9 < a < b < 4.5, True, max(a, b)]
        expected += [sum(items), sum(items[::2]), sum(k << n for n, k in enumerate(items))]
        assert op(np.int32([a]), np.array([b], dtype)).tolist() == expected
