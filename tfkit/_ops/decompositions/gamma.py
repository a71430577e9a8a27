"""The gamma function's logarithm and its derivative, and the incomplete gamma and beta."""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._floats import (
    LARGEST,
    elementwise,
    fitted,
    log,
    ones_where,
    unless,
)
from tfkit._ops.decompositions._shapes import Tensor, loop
from tfkit._ops.decompositions.elementary import log1p

_MOST_TERMS = 2000
_CONVERGED = 2.0**-22


def _positive_lgamma(x: Tensor) -> Tensor:
    """Stirling's series from 8 on. Below, a fit that has the zeros at 1 and 2 factored out."""

    def exact(u: float) -> float:
        x = math.exp(u)
        return math.lgamma(x) / ((x - 1) * (x - 2))

    log_x = log(x)
    series = (1 / 12 - 1 / 360 / (x * x)) / x
    stirling = (x - 0.5) * (log_x - 1) + (0.5 * math.log(2 * math.pi) - 0.5) + series
    step = ones_where(x < 0.5)  # lgamma(x) = lgamma(x + 1) - log(x)
    zeros = (x - (1 - step)) * (x - (2 - step))
    fit = zeros * fitted(exact, tf.math.log(x + step), (-0.7, 2.1), 9) - step * log_x
    return tf.where(x < 8, fit, stirling)


@decomposes("Lgamma")
@elementwise
def lgamma(x: Tensor) -> Tensor:
    a, offset = tf.abs(x), tf.abs(x - tf.round(x))
    y = _positive_lgamma(a)
    y = tf.where(x < 0, -log(tf.sin(math.pi * offset) / math.pi) - log(a) - y, y)
    is_pole = (x <= 0) & tf.equal(x, tf.round(x))
    return unless(y, (is_pole | (a > LARGEST) | (y >= LARGEST), math.inf))


@decomposes("Digamma")
@elementwise
def digamma(x: Tensor) -> Tensor:
    a = tf.where(x < 0, 1 - x, x)
    far = a + 6  # far enough out for the asymptotic series
    z = 1 / (far * far)
    y = log(far) - 0.5 / far - z * (1 / 12 - z * (1 / 120 - z / 252))
    for k in reversed(range(6)):
        y -= 1 / (a + k)
    angle = math.pi * (x - tf.round(x))
    y = tf.where(x < 0, y - math.pi * tf.cos(angle) / tf.sin(angle), y)
    is_pole = (x < 0) & tf.equal(x, tf.round(x))
    return unless(y, (x > LARGEST, x), (is_pole, math.nan), (tf.equal(x, 0), -math.inf))


def _continued_fraction(start: Tensor, term: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Tensor:
    """start + a1 / (b1 + a2 / (b2 + ...)), where term(n) is (an, bn), by Lentz's method."""

    def nonzero(x: Tensor) -> Tensor:
        return tf.where(tf.abs(x) < 1e-20, 1e-20, x)

    def step(n: Tensor, y: Tensor, c: Tensor, d: Tensor, busy: Tensor) -> tuple[Tensor, ...]:
        a, b = term(n)
        c, d = nonzero(b + a / c), 1 / nonzero(b + a * d)
        return n + 1, tf.where(busy, y * c * d, y), c, d, busy & (tf.abs(c * d - 1) > _CONVERGED)

    start = nonzero(start)
    state = 1.0, start, start, tf.zeros_like(start), tf.equal(start, start)
    return loop(lambda n, *xs: (n < _MOST_TERMS) & tf.reduce_any(xs[-1]), step, *state)[1]


def _incomplete_gamma(a: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    """A series gives the lower part for small x, and a fraction the upper part for large x."""
    is_large = (x > 1) & (x > a)
    small, large = tf.where(is_large, 0.0, x), tf.where(is_large, x, a + 1e6)

    def add_term(n: Tensor, term: Tensor, total: Tensor) -> tuple[Tensor, ...]:
        term *= small / (a + n)
        return n + 1, term, total + term

    def is_busy(n: Tensor, term: Tensor, total: Tensor) -> Tensor:
        return (n < _MOST_TERMS) & tf.reduce_any(term > 2.0**-24 * total)

    series = loop(is_busy, add_term, 1.0, tf.ones_like(x), tf.ones_like(x))[2]
    fraction = _continued_fraction(large + 1 - a, lambda n: (n * (a - n), large + 2 * n + 1 - a))
    factor = tf.exp(a * log(x) - x - _positive_lgamma(a + 1))
    part = factor * tf.where(is_large, a / fraction, series)
    y = tf.where(is_large, part, 1 - part) if upper else tf.where(is_large, 1 - part, part)
    is_valid = (a > 0) & (x >= 0)
    return unless(
        y,
        (x > LARGEST, 1.0 - upper),
        ((x <= 0) | (a > LARGEST), 0.0 + upper),
        (~is_valid, math.nan),
    )


@decomposes("Igamma")
@elementwise
def igamma(a: Tensor, x: Tensor) -> Tensor:
    return unless(_incomplete_gamma(a, x, upper=False), (tf.equal(x, 0), 0.0))


@decomposes("Igammac")
@elementwise
def igammac(a: Tensor, x: Tensor) -> Tensor:
    return _incomplete_gamma(a, x, upper=True)


@decomposes("Betainc")
@elementwise
def betainc(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """A continued fraction. Past the mean, I(a, b, x) = 1 - I(b, a, 1 - x) converges faster."""
    swap = x > (a + 1) / (a + b + 2)
    p, q, t = tf.where(swap, b, a), tf.where(swap, a, b), tf.where(swap, 1 - x, x)

    def term(n: Tensor) -> tuple[Tensor, Tensor]:
        """Two terms of the usual fraction at once, as one alone may vanish before the end."""
        odd = -(p + n - 1) * (p + q + n - 1) * t / ((p + 2 * n - 2) * (p + 2 * n - 1))
        even = n * (q - n) * t / ((p + 2 * n - 1) * (p + 2 * n))
        next_odd = -(p + n) * (p + q + n) * t / ((p + 2 * n) * (p + 2 * n + 1))
        return -odd * even, 1 + even + next_odd

    fraction = _continued_fraction(1 - (p + q) * t / (p + 1), term)
    log_beta = _positive_lgamma(a) + _positive_lgamma(b) - _positive_lgamma(a + b)
    y = tf.exp(a * tf.math.log(x) + b * log1p(-x) - log_beta) / (p * fraction)
    return unless(
        tf.where(swap, 1 - y, y),
        (tf.equal(x, 0) | tf.equal(x, 1), x),
        (tf.equal(a, 0), 1.0),
        (tf.equal(b, 0), 0.0),
        ((a < 0) | (b < 0) | ((a <= 0) & (b <= 0)) | (x < 0) | (x > 1), math.nan),
    )
