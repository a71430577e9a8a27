"""The values worth trying for an attr."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.dtypes import DType
from tfkit._errors import ArgumentError
from tfkit._spec.attr_values import check_attr, encode_attr
from tfkit._spec.op_spec import AttrSpec

_FIRST_DTYPES = (dtypes.FLOAT32, dtypes.FLOAT64, dtypes.INT32, dtypes.INT64)
COMMON_DTYPES = tuple(
    d for d in dtypes.ALL if d._lite_schema is not None and d._kind != "h" and d != "int4"
)
_SCALARS: dict[str, list[Any]] = {
    "int": [2, 1, 3, 0, -1, 7],
    "float": [0.5, 0.25, 0.9, 1.0, 0.0, -0.75, 2.5],
    "bool": [False, True],
    "string": [b"a", b"", b" ", "\u00e9".encode(), b"\xff"],
    "shape": [(2, 3), (3,), (), (0, 2)],
    "tensor": [np.array([1.5, -2, 3], "f4"), np.float32(2), np.array([[1, 2], [3, 4]], "i4")],
    "func": [],
}
# Windows and strides over images and volumes, sizes, axes and permutations.
_INT_LISTS: tuple[list[int], ...] = (
    *([2, 3], [1, 2, 2, 1], [1, 1, 1, 1], [1, 3, 2, 1], [1, 1, 2, 1], [1, 2, 2, 2, 1], [1] * 5),
    *([1], [2], [0], [-1], [1, 1], [1, 0], [1, 2, 1], [2, 0, 1], [0, 0, 0, 0], []),
)


def attr_candidates(attr: AttrSpec, *, is_length: bool = False) -> list[Any]:
    """Valid values, the likeliest first. `is_length` says that it counts a list's tensors."""
    values = _lists(attr) if attr.is_list else _items(attr)
    if attr.type == "int":
        least = attr.minimum or 0
        values = [2, 1, 3, 0] if is_length else values
        values += [least, least + 1, *([attr.default + 1] if attr.has_default else [])]
    if attr.has_default:
        values = [attr.default, *values]
    distinct: dict[bytes, Any] = {}
    for value in values:
        with contextlib.suppress(ArgumentError):
            checked = check_attr(attr, value)
            distinct.setdefault(encode_attr(attr, checked), checked)
    return list(distinct.values())


def _items(attr: AttrSpec) -> list[Any]:
    if attr.kind == "type":
        allowed = [dtype for dtype in attr.allowed or COMMON_DTYPES if dtype._kind != "h"]
        return sorted(allowed, key=_preference)
    if attr.kind == "string":
        quoted = re.findall(r"""["'`]([\w-]{1,20})["'`]""", attr.description)
        return list(attr.allowed or [*quoted[:6], *_SCALARS["string"]])
    return list(_SCALARS[attr.kind])


def _preference(dtype: DType) -> int:
    return _FIRST_DTYPES.index(dtype) if dtype in _FIRST_DTYPES else len(_FIRST_DTYPES)


def _lists(attr: AttrSpec) -> list[Any]:
    items, least = _items(attr), attr.minimum or 0
    if not items:
        return []
    lengths = (max(least, 2), max(least, 1), least + 3, least)
    cycled = [[items[k % len(items)] for k in range(length)] for length in lengths]
    if attr.kind == "int":
        return [*_INT_LISTS, *cycled]
    if attr.kind == "type":
        return [*cycled, *([item] * max(least, 1) for item in items)]
    if attr.kind == "float":
        return [*map(sorted, cycled), *cycled]
    return cycled
