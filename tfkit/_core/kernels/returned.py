"""Checks what a Python kernel returns against the op's spec."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.casting import Array, to_array
from tfkit._errors import ArgumentError, KernelError

if TYPE_CHECKING:
    from tfkit._spec.op_spec import ArgSpec

# A value may move up this order, or within a step of it, but never down.
_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "q": 1, "f": 2, "c": 3}


class BadResult(KernelError):
    """The kernel ran, but what it gave breaks the spec."""


def for_kernel(value: Any) -> Any:
    """An attr's value as a Python kernel gets it: dtypes are NumPy's."""
    if isinstance(value, list):
        return [for_kernel(item) for item in value]
    return value.numpy if isinstance(value, dtypes.DType) else value


def output_name(outputs: Sequence[ArgSpec], starts: Sequence[int], index: int) -> str:
    k = bisect.bisect_right(starts, index) - 1
    element = f"[{index - starts[k]}]" if outputs[k].is_list else ""
    return f"output '{outputs[k].name}{element}'"


def flatten(returned: Any, outputs: Sequence[ArgSpec], lengths: Sequence[int]) -> list[Any]:
    """One value for each output tensor."""
    if len(outputs) == 1:
        returned = [returned]
    elif not outputs and returned is None:
        returned = []
    if not isinstance(returned, tuple | list) or len(returned) != len(outputs):
        names = ", ".join(arg.name for arg in outputs)
        raise BadResult(
            f"the kernel returned {_describe(returned)}, but the op declares {len(outputs)} "
            f"outputs ({names}); return one value for each"
        )
    flat = []
    for arg, length, value in zip(outputs, lengths, returned, strict=True):
        if not arg.is_list:
            flat.append(value)
        elif isinstance(value, tuple | list) and len(value) == length:
            flat.extend(value)
        else:
            raise BadResult(
                f"output '{arg.name}' is {_describe(value)}, but must be a list of {length} arrays"
            )
    return flat


def _describe(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else f"one {type(value).__name__}"


def cast(value: Any, dtype: dtypes.DType) -> Array:
    """`value` as a contiguous array of `dtype`, where that stays within its kind."""
    if value is None:
        raise BadResult(f"is None, but the op declares {dtype}; is a return missing?")
    try:
        if dtype is dtypes.STRING:
            return to_array(value, dtype, "the value")
        array = np.asarray(value)
    except (ArgumentError, ValueError) as error:
        raise BadResult(f"is not an array of {dtype}: {error}") from None
    actual = dtypes.find(array.dtype)
    kind = _KIND_ORDER.get(actual._kind if actual else array.dtype.kind, len(_KIND_ORDER))
    if array.size and kind > _KIND_ORDER[dtype._kind]:
        raise BadResult(
            f"has dtype {array.dtype}, but the op declares {dtype}; if that loss is meant, "
            "convert it with astype"
        )
    if array.size and kind == _KIND_ORDER[dtype._kind] == _KIND_ORDER["i"]:
        limits = np.iinfo(dtype.numpy)
        for extreme in (int(array.min()), int(array.max())):
            if not limits.min <= extreme <= limits.max:
                raise BadResult(
                    f"has dtype {array.dtype} and holds {extreme}, which does not fit the "
                    f"declared {dtype}"
                )
    with np.errstate(over="ignore"):
        return array.astype(dtype.numpy, order="C", copy=False)
