"""Arithmetic in the dtypes that its builtins refuse: narrow and wide integers, and complex."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import floats, from_parts, parts, widened
from tfkit._ops.decompositions._shapes import Tensor, constant, repeat, sizes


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


def _real_product(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    if a.dtype.is_floating:
        return tf.matmul(a, b, transpose_a, transpose_b)
    # No builtin multiplies integer matrices, so this adds up columns times rows.
    a = tf.linalg.matrix_transpose(a) if transpose_a else a
    b = tf.linalg.matrix_transpose(b) if transpose_b else b

    def add_term(k: Tensor, total: Tensor) -> list[Tensor]:
        return [total + tf.gather(a, [k], axis=-1) * tf.gather(b, [k], axis=-2)]

    zeros = tf.zeros([*sizes(a)[:-1], 1], a.dtype) + tf.zeros(
        [*sizes(b)[:-2], 1, sizes(b)[-1]], a.dtype
    )
    return repeat(sizes(a)[-1], add_term, zeros)[0]


def _product(x: Tensor, y: Tensor, flip_x: bool, flip_y: bool, *, conjugate: bool) -> Tensor:
    def times(a: Tensor, b: Tensor) -> Tensor:
        return _real_product(a, b, flip_x, flip_y)

    if not x.dtype.is_complex:
        return _in_wider_dtype(times, x, y)
    (a, b), (c, d) = parts(x), parts(y)
    b, d = -b if conjugate and flip_x else b, -d if conjugate and flip_y else d
    return from_parts(times(a, c) - times(b, d), times(a, d) + times(b, c))


@decomposes("MatMul")
def mat_mul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    return _product(a, b, transpose_a, transpose_b, conjugate=False)


@decomposes("BatchMatMulV2")
def batch_mat_mul(x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> Tensor:
    return _product(x, y, adj_x, adj_y, conjugate=True)
