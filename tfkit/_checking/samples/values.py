"""The values in generated inputs: styles that fill an array, and edge values to put in one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import DType

# From the most telling to the most likely to be accepted. Each means something for every dtype.
STYLES = ("mixed", "positive", "unit", "definite", "ascending", "ones", "zeros", "minus ones")
# Values that are valid for most ops, and that sit on ties, steps and overflows of `exp`.
AWKWARD_STYLES = ("halves", "tenths", "large")

_WORDS = (b"a", b"Hello World", b"x,y z", b"12", b" two  spaces ", b"UPPER", b"3.5", b"abc")


def fill(dtype: DType, shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Array:
    if dtype._kind == "S":
        return _strings(shape, style, rng)
    if dtype._kind in "fc":
        values = _floats(shape, style, rng)
        if dtype._kind == "c" and style in ("mixed", "halves", "large"):
            values = values + 1j * _floats(shape, style, rng)
    elif dtype._kind == "b":
        values = _integers(shape, style if style in ("ones", "zeros") else "unit", rng)
    else:
        low, high = _limits(dtype)
        values = _integers(shape, style, rng)
        values = np.clip(values if low else np.abs(values), max(low, -2000), min(high, 2000))
    return np.asarray(values).astype(dtype.numpy)


def _floats(shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Any:
    match style:
        case "mixed":
            return rng.normal(0, 1.5, shape)
        case "positive":
            return rng.uniform(0.5, 3, shape)
        case "unit":
            return rng.uniform(0.05, 0.95, shape)
        case "ascending":
            steps = rng.uniform(0.1, 1, math.prod(shape))
            return (steps.cumsum() / (steps.sum() + 0.1)).reshape(shape)
        case "definite" if len(shape) > 1 and shape[-1] == shape[-2]:
            root = rng.normal(0, 1, shape)
            return root @ root.swapaxes(-1, -2) + shape[-1] * np.eye(shape[-1])
        case "definite":  # rows that sum to one
            weights = rng.uniform(0.2, 1, shape)
            return weights / weights.sum(-1, keepdims=True) if shape else weights
        case "halves":
            return rng.integers(-6, 7, shape) / 2
        case "tenths":
            return rng.choice([0.1, 0.2, 0.3, 0.7, 1, 2, 3, -0.1, -1], shape)
    return _integers(shape, style, rng)


def _integers(shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Any:
    match style:
        case "ones" | "zeros" | "minus ones":
            return np.full(shape, {"ones": 1, "zeros": 0, "minus ones": -1}[style])
        case "ascending":
            return np.arange(math.prod(shape)).reshape(shape)
        case "large":
            return rng.integers(1000, 2000, shape) * rng.choice([-1, 1], shape)
    low, high = {"positive": (1, 4), "unit": (0, 1), "definite": (2, 2)}.get(style, (-9, 9))
    return rng.integers(low, high + 1, shape)


def _strings(shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Array:
    words = {
        "zeros": (b"",),
        "ones": (b" ",),
        "positive": (b"1", b"25", b"300"),
        "unit": (b"a", b","),
    }.get(style, _WORDS)
    values = np.array(words, object)[rng.integers(len(words), size=math.prod(shape))]
    return values.reshape(shape)


def _limits(dtype: DType) -> tuple[int, int]:
    if dtype.numpy.kind in "iu":
        limits = np.iinfo(dtype.numpy)
    else:
        import ml_dtypes

        limits = ml_dtypes.iinfo(dtype.numpy)
    return int(limits.min), int(limits.max)


def edge_values(dtype: DType, *, overflow: bool) -> list[tuple[str, Any]]:
    """Pairs of a label and a value. With `overflow`, floats near the largest are among them."""
    if dtype._kind == "S":
        return [
            ("empty strings", b""),
            ("non-UTF-8 strings", b"\xff\xfeA\x80"),
            ("unusual strings", "Stra\u00dfe \u00c9\u4e16\U0001f600".encode()),
            ("unusual strings", b"a\0B\0"),
            ("unusual strings", b"Long text, " * 30),
        ]
    if dtype._kind in "iuq":
        return [("extreme integers", value) for value in _limits(dtype) if value]
    if dtype._kind == "b" or dtype._itemsize == 1:
        return []
    values = [("NaN", np.nan), ("infinities", np.inf), ("infinities", -np.inf), ("zeros", -0.0)]
    if overflow:
        huge = {"float16": 6e4, "float64": 1.7e308, "complex128": 1.7e308}.get(dtype, 3e38)
        values += [("huge floats", huge), ("huge floats", -huge)]
    return values
