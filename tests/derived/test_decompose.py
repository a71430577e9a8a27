import math

import numpy as np
import pytest
import tensorflow as tf
from ops.tools import unary

import tfkit

WEIGHTS = np.array([0.25, 0.5, 0.25], np.float32)


def softened(x):
    return np.tanh(x) ** 2


def centred(x):
    return 0.5 * np.cumsum(softened(x - x.mean(axis=-1, keepdims=True)), axis=-1)[..., ::2]


def softmax(x):
    e = np.exp(x - np.max(x, axis=1, keepdims=True))
    e /= e.sum(1)[:, None]
    return e


def smoothed(x):
    padded, total = np.pad(x, ((0, 0), (1, 1))), np.zeros(x.shape, np.float32)
    for k, weight in enumerate(WEIGHTS):
        total += weight * padded[:, k : k + x.shape[1]]
    return total


def ramped(x):
    n = len(x)
    return (x.T * np.arange(n) / math.sqrt(n + 1)).T + np.linspace(0, 1, x.shape[1])


def ranked(x):
    return np.sort(x, axis=0) + np.argmax(x, axis=1)[:, None] + x[::-1, -1:] + x[:, [0, -1]].sum()


def gram(x):
    unit = x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1)
    return np.where(np.eye(len(x)) > 0, x.std(), np.clip(unit @ unit.T, -0.5, None))


def joined(x):
    flat = np.concatenate([x.reshape(-1), np.diff(x, axis=1).ravel(), [float(x.size)]])
    return np.stack([flat // 0.75, np.logaddexp(flat, 0), (flat > 0) + (flat > 1)])


@pytest.mark.parametrize("kernel", [centred, softmax, smoothed, ramped, ranked, gram, joined])
def test_one_graph_gives_numpys_result_at_any_size(kernel):
    op = unary(f"Traced_{kernel.__name__}", kernel, shapes="(m, n) -> (?, ?)")
    op.decompose()
    body = op._body("decomposition")
    graph = tf.function(lambda x: body.apply(op.spec, [x], {})[0], autograph=False)
    graph = graph.get_concrete_function(tf.TensorSpec([None, None]))
    for shape in (7, 11), (1, 2):
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        np.testing.assert_allclose(graph(tf.constant(x)), kernel(x), rtol=1e-5, atol=1e-5)


def test_integers_keep_numpys_dtypes():
    @tfkit.op(inputs=["x: int8"], outputs=["y: double"], shapes="(n) -> (n)")
    def traced_integers(x):
        return (x + 100) + x.sum() / 2

    traced_integers.decompose()
    run = traced_integers.on("tensorflow", kernel="decomposition")
    assert run(np.int8([100, 100])).tolist() == [-56 + 100] * 2


def test_it_gives_a_gradient_and_builtins():
    @tfkit.op(
        inputs=["x: float"],
        outputs=["y: float"],
        attrs=["gain: float = 1"],
        shapes="(..., n) -> (..., n)",
    )
    def traced_total(x, *, gain):
        return gain * np.cumsum(x - x.mean(axis=-1, keepdims=True), axis=-1)

    traced_total.decompose()
    x = tf.constant([1.0, 2.0, 6.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = traced_total(x, gain=2.0)
    np.testing.assert_allclose(tape.gradient(y, x), [2, 0, -2], atol=1e-6)
    converted = traced_total.on("litert", kernel="decomposition")
    assert converted(x.numpy()).tolist() == [-2, -3, 0]
    assert not any(node.custom_name for node in converted._runner({"gain": 1.0}).operators)


def assigns(x):
    y = x * 2
    y[0] = 1
    return y


def fills(x):
    y = np.zeros(2)
    y[0] = x[0]
    return y


def branches(x):
    if x.sum() > 0:
        return x
    return -x


def loops(x):
    return np.stack([x[i] for i in range(len(x))])


def writes_through_a_view(x):
    y = x + 1
    tail = y[1:]
    tail += 1
    return y


def unknown(x):
    return np.convolve(x, x)


@pytest.mark.parametrize(
    ("kernel", "problem", "line"),
    [
        (assigns, "assigns into an array", "y[0] = 1"),
        (fills, "assigns into an array", "y[0] = x[0]"),
        (branches, "branches on a value", "if x.sum() > 0:"),
        (loops, "loops over a size", "range(len(x))"),
        (writes_through_a_view, "shares its memory", "tail += 1"),
        (unknown, "numpy.convolve", "np.convolve"),
    ],
)
def test_what_cannot_be_traced_is_refused_at_its_line(kernel, problem, line):
    op = unary(f"Untraced_{kernel.__name__}", kernel, shapes="(n) -> (?)")
    with pytest.raises(tfkit.BuildError, match=problem) as caught:
        op.decompose()
    assert line in str(caught.value) and "test_decompose.py:" in str(caught.value)
    assert "compile()" in str(caught.value)
    assert op._body("decomposition") is None


def test_a_trace_that_differs_from_numpy_is_refused():
    op = unary("TracedOtherwise", lambda x: x + isinstance(x, np.ndarray))
    with pytest.raises(tfkit.BuildError, match="does not agree with the NumPy kernel"):
        op.decompose()
