"""Strings, lists, attrs and type attrs."""

import ml_dtypes
import numpy as np
import pytest
from native.kernels import define, switch

import tfkit

TEXTS = [b"", b"a\0b", b"\xff\xfe", "né".encode(), b"x" * 1000]
STRING_CASES = {
    "y[i] = x[i]": lambda s: s,
    "y[i] = x[i].slice(x[i].size // 2, x[i].size)": lambda s: s[len(s) // 2 :],
    "y[i] = concat(x[i], b'\\0', -12, 'é')": lambda s: s + b"\0-12" + "é".encode(),
    "y[i] = f'{x[i].size}:{x[i]}'": lambda s: b"%d:%b" % (len(s), s),
    "y[i] = b'z\\0z'": lambda s: b"z\0z",
    "if x[i] == b'a\\0b' or x[i] > String('y'): y[i] = 'yes'": (
        lambda s: b"yes" if s == b"a\0b" or s > b"y" else b""
    ),
    "if x[i].size and x[i][0] == b'\\xff': y[i] = 'yes'": lambda s: b"yes" * (s[:1] == b"\xff"),
    "new = y[i].allocate(x[i].size)\nfor k in range(new.size): new[k] = x[i][new.size - 1 - k]": (
        lambda s: s[::-1]
    ),
    "y[i] = doubled(x[i])": lambda s: b"<" + bytes(c for c in s for _ in "12"),
}


@pytest.fixture(scope="module")
def on_strings():
    prelude = """
    from libcpp.string cimport string
    cdef String doubled(String text):
        cdef string grown = b"<"
        for byte in text:
            grown.append(2, byte)
        return String(grown.data(), grown.size())
    """
    cases = {
        str(k): "for i in range(x.size):\n    " + body.replace("\n", "\n    ")
        for k, body in enumerate(STRING_CASES)
    }
    source = switch("In[String] x, Out[String] y", cases, prelude)
    return define(source, ["x: string"], ["y: string"], ["case: string"], shapes="(n) -> (n)").op


@pytest.mark.parametrize("runtime", ["numpy", "litert"])
@pytest.mark.parametrize(("number", "body"), list(enumerate(STRING_CASES)))
def test_strings_are_byte_exact(on_strings, runtime, number, body):
    result = on_strings.on(runtime)(np.array(TEXTS, object), case=str(number))
    assert result.tolist() == [STRING_CASES[body](text) for text in TEXTS]


def test_floats_are_written_as_python_writes_them():
    source = """
    cdef void invoke(In[double] x, Out[String] y):
        for i in range(x.size):
            y[i] = concat(x[i])
    """
    values = [0.0, -0.0, 1.0, 0.1, 100.0, 1e-4, 1e-5, 1e15, 1e16, 1 / 3, -2.5e300, np.inf, np.nan]
    values += np.random.default_rng(0).lognormal(0, 20, 100).tolist()
    op = define(source, ["x: double"], ["y: string"], shapes="(n) -> (n)")
    assert op(values).tolist() == [repr(value).encode() for value in values]


def test_lists_of_views():
    source = """
    cdef void invoke(InList[T] xs, OutList[T] ys, AnyInList items, AnyOutList copies, int N):
        for k in range(N):
            ys[k].resize(xs[k].shape)
            for i in range(xs[k].size):
                ys[k][i] = xs[k][i] + k
        for k in range(items.size):
            copies[k].assign(items[k])
        for copy in copies:
            if copy.holds[int64_t]():
                copy.view[int64_t]()[0] = copy.itemsize
            elif copy.ndim == 2:
                copy.view[float]()[0] = 0
    """
    attrs = ["N: int >= 0", "T: {float} = DT_FLOAT", "L: list(type) >= 0"]
    op = define(source, ["xs: N * T", "items: L"], ["ys: N * T", "copies: L"], attrs)
    items = [np.array([1, 2]), np.array([b"a", b""], object), np.float16(1.5)]
    ys, copies = op([1.0, [2.0, 3.0]], items)
    assert [y.tolist() for y in ys] == [1, [3, 4]]
    assert [copy.tolist() for copy in copies] == [[8, 2], [b"a", b""], 1.5]
    assert op([], []) == ([], [])
    with pytest.raises(tfkit.Error, match="copies holds int8, not float32"):
        op([], [np.ones((1, 1), "int8")])


def test_attrs_of_every_kind():
    source = """
    cdef void invoke(
        Out[String] y, int64_t i, int8_t small, float f, bint b, String s, In[int64_t] ints,
        In[float] floats, In[bool] flags, In[String] texts, In[int64_t] types, Shape shape,
        ShapeList shapes, In[double] table, AnyInList tables, String _options, int64_t lambda_
    ):
        y.resize(4)
        y[0] = f"{i} {small} {f} {b} {s} {lambda_}"
        y[1] = f"{ints[1]} {floats[0]} {flags[0]} {flags[1]} {texts[1]} {floats.size}"
        y[2] = f"{shape.ndim} {shape[0]} {shape[1]} {shapes[0].ndim} {shapes[1].ndim}"
        y[3] = f"{table[1, 0]} {tables[1].view[String]()[0]} {tables[0].dtype - types[0]}"
        assert _options.size > 0
    """
    attrs = {
        "i: int": -(2**62),
        "small: int": 127,
        "f: float": 0.1,
        "b: bool": True,
        "s: string": b"\xff\0",
        "lambda: int": 5,
        "ints: list(int)": [1, 2**40],
        "floats: list(float)": [0.5],
        "flags: list(bool)": [False, True],
        "texts: list(string)": ["a", "bc"],
        "types: list(type)": ["int16"],
        "shape: shape": (None, 3),
        "shapes: list(shape)": [(), None],
        "table: tensor": np.array([[1.0], [2.0]]),
        "tables: list(tensor)": [np.int16(1), np.array([b"z"], object)],
    }
    op = define(source, [], ["y: string"], list(attrs))
    given = {text.partition(":")[0].replace("lambda", "lambda_"): v for text, v in attrs.items()}
    assert op(**given).tolist() == [
        b"-4611686018427387904 127 0.1 1 \xff\0 5",
        b"1099511627776 0.5 False True bc 1",
        b"2 -1 3 0 -1",
        b"2.0 z 0",
    ]
    with pytest.raises(tfkit.Error, match="small is 128, which does not fit"):
        op(**given | {"small": 128})
    with pytest.raises(tfkit.Error, match="takes float64 in attr table, not int64"):
        op(**given | {"table": np.array([[1], [2]])})


@pytest.fixture(scope="module")
def any_type():
    source = """
    cdef void invoke(In[T] x, Out[T] y) noexcept nogil:
        for i in range(x.size):
            if T is bool:
                y[i] = ~x[i]
            elif T in (complex64_t, complex128_t):
                y[i] = x[i].conjugate() / 2 + abs(x[i]) * 1j
            else:
                y[i] = abs(x[i]) * 3 + 1
    """
    return define(source, ["x: T"], ["y: T"], ["T: type"], shapes="(n) -> (n)")


@pytest.mark.parametrize("dtype", "?bBhHiIlLfdFD")
def test_a_type_attr_takes_every_dtype_that_compiles(any_type, dtype):
    x = np.array([0, 100, -3 + 4j if dtype in "FD" else -3]).astype(dtype)
    expected = (
        ~x if dtype == "?" else x.conj() / 2 + abs(x) * 1j if dtype in "FD" else abs(x) * 3 + 1
    )
    np.testing.assert_array_equal(any_type(x), expected, strict=True)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ones(1, "float16"), "T=float16: native kernels have no such type"),
        (np.ones(1, ml_dtypes.bfloat16), "T=bfloat16"),
        (np.array([b"a"], object), "T=string: line 9: "),
    ],
)
def test_any_other_dtype_is_refused_by_name(any_type, x, message):
    with pytest.raises(tfkit.Error, match=message):
        any_type(x)


