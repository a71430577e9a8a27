import numpy as np
import pytest
import scipy.signal
import tensorflow as tf
from ops.bundled.comparing import assert_same, bundled, generators, pick, size, spoil

import tfkit


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_is_scipys_lfilter(dtype):
    for rng in generators(200):
        b = rng.standard_normal(pick(rng, 1, 2, 3, 9, 70)).astype(dtype)
        poles = rng.uniform(-0.6, 0.6, pick(rng, 0, 0, 1, 2, 5))
        a = (np.atleast_1d(np.poly(poles)) * pick(rng, 1, -2.5)).astype(dtype)
        shape = *rng.integers(1, 4, rng.integers(3)), pick(rng, 1 + size(rng, 12), 1024, 2100)
        x = spoil(rng, rng.standard_normal(shape).astype(dtype), pick(rng, 0, 0, 0.01))
        expected = scipy.signal.lfilter(b, a, x)
        scale = abs(expected[np.isfinite(expected)]).max(initial=1)
        assert_same(
            bundled("LinearFilter")(b, a, x), expected, atol=50 * np.finfo(dtype).eps * scale
        )


@pytest.mark.parametrize("runtime", ["numpy", "tensorflow", "litert"])
@pytest.mark.parametrize("shape", [(2, 50), (0,), (3, 0), (0, 3)])
def test_each_runtime(runtime, shape):
    b, a = scipy.signal.butter(4, 0.3)
    x = np.random.default_rng(0).standard_normal(shape)
    y = tfkit.get_op("LinearFilter").on(runtime)(b, a, x)
    assert_same(y, scipy.signal.lfilter(b, a, x) if x.size else x, atol=1e-13)


@pytest.mark.parametrize(
    ("b", "a", "x", "message"),
    [
        ([], [1, 2], [1], "at least one coefficient"),
        ([1], [], [1], "at least one coefficient"),
        ([1], [0, 1], [1], "must not be zero"),
        ([[1]], [1, 2], [1], "'b'"),
        ([1], [1, 2], 1, "'x'"),
    ],
)
def test_it_refuses_what_scipy_refuses(b, a, x, message):
    arrays = [np.array(values, "float64") for values in (b, a, x)]
    with pytest.raises((ValueError, IndexError), match=r"\w"):
        scipy.signal.lfilter(*arrays)
    with pytest.raises(ValueError, match=message):
        bundled("LinearFilter")(*arrays)


@pytest.mark.parametrize(
    ("b", "a", "shape", "traced"),
    [
        ([0.5, -1, 0.25], [2, 0.6, 0.3], (2, 7), False),
        ([0.5, -1], [1.5], (6,), False),
        ([1, 2, 3, 4, 5], [-1, 0.5], (2, 1, 3), True),
    ],
)
def test_the_gradient_matches_differences_of_scipys_results(b, a, shape, traced):
    rng = np.random.default_rng(0)
    inputs = [np.float64(b), np.float64(a), rng.standard_normal(shape)]
    weights = rng.standard_normal(shape)

    def gradients(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            loss = tf.reduce_sum(weights * tfkit.get_op("LinearFilter")(*tensors))
        return tape.gradient(loss, tensors)

    if traced:
        unknown = [tf.TensorSpec([None] * x.ndim, "float64") for x in inputs]
        gradients = tf.function(gradients, input_signature=unknown)
    for x, gradient in zip(inputs, gradients(*map(tf.constant, inputs)), strict=True):
        expected = np.zeros_like(x)
        for index in np.ndindex(x.shape):
            for step in (1e-6, -1e-6):
                x[index] += step
                expected[index] += np.sum(weights * scipy.signal.lfilter(*inputs)) / (2 * step)
                x[index] -= step
        assert_same(gradient, expected, rtol=1e-6, atol=1e-7)
