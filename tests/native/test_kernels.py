"""What a kernel holds besides invoke: helpers, module-level code, C, and state."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native.kernels import define, switch

import tfkit
from tfkit.codegen import kernel_skeleton

PRELUDE = '''
    # cython: boundscheck=False
    cimport cython
    from cython cimport floating
    from libc.math cimport sqrt
    from libcpp.algorithm cimport sort
    from libcpp.unordered_map cimport unordered_map
    from libcpp.vector cimport vector

    cdef extern from *:
        """
        float second(const float* values) { return values[1]; }
        """
        float second(const float* values)

    cdef int SCALE = 3
    cdef const double HALF = 0.5
    cdef int[3] PRIMES = [2, 3, 5]
    cdef double[10] ROOTS
    cdef vector[int] EVENS

    cdef void tabulate():
        for k in range(10):
            ROOTS[k] = sqrt(k)
            EVENS.push_back(2 * k)

    tabulate()

    cdef struct Point:
        int a
        int b

    @cython.wraparound(False)
    cdef inline floating twice(floating value) noexcept nogil:
        return 2 * value

    cdef floating floored(floating value):
        return value // -0.1

    cdef (int, int) split(int value, int base=10):
        return value // base, value % base

    cdef int factorial(int n):
        return n * factorial(n - 1) if n else 1

    cdef int swallowing(float value) noexcept nogil:
        fail("value is ", value, ", which is over ", 2)

    cdef int excepting(float value) except -1:
        return swallowing(value)
'''
CASES = {
    "initialisers": ("y[0] = SCALE + HALF + PRIMES[2] + ROOTS[9] + EVENS[4]", 19.5),
    "helpers": ("y[0] = twice(x[0]) + split(-12)[0] + factorial(4)", 28),
    "inferred flags": (
        "a = case == 'inferred flags'\nb = case != case\nc = case in ('x', 'y')\ny[0] = a + b + c",
        1,
    ),
    "operators in a fused function": ("y[0] = floored(x[1]) + max(split(-1)[1] % -4, -9)", -13),
    "floats stay floats": (
        """
        t = x[0]
        t = t * x[1] + 1
        for value in x:
            t += value
        copy = t
        mixed = t
        mixed += 0.5
        later = mixed
        later *= t
        ratio = x.size / 7
        y[0] = 10 * (sizeof(t) + sizeof(copy)) + sizeof(mixed) + sizeof(later) + sizeof(ratio)
        """,
        10 * (4 + 4) + 8 + 8 + 8,
    ),
    "struct": ("point = Point(1, 2)\ny[0] = point.b", 2),
    "extern": ("y[0] = second(x.data) + second(&x[1])", 4),
    "containers": (
        """
        for value in x:
            counts[<int>value] += 1
            items.push_back(value)
        sort(items.begin(), items.end())
        y[0] = counts[3] * 10 + items[0]
        """,
        21,
    ),
    "starts at zero": ("if x.size > 5:\n    unset = 9\ny[0] = unset", 0),
}
FAILURES = {
    "y[0] = excepting(x[0])": (ValueError, r"value is 3\.0, which is over 2$"),
    "assert x.size == 1, f'got {x.size}'": (ValueError, "got 3$"),
    "fail(b'\\xff' * 2, 1)": (ValueError, "1$"),
    "assert x.size == 1": (ValueError, r"assertion at line \d+"),
    "y[0] = items.at(0)": (tfkit.Error, "threw: vector"),
    "items.reserve(items.max_size() + 1)": (tfkit.Error, "threw: vector"),
}


@pytest.fixture(scope="module")
def op():
    cases = {name: body for name, (body, _) in CASES.items()} | {body: body for body in FAILURES}
    locals_ = "\n    cdef unordered_map[int, int] counts\n    cdef vector[float] items"
    source = switch("In[float] x, Out[float] y", cases, PRELUDE)
    source = source.replace("String case):", f"String case):{locals_}")
    return define(source, attrs=["case: string"], shapes="(n) -> ()")


@pytest.mark.parametrize("case", CASES)
def test_a_kernel_is_real_cython(op, case):
    assert op([3, 1, 3], case=case) == CASES[case][1]


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_ends_the_call_from_anywhere(op, case):
    with pytest.raises(FAILURES[case][0], match=FAILURES[case][1]) as caught:
        op([3, 1, 3], case=case)
    assert isinstance(caught.value, tfkit.Error)


STATE = """
from libc.stdio cimport fclose, fopen, fputs
from libcpp.string cimport string
from libcpp.vector cimport vector

