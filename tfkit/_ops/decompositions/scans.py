"""Running products and sums. Builtins have only the plain sum."""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import floats, widened
from tfkit._ops.decompositions._floats import LARGEST, is_nan, ones_where, unless
from tfkit._ops.decompositions._shapes import (
    Tensor,
    bit_length,
    constant,
    larger,
    power_of_two,
    rank,
    repeat,
    sizes,
)


def _scan(
    combine: Callable[[Tensor, Tensor], Tensor],
    identity: float,
    x: Tensor,
    axis: Tensor,
    exclusive: bool,
    reverse: bool,
) -> Tensor:
    """Combines each element with the one 1, 2, 4... places before it: log(n) passes in all."""
    shape, index = sizes(x), constant(axis, "axis") % rank(x)
    outer, n, inner = math.prod(shape[:index]), shape[index], math.prod(shape[index + 1 :])
    filler = tf.fill([outer, n * inner], tf.constant(identity, x.dtype))

    def shifted(y: Tensor, places: Tensor) -> Tensor:
        both = tf.concat([y, filler] if reverse else [filler, y], 1)
        return tf.slice(both, [0, (places if reverse else n - places) * inner], [outer, n * inner])

    y = tf.reshape(x, [outer, n * inner])
    passes = bit_length(larger(n - 1, 0))
    (y,) = repeat(passes, lambda k, y: [combine(shifted(y, power_of_two(k)), y)], y)
    return tf.reshape(shifted(y, tf.minimum(n, 1)) if exclusive else y, shape)


@decomposes("Cumprod")
def cumprod(x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    wide = widened(x)
    y = _scan(tf.multiply, 1, wide, axis, exclusive, reverse)
    if x.dtype.is_floating:  # what follows a zero is zero, even if its own product overflows
        marks = tf.where(tf.abs(wide) <= LARGEST, ones_where(tf.equal(wide, 0)), math.nan)
        y = unless(y, (tf.cumsum(marks, constant(axis, "axis"), exclusive, reverse) > 0, 0.0))
    return tf.cast(y, x.dtype)


@decomposes("CumulativeLogsumexp")
def cumulative_logsumexp(x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    def combine(a: Tensor, b: Tensor) -> Tensor:
        high = tf.where((a > b) | is_nan(a), a, b)
        small = tf.exp(-tf.abs(a - b))
        gain = tf.where(
            small < 0.01, small * (1 - small * (0.5 - small / 3)), tf.math.log(1 + small)
        )
        return tf.where(tf.abs(high) <= LARGEST, high + gain, high)

    return tf.cast(_scan(combine, -math.inf, floats(x), axis, exclusive, reverse), x.dtype)
