"""prange gives what range gives, on any number of threads, or else is refused."""

import os
import textwrap

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, load_delegate
from native.kernels import define, line_of, switch
from support import run_python

import tfkit
from tfkit._runtimes.litert.adapter import one_node_model

X = np.random.default_rng(0).normal(size=(301, 7))
PRELUDE = """
cimport cython
from cython.parallel cimport prange
from cython.parallel import prange as in_parallel
from libcpp.vector cimport vector
from posix.unistd cimport usleep

cdef double norm(In[double] row):
    cdef double total = 0
    for j in prange(row.size):
        total += row[j] * row[j]
    return total
"""
# Each sets y[i] for every row, or else some of the first.
CASES = {
    """
    for i in prange(n, nogil=True, schedule="dynamic", num_threads=threads):
        total = 0.0
        for j in range(7):
            total += x[i, j]
        y[i] = total
    """: X.sum(1),
    """
    for i in in_parallel(n, num_threads=threads):
        y[i] = norm(x.row(i))
    """: (X**2).sum(1),
    """
    a, b, count, bits = 5.0, 2.0, 0, 0
    for i in cython.parallel.prange(3, n, num_threads=threads):
        a -= x[i, 0]
        b *= 1 + x[i, 1] / 100
        if x[i, 2] < 0:
            continue
        count += 1
        bits ^= i
    y[0], y[1], y[2], y[3], y[4] = a, b, count, bits, i
    """: [
        5 - X[3:, 0].sum(),
        2 * np.prod(1 + X[3:, 1] / 100),
        (X[3:, 2] >= 0).sum(),
        np.bitwise_xor.reduce(3 + np.flatnonzero(X[3:, 2] >= 0)),
        300,
    ],
    """
    last, never, grand = -1, 9, 0.0
    for i in prange(n, num_threads=threads):
        for j in prange(7):
            grand += x[i, j]
            if x[i, j] > 2.5:
                last = 7 * i + j
            if x[i, j] > 100:
                never = j
    y[0], y[1], y[2] = last, never, grand
    """: [np.flatnonzero(X > 2.5)[-1], 9, X.sum()],
    """
    for i in prange(n - 1, -1, -3, use_threads_if=threads > 1):
        y[i] = i
    else:
        y[1] = -1
    for i in prange(5, 5):
        y[i] = 100
    """: [0, -1, 0, 3, 0, 0, 6],
    """
    table.resize(n)
    for i in prange(n, num_threads=threads):
        own = vector[double](2)
        own[1] = x[i, 0]
        table[i] = own[1]
    for i in range(n):
        y[i] = table[i]
    """: X[:, 0],
    """
    for i in prange(x.size, num_threads=threads):
        place = int(x[i] > 0)
        y[place] += 1
    """: [(X <= 0).sum(), (X > 0).sum()],
    """
    y[0] = x[0, 0]
    for i in prange(1, n, num_threads=threads):
        if i == 1:
            usleep(1000)
        y[i] = y[i - 1] + x[i, 0]
    """: X[:, 0].cumsum(),
    """
    for i in prange(n, num_threads=threads):
        turned *= 1 + x[i, 0] * 0.01j
    y[0], y[1] = turned.real, turned.imag
    """: np.prod(1 + X[:, 0] * 0.01j)[None].view(float),
}
FAILURES = {
    "for i in prange(n):\n    if i % 50 == 49:\n        fail('row ', i)": "row 49$",
    "for i in prange(n):\n    y[i] = x[i + 200, 0]": "line {}.*index 301 is out of range for x",
    "for i in prange(n):\n    y[i] = 5 // (i - 170)": "line {}.*division by zero",
    "for i in prange(n):\n    assert i\n    while x[i] == x[i]:\n        pass": "assertion at line",
}
SOURCE = switch(
    "In[double] x, Out[double] y, int64_t threads",
    {str(k): body for k, body in enumerate([*CASES, *FAILURES])},
    PRELUDE,
).replace(
    "String case):",
    "String case):\n    cdef vector[double] table\n    cdef complex128_t turned = 1\n"
    "    n = x.shape[0]\n    y.zero()",
)


@pytest.fixture(scope="module")
def op():
    attrs = ["case: string", "threads: int = 8"]
    return define(SOURCE, ["x: double"], ["y: double"], attrs, shapes="(n, m) -> (n)")


@pytest.mark.parametrize("number", range(len(CASES)))
def test_results_are_right_and_the_same_on_any_number_of_threads(op, number):
    expected = [*CASES.values()][number]
    alone = op(X, case=str(number), threads=1)
    np.testing.assert_allclose(alone[: len(expected)], expected, rtol=1e-12)
    for threads in (2, 8) * 20:
        assert op(X, case=str(number), threads=threads).tobytes() == alone.tobytes()


