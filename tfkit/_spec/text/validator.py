"""The rules that TensorFlow applies to a parsed op before it registers it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tfkit._arrays.dtypes import BY_ENUM, BY_NAME, DType
from tfkit._errors import SpecError
from tfkit._spec.arguments import ArgSpec, AttrSpec
from tfkit._spec.protos import message_class
from tfkit._spec.text.defaults import FIELDS, enum_name, format_string
from tfkit._spec.text.parser import ARG_NAME, ATTR_NAME
from tfkit._spec.text.scanner import brief, nearest, pointing

_OP_NAME = re.compile(r"_[^\0\ud800-\udfff]*|[A-Z][A-Za-z0-9_]*(>[A-Z][A-Za-z0-9_]*)*")
_DEFAULT = re.compile(r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|>=|[^=])*+=\s*""", re.DOTALL)
_TYPE = re.compile(r"[^:]*:\s*(Ref\s*\(\s*)?")
_MINIMUM = re.compile(r".*>=\s*", re.DOTALL)
_NAME = re.compile("")


class _Fault(Exception):
    """A broken rule. `before` matches the spec string up to where the caret goes."""

    def __init__(self, before: re.Pattern[str], problem: str, fix: str = "") -> None:
        self.before, self.problem, self.fix = before, problem, fix


def validate(
    name: str,
    attrs: Sequence[AttrSpec],
    inputs: Sequence[ArgSpec],
    outputs: Sequence[ArgSpec],
    texts: Sequence[str] = (),
) -> None:
    """Raise SpecError at the first fault. `texts` are the spec strings as the user wrote them."""
    check_op_name(name)
    by_name = {attr.name: attr for attr in attrs}
    type_lists = {arg.type_list_attr for arg in (*inputs, *outputs)}
    groups: dict[str, Sequence[AttrSpec | ArgSpec]] = {
        "attr": attrs,
        "input": inputs,
        "output": outputs,
    }
    taken: dict[str, str] = {}
    for index, (what, item) in enumerate((w, i) for w, group in groups.items() for i in group):
        try:
            if item.name in taken:
                problem = f"{brief(item.name)!r} is already the name of an {taken[item.name]}"
                raise _Fault(_NAME, problem, "rename one: attrs, inputs and outputs share names")
            taken[item.name] = what
            if isinstance(item, AttrSpec):
                _check_attr(item, item.name in type_lists)
            else:
                _check_arg(item, by_name)
        except _Fault as fault:
            text = texts[index] if texts else _spec_string(item)
            position = found.end() if (found := fault.before.match(text)) else 0
            raise pointing(what, text, position, fault.problem, fault.fix) from None


def check_op_name(name: str) -> None:
    if not isinstance(name, str):
        raise SpecError(f"an op's name is a string such as 'OnePole', not a {type(name).__name__}")
    if not _OP_NAME.fullmatch(name):
        good = _OP_NAME.match(name)
        guess = "".join(w[0].upper() + w[1:] for w in re.findall(r"[A-Za-z][A-Za-z0-9]*", name))
        problem = "it must begin with a capital letter, and have only ASCII letters, digits and '_'"
        fix = f"did you mean: {brief(guess)}" if guess else "write it like 'OnePole'"
        raise pointing("op name", name, good.end() if good else 0, problem, fix)


def _spec_string(item: AttrSpec | ArgSpec) -> str:
    if isinstance(item, AttrSpec) and item.kind not in FIELDS:
        return f"{item.name}: {item.type}"
    return str(item)


