"""Trigonometric and hyperbolic functions."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfkit._ops.decompositions import Declined


def _require_float32(x: Any) -> None:
    if x.dtype != tf.float32:
        raise Declined(f"builtins can't compute it in {x.dtype.name}")


def tan(x: Any) -> Any:
    _require_float32(x)
    return tf.sin(x) / tf.cos(x)


def cosh(x: Any) -> Any:
    _require_float32(x)
    root = tf.exp(0.5 * tf.abs(x))  # exp(x) would overflow before cosh(x) does
    return 0.5 * root * root + 0.5 / root / root


def sinh(x: Any) -> Any:
    z = x * x
    series = x * (1 + z * (1 / 6 + z * (1 / 120 + z * (1 / 5040 + z / 362880))))
    return tf.where(z < 1, series, tf.tanh(x) * cosh(x))
