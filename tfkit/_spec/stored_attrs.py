"""Reads the value of an attr as a graph or an OpDef stores it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tfkit._arrays.dtypes import BY_ENUM, REF_OFFSET, DType
from tfkit._errors import FormatError
from tfkit._spec.protos import message_class
from tfkit._spec.text.defaults import FIELDS
from tfkit._spec.text.scanner import brief

_MAX_SHAPE_RANK = 254  # TensorFlow's own limit
_KINDS = {field: kind for kind, field in FIELDS.items()}


class FuncValue(NamedTuple):
    """A func attr as it is stored: a function's name, and its whole NameAttrList."""

    name: str
    encoded: bytes


def decode_attr(data: bytes) -> Any:
    """The value in the bytes of an AttrValue; FormatError if they hold none that is sound."""
    from google.protobuf.message import DecodeError

    try:
        message = message_class("AttrValue").FromString(data)
    except DecodeError as error:
        raise FormatError(f"these bytes are not an AttrValue: {error}") from None
    field = message.WhichOneof("value")
    if field == "placeholder":
        raise FormatError(
            f"the attr is the placeholder {brief(message.placeholder)!r}, not a value"
        )
    if field in _KINDS:
        return _decode_item(_KINDS[field], getattr(message, field))
    filled = message.list.ListFields()  # old graphs store an empty list as no value at all
    if len(filled) > 1:
        raise FormatError("the attr is a list of values of several kinds")
    return tuple(_decode_item(_KINDS[f.name], item) for f, items in filled for item in items)


def _decode_item(kind: str, item: Any) -> Any:
    if kind == "type":
        return decode_dtype(item)
    if kind == "shape":
        try:
            return None if item.unknown_rank else shape_of([dim.size for dim in item.dim])
        except ValueError as error:
            raise FormatError(f"bad shape: {error}") from None
    if kind == "tensor":
        from tfkit._spec.tensor_values import read_tensor

        return read_tensor(item, decode_dtype(item.dtype))
    if kind == "func":
        return FuncValue(item.name, item.SerializeToString(deterministic=True))
    return item


def decode_dtype(enum: int) -> DType:
    """The dtype of a DataType number; a reference type gives its base."""
    if dtype := BY_ENUM.get(enum) or BY_ENUM.get(enum - REF_OFFSET):
        return dtype
    raise FormatError(f"DataType {enum} is not a tensor dtype")


def shape_of(sizes: list[int]) -> tuple[int | None, ...]:
    """Checks a shape in which -1 is an unknown size."""
    if len(sizes) > _MAX_SHAPE_RANK:
        raise ValueError(f"its rank is above the limit of {_MAX_SHAPE_RANK}")
    if min(sizes, default=0) < -1:
        raise ValueError("a size is 0 or more, or None when unknown")
    if math.prod(size for size in sizes if size > 0) >= 2**63:
        raise ValueError("its number of elements doesn't fit in 64 bits")
    return tuple(None if size < 0 else size for size in sizes)