def _check_attr(attr: AttrSpec, types_an_arg: bool) -> None:
    if not ATTR_NAME.fullmatch(attr.name):
        raise _Fault(_NAME, "its name isn't a letter followed by letters, digits and '_'")
    if attr.name.removesuffix("_ref") in BY_NAME:
        raise _Fault(_NAME, "an attr can't have the name of a dtype", "rename it")
    if attr.kind not in FIELDS or attr.type not in (attr.kind, f"list({attr.kind})"):
        raise _Fault(_TYPE, f"{brief(attr.type)!r} is not an attr type")
    if attr.minimum is not None:
        if attr.type != "int" and not attr.is_list:
            raise _Fault(_MINIMUM, "only an int or a list can have a minimum")
        if attr.is_list and attr.minimum < 0:
            raise _Fault(_MINIMUM, "a list's least length can't be negative", "write '>= 0'")
    if attr.allowed is not None:
        item_type = {"type": DType, "string": bytes}.get(attr.kind, ())
        if not attr.allowed or not all(isinstance(item, item_type) for item in attr.allowed):
            raise _Fault(_TYPE, "a set holds one or more dtypes, or one or more strings")
        if attr.kind == "type" and any("_" in dtype for dtype in attr.allowed):
            raise _Fault(_TYPE, "TensorFlow can't read a dtype with '_' in a set")
    if attr._encoded_default is not None:
        _check_default(attr, 1 if types_an_arg and attr.minimum is None else attr.minimum)


def _check_default(attr: AttrSpec, minimum: int | None) -> None:
    value = message_class("AttrValue").FromString(attr._encoded_default)
    field = FIELDS[attr.kind]
    if attr.is_list:
        filled = [descriptor.name for descriptor, _ in value.list.ListFields()]
        right_kind = value.WhichOneof("value") in ("list", None) and filled in ([], [field])
        items = list(getattr(value.list, field))
    else:
        right_kind = value.WhichOneof("value") == field
        items = [getattr(value, field)]
    if not right_kind:
        raise _Fault(_DEFAULT, f"the default is not of type {attr.type}")
    if minimum is not None and (len(items) if attr.is_list else items[0]) < minimum:
        problem = f"the default is {'shorter than' if attr.is_list else 'below'} the minimum"
        fix = f"give a default of at least {minimum}{' in length' if attr.is_list else ''}"
        raise _Fault(_DEFAULT, f"{problem} of {minimum}", f"{fix}, or state a lower '>= minimum'")
    if attr.kind == "type":
        items = [BY_ENUM.get(item) for item in items]
        if not all(items):
            raise _Fault(_DEFAULT, "the default is not a tensor dtype", "write it like DT_FLOAT")
    if attr.allowed is not None and not set(items) <= set(attr.allowed):
        choices = (enum_name(v) if attr.kind == "type" else format_string(v) for v in attr.allowed)
        fix = f"choose from {brief(', '.join(choices), 300)}"
        raise _Fault(_DEFAULT, "the default is not in the allowed set", fix)


def _check_arg(arg: ArgSpec, attrs: Mapping[str, AttrSpec]) -> None:
    if not ARG_NAME.fullmatch(arg.name):
        raise _Fault(_NAME, "its name isn't a lower-case letter followed by those, digits and '_'")
    if sum(map(bool, (arg.dtype, arg.type_attr, arg.type_list_attr))) != 1:
        raise _Fault(_TYPE, "it needs exactly one of a dtype, a type attr and a list(type) attr")
    uses = {"int": arg.number_attr, "type": arg.type_attr, "list(type)": arg.type_list_attr}
    for wanted, name in uses.items():
        if not name:
            continue
        fix = f"declare {brief(name)}: {wanted} in attrs"
        if name not in attrs:
            if near := nearest(name, (a.name for a in attrs.values() if a.type == wanted)):
                fix += f", or use {brief(near)}"
            raise _Fault(_TYPE, f"there is no attr {brief(name)!r}", fix)
        if attrs[name].type != wanted:
            raise _Fault(_TYPE, f"attr {brief(name)!r} is of type {attrs[name].type}", fix)
    if count := arg.number_attr:
        if arg.type_list_attr:
            fix = f"remove '{brief(count)}*'"
            raise _Fault(_TYPE, "a list(type) attr gives the length already", fix)
        minimum = attrs[count].minimum
        if minimum is None or minimum < 0:
            fix = f"declare {brief(count)}: int >= 0 in attrs"
            raise _Fault(_TYPE, "the attr that gives a length needs a minimum of 0 or more", fix)
