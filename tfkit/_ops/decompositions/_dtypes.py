"""Builtins compute in float32, int32 and int64. These carry other dtypes there and back."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tfkit._ops.decompositions import Declined
from tfkit._ops.decompositions._shapes import Tensor

_WIDER = {
    **dict.fromkeys(["float16", "float32"], tf.float32),
    **dict.fromkeys(["bool", "int8", "uint8", "int16", "uint16", "int32"], tf.int32),
    **dict.fromkeys(["uint32", "int64"], tf.int64),
}


def widened(x: Tensor, *allowed: tf.DType) -> Tensor:
    """The same values in a dtype that builtins compute in, and one of `allowed` if any is given."""
    dtype = _WIDER.get(x.dtype.name)
    if dtype is None or (allowed and dtype not in allowed):
        raise Declined(f"builtins can't compute it in {x.dtype.name}")
    return tf.cast(x, dtype)


def floats(x: Tensor) -> Tensor:
    return widened(x, tf.float32)


def pixels(x: Tensor) -> Tensor:
    """For the ops whose kernel in TensorFlow begins by rounding any dtype to float32."""
    return tf.cast(x if x.dtype == tf.float64 else widened(x), tf.float32)


def parts(z: Tensor) -> tuple[Tensor, Tensor]:
    if z.dtype != tf.complex64:
        raise Declined(f"builtins can't compute it in {z.dtype.name}")
    return tf.math.real(z), tf.math.imag(z)


def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    """No builtin makes a complex number, but in memory it is just its two parts."""
    pairs = tf.stack([tf.reshape(real, [-1]), tf.reshape(imag, [-1])], 1)
    return tf.reshape(tf.bitcast(pairs, tf.complex64), tf.shape(real))


def rearranged(function: Callable[..., Tensor], *xs: Tensor) -> Tensor:
    """`function(*xs)` for any dtype, if the function only moves elements about."""
    dtype = xs[0].dtype
    if dtype == tf.string and len(xs) == 1:  # GATHER takes strings, but only in a vector
        places = tf.reshape(tf.range(tf.size(xs[0])), tf.shape(xs[0]))
        return tf.gather(tf.reshape(xs[0], [-1]), function(places))
    if dtype == tf.complex64:
        return from_parts(*(function(*part) for part in zip(*map(parts, xs), strict=True)))
    if dtype in (tf.float64, tf.uint64):
        return tf.bitcast(function(*(tf.bitcast(x, tf.int64) for x in xs)), dtype)
    return tf.cast(function(*map(widened, xs)), dtype)