@pytest.mark.parametrize("number", range(len(FAILURES)))
def test_the_first_failure_is_the_error(op, number):
    body, words = [*FAILURES.items()][number]
    line = line_of(SOURCE, body.splitlines()[-1].strip())
    for _ in range(20):
        with pytest.raises(tfkit.Error, match=words.format(line)):
            op(X, case=str(len(CASES) + number))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("level = x[i] + level #!", "earlier step"),
        ("if x[i] > level: #!\n    level = x[i]", "earlier step"),
        ("if x[i] > 0:\n    level = x[i]\ny[i] = level #!", "earlier step"),
        ("level += x[i]\ny[i] = level #!", "can't be read until"),
        ("level += x[i] #!\nlevel *= 2", "earlier step"),
        ("bump(&level) #!", "earlier step"),
        ("y[0] += x[i] #!", "same part of 'y'"),
        ("for j in range(3):\n    y[j] += x[i, j] #!", "same part of 'y'"),
        ("for j in range(i):\n    y[j] += x[i] #!", "same part of 'y'"),
        ("scratch[0] = x[i] #!", "same part of 'scratch'"),
        ("kept.push_back(x[i]) #!", "same part of 'kept'"),
        ("break #!", "left early"),
        ("for j in range(3):\n    return #!", "left early"),
        ("y[i] = prange(3) #!", "only in a loop"),
        ("for j in prange(3, order=1): #!\n    pass", "no option order"),
    ],
)
def test_what_would_depend_on_the_order_is_refused(body, words):
    source = f"""
from libcpp.vector cimport vector
cdef void bump(float* value):
    value[0] += 1
cdef void invoke(In[float] x, Out[float] y):
    cdef float level = 0
    cdef float scratch[4]
    cdef vector[float] kept
    for i in prange(x.size):
{textwrap.indent(body, " " * 8)}
"""
    with pytest.raises(tfkit.BuildError, match=f"line {line_of(source, '#!')}: .*{words}"):
        define(source)


def test_strings_and_outputs_can_be_made_in_parallel():
    op = define(
        """
cdef void invoke(InList[int64_t] xs, OutList[String] ys):
    for k in prange(xs.size):
        ys[k].resize(xs[k].size)
        for i in range(xs[k].size):
            ys[k][i] = f"{k}:{xs[k][i]}"
""",
        ["xs: N * int64"],
        ["ys: N * string"],
        ["N: int"],
    )
    got = op([np.arange(5000 + k) for k in range(8)])
    assert [y.tolist() for y in got] == [
        [f"{k}:{i}".encode() for i in range(5000 + k)] for k in range(8)
    ]


# Each step sleeps, so that every thread that is allowed gets some, however few the processors.
WHO = """
from posix.unistd cimport usleep
cdef extern from *:
    long pthread_self()
cdef void invoke(In[float] x, Out[int64_t] y, Out[float] tiny):
    for i in prange(x.size):
        usleep(10000)
        y[i] = pthread_self()
        tiny[i] = x[i] * <float>1e-20
"""
WHO_SPEC = {
    "name": "WhoRuns",
    "inputs": ["x: float"],
    "outputs": ["y: int64", "tiny: float"],
    "shapes": "(n) -> (n), (n)",
}


@pytest.fixture(scope="module")
def who():
    return tfkit.op(native=WHO, **WHO_SPEC)


def test_numpy_uses_every_processor(who):
    used = len(set(who.on("numpy")(np.ones(64, "f4"))[0]))
    assert min(2, len(os.sched_getaffinity(0))) <= used <= len(os.sched_getaffinity(0))


def test_litert_decides_the_threads_in_a_library_too(who, tmp_path):
    tfkit.build_library([who], tmp_path / "ops.so", runtime="litert")
    for make_delegate in (tfkit.delegate, lambda: load_delegate(str(tmp_path / "ops.so"))):
        for threads in (5, None, 3):
            lite = Interpreter(
                model_content=one_node_model(who.spec, {}),
                experimental_delegates=[make_delegate()],
                num_threads=threads,
            )
            lite.resize_tensor_input(0, [64])
            lite.allocate_tensors()
            lite.set_tensor(0, np.ones(64, "f4"))
            lite.invoke()
            assert len(set(lite.get_tensor(1))) == (threads or 1)


def test_tensorflow_decides_the_threads_in_a_library_too(who, tmp_path):
    tfkit.build_library([who], tmp_path / "ops.so", runtime="tensorflow")
    run_python(f"""
        import os, numpy as np, tensorflow as tf, tfkit
        tf.config.threading.set_intra_op_parallelism_threads(5)
        exported = tf.load_op_library({str(tmp_path / "ops.so")!r}).who_runs
        op = tfkit.op(native={WHO!r}, **{WHO_SPEC!r})
        x = tf.fill([64], 1e-20)
        for call in (exported, op, tf.function(op)):
            threads, tiny = (y.numpy() for y in call(x))
            assert len(set(threads)) == 5
            assert len(set(tiny.view("i4"))) == 1  # all flush denormals, or none does
        before = len(set(op.on("numpy")(x.numpy())[0]))
        if not os.fork():  # the child has none of the pool's threads
            os._exit(len(set(op.on("numpy")(x.numpy())[0])) != before)
        assert os.wait()[1] == 0
    """)
