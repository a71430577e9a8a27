"""Attr values: checking what a user passes, and writing it as an AttrValue.

In Python a value is an int, float, bool, bytes, DType, shape (a tuple of sizes and None, or None),
read-only array or function. A list is a tuple of those.
"""

from __future__ import annotations

import numbers
import operator
import reprlib
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from tfkit._arrays.dtypes import as_dtype
from tfkit._errors import ArgumentError
from tfkit._spec.arguments import AttrSpec
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.protos import message_class
from tfkit._spec.stored_attrs import FuncValue, decode_dtype, shape_of
from tfkit._spec.text.defaults import FIELDS, format_string, to_float32
from tfkit._spec.text.scanner import brief


def check_attr(attr: AttrSpec, value: Any) -> Any:
    """Convert a user's value for `attr`, and hold it to the attr's minimum and allowed set."""
    convert = _CONVERTERS[attr.kind]
    try:
        items = tuple(map(convert, _as_items(value))) if attr.is_list else (convert(value),)
    except NotImplementedError:  # NumPy's conversion of a symbolic tensor
        raise ArgumentError(
            f"attr {attr.name!r} is fixed when the op is traced, so it can't be a symbolic tensor; "
            "pass a Python value, or make it an input"
        ) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(
            f"attr {attr.name!r} is of type {attr.type} and can't be {reprlib.repr(value)}: {error}"
        ) from None
    if attr.minimum is not None:
        size, unit = (len(items), " items") if attr.is_list else (items[0], "")
        if size < attr.minimum:
            need = f"{'have' if unit else 'be'} at least {attr.minimum}{unit}"
            raise ArgumentError(f"attr {attr.name!r} must {need}, not {size}")
    if attr.allowed is not None:
        for item in items:
            if item not in attr.allowed:
                show: Any = format_string if attr.kind == "string" else str
                choices = ", ".join(map(show, attr.allowed))
                raise ArgumentError(
                    f"attr {attr.name!r} must be one of {choices}, not {brief(show(item))}"
                )
    return items if attr.is_list else items[0]


def _as_items(value: Any) -> Iterable[Any]:
    if hasattr(value, "__array__"):
        value = _as_array(value)
    if isinstance(value, str | bytes | Mapping | Set) or not isinstance(value, Iterable):
        raise TypeError("pass a list")
    return value


def _as_array(value: Any) -> Any:
    import numpy as np

    return np.asarray(value)


def _scalar(value: Any) -> Any:
    """The Python value in a NumPy scalar, or in an array or eager tensor of rank 0."""
    if not hasattr(value, "__array__"):
        return value
    array = _as_array(value)
    if array.ndim:
        raise TypeError(f"expected one value, not an array of shape {array.shape}")
    return array.item()


def _as_int(value: Any) -> int:
    value = _scalar(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"expected an integer, not a {type(value).__name__}")
    if not -(2**63) <= (number := operator.index(value)) < 2**63:
        raise ValueError("it doesn't fit in 64 bits")
    return number


def _as_float(value: Any) -> float:
    value = _scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"expected a real number, not a {type(value).__name__}")
    return to_float32(float(value))


def _as_bool(value: Any) -> bool:
    if not isinstance(value := _scalar(value), bool):
        raise TypeError("expected True or False")
    return value


def _as_bytes(value: Any) -> bytes:
    if not isinstance(value, str | bytes):
        value = _scalar(value)
    if not isinstance(value, str | bytes | bytearray):
        raise TypeError(f"expected str or bytes, not a {type(value).__name__}")
    return value.encode() if isinstance(value, str) else bytes(value)


def _as_shape(value: Any) -> tuple[int | None, ...] | None:
    if value is None or getattr(value, "rank", 0) is None:
        return None
    return shape_of([-1 if size is None else _as_int(size) for size in _as_items(value)])


def _as_tensor(value: Any) -> Any:
    from tfkit._spec.tensor_values import as_attr_tensor, read_tensor

    if hasattr(value, "tensor_content"):  # a TensorProto, as tf.raw_ops takes
        return read_tensor(value, decode_dtype(value.dtype))
    return as_attr_tensor(value)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "int": _as_int,
    "float": _as_float,
    "bool": _as_bool,
    "string": _as_bytes,
    "type": as_dtype,
    "shape": _as_shape,
    "tensor": _as_tensor,
    "func": lambda function: function,
}


def encode_attr(attr: AttrSpec, value: Any) -> bytes:
    """The AttrValue bytes of a value that `check_attr` or `decode_attr` gave."""
    message = message_class("AttrValue")()
    _fill(message, attr, value)
    data: bytes = message.SerializeToString(deterministic=True)
    return data


def encode_node(spec: OpSpec, attrs: Mapping[str, Any]) -> bytes:
    """The NodeDef bytes of a node of this op. An attr that isn't given takes its default."""
    node = message_class("NodeDef")(name=spec.name, op=spec.name)
    for attr in spec.attrs:
        if attr.name in attrs:
            _fill(node.attr[attr.name], attr, attrs[attr.name])
        elif attr.has_default:
            _fill(node.attr[attr.name], attr, attr.default)
        else:
            raise ArgumentError(f"{spec.name} needs a value for attr {str(attr)!r}")
    data: bytes = node.SerializeToString(deterministic=True)
    return data


def _fill(message: Any, attr: AttrSpec, value: Any) -> None:
    kind, field = attr.kind, FIELDS[attr.kind]
    if attr.is_list:
        message.list.SetInParent()
    for item in value if attr.is_list else [value]:
        if kind in _MESSAGE_FILLERS:
            target = getattr(message.list, field).add() if attr.is_list else getattr(message, field)
            target.SetInParent()
            _MESSAGE_FILLERS[kind](target, item)
        elif attr.is_list:
            getattr(message.list, field).append(item._enum if kind == "type" else item)
        else:
            setattr(message, field, item._enum if kind == "type" else item)


def _fill_shape(message: Any, shape: tuple[int | None, ...] | None) -> None:
    message.unknown_rank = shape is None
    for size in shape or ():
        message.dim.add(size=-1 if size is None else size)


def _fill_tensor(message: Any, array: Any) -> None:
    from tfkit._spec.tensor_values import fill_tensor

    fill_tensor(message, array)


def _fill_func(message: Any, function: Any) -> None:
    if isinstance(function, FuncValue):
        message.MergeFromString(function.encoded)
    elif isinstance(name := getattr(function, "name", function), str | bytes):
        message.name = name
    else:
        raise ArgumentError(f"a func attr is a concrete function or its name, not {function!r}")


_MESSAGE_FILLERS: dict[str, Callable[[Any, Any], None]] = {
    "shape": _fill_shape,
    "tensor": _fill_tensor,
    "func": _fill_func,
}
