"""The error function, its relatives and inverses, and Bessel functions."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np
import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._floats import (
    LARGEST,
    elementwise,
    fitted,
    is_nan,
    unless,
)
from tfkit._ops.decompositions._shapes import Tensor


@decomposes("Erf")
@elementwise
def erf(x: Tensor) -> Tensor:
    """erf(x) = tanh(x P(x^2)). With no branch, it runs on microcontrollers too."""

    def exact(z: float) -> float:
        return math.atanh(math.erf(math.sqrt(z))) / math.sqrt(z)

    def effect(z: float) -> float:  # of an error in P on the result, relative to the result
        y = math.erf(math.sqrt(z))
        return (1 - y * y) * math.sqrt(z) / y

    return tf.tanh(x * fitted(exact, tf.minimum(x * x, 16.0), (0, 16), 7, effect))


@decomposes("Erfc")
@elementwise
def erfc(x: Tensor) -> Tensor:
    """erfc(x) = exp(-x^2) t P(t), where t = 2 / (2 + x)."""

    def exact(t: float) -> float:
        x = 2 / t - 2
        return math.erfc(x) * math.exp(x * x) / t

    a = tf.minimum(tf.abs(x), 10.0)
    t = 2 / (2 + a)
    tail = tf.exp(-a * a) * t * fitted(exact, t, (1 / 6, 1), 9)
    return unless(tail, (x < 0, 2 - tail), (is_nan(x), x))


def _erfinv(x: Tensor, slack: Tensor) -> Tensor:
    """`slack` is 1 - x^2, which the caller can compute without cancellation.

    erfinv(x) = x P(t) / t, where t = (4 - log(slack))^-0.5.
    """

    def exact(t: float) -> float:
        slack = math.exp(4 - t**-2)
        x = math.sqrt(1 - slack)
        return -NormalDist().inv_cdf(slack / (2 + 2 * x)) / math.sqrt(2) / x * t

    t = tf.math.rsqrt(4 - tf.math.log(slack))
    y = x * fitted(exact, t, (0.1, 0.5), 14) / t
    return unless(y, (tf.equal(slack, 0), tf.where(x < 0, -math.inf, math.inf)))


@decomposes("Erfinv")
@elementwise
def erfinv(x: Tensor) -> Tensor:
    return _erfinv(x, (1 - x) * (1 + x))


@decomposes("Ndtri")
@elementwise
def ndtri(x: Tensor) -> Tensor:
    y = math.sqrt(2) * _erfinv(2 * x - 1, 4 * x * (1 - x))
    return unless(y, (tf.equal(x, 0), -math.inf), (tf.equal(x, 1), math.inf))


def _scaled_bessel(order: int, x: Tensor) -> Tensor:
    """exp(-|x|) I(x) = sqrt(t) (x t)^order P(t), where t = 4 / (4 + |x|)."""
    angles = (np.arange(4096) + 0.5) * np.pi / 4096

    def exact(t: float) -> float:
        x = 4 / t - 4
        integral = np.mean(np.exp(x * (np.cos(angles) - 1)) * np.cos(order * angles))
        return float(integral / math.sqrt(t) / (x * t) ** order)

    t = 4 / (4 + tf.abs(x))
    y = tf.sqrt(t) * fitted(exact, t, (0, 1), 14)
    return unless(y * (x * t) if order else y, (tf.abs(x) > LARGEST, 0.0))


def _bessel(order: int, x: Tensor) -> Tensor:
    root = tf.exp(0.5 * tf.abs(x))
    y = (_scaled_bessel(order, x) * root) * root
    return unless(y, (y >= LARGEST, math.inf), (y <= -LARGEST, -math.inf))


@decomposes("BesselI0")
@elementwise
def bessel_i0(x: Tensor) -> Tensor:
    return _bessel(0, x)


@decomposes("BesselI1")
@elementwise
def bessel_i1(x: Tensor) -> Tensor:
    return _bessel(1, x)


@decomposes("BesselI0e")
@elementwise
def bessel_i0e(x: Tensor) -> Tensor:
    return _scaled_bessel(0, x)


@decomposes("BesselI1e")
@elementwise
def bessel_i1e(x: Tensor) -> Tensor:
    return _scaled_bessel(1, x)
