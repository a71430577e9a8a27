"""Arithmetic in the dtypes that its builtins refuse: narrow and wide integers, and complex."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfkit._ops.decompositions import Declined, decomposes
from tfkit._ops.decompositions._dtypes import floats, from_parts, parts, widened
from tfkit._ops.decompositions._floats import with_sign_of
from tfkit._ops.decompositions._shapes import Tensor, constant


def _in_wider_dtype(function: Callable[..., Tensor], *xs: Tensor) -> Tensor:
    """An integer result wraps around when it is narrowed again, as TensorFlow's does."""
    return tf.cast(function(*map(widened, xs)), xs[0].dtype)


def _linear(function: Callable[..., Tensor], *xs: Tensor) -> Tensor:
    """For a function that acts on real and imaginary parts separately."""
    if xs[0].dtype.is_complex:
        return from_parts(*(function(*part) for part in zip(*map(parts, xs), strict=True)))
    return _in_wider_dtype(function, *xs)


@decomposes("Add", "AddV2")
def add(x: Tensor, y: Tensor) -> Tensor:
    return _linear(tf.add, x, y)


@decomposes("Sub")
def sub(x: Tensor, y: Tensor) -> Tensor:
    return _linear(tf.subtract, x, y)


@decomposes("Neg")
def neg(x: Tensor) -> Tensor:
    return _linear(tf.negative, x)


