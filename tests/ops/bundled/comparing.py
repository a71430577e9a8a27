"""Holding a bundled kernel against TensorFlow's, and generating what to give them."""

import numpy as np
import pytest
import tensorflow as tf

import tfkit

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def bundled(name):
    return tfkit.get_op(name).on("numpy")


def assert_same(actual, expected, rtol=0, atol=0):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if rtol or atol:
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def agrees(name, *, rtol=0, atol=0, **arguments):
    """Asserts that both refuse, or give the same. Returns whether there was a result."""
    try:
        expected = getattr(tf.raw_ops, name)(**arguments)
    except (tf.errors.OpError, UnicodeDecodeError):  # its message may quote any bytes
        with pytest.raises(ValueError, match=r"\w"):
            bundled(name)(**arguments)
        return False
    actual = bundled(name)(**arguments)
    for ours, theirs in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        theirs = np.array(theirs.numpy(), theirs.dtype.as_numpy_dtype)
        assert_same(ours, theirs, rtol, atol)
    return True


def generators(count):
    return (np.random.default_rng(seed) for seed in range(count))


def pick(rng, *options):
    return options[rng.integers(len(options))]


def size(rng, most):
    """From 1 to `most`, and now and then 0."""
    return 0 if rng.random() < 0.04 else int(rng.integers(1, most + 1))


def spoil(rng, array, share=0.1):
    """With some elements made non-finite or zero."""
    chosen = rng.random(array.shape) < share
    return np.where(chosen, rng.choice(SPECIAL, array.shape), array).astype(array.dtype)


def values(rng, shape, dtype):
    """With many ties, and in every third float array some that are not finite."""
    array = rng.integers(-20, 20, shape).astype(dtype)
    return spoil(rng, array / 4) if array.dtype.kind == "f" and rng.random() < 1 / 3 else array
