import importlib.util
import itertools
import math

import numpy as np
import pytest
from ops.tools import each_runtime, unary
from support import run_python

import tfkit

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("pythran"), reason="needs Pythran")

TAPS = np.array([0.25, 0.5, 0.25])
LONGEST = 50


def alone(op, *arrays, **attrs):
    """The compiled code's own result, with no NumPy kernel to give way to."""
    from tfkit._checking.samples.space import Sample

    inputs, attrs = op._caller.bind(arrays, attrs)
    body = op._body("native")
    kernel = body.kernel_for([(attrs, tuple(array.ndim for array in inputs))])
    return body._reference.runner(kernel)(Sample(tuple(inputs), attrs))


def soft_min(a, b, c, gamma):
    top = max(-a, -b, -c) / gamma
    terms = np.exp(-a / gamma - top) + np.exp(-b / gamma - top) + np.exp(-c / gamma - top)
    return -gamma * (np.log(terms) + top)


def soft_dtw(x, y, *, gamma):
    n, m = x.shape[0], y.shape[0]
    if n > LONGEST:
        raise ValueError(f"{n} steps are too many")
    d = np.empty((n, m), x.dtype)
    for i in range(n):
        d[i] = ((y - x[i]) ** 2).sum(axis=-1)
    r = np.full((n + 1, m + 1), np.inf)
    r[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            r[i, j] = d[i - 1, j - 1] + soft_min(r[i - 1, j - 1], r[i - 1, j], r[i, j - 1], gamma)
    return r[n, m]


@pytest.fixture(scope="module")
def dtw():
    op = tfkit.op(
        soft_dtw,
        inputs=["x: float", "y: float"],
        outputs=["cost: float"],
        attrs=["gamma: float = 1"],
        shapes="(n, k), (m, k) -> ()",
    )
    op.compile()
    return op


@each_runtime
def test_it_is_a_native_kernel_in_each_runtime(dtw, runtime):
    x, y = np.random.default_rng(0).random((2, 20, 3), "f4")
    expected = soft_dtw(x, y[:9], gamma=0.5)
    assert dtw.on(runtime, kernel="native")(x, y[:9], gamma=0.5) == pytest.approx(expected, 1e-5)
    assert alone(dtw, x, y[:9], gamma=0.5).outputs[0] == pytest.approx(expected, 1e-5)


def test_a_raise_is_the_same_error_as_before(dtw):
    x = np.ones((51, 1), "f4")
    with pytest.raises(ValueError, match="51 steps are too many"):
        dtw.on("litert")(x, x)
    outcome = alone(dtw, x, x)
    assert outcome.status == "refused"
    assert "line 4 of soft_dtw: {n} steps are too many" in outcome.message


def test_other_dtypes_and_ranks_are_compiled_when_they_come():
    @tfkit.op(
        inputs=["x: T"],
        outputs=["y: T"],
        attrs=["T: {float, double}", "gain: float = 1"],
        shapes="(..., n) -> (..., n)",
    )
    def compiled_total(x, *, gain):
        return gain * np.cumsum(x - x.mean(axis=-1, keepdims=True), axis=-1)

    compiled_total.compile()
    body = compiled_total._body("native")
    assert len(body._built) == 1
    for _ in range(2):
        assert compiled_total(np.float64([[1, 2, 6]]), gain=2.0).numpy().tolist() == [[-4, -6, 0]]
    assert body._built[1].ranks == (2,) and len(body._built) == 2
    assert alone(compiled_total, np.float64([[1, 2, 6]])).outputs[0].tolist() == [[-2, -3, 0]]


def traps(x, case, a, b):
    """Each case is something that Pythran, left alone, gets wrong or doesn't check."""
    y = np.zeros((2, 3))
    if case == 0:
        y[0, 0] = a // b
        y[0, 1] = a % b
        a %= b
        y[0, 2] = a
    elif case == 1:
        y[0, 0] = x[a]
    elif case == 2:
        y[a][b] = 1
    elif case == 3:
        y[0] = x[:a]
    elif case == 4:
        y[0, 0] = (x[:a] + x[:b]).sum()
    elif case == 5:
        y[0, 0] = x[:a].max()
    elif case == 6:
        y[0, 0] = math.sqrt(a) + a / b
    elif case == 7:
        y[0] = TAPS
        y[0, 1:] += y[0, :-1] * 2
    elif case == 8:
        y[0, 0] = np.dot(x[:a], TAPS[:b])
    elif case == 9:
        y[0, 0] = a * b * b * b * b * b * b * b
    elif case == 10:
        y[:] = x[:a].reshape(b, -1)
    return y


def shifted(x, first, stop, a, b):
    """Loops whose indices are checked before they start, and some for which that won't do."""
    y, k = np.zeros((3, 6)), 0
    for i in range(first, stop):
        y[0, i] = x[a * i + b]
    for i in range(stop, first, -2):
        if i + b < len(x):
            y[1, i - 1] = x[i + b]
    for i in range(first, stop):
        y[2, k] = x[i * i - 3 * i]
        k += a
    return y


def test_a_loop_that_is_checked_beforehand_gives_numpys_result_or_gives_way():
    inputs = ["x: double", *(f"{name}: int64" for name in ("first", "stop", "a", "b"))]
    op = tfkit.op(
        shifted, inputs=inputs, outputs=["y: double"], shapes="(n), (), (), (), () -> (3, 6)"
    )
    op.compile()
    x, statuses = np.arange(1.0, 8), set()
    for numbers in itertools.product([-2, 0, 1], [0, 3, 5, 7], [-1, 0, 1, 3], [-9, -1, 0, 2, 4]):
        outcome = alone(op, x, *map(np.int64, numbers))
        statuses.add(outcome.status)
        try:
            expected = shifted(x, *numbers)
        except IndexError:
            assert "an index is out of range" in outcome.message, numbers
        else:
            np.testing.assert_array_equal(outcome.outputs[0], expected, str(numbers))
    assert len(statuses) == 2


@pytest.fixture(scope="module")
def trap():
    op = tfkit.op(
        traps,
        inputs=["x: double"],
        outputs=["y: double"],
        attrs=["case: int = 7", "a: int = 1", "b: int = 1"],
        shapes="(n) -> (2, 3)",
    )
    op.compile()
    return op


@pytest.mark.parametrize("case", range(11))
def test_it_gives_numpys_result_or_numpys_error(trap, case):
    x, answered = np.arange(1.0, 7), 0
    for a in (-7, -2, 0, 1, 2, 3, 5, 6):
        for b in (-2, 0, 2, 3, 1000):
            own = alone(trap, x, case=case, a=a, b=b)
            try:
                expected = traps(x, case, a, b)
            except Exception as error:
                assert not own.ok, (a, b)
                with pytest.raises(type(error)):
                    trap.on("numpy")(x, case=case, a=a, b=b)
                continue
            np.testing.assert_allclose(trap.on("numpy")(x, case=case, a=a, b=b), expected)
            if own.ok:
                answered += 1
                np.testing.assert_allclose(own.outputs[0], expected, err_msg=f"{a}, {b}")
    assert answered


def uses_fft(x):
    return np.fft.fft(x).real


def recurses(x):
    return x if len(x) < 100 else recurses(x[1:])


def changes_rank(x):
    y = x * 2
    if len(x) > 100:
        y = np.zeros((2, 2), x.dtype)
    return y


@pytest.mark.parametrize(
    ("kernel", "problem", "line"),
    [
        (uses_fft, "numpy.fft.fft is not among", "np.fft.fft(x)"),
        (recurses, "recursive", "recurses(x[1:])"),
        (changes_rank, r"for x: float32\[\?\]", ""),
    ],
)
def test_what_cannot_be_compiled_gets_its_line(kernel, problem, line):
    op = unary(f"Uncompiled_{kernel.__name__}", kernel, shapes="(n) -> (n)")
    with pytest.raises(tfkit.BuildError, match=problem) as caught:
        op.compile()
    message = str(caught.value)
    assert line in message and "test_compile.py:" in message and len(message.splitlines()) == 3
    assert op._body("native") is None


def test_a_second_process_needs_no_compiler_and_stop_works(tmp_path):
    (tmp_path / "spin.py").write_text(
        """
import signal, sys, threading, os, numpy as np, tfkit

@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
def spin(x):
    level = 0.0
    while len(x) == 77:
        level = np.sin(level + 1)
    return x + level

spin.compile()
assert ("pythran" in sys.modules) == (sys.argv[1] == "first")
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    spin.on("numpy")(np.ones(77, "f4"))
except KeyboardInterrupt:
    print(spin.on("numpy")([2.0]))
"""
    )
    options = {"cwd": tmp_path, "env": {"TFKIT_CACHE_DIR": str(tmp_path / "cache")}}
    for turn in ("first", "second"):
        assert run_python("import spin", turn, **options).stdout.endswith("[2.]\n")
