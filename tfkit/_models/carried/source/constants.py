"""Plain values as Python expressions."""

from __future__ import annotations

import collections
import enum
import functools
import math
import re
from typing import Any, Protocol

import numpy as np

from tfkit._formats.carried_ops import ArrayData

ARRAYS = "_arrays"  # the global through which a module reaches its arrays
_LITERALS = (type(None), bool, int, str, bytes, type(...))
_ARRAY_KINDS = "biufcSUMm"


class Writer(Protocol):
    arrays: list[ArrayData]

    def expression(self, value: Any) -> str: ...


def constant_expression(value: Any, writer: Writer) -> str | None:
    """None unless `value` is plain. Its parts, and the callables that make it, go to `writer`."""
    kind, of = type(value), writer.expression

    def call(function: Any, /, *arguments: Any, **named: Any) -> str:
        words = [*map(of, arguments), *(f"{key}={of(item)}" for key, item in named.items())]
        return f"{of(function)}({', '.join(words)})"

    if kind in _LITERALS or (kind is float and math.isfinite(value)):
        return repr(value)
    if kind is float:
        return call(float, repr(value))
    if kind is complex:
        return call(complex, value.real, value.imag)
    if kind is list:
        return f"[{', '.join(map(of, value))}]"
    if kind is tuple:
        return f"({', '.join(map(of, value))}{',' * (len(value) == 1)})"
    if kind is dict:
        return f"{{{', '.join(f'{of(key)}: {of(item)}' for key, item in value.items())}}}"
    if kind in (set, frozenset):
        return call(kind, sorted(value, key=repr))
    if kind in (range, slice):
        return call(kind, value.start, value.stop, value.step)
    if kind in (collections.OrderedDict, collections.Counter):
        return call(kind, dict(value))
    if kind is collections.defaultdict:
        return call(kind, value.default_factory, dict(value))
    if kind is re.Pattern:
        return call(re.compile, value.pattern, int(value.flags))
    if kind is functools.partial:
        return call(kind, value.func, *value.args, **value.keywords)
    if kind is np.vectorize:
        options = {key: getattr(value, key) for key in ("otypes", "excluded", "signature")}
        return call(kind, value.pyfunc, **options)
    if isinstance(value, enum.Enum):
        return call(kind, value.value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return f"{of(kind)}._make({of(tuple(value))})"  # a subclass's __new__ has run already
    if isinstance(value, np.dtype) and value.kind in f"{_ARRAY_KINDS}O":
        return call(np.dtype, value.str)
    if isinstance(value, np.generic) and value.dtype.kind in "biufc" and value.itemsize <= 8:
        return call(kind, value.item())
    if isinstance(value, np.generic) and value.dtype.kind in _ARRAY_KINDS:
        return f"{of(np.asarray(value))}[()]"
    if kind is np.ndarray and value.flags.fnc:
        return f"{of(value.T)}.T"
    if kind is np.ndarray and value.dtype.kind in _ARRAY_KINDS:
        writer.arrays.append(ArrayData(value.dtype.str, value.shape, value.tobytes()))
        return f"{ARRAYS}[{len(writer.arrays) - 1}]"
    if kind is np.ndarray and value.dtype == object:
        return f"{call(np.fromiter, list(value.flat), object)}.reshape({value.shape})"
    return None


def read_array(array: ArrayData) -> Any:
    return np.ndarray(array.shape, np.dtype(array.dtype), bytearray(array.data))
