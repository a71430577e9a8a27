"""Follows the elements of small integer tensors, which is how graphs compute with shapes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfkit._arrays.dtypes import DType
from tfkit._errors import Error
from tfkit._inference.shapes import sizes
from tfkit._inference.shapes.sizes import Size
from tfkit._inference.shapes.tensor_facts import MAX_VALUES, Fact, is_fixed, read_shape
from tfkit._spec.tensor_values import read_tensor

Attr: TypeAlias = Callable[[str], Any]  # an attr's AttrValue by name

_LIMITS = {"int32": 2**31, "int64": 2**63, "bool": 2}


def _on_numbers(function: Callable[[Any, Any], Any]) -> Callable[[Size, Size], Any]:
    return lambda a, b: function(a, b) if isinstance(a, int) and isinstance(b, int) else None


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": sizes.add,
    "AddV2": sizes.add,
    "Sub": sizes.subtract,
    "Mul": sizes.multiply,
    "FloorDiv": sizes.floor_divide,
    "FloorMod": _on_numbers(operator.mod),
    "Maximum": _on_numbers(max),
    "Minimum": _on_numbers(min),
    "Equal": _on_numbers(operator.eq),
    "NotEqual": _on_numbers(operator.ne),
    "Less": _on_numbers(operator.lt),
    "LessEqual": _on_numbers(operator.le),
    "Greater": _on_numbers(operator.gt),
    "GreaterEqual": _on_numbers(operator.ge),
    "LogicalAnd": _on_numbers(operator.and_),
    "LogicalOr": _on_numbers(operator.or_),
    "LogicalNot": lambda a: None if a is None else not a,
}


def _strided_slice(attr: Attr, x: Any, begin: Any, end: Any, strides: Any) -> Any:
    if attr("ellipsis_mask").i or attr("new_axis_mask").i:
        raise ValueError("not followed")
    index: list[Any] = []
    for axis, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        from_start, to_end, drops = (
            attr(f"{name}_mask").i >> axis & 1 for name in ("begin", "end", "shrink_axis")
        )
        part = slice(None if from_start else int(start), None if to_end else int(stop), int(step))
        index.append(int(start) if drops else part)
    return x[tuple(index)]


# Each takes the attrs, then the inputs as object arrays. An unknown index raises TypeError.
_REARRANGING: dict[str, Callable[..., Any]] = {
    "Cast": lambda attr, x: x,
    "ConcatV2": lambda attr, *xs: np.concatenate(xs[:-1], int(xs[-1].item())),
    "ExpandDims": lambda attr, x, axis: x,
    "GatherV2": lambda attr, x, at, axis: np.take(x, at.astype(int), int(axis.item())),
    "Pack": lambda attr, *xs: np.stack(xs, attr("axis").i),
    "Prod": lambda attr, x, axes: sizes.product(x.flat),
    "Range": lambda attr, *bounds: list(range(*(int(bound.item()) for bound in bounds))),
    "Reshape": lambda attr, x, shape: x,
    "Slice": lambda attr, x, at, n: x[int(at.item()) :][
        : None if n.item() == -1 else int(n.item())
    ],
    "Squeeze": lambda attr, x: x,
    "StridedSlice": _strided_slice,
    "Unpack": lambda attr, x: np.moveaxis(x, attr("axis").i, 0),
}
_MEASURING: dict[str, Callable[[Any], Any]] = {
    "Rank": len,
    "Shape": list,
    "ShapeN": list,
    "Size": sizes.product,
}


def _count(fact: Fact) -> int | None:
    """The number of elements, if the tensor is one whose values are followed."""
    if fact.dtype not in _LIMITS or not is_fixed(fact.shape):
        return None
    count: int = math.prod(fact.shape)  # type: ignore[arg-type]
    return count if count <= MAX_VALUES else None


def constant(dtype: DType, tensor: Any) -> Fact:
    """The fact of a TensorProto."""
    fact = Fact(dtype, read_shape(tensor.tensor_shape))
    if _count(fact) is None and (fact.shape != () or dtype not in ("float32", "float64")):
        return fact
    try:
        return with_array(fact, read_tensor(tensor, dtype))
    except Error:
        return fact


def with_array(fact: Fact, array: Any) -> Fact:
    if _count(fact) is None and (fact.shape != () or fact.dtype._kind != "f"):
        return fact
    value = tuple(array.ravel().tolist())
    return fact if value != tuple(v for v in value if v == v) else fact._replace(value=value)


def with_values(op: str, attr: Attr, inputs: Sequence[Fact], outputs: list[Fact]) -> list[Fact]:
    """The outputs with their elements, where those follow from the inputs."""
    if op not in _ELEMENTWISE and op not in _REARRANGING and op not in _MEASURING:
        return outputs
    counts = [count for fact in outputs if (count := _count(fact)) is not None]
    if len(counts) < len(outputs):
        return outputs
    try:
        flat = _elements(op, attr, inputs, outputs[0])
    except (TypeError, ValueError, IndexError, ArithmeticError):
        return outputs
    if len(flat) != sum(counts):
        return outputs
    results, rest = [], iter(flat)
    for fact, count in zip(outputs, counts, strict=True):
        limit = _LIMITS[fact.dtype]
        elements = (next(rest) for _ in range(count))
        value = tuple(None if isinstance(v, int) and abs(v) >= limit else v for v in elements)
        is_empty = count and value.count(None) == count
        results.append(fact if is_empty else fact._replace(value=value))
    return results


def _elements(op: str, attr: Attr, inputs: Sequence[Fact], first: Fact) -> list[Any]:
    if op in _MEASURING:
        measures = (_MEASURING[op](fact.shape) for fact in inputs)
        return [size for measure in measures for size in np.array(measure, object).flat]
    if op == "Cast" and "bool" in (inputs[0].dtype, first.dtype):
        return []
    arrays = []
    for fact in inputs:
        if (count := _count(fact)) is None:
            return []
        shape: Any = fact.shape
        arrays.append(np.array(fact.value or [None] * count, object).reshape(shape))
    if op in _ELEMENTWISE:
        result = np.frompyfunc(_ELEMENTWISE[op], len(arrays), 1)(*arrays)
    elif op == "Prod" and _count(first) != 1:
        return []
    else:
        result = _REARRANGING[op](attr, *arrays)
    return list(np.array(result, object).flat)


def with_combined_names(op: str, inputs: Sequence[Fact], outputs: list[Fact]) -> list[Fact]:
    """Sizes that depend on several names at once, which trying one name at a time cannot find."""
    if op not in ("Reshape", "ConcatV2") or None not in (shape := outputs[0].shape or ()):
        return outputs
    known, wanted = list(shape), inputs[-1].value
    if op == "Reshape" and wanted and -1 in wanted and inputs[0].shape is not None:
        place = wanted.index(-1)
        others = sizes.product(known[:place] + known[place + 1 :])
        size = sizes.floor_divide(sizes.product(inputs[0].shape), others)
    elif op == "ConcatV2" and wanted and isinstance(place := wanted[0], int):
        size = sizes.total(fact.shape[place] if fact.shape else None for fact in inputs[:-1])
    else:
        return outputs
    known[place] = sizes.better(known[place], size)
    return [outputs[0]._replace(shape=tuple(known))]
