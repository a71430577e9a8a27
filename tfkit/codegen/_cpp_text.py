"""How names, doc text, attr types and attr values are spelled in C++."""

from __future__ import annotations

import math
import re
from collections.abc import Container
from typing import Any

from tfkit._display.parts import printable
from tfkit._errors import SpecError
from tfkit._spec.op_spec import AttrSpec
from tfkit._spec.protos import message_class
from tfkit._spec.text.defaults import enum_name, format_float32

HANDLE = "tensorflow::AbstractTensorHandle"

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
constinit continue decltype default delete do double dynamic_cast else enum explicit export extern
false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
operator or or_eq private protected public register reinterpret_cast requires return short signed
sizeof static static_assert static_cast struct switch template this thread_local throw true try
typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
# Macros that TensorFlow's headers bring in, and that are plausible as the name of an op or attr.
_MACROS = """
CHECK DCHECK DLOG EOF INFINITY LOG NAN NULL QCHECK VLOG errno linux stderr stdin stdout unix
"""
RESERVED = frozenset((_KEYWORDS + _MACROS).split())

# For each kind of attr: the type of a parameter, and the type of a list's element.
_TYPES = {
    "int": ("std::int64_t", "std::int64_t"),
    "float": ("float", "float"),
    "bool": ("bool", "bool"),
    "string": ("absl::string_view", "std::string"),
    "type": ("tensorflow::DataType", "tensorflow::DataType"),
    "shape": ("const tensorflow::PartialTensorShape&", "tensorflow::PartialTensorShape"),
    "tensor": ("const tensorflow::Tensor&", "tensorflow::Tensor"),
    "func": ("absl::string_view", "std::string"),
}
_ESCAPES = {ord('"'): r"\"", ord("\\"): r"\\", ord("\n"): r"\n", ord("\t"): r"\t"}


def identifier(name: str, taken: Container[str] = ()) -> str:
    """`name` as an identifier, with trailing underscores while it is reserved or taken."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)
    while name in RESERVED or name in taken:
        name += "_"
    return name


def quoted(data: bytes) -> str:
    # Three octal digits can't absorb the next character, as a hex escape would.
    text = "".join(_ESCAPES.get(b) or (chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in data)
    return '"' + re.sub(r"(?<=\?)\?", r"\\?", text) + '"'  # two in a row begin a trigraph


def comment(text: str) -> list[str]:
    """`text` as `//` lines, none of which can splice the next line into the comment."""
    lines = (f"// {printable(line)}".rstrip() for line in text.splitlines() or [""])
    return [f"{line} //" if line.endswith(("\\", "??/")) else line for line in lines]


def attr_type(attr: AttrSpec) -> str:
    parameter, element = _TYPES[attr.kind]
    return f"absl::Span<const {element}>" if attr.is_list else parameter


def attr_default(attr: AttrSpec) -> str | None:
    """The default as an expression; None if there is none, or the C++ type can't hold it."""
    if not attr.has_default:
        return None
    try:
        items = attr.default if attr.is_list else [attr.default]
    except SpecError:  # a shape or tensor that TensorFlow registers but can't use
        return None
    if attr.kind in ("func", "tensor"):
        stored = message_class("AttrValue").FromString(attr._encoded_default)
        items = getattr(stored.list, attr.kind) if attr.is_list else [getattr(stored, attr.kind)]
    if attr.kind == "func":  # a function is passed by name, which has no room for its own attrs
        if any(item.attr for item in items):
            return None
        items = [item.name.encode() for item in items]
    text = ", ".join(_literal(attr, item) for item in items)
    return f"{{{text}}}" if attr.is_list else text


def _literal(attr: AttrSpec, value: Any) -> str:
    match attr.kind:
        case "int":
            return "std::numeric_limits<std::int64_t>::min()" if value == -(2**63) else str(value)
        case "float":
            return _float_literal(value)
        case "bool":
            return "true" if value else "false"
        case "type":
            return f"tensorflow::{enum_name(value)}"
        case "shape":
            return f"tensorflow::PartialTensorShape({_dimensions(value)})"
        case "tensor":
            return _tensor_literal(value)
    if 0 in value:
        return f"{_TYPES[attr.kind][attr.is_list]}({quoted(value)}, {len(value)})"
    return quoted(value)


def _float_literal(value: float) -> str:
    if math.isnan(value):
        return "std::numeric_limits<float>::quiet_NaN()"
    if math.isinf(value):
        return f"{'-' if value < 0 else ''}std::numeric_limits<float>::infinity()"
    return f"{format_float32(value)}f"


def _dimensions(shape: tuple[int | None, ...] | None) -> str:
    if shape is None:
        return ""
    sizes = ", ".join(str(-1 if size is None else size) for size in shape)
    return f"std::initializer_list<std::int64_t>{{{sizes}}}"


def _tensor_literal(proto: Any) -> str:
    data = proto.SerializeToString(deterministic=True)
    return (
        "[] { tensorflow::TensorProto proto; tensorflow::Tensor tensor; "
        f"(void)(proto.ParseFromArray({quoted(data)}, {len(data)}) && tensor.FromProto(proto)); "
        "return tensor; }()"
    )
