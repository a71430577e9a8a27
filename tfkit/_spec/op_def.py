"""Converts attrs and args to and from the parts of an OpDef message."""

from __future__ import annotations

from typing import Any

from tfkit._arrays.dtypes import BY_ENUM, DType
from tfkit._errors import SpecError
from tfkit._spec.arguments import ArgSpec, AttrSpec, TypeTemplate
from tfkit._spec.text.scanner import brief

_ARG_FIELDS = ("name", "type_attr", "number_attr", "type_list_attr", "is_ref", "description")


def other_fields(message: Any, *known: str) -> bytes:
    """The bytes of what is left in `message` without its `known` fields, which are cleared."""
    for name in known:
        message.ClearField(name)
    rest: bytes = message.SerializeToString(deterministic=True)
    return rest


def read_attr(message: Any) -> AttrSpec:
    allowed = default = None
    if message.HasField("allowed_values"):
        values = message.allowed_values.list
        allowed = (*values.s, *(_dtype(enum, message.name) for enum in values.type))
    if message.HasField("default_value"):
        default = message.default_value.SerializeToString(deterministic=True)
    minimum = message.minimum if message.has_minimum else None
    return AttrSpec(message.name, message.type, minimum, allowed, message.description, default)


def write_attr(attr: AttrSpec, message: Any) -> None:
    message.name, message.type, message.description = attr.name, attr.type, attr.description
    if attr.minimum is not None:
        message.has_minimum, message.minimum = True, attr.minimum
    if attr.allowed is not None and attr.kind == "type":
        message.allowed_values.list.type.extend(dtype._enum for dtype in attr.allowed)
    elif attr.allowed is not None:
        message.allowed_values.list.s.extend(attr.allowed)
    if attr._encoded_default is not None:
        message.default_value.SetInParent()
        message.default_value.MergeFromString(attr._encoded_default)


def read_arg(message: Any) -> ArgSpec:
    typed = message.HasField("experimental_full_type")
    return ArgSpec(
        **{name: getattr(message, name) for name in _ARG_FIELDS},
        dtype=_dtype(message.type, message.name) if message.type else None,
        full_type=_read_template(message.experimental_full_type) if typed else None,
        _other_fields=other_fields(message, *_ARG_FIELDS, "type", "experimental_full_type"),
    )


def write_arg(arg: ArgSpec, message: Any) -> None:
    message.MergeFromString(arg._other_fields)
    for name in _ARG_FIELDS:
        setattr(message, name, getattr(arg, name))
    if arg.dtype:
        message.type = arg.dtype._enum
    if arg.full_type is not None:
        _write_template(arg.full_type, message.experimental_full_type)


def _dtype(enum: int, owner: str) -> DType:
    if enum not in BY_ENUM:
        raise SpecError(f"{brief(owner)!r} has DataType {enum}, which is not a tensor dtype")
    return BY_ENUM[enum]


def _read_template(message: Any) -> TypeTemplate:
    field = message.WhichOneof("attr")
    args = tuple(map(_read_template, message.args))
    return TypeTemplate(message.type_id, args, getattr(message, field) if field else None)


def _write_template(template: TypeTemplate, message: Any) -> None:
    message.SetInParent()
    message.type_id = template.type_id
    if template.attr is not None:
        setattr(message, "s" if isinstance(template.attr, str) else "i", template.attr)
    for arg in template.args:
        _write_template(arg, message.args.add())
