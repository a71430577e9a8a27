"""Type constructors, which are templates on an op's outputs, and their specialization."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from tfkit._arrays import dtypes
from tfkit._errors import InferenceError
from tfkit._spec.protos import message_class
from tfkit.fulltype._notation import as_full_type, of_dtype
from tfkit.fulltype._types import ANY, IDS, UNSET, FullType, brief, is_message, product

# An attr's name to its value: an AttrValue, a dtype, a list of dtypes, or None if it is missing.
Lookup: TypeAlias = Callable[[str], Any]


def no_op() -> None:
    """No constructor: the op's nodes start without a type."""


def no_outputs() -> FullType:
    """The constructor of an op without outputs. It writes nothing, so its template is UNSET."""
    return UNSET


def nullary(t: str) -> FullType:
    """The template ``t``."""
    return FullType(t)


def unary(t: str, var_name: str) -> FullType:
    """The template ``t[VAR(var_name)]``."""
    return FullType(t, [FullType("VAR", label=var_name)])


def unary_generic(t: str) -> FullType:
    """The template ``t[ANY]``."""
    return FullType(t, [ANY])


def unary_tensor_container(t: str, element: str) -> FullType:
    """The template ``t[TENSOR[element]]``, where `element` is a type id or an attr's name."""
    is_id = isinstance(element, str) and element in IDS
    return FullType(t, [FullType("TENSOR", [FullType(element)]) if is_id else _tensor_of(element)])


def variadic_tensor_container(t: str, var_name: str) -> FullType:
    """The template of ``t[PRODUCT[TENSOR[...], ...]]``, with a tensor for each dtype of an attr."""
    parts = product(()), _tensor_of(var_name), FullType("VAR", label=var_name)
    return FullType(t, [FullType("FOR_EACH", parts)])


def _tensor_of(var_name: str) -> FullType:
    return unary("TENSOR", var_name)


def specialize(op: Any, attrs: Any) -> FullType:
    """Fill in the VARs and FOR_EACHs of a template, as TensorFlow's ``SpecializeType`` does.

    Parameters
    ----------
    op : FullType, OpSpec or OpDef
        A template, or an op with templates on its outputs. An op's defaults fill in for attrs.
    attrs : mapping or NodeDef
        Each attr's dtype, or its list of dtypes.

    Returns
    -------
    FullType
        The expanded template; for an op, a PRODUCT with one entry for each output argument.
    """
    if is_message(attrs, "NodeDef"):
        attrs = attrs.attr
    if not isinstance(attrs, Mapping):
        raise InferenceError(f"attrs is a mapping or a NodeDef, not {type(attrs).__name__}")
    if hasattr(op, "_serialize"):
        op = message_class("OpDef").FromString(op._serialize())
    if not is_message(op, "OpDef"):
        return expand(as_full_type(op), attrs.get)
    given = {**default_attrs(op), **attrs}
    return product(expand(template, given.get) for template in output_templates(op))


def default_attrs(op_def: Any) -> dict[str, Any]:
    return {a.name: a.default_value for a in op_def.attr if a.HasField("default_value")}


def output_templates(op_def: Any) -> list[FullType]:
    return [FullType.from_proto(arg.experimental_full_type) for arg in op_def.output_arg]


def variables(templates: Iterable[FullType]) -> Iterator[str]:
    for template in templates:
        if template.id == "VAR":
            yield template._name
        yield from variables(template.args)


def expand(template: FullType, lookup: Lookup) -> FullType:
    if template.id == "VAR":
        if template.args:
            raise InferenceError(f"{brief(template)}: a VAR takes no arguments")
        found = _dtypes(template._name, lookup)
        if len(found) != 1:
            raise InferenceError(
                f"{template} needs one dtype, but the attr lists {len(found)}; use FOR_EACH"
            )
        return of_dtype(found[0])
    if template.id == "FOR_EACH":
        return _for_each(template, lookup)
    args = []
    for arg in template.args:
        args.append(expand(arg, lookup))
        if args[-1].id == "TENSOR" and args[-1]._arg(0).id == "LEGACY_VARIANT":
            return FullType(template.id, label=template.label)  # a variant may hold anything
    return FullType(template.id, args, label=template.label)


def _for_each(template: FullType, lookup: Lookup) -> FullType:
    if len(template.args) != 3:
        raise InferenceError(f"{brief(template)}: write FOR_EACH[container, template, VAR(name)]")
    container, body, variable = template.args
    name = variable._name
    found = _dtypes(name, lookup)
    if not found:
        raise InferenceError(f"FOR_EACH needs at least one dtype, but attr {name!r} is empty")

    def bound_to(dtype: dtypes.DType | None) -> Lookup:
        return lambda key: [dtype] if key == name else lookup(key)

    return FullType(container.id, [expand(body, bound_to(dtype)) for dtype in found])


def _dtypes(name: str, lookup: Lookup) -> list[dtypes.DType | None]:
    value = lookup(name)
    if value is None:
        raise InferenceError(f"the type template needs attr {name!r}, which is missing")
    if is_message(value, "AttrValue"):
        kind = value.WhichOneof("value")
        if kind in ("type", "list"):
            numbers = [value.type] if kind == "type" else value.list.type
            return [dtypes.BY_ENUM.get(number) for number in numbers]
    else:
        items = value if isinstance(value, list | tuple) else [value]
        if all(item is None or dtypes.find(item) for item in items):
            return [None if item is None else dtypes.find(item) for item in items]
    raise InferenceError(f"the type template needs attr {name!r} to hold dtypes, and it does not")
