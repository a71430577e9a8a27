"""Tells a wrong file from one that only rounds differently from its source."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.closeness import Difference, Tolerance, difference, epsilon, is_inexact, widened
from tfkit._models.sample_inputs import Arrays

FINE, COARSE = 1e-3, 5e-2  # the relative error that a whole model may gather


def mismatch(
    expected: Array, actual: Array, rtol: float, shaken: Callable[[], Sequence[Array]]
) -> str:
    """How `actual` is wrong; empty if it isn't. Elements that should be NaN or infinite are free.

    A model may magnify rounding, as an inverse or an argmax does. So a difference is held against
    `shaken()`: what the source itself gives when its inputs change in their last digits.
    """
    found = _difference(expected, actual, rtol, 0.0)
    if found.verdict != "different":
        return ""
    others = shaken()
    if any(other.shape != expected.shape for other in others):
        return ""
    if found.mismatch:
        return f"has {found.mismatch[1]}, and should have {found.mismatch[0]}"
    # Elements near a step, as in floor(x), may fall on its other side. Which ones do is chance.
    jumps = max((_difference(expected, other, rtol, 0.0).count for other in others), default=0)
    if is_inexact(expected) and others:
        with np.errstate(invalid="ignore"):
            noise = np.max([np.abs(widened(other) - widened(expected)) for other in others], axis=0)
        found = _difference(expected, actual, rtol, 4 * np.maximum(noise, _typical(noise)))
        jumps = min(jumps, 1 + expected.size // 50)
    if found.count <= jumps:
        return ""
    at = f" at {list(found.index)}" if found.index else ""
    return f"is {found.actual!s:.80}{at}, and should be {found.expected!s:.80}"


def shake(inputs: Arrays, rtol: float, rng: np.random.Generator) -> Arrays:
    def shaken(array: Array) -> Array:
        step = max(rtol / 100, 2 * epsilon(array))
        return np.asarray(array * (1 + rng.uniform(-step, step, array.shape))).astype(array.dtype)

    return {name: shaken(array) if is_inexact(array) else array for name, array in inputs.items()}


def loss(expected: Array, actual: Array) -> float:
    """The size of the error over that of the values; for other than floats, the share wrong."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return float("inf")
    if not is_inexact(expected):
        return float(np.sum(expected != actual) / max(expected.size, 1))
    finite = np.isfinite(widened(expected))
    wanted, got = widened(expected)[finite], widened(actual)[finite]
    share = np.linalg.norm(got - wanted) / max(float(np.linalg.norm(wanted)), 1e-30)
    return float(np.nan_to_num(share, nan=np.inf, posinf=np.inf))


def _typical(array: Array) -> float:
    """A large magnitude, but not that of a few outliers such as a mask's -1e9."""
    sizes = np.abs(array[np.isfinite(array)])
    return float(np.quantile(sizes, 0.9, method="lower")) if sizes.size else 0.0


def _difference(expected: Array, actual: Array, rtol: float, slack: Array | float) -> Difference:
    if not is_inexact(expected):
        return difference(expected, actual)
    wide = widened(expected)
    finite = np.isfinite(wide)
    largest = min(float(np.abs(wide[finite]).max(initial=0)), 1)
    atol = rtol * (min(_typical(wide), 1e3) / 10 + largest / 1000) + float(np.finfo("f4").tiny)
    return difference(expected, actual, Tolerance(rtol, atol), np.where(finite, slack, np.inf))
