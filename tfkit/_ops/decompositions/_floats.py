"""Float32 arithmetic that comes out the same in TensorFlow and in LiteRT.

LiteRT's own ADD, SUB, MUL and DIV turn an infinity into the largest float. MINIMUM and MAXIMUM may
drop a NaN, and XNNPACK's EXP turns one into 0. So special values are put in last, by `unless`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.polynomial import Chebyshev, Polynomial

from tfkit._ops.decompositions._dtypes import floats
from tfkit._ops.decompositions._shapes import Tensor, broadcast, flat

LARGEST = float(np.finfo(np.float32).max)
TINY = float(np.finfo(np.float32).tiny)


def elementwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Lets a function of float32 tensors of one shape take float16, and any shapes."""

    @functools.wraps(function)
    def wrapper(*inputs: Tensor) -> Tensor:
        xs = [floats(x) for x in inputs]
        xs = broadcast(*xs) if len(xs) > 1 else xs
        if xs[0].shape.rank in range(5):
            y = function(*xs)
        else:  # beyond four axes the converter spells out every broadcast, even of a scalar
            y = tf.reshape(function(*map(flat, xs)), tf.shape(xs[0]))
        return tf.cast(y, inputs[0].dtype)

    return wrapper


def unless(y: Tensor, *exceptions: tuple[Tensor, Any]) -> Tensor:
    """`y`, but for each (condition, value). A later exception overrides an earlier one."""
    for condition, value in exceptions:
        y = tf.where(condition, value, y)
    return y


def is_nan(x: Tensor) -> Tensor:
    return tf.not_equal(x, x)


def ones_where(condition: Tensor) -> Tensor:
    return tf.cast(condition, tf.float32)


def with_sign_of(x: Tensor, magnitude: Tensor) -> Tensor:
    return tf.where(x < 0, -magnitude, magnitude)


def clip(x: Tensor, low: Any, high: Any) -> Tensor:
    return tf.minimum(tf.maximum(x, low), high)


def divide(a: Any, b: Any) -> Tensor:
    """`a / b`, correctly rounded, for a result that decides which pixel or bin is meant.

    The converter would multiply by the reciprocal of a constant, so this hides that `b` is one.
    """
    a, b = tf.cast(a, tf.float32), tf.cast(b, tf.float32)
    return a / tf.maximum(b, tf.minimum(a, b))


def log(x: Tensor) -> Tensor:
    """XNNPACK's LOG overflows near the largest floats."""
    huge = ones_where(x > 2.0**64)
    return tf.math.log(x * (1 - huge + huge * 2.0**-32)) + huge * (32 * np.log(2))


def fitted(
    function: Callable[[float], float],
    x: Tensor,
    interval: tuple[float, float],
    degree: int,
    weight: Callable[[float], float] | None = None,
) -> Tensor:
    """Evaluates at `x` a polynomial that follows a Python function over the interval.

    The fit keeps the error small relative to the function, or else when multiplied by `weight`.
    """
    points = Chebyshev.basis(8 * degree, interval).roots().real.tolist()
    values = np.array([function(point) for point in points])
    weights = 1 / values if weight is None else [weight(point) for point in points]
    polynomial = Polynomial.fit(points, values, degree, interval, w=weights)
    offset, scale = polynomial.mapparms()
    u = x * float(scale) + float(offset)
    *others, y = polynomial.coef.tolist()
    for coefficient in reversed(others):
        y = y * u + coefficient
    return y