@decomposes("Mul")
def mul(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_complex:
        (a, b), (c, d) = parts(x), parts(y)
        return from_parts(a * c - b * d, a * d + b * c)
    return _in_wider_dtype(tf.multiply, x, y)


@decomposes("Square")
def square(x: Tensor) -> Tensor:
    return mul(x, x)


@decomposes("RealDiv")
def real_div(x: Tensor, y: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return tf.cast(floats(x) / floats(y), x.dtype)
    (a, b), (c, d) = parts(x), parts(y)
    scale = tf.maximum(tf.abs(c), tf.abs(d))  # keeps the squares below from overflowing
    c, d = c / scale, d / scale
    divisor = (c * c + d * d) * scale
    return from_parts((a * c + b * d) / divisor, (b * c - a * d) / divisor)


@decomposes("FloorMod")
def floor_mod(x: Tensor, y: Tensor) -> Tensor:
    return _in_wider_dtype(tf.math.floormod, x, y)


def _long_division(x: Tensor, y: Tensor) -> Tensor:
    """No builtin divides int64. Each pass takes off about 20 bits, estimated in float32."""
    divisor, rest, quotient = tf.cast(y, tf.float32), x, 0
    for _ in range(4):
        # A slight underestimate, so that the product can't overflow.
        part = tf.cast(tf.cast(rest, tf.float32) / divisor * (1 - 2.0**-21), tf.int64)
        rest, quotient = rest - part * y, quotient + part
    multiple = tf.cast(rest, tf.float32) - tf.cast(rest % y, tf.float32)
    return quotient + tf.cast(tf.round(multiple / divisor), tf.int64)


@decomposes("FloorDiv")
def floor_div(x: Tensor, y: Tensor) -> Tensor:
    is_long = widened(x).dtype == tf.int64
    return _in_wider_dtype(_long_division if is_long else tf.math.floordiv, x, y)


@decomposes("TruncateMod")
def truncate_mod(x: Tensor, y: Tensor) -> Tensor:
    def remainder(x: Tensor, y: Tensor) -> Tensor:
        if x.dtype.is_floating:
            return with_sign_of(x, tf.abs(x) % tf.abs(y))
        rest = x % y
        return tf.where(tf.not_equal(rest, 0) & tf.not_equal(x < 0, y < 0), rest - y, rest)

    return _in_wider_dtype(remainder, x, y)


@decomposes("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    """By repeated squaring, for a constant exponent."""
    if x.dtype.is_floating:
        return _in_wider_dtype(tf.pow, x, y)
    exponent = constant(y, "y")
    if isinstance(exponent, list) or exponent != (n := int(abs(exponent))) or n == 0:
        raise Declined(f"in {x.dtype.name} its exponent must be one positive integer")
    result = x
    for bit in f"{n:b}"[1:]:
        result = mul(square(result), x) if bit == "1" else square(result)
    return result


@decomposes("ClipByValue")
def clip_by_value(t: Tensor, clip_value_min: Tensor, clip_value_max: Tensor) -> Tensor:
    def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        x = tf.where(x > high, high, x)  # MINIMUM and MAXIMUM could become a Relu6 again
        return tf.where(x < low, low, x)

    return _in_wider_dtype(clip, t, clip_value_min, clip_value_max)


@decomposes("Relu6")
def relu6(features: Tensor) -> Tensor:
    return clip_by_value(features, *(tf.constant(limit, features.dtype) for limit in (0, 6)))


@decomposes("Abs")
def absolute(x: Tensor) -> Tensor:
    return _in_wider_dtype(lambda x: tf.maximum(x, -x) if x.dtype.is_integer else tf.abs(x), x)


@decomposes("Sign")
def sign(x: Tensor) -> Tensor:
    def integer_sign(x: Tensor) -> Tensor:
        return tf.cast(x > 0, tf.int32) - tf.cast(x < 0, tf.int32)

    return _in_wider_dtype(integer_sign if x.dtype.is_integer else tf.sign, x)


@decomposes("Maximum")
def maximum(x: Tensor, y: Tensor) -> Tensor:
    return _in_wider_dtype(tf.maximum, x, y)


@decomposes("Minimum")
def minimum(x: Tensor, y: Tensor) -> Tensor:
    return _in_wider_dtype(tf.minimum, x, y)


@decomposes("Less")
def less(x: Tensor, y: Tensor) -> Tensor:
    return widened(x) < widened(y)


@decomposes("LessEqual")
def less_equal(x: Tensor, y: Tensor) -> Tensor:
    return widened(x) <= widened(y)


@decomposes("Greater")
def greater(x: Tensor, y: Tensor) -> Tensor:
    return widened(x) > widened(y)


@decomposes("GreaterEqual")
def greater_equal(x: Tensor, y: Tensor) -> Tensor:
    return widened(x) >= widened(y)


@decomposes("Equal")
def equal(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_complex:
        (a, b), (c, d) = parts(x), parts(y)
        return tf.equal(a, c) & tf.equal(b, d)
    return tf.equal(widened(x), widened(y))


@decomposes("NotEqual")
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    return ~equal(x, y)


@decomposes("Sum")
def reduce_sum(input: Tensor, reduction_indices: Tensor, *, keep_dims: bool) -> Tensor:
    return _linear(lambda x: tf.reduce_sum(x, reduction_indices, keep_dims), input)


@decomposes("Mean")
def reduce_mean(input: Tensor, reduction_indices: Tensor, *, keep_dims: bool) -> Tensor:
    if input.dtype.is_integer:
        raise Declined(f"builtins round a mean of {input.dtype.name} differently")
    return _linear(lambda x: tf.reduce_mean(x, reduction_indices, keep_dims), input)


@decomposes("EuclideanNorm")
def euclidean_norm(input: Tensor, reduction_indices: Tensor, *, keep_dims: bool) -> Tensor:
    x = floats(input)
    return tf.cast(tf.sqrt(tf.reduce_sum(x * x, reduction_indices, keep_dims)), input.dtype)


@decomposes("Cumsum")
def cumsum(x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    return _linear(lambda x: tf.cumsum(x, tf.cast(axis, tf.int32), exclusive, reverse), x)


@decomposes("Max")
def reduce_max(input: Tensor, reduction_indices: Tensor, *, keep_dims: bool) -> Tensor:
    y = tf.reduce_max(widened(input), reduction_indices, keep_dims)
    return tf.cast(tf.maximum(y, input.dtype.min) if input.dtype.is_integer else y, input.dtype)


@decomposes("Min")
def reduce_min(input: Tensor, reduction_indices: Tensor, *, keep_dims: bool) -> Tensor:
    y = tf.reduce_min(widened(input), reduction_indices, keep_dims)
    return tf.cast(tf.minimum(y, input.dtype.max) if input.dtype.is_integer else y, input.dtype)


def _first_extreme(x: Tensor, dimension: Tensor, dtype: Any, *, largest: bool) -> Tensor:
    x, axis = widened(x), constant(dimension, "dimension")
    if x.dtype == tf.int64:  # the reductions take int64, but ARG_MAX does not
        extreme = (tf.reduce_max if largest else tf.reduce_min)(x, axis, keepdims=True)
        x, largest = tf.cast(tf.equal(x, extreme), tf.int32), True
    return tf.cast((tf.argmax if largest else tf.argmin)(x, axis, tf.int32), dtype)


@decomposes("ArgMax")
def arg_max(input: Tensor, dimension: Tensor, *, output_type: Any) -> Tensor:
    return _first_extreme(input, dimension, output_type, largest=True)


@decomposes("ArgMin")
def arg_min(input: Tensor, dimension: Tensor, *, output_type: Any) -> Tensor:
    return _first_extreme(input, dimension, output_type, largest=False)
