"""A trial's value as JSON and a run of bytes, which holds its arrays. Nothing is pickled."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfkit._arrays import dtypes
from tfkit._errors import ArgumentError, FormatError

MAX_DEPTH = 64
_AS_IS = frozenset({type(None), bool, int, str})


def encode(value: Any, data: bytearray, depth: int = 0) -> Any:
    """`value` as a tree for `json.dumps`. Its arrays and bytes are added to `data`."""
    kind = type(value)
    if kind in _AS_IS:
        return value
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if depth > MAX_DEPTH:
        raise ArgumentError(f"it is nested more than {MAX_DEPTH} deep")

    def each(items: Any) -> list[Any]:
        return [encode(item, data, depth + 1) for item in items]

    match value:
        case np.ma.MaskedArray():
            return {"$masked": each([value.data, np.ma.getmaskarray(value)])}
        case np.ndarray() if value.dtype.kind in "OT":
            return {"$objects": [value.shape, each(value.flat), value.dtype.kind]}
        case np.ndarray() | np.generic() if not value.dtype.hasobject:
            array = np.asarray(value)
            tag = "$array" if isinstance(value, np.ndarray) else "$scalar"
            return {tag: [_dtype_text(array.dtype), array.shape, _append(data, array.tobytes())]}
        case Mapping():
            if all(type(key) is str and not key.startswith("$") for key in value):
                return dict(zip(value, each(value.values()), strict=True))
            return {"$dict": [each(value), each(value.values())]}
        case list():
            return each(value)
        case tuple() if fields := getattr(value, "_fields", None):
            return {"$named": [fields, each(value)]}
        case tuple():
            return {"$tuple": each(value)}
        case set() | frozenset():
            return {"$frozenset" if isinstance(value, frozenset) else "$set": each(value)}
        case bytes() | bytearray():
            return {"$bytes": _append(data, value)}
        case complex():
            return {"$complex": each([value.real, value.imag])}
    return encode(_plainer(value), data, depth + 1)


def _plainer(value: Any) -> Any:
    if isinstance(value, str):
        return "".join(value)
    for base in (int, float):
        if isinstance(value, base):
            return base(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.dtype):
        return value.name
    if dtype := dtypes.find(value):
        return dtype.name
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic):
            if hasattr(value, "columns"):  # a data frame
                return {name: np.asarray(value[name]) for name in value.columns}
            return np.asarray(value)
    raise ArgumentError(f"it holds a {type(value).__name__}")


def _append(data: bytearray, more: bytes | bytearray) -> list[int]:
    start = len(data)
    data += more
    return [start, len(data)]


def _dtype_text(dtype: np.dtype[Any]) -> Any:
    if dtype.names:
        return encode(np.lib.format.dtype_to_descr(dtype), bytearray())
    return dtype.name if dtype.type.__module__ == "ml_dtypes" else dtype.str


def decode(tree: Any, data: bytes) -> Any:
    try:
        return _decode(tree, memoryview(data), 0)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        np.ma.MAError,
    ) as error:
        raise FormatError(f"a stored value is damaged ({error})") from None


def _decode(tree: Any, data: memoryview, depth: int) -> Any:
    if not isinstance(tree, list | dict):
        return tree
    if depth > 2 * MAX_DEPTH:
        raise ValueError("it is nested too deeply")

    def each(items: Any) -> list[Any]:
        return [_decode(item, data, depth + 1) for item in items]

    if isinstance(tree, list):
        return each(tree)
    tag = next(iter(tree), "")
    if not tag.startswith("$"):
        return dict(zip(tree, each(tree.values()), strict=True))
    match tag, tree[tag]:
        case "$float", str(text):
            return float(text)
        case (("$array" | "$scalar"), [name, list(shape), [start, end]]):
            dtype = _dtype(*each([name]))
            if dtype.itemsize == 0 and math.prod(map(int, shape)) <= 1:  # an empty string
                array = np.zeros(shape, dtype)
            else:
                array = np.frombuffer(data[start:end], dtype).reshape(shape).copy()
            return array if tag == "$array" else array[()]
        case "$objects", [list(shape), list(items), "O" | "T" as kind]:
            return np.fromiter(each(items), object, len(items)).reshape(shape).astype(kind)
        case "$masked", [_, _] as parts:
            return np.ma.MaskedArray(*each(parts))
        case "$dict", [list(keys), list(values)]:
            return dict(zip(each(keys), each(values), strict=True))
        case "$named", [list(fields), list(items)]:
            return _named_tuple(tuple(fields))(*each(items))
        case (("$tuple" | "$set" | "$frozenset"), list(items)):
            return {"$tuple": tuple, "$set": set, "$frozenset": frozenset}[tag](each(items))
        case "$bytes", [start, end]:
            return bytes(data[start:end])
        case "$complex", [_, _] as parts:
            return complex(*each(parts))
    raise ValueError(f"{tag[:20]!r} is unknown or malformed")


def _dtype(name: Any) -> np.dtype[Any]:
    if isinstance(name, str) and name[:1].isalpha():
        import ml_dtypes

        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return found
    try:
        return np.lib.format.descr_to_dtype(name)
    except SyntaxError as error:  # NumPy reads "(2,3)f4" with Python's parser
        raise ValueError(error) from None


@functools.lru_cache(256)
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Value", fields, rename=True)
