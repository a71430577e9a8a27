"""Tells rounding from a real difference between two arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import DType

Verdict = Literal["same", "rounding", "different"]

# The spacing of floats at 1, and the relative error that rounding may add up to.
_PRECISIONS = {
    "float64": (2.0**-52, 1e-10),
    "complex128": (2.0**-52, 1e-10),
    "float32": (2.0**-23, 5e-5),
    "complex64": (2.0**-23, 5e-5),
    "float16": (2.0**-10, 1e-2),
    "bfloat16": (2.0**-7, 5e-2),
}
_FEW_BITS = (2.0**-2, 0.25)


def is_inexact(array: Array) -> bool:
    dtype = dtypes.find(array.dtype)
    return dtype is not None and dtype._kind in "fc"


def epsilon(array: Array) -> float:
    return _PRECISIONS.get(array.dtype.name, _FEW_BITS)[0]


def widened(array: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


@dataclass(frozen=True)
class Tolerance:
    """How far apart two floats may be. What is None comes from the coarsest dtype involved."""

    rtol: float | None = None
    atol: float | None = None
    inputs: Sequence[Array] = ()
    coarsest: DType | None = None

    def allowed(self, expected: Array, actual: Array) -> Array:
        floats = [array for array in self.inputs if is_inexact(array)]
        names = [a.dtype.name for a in (expected, *floats)] + [self.coarsest or "float64"]
        spacing, rtol = max(_PRECISIONS.get(name, _FEW_BITS) for name in names)
        size = np.maximum(np.abs(widened(expected)), np.abs(widened(actual)))
        atol = self.atol
        if atol is None:
            # Terms that cancel leave an error that goes by their size, not by the result's.
            terms = max((_largest(widened(array)) for array in floats), default=0)
            count = min(sum(array.size for array in floats) / max(expected.size, 1), 1024)
            atol = rtol * min(_largest(size), 1) + (3 + count) * spacing * min(terms, 1)
            # TensorFlow flushes subnormal numbers to zero.
            atol += float(np.finfo("f8" if epsilon(expected) < 1e-10 else "f4").tiny)
        return np.asarray((rtol if self.rtol is None else self.rtol) * size + atol)


@dataclass(frozen=True)
class Difference:
    """How two arrays compare, and their worst element."""

    verdict: Verdict
    mismatch: tuple[str, ...] = ()  # the two dtypes or shapes, if those differ
    index: tuple[int, ...] = ()
    expected: Any = None
    actual: Any = None
    count: int = 0  # of the elements that really differ
    absolute: float = 0.0  # the largest errors; infinite where a number meets NaN or infinity
    relative: float = 0.0


def difference(
    expected: Array, actual: Array, tolerance: Tolerance | None = None, slack: Array | float = 0.0
) -> Difference:
    """Compares two arrays. `slack` widens the tolerance, for each element.

    Only floats round. Any NaN equals any other, and 0 equals -0. NaN against an infinity counts
    as rounding if an input is not finite: which one comes out hangs on the order of operations.
    """
    if expected.dtype != actual.dtype:
        return _mismatch(*(f"dtype {dtypes.find(array.dtype)}" for array in (expected, actual)))
    if expected.shape != actual.shape:
        return _mismatch(f"shape {expected.shape}", f"shape {actual.shape}")
    with np.errstate(all="ignore"):
        error, size = _errors(expected, actual)
        if not error.any():
            return Difference("same")
        wrong = error > 0
        if is_inexact(expected):
            tolerance = tolerance or Tolerance()
            if any(is_inexact(a) and not np.isfinite(widened(a)).all() for a in tolerance.inputs):
                error = np.where(_nan_meets_infinity(expected, actual), 0, error)
            wrong = np.isinf(error) | (error > tolerance.allowed(expected, actual) + slack)
            wrong &= np.isfinite(slack)
        relative = np.where(np.isinf(error), np.inf, np.where(error > 0, error / size, 0))
    worst = np.argmax(np.where(wrong, error, -1) if wrong.any() else error)
    index = tuple(map(int, np.unravel_index(worst, expected.shape)))
    return Difference(
        "different" if wrong.any() else "rounding",
        index=index,
        expected=expected[index],
        actual=actual[index],
        count=int(np.sum(wrong)),
        absolute=float(error.max()),
        relative=float(relative.max()),
    )


def _mismatch(*sides: str) -> Difference:
    return Difference("different", sides, absolute=np.inf, relative=np.inf)


def _errors(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Each element's absolute error, and the larger of its two magnitudes."""
    unequal = np.asarray(expected != actual)
    if expected.dtype == object or not unequal.any():
        return unequal.astype(float), np.ones(expected.shape)
    a, b = widened(expected), widened(actual)
    error, size = np.abs(a - b), np.maximum(np.abs(a), np.abs(b))
    if not is_inexact(expected):
        return np.where(unequal, np.maximum(error, 1), 0), size  # doubles blur large integers
    same = ~unequal | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isfinite(error), error, np.inf)), size


def _nan_meets_infinity(expected: Array, actual: Array) -> Array:
    a, b = widened(expected), widened(actual)
    return np.asarray(~np.isfinite(a) & ~np.isfinite(b) & (np.isnan(a) | np.isnan(b)))
