"""Bitwise ops. Builtins have only exclusive or and the right shift, for up to 32 bits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import widened
from tfkit._ops.decompositions._floats import clip
from tfkit._ops.decompositions._shapes import Tensor, broadcast, flat
from tfkit._ops.decompositions.arithmetic import floor_div


def _on_words(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    """Applies a function of int32. A 64-bit integer is two of those."""
    if x.dtype.size < 4 or x.dtype == tf.int32:
        return tf.cast(function(widened(x), widened(y)), x.dtype)
    dtype, signed = x.dtype, tf.int64 if x.dtype.size == 8 else tf.int32
    x, y = broadcast(tf.bitcast(x, signed), tf.bitcast(y, signed))
    words = function(tf.bitcast(flat(x), tf.int32), tf.bitcast(flat(y), tf.int32))
    return tf.reshape(tf.bitcast(words, dtype), tf.shape(x))


def _both(a: Tensor, b: Tensor) -> Tensor:
    """a + b = (a ^ b) + 2 (a & b). This halves each term first, so that nothing overflows."""
    half_a, half_b, half_xor = (tf.bitwise.right_shift(x, 1) for x in (a, b, a ^ b))
    return half_a + half_b - half_xor + (a % 2) * (b % 2)


@decomposes("BitwiseAnd")
def bitwise_and(x: Tensor, y: Tensor) -> Tensor:
    return _on_words(_both, x, y)


@decomposes("BitwiseOr")
def bitwise_or(x: Tensor, y: Tensor) -> Tensor:
    return _on_words(lambda a, b: a - _both(a, b) + b, x, y)


@decomposes("BitwiseXor")
def bitwise_xor(x: Tensor, y: Tensor) -> Tensor:
    return _on_words(tf.bitwise.bitwise_xor, x, y)


@decomposes("Invert")
def invert(x: Tensor) -> Tensor:
    return tf.cast(-1 - widened(x), x.dtype)


def _power(exponent: Tensor, most: int) -> Tensor:
    """2^exponent. TensorFlow holds a shift to the width of the dtype."""
    powers = (1 << np.arange(most + 1)).astype(exponent.dtype.as_numpy_dtype)
    return tf.gather(powers, clip(exponent, 0, most))


@decomposes("LeftShift")
def left_shift(x: Tensor, y: Tensor) -> Tensor:
    return tf.cast(widened(x) * _power(widened(y), 8 * x.dtype.size - 1), x.dtype)


@decomposes("RightShift")
def right_shift(x: Tensor, y: Tensor) -> Tensor:
    wide, places, most = widened(x), widened(y), 8 * x.dtype.size - 1
    if wide.dtype == tf.int32:
        return tf.cast(tf.bitwise.right_shift(wide, clip(places, 0, most)), x.dtype)
    shifted = floor_div(wide, _power(places, min(most, 62)))
    if most > 62:  # 2^63 does not fit
        shifted = tf.where(places > 62, -tf.cast(wide < 0, tf.int64), shifted)
    return tf.cast(shifted, x.dtype)
