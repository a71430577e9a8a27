"""Short texts for arrays and their elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.casting import Array
from tfkit._arrays.tensor_spec import format_shape

_LONGEST_STRING = 60
_WHOLE_UP_TO = 24  # elements
_MOST_LINES, _FLAT = 6, 8


def spec_text(array: Any) -> str:
    return f"{dtypes.find(array.dtype) or array.dtype}{format_shape(array.shape)}"


def element_text(value: Any, longest: int = _LONGEST_STRING) -> str:
    """Strings are quoted, as text where they are UTF-8."""
    if not isinstance(value, bytes | str):
        return str(value)
    try:
        text = value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        text = bytes(value)  # type: ignore[arg-type,assignment]
    return repr(text[:longest]) + "..." * (len(text) > longest)


def preview(array: Array, width: int = 80) -> str:
    """A few lines. Of an array that would take more, the first elements."""
    if math.prod(min(size, 5) for size in array.shape[:-1]) > _MOST_LINES:
        return f"{preview(array.flat[:_FLAT], width)[:-1]} ...]"
    if array.dtype.kind == "V":  # bfloat16 and its kin
        array = array.astype(np.float32)
    return np.array2string(
        array,
        max_line_width=width,
        precision=4,
        threshold=_WHOLE_UP_TO,
        edgeitems=2 if array.ndim > 1 else 3,
        formatter={"object": lambda value: element_text(value, 24)},
    )