cdef cppclass State:
    string log
    vector[float] seen
    __dealloc__():
        file = fopen(this.log.c_str(), "a")
        fputs("freed ", file)
        fclose(file)
        this.seen[99] = 0  # a slip here has no call to fail, and must not end the process

cdef void init(State& state, String log, int64_t start):
    state.log = string(log.data, log.size)
    assert start >= 0, "start is negative"
    state.seen.resize(start)

cdef void invoke(State* state, In[float] x, Out[float] y) noexcept nogil:
    state.seen.push_back(x[0])
    y[0] = state.seen.size()
"""


def test_state_belongs_to_a_node_and_is_freed_with_it(tmp_path):
    log = tmp_path / "log"
    op = define(STATE, attrs=["log: string", "start: int"], shapes="() -> ()", stateful=True)
    assert [op(0, log=str(log), start=start) for start in (0, 10, 0, 10)] == [1, 11, 2, 12]
    with pytest.raises(ValueError, match="start is negative"):
        op(0, log=str(log), start=-1)
    assert log.read_text() == "freed "
    op.op.register_native("cdef void invoke(In[float] x, Out[float] y): y[0] = -1")
    assert op(0, log=str(log), start=0) == -1
    gc.collect()
    assert log.read_text() == "freed " * 3


def test_init_may_only_check_attrs():
    source = """
    cdef void init(int64_t k):
        assert k % 2, "k must be odd"
    cdef void invoke(In[float] x, Out[float] y):
        y.assign(x)
    """
    op = define(source, attrs=["k: int"])
    assert op(5, k=1) == 5
    with pytest.raises(ValueError, match="k must be odd"):
        op(5, k=2)


def test_overlapping_calls_never_share_a_state():
    source = """
    from posix.unistd cimport usleep
    cdef struct State:
        float kept
    cdef void invoke(State& state, In[float] x, Out[float] y):
        state.kept = x[0]
        usleep(20000)
        y[0] = state.kept
    """
    op, barrier = define(source, shapes="() -> ()"), threading.Barrier(4)

    def call(value):
        barrier.wait(60)
        return op(value)

    op(0)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(12))) == list(range(12))


AWKWARD = {
    "inputs": ["in: T", "k: N * int64", "range: L"],
    "outputs": ["y: T", "out: N * string", "rest: L", "small: half", "z: complex64"],
    "attrs": ["T: {float, string}", "N: int", "L: list(type)", "long: list(bool) = []"],
}


@pytest.mark.parametrize("language", ["cython", "python"])
def test_a_skeleton_runs_as_given(language):
    spec = tfkit.OpSpec.parse(f"Skeleton{language.title()}", **AWKWARD)
    source = kernel_skeleton(spec, language=language)
    if language == "cython":
        op = define(source, **AWKWARD)
    else:
        exec(source, {})
        op = tfkit.get_op(spec.name).on("numpy")
    y, out, rest, small, z = op([1.0, 2.0], [1], [np.int8(1), b"a"])
    assert [part.tolist() for part in (y, *out, *rest, small, z)] == [
        [b"", b""] if is_text else [0, 0] for is_text in (0, 1, 0, 1, 0, 0)
    ]
    assert op([b"a"], [1], [1]).y.tolist() == [b""]


def test_a_skeleton_follows_the_shape_rule():
    spec = tfkit.OpSpec.parse("Ruled", inputs=["x: float"], outputs=["y: float"])
    assert define(kernel_skeleton(spec), shapes="(n) -> (n, 2)")([1]).tolist() == [[0, 0]]


def test_the_skeleton_of_one_of_tensorflows_ops_implements_it():
    source = kernel_skeleton(tfkit.get_op("LeakyRelu"), language="python")
    assert "@tfkit.implements('LeakyRelu')\ndef leaky_relu(features, *, alpha, T):" in source