def test_any_other_dtype_goes_to_the_python_kernel():
    @tfkit.op(inputs=["x: T"], outputs=["y: T"], attrs=["T: numbertype"], shapes="() -> ()")
    def native_or_python(x):
        return x * 0

    def result(dtype):
        return native_or_python.on("numpy")(np.ones((), dtype))

    # Cython refuses to put a float in an integer, and C++ to cast a complex number.
    native_or_python.register_native("cdef void invoke(In[T] x, Out[T] y): y[0] = <float>x[0] * 2")
    assert [result(dtype) for dtype in "fdeiF"] == [2, 2, 0, 0, 0]
    with pytest.raises(tfkit.Error, match="int32"):
        native_or_python.on("numpy", kernel="native")(1)
    native_or_python.register_native("cdef void invoke(In[double] x, Out[double] y): y[0] = 3")
    assert [result(dtype) for dtype in "fd"] == [0, 3]


def test_many_type_attrs_are_compiled_for_the_usual_dtypes():
    source = """
    cdef void invoke(In[A] a, In[B] b, In[C] c, Out[double] y, AnyIn unnamed):
        y[0] = <double>a[0] + <double>b[0] + <double>c[0] + unnamed.itemsize
    """
    inputs, attrs = ["a: A", "b: B", "c: C", "unnamed: D"], [f"{name}: type" for name in "ABCD"]
    op = define(source, inputs, ["y: double"], attrs, shapes="(), (), (), () -> ()")
    assert op(np.float32(1), np.int64(2), np.float64(3), np.float16(0)) == 8
    assert op(*np.uint16([1, 2, 3]), np.int8(0)) == 7
    with pytest.raises(tfkit.Error, match=r"A=uint16, B=int8, C=uint64: .* list the dtypes"):
        op(np.uint16(1), np.int8(2), np.uint64(3), 0)
