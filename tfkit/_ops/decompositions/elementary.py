"""Trigonometric and hyperbolic functions, with a small relative error near zero too."""

from __future__ import annotations

import math

import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._floats import (
    LARGEST,
    elementwise,
    fitted,
    is_nan,
    log,
    unless,
    with_sign_of,
)
from tfkit._ops.decompositions._shapes import Tensor


@decomposes("Tan")
@elementwise
def tan(x: Tensor) -> Tensor:
    """Takes quarter turns off exactly, since XNNPACK's SIN and COS are coarse near their zeros."""
    turns = tf.round(x * (2 / math.pi))
    turns = tf.where(tf.abs(turns) < 2.0**16, turns, 0.0)
    rest = math.pi / 2
    for bits in (7, 15, 23, 31, 60):  # pieces so short that their products are exact
        piece = round(rest * 2**bits) / 2**bits
        x, rest = x - turns * piece, rest - piece
    sin, cos = tf.sin(x), tf.cos(x)
    return tf.where(tf.equal(turns, 2 * tf.floor(0.5 * turns)), sin / cos, -cos / sin)


@decomposes("Atan")
@elementwise
def atan(x: Tensor) -> Tensor:
    a = tf.abs(x)
    t = tf.where(a > 1, 1 / a, a)  # atan(a) = pi / 2 - atan(1 / a)
    y = t * fitted(lambda z: math.atan(math.sqrt(z)) / math.sqrt(z), t * t, (0, 1), 8)
    return with_sign_of(x, tf.where(a > 1, math.pi / 2 - y, y))


@decomposes("Asin")
@elementwise
def asin(x: Tensor) -> Tensor:
    return 2 * atan(x / (1 + tf.sqrt((1 - x) * (1 + x))))


@decomposes("Acos")
@elementwise
def acos(x: Tensor) -> Tensor:
    y = 2 * atan(tf.sqrt((1 - x) / (1 + x)))
    return tf.where(tf.equal(x, -1), math.pi, y)  # an older XNNPACK's root of infinity is NaN


@decomposes("Expm1")
@elementwise
def expm1(x: Tensor) -> Tensor:
    t, root = tf.tanh(0.5 * x), tf.exp(0.5 * x)
    y = tf.where(x > 0.5, root * root - 1, 2 * t / (1 - t))
    return unless(y, (x > math.log(LARGEST), math.inf))


@decomposes("Log1p")
@elementwise
def log1p(x: Tensor) -> Tensor:
    s = x / (2 + x)  # log(1 + x) = 2 atanh(s)
    z = s * s
    y = tf.where(z < 0.01, s * (2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7)))), log(1 + x))
    return unless(y, (tf.equal(x, -1), -math.inf), (x > LARGEST, math.inf))


@decomposes("Cosh")
@elementwise
def cosh(x: Tensor) -> Tensor:
    root = tf.exp(0.5 * tf.abs(x))  # exp(x) itself overflows before cosh(x) does
    y = (0.5 * root) * root + 0.5 / (root * root)
    return unless(y, (y >= LARGEST, math.inf), (is_nan(x), x))


@decomposes("Sinh")
@elementwise
def sinh(x: Tensor) -> Tensor:
    y = tf.tanh(x) * cosh(x)
    return unless(y, (x > math.asinh(LARGEST), math.inf), (x < -math.asinh(LARGEST), -math.inf))


@decomposes("Asinh")
@elementwise
def asinh(x: Tensor) -> Tensor:
    a = tf.abs(x)
    y = tf.where(a > 1e9, log(a) + math.log(2), log1p(a + a * a / (1 + tf.sqrt(1 + a * a))))
    return unless(with_sign_of(x, y), (a > LARGEST, x))


@decomposes("Acosh")
@elementwise
def acosh(x: Tensor) -> Tensor:
    t = x - 1
    y = tf.where(x > 1e9, log(x) + math.log(2), log1p(t + tf.sqrt(t * (x + 1))))
    return unless(y, (x > LARGEST, x), (x < 1, math.nan))


@decomposes("Atanh")
@elementwise
def atanh(x: Tensor) -> Tensor:
    a = tf.abs(x)
    y = 0.5 * log1p(2 * a / (1 - a))
    return with_sign_of(x, unless(y, (a >= 1, math.inf), (a > 1, math.nan)))
