"""The parameters of a native kernel's `invoke` and `init`, and the C++ that passes each."""

from __future__ import annotations

import difflib
import keyword
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfkit._arrays import dtypes
from tfkit._arrays.dtypes import DType
from tfkit._errors import BuildError
from tfkit._spec.op_spec import ArgSpec, AttrSpec, OpSpec
from tfkit.codegen._op_view import OpView

# How a kernel spells each dtype that it can take, the most used first.
ELEMENT_TYPES = {
    dtypes.BY_NAME[name]: spelling
    for name, spelling in {
        "float32": "float",
        "int32": "int32_t",
        "float64": "double",
        "int64": "int64_t",
        "bool": "bool",
        "uint8": "uint8_t",
        "string": "String",
        "int8": "int8_t",
        "complex64": "complex64_t",
        "int16": "int16_t",
        "complex128": "complex128_t",
        "uint16": "uint16_t",
        "uint32": "uint32_t",
        "uint64": "uint64_t",
    }.items()
}
OPTIONS = "_options"  # no spec can use this name

_RESERVED = {
    *keyword.kwlist,
    *("cdef", "cpdef", "ctypedef", "cimport", "include", "new", "sizeof", "print", "exec", "NULL"),
    *("DEF", "IF", "ELIF", "ELSE", "const", "volatile", "signed", "unsigned", "complex", "void"),
    *("char", "short", "int", "long", "bint", "fail", "range", "In", "Out", "Shape", "State"),
    *ELEMENT_TYPES.values(),
}
_SINGLE_ATTRS = {"int": "int64_t", "float": "float", "bool": "bint", "string": "String"}
_LIST_ATTRS = {
    "int": dtypes.INT64,
    "type": dtypes.INT64,
    "float": dtypes.FLOAT32,
    "bool": dtypes.BOOL,
    "string": dtypes.STRING,
}


def dialect_name(name: str) -> str:
    """A spec's name as a kernel spells it."""
    return f"{name}_" if name in _RESERVED else name


def type_attrs(spec: OpSpec) -> list[AttrSpec]:
    """The attrs that are type names in a kernel."""
    return [attr for attr in spec.attrs if attr.type == "type"]


def argument_type(arg: ArgSpec, direction: str) -> str:
    """The type of an input's ("In") or an output's ("Out") parameter."""
    view = direction + ("List" if arg.is_list else "")
    if arg.type_attr:
        return f"{view}[{dialect_name(arg.type_attr)}]"
    return f"{view}[{ELEMENT_TYPES[arg.dtype]}]" if arg.dtype in ELEMENT_TYPES else f"Any{view}"


def attr_type(attr: AttrSpec) -> str | None:
    """The type of an attr's parameter, or None if it can't be one."""
    if attr.kind in ("shape", "tensor"):
        return ("Shape" if attr.kind == "shape" else "AnyIn") + ("List" if attr.is_list else "")
    if attr.is_list and attr.kind in _LIST_ATTRS:
        return f"In[{ELEMENT_TYPES[_LIST_ATTRS[attr.kind]]}]"
    return _SINGLE_ATTRS.get(attr.kind)


def invoke_signature(spec: OpSpec) -> str:
    """The first line, or lines, of the op's `invoke`."""
    view = OpView(spec)
    typed: list[tuple[str | None, str]] = [
        *((argument_type(a.spec, "In"), a.name) for a in view.inputs),
        *((argument_type(a.spec, "Out"), a.name) for a in view.outputs),
        *((attr_type(a.spec), a.name) for a in view.attributes),
    ]
    parameters = [f"{type_} {dialect_name(name)}" for type_, name in typed if type_]
    line = f"cdef void invoke({', '.join(parameters)}) noexcept nogil:"
    if len(line) <= 100:
        return line
    return "cdef void invoke(\n    " + ",\n    ".join(parameters) + "\n) noexcept nogil:"


@dataclass(frozen=True)
class Parameter:
    """A parameter as a kernel declares it.

    `form` is a class of the dialect such as "In", or "number", "State&", "State*" or "other".
    `dtype` is that of the number, or of the view's elements.
    """

    name: str
    form: str
    dtype: DType | None
    cpp_type: str
    line: int


class SignatureError(BuildError):
    """A parameter does not fit the op."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Binding:
    """How one instance of a kernel is called: C++ expressions, by function.

    `dtypes` starts with the type attrs that the kernel names. A parameter such as ``In[float] x``
    for ``x: T`` adds one that it doesn't.
    """

    spec: OpSpec
    dtypes: dict[str, DType]
    arguments: dict[str, list[str]] = field(default_factory=dict)
    attr_reads: dict[str, str] = field(default_factory=dict)
    has_state: bool = False

    def bind(self, function: str, parameters: Sequence[Parameter], line: int) -> None:
        """Match the parameters of `invoke` or `init`, which is defined at `line`."""
        spec = self.spec
        known: dict[str, ArgSpec | AttrSpec] = {
            item.name: item for group in (spec.attrs, spec.inputs, spec.outputs) for item in group
        }
        missing = {arg.name for arg in (*spec.inputs, *spec.outputs)}
        arguments = self.arguments[function] = []
        for given in parameters:
            item = known.get(given.name) or known.get(given.name.removesuffix("_"))
            if given.form in ("State&", "State*"):
                self.has_state = True
                arguments.append("state" if given.form == "State&" else "&state")
            elif given.form == "State":
                raise SignatureError(f"write `State& {given.name}`, or it is a copy", given.line)
            elif given.name == OPTIONS:
                _expect(given, given.form == "String", "String")
                arguments.append("tk::String(call->options)")
            elif item is None:
                near = difflib.get_close_matches(given.name, known, n=1)
                advice = f" (did you mean {near[0]!r}?)" if near else ""
                message = f"the op has no input, output or attr named {given.name!r}{advice}"
                raise SignatureError(message, given.line)
            elif isinstance(item, AttrSpec):
                read = f"attrs[attr_{item.name}].{_attr_read(item, given)}"
                self.attr_reads[read] = item.name
                arguments.append(read)
            elif function == "init":
                message = f"init runs before there are tensors, so it can't take {given.name}"
                raise SignatureError(message, given.line)
            else:
                missing.discard(item.name)
                arguments.append(self._argument(item, given))
        if function == "invoke" and missing:
            names = ", ".join(name for name in known if name in missing)
            raise SignatureError(
                f"invoke must take every input and output, and lacks {names}", line
            )

    def _argument(self, arg: ArgSpec, given: Parameter) -> str:
        is_input = arg in self.spec.inputs
        direction, role = ("In", "input") if is_input else ("Out", "output")
        view = direction + ("List" if arg.is_list else "")
        fits = given.form == f"Any{view}"
        if given.form == view and given.dtype is not None and not arg.type_list_attr:
            fits = given.dtype is (arg.dtype or self._dtype_of(arg.type_attr, given.dtype))
        _expect(given, fits, argument_type(arg, direction))
        index = (self.spec.inputs if is_input else self.spec.outputs).index(arg)
        maker = "list_argument" if arg.is_list else "argument"
        tensors = f"call->{role}s, call->{role}_starts + {index}"
        return f'tk::{maker}<{given.cpp_type}>(call, {tensors}, "{arg.name}")'

    def _dtype_of(self, name: str, declared: DType) -> DType | None:
        attr = self.spec._attr(name)
        if attr and (attr.allowed is None or declared in attr.allowed):
            self.dtypes.setdefault(name, declared)
        return self.dtypes.get(name)


def _expect(given: Parameter, fits: bool, wanted: str | None) -> None:
    if not fits:
        raise SignatureError(f"{given.name} must be declared as {wanted}", given.line)


def _attr_read(attr: AttrSpec, given: Parameter) -> str:
    """The call on a tk::Attr that gives the parameter's value."""
    wanted = attr_type(attr)
    if wanted is None:
        reason = "is a type name in the kernel" if attr.kind == "type" else "holds no data"
        raise SignatureError(f"attr {attr.name} {reason}; drop the parameter", given.line)
    if attr.kind in ("shape", "tensor"):
        typed = given.form == wanted.removeprefix("Any") and given.dtype is not None
        _expect(given, given.form == wanted or typed, wanted)
        return f"{'tensors' if attr.is_list else 'tensor'}<{given.cpp_type}>()"
    if attr.is_list:
        _expect(given, given.form == "In" and given.dtype is _LIST_ATTRS[attr.kind], wanted)
        return f"values<{given.cpp_type}>()"
    if attr.kind == "string":
        _expect(given, given.form == "String", wanted)
        return "string()"
    kind = given.dtype._kind if given.form == "number" and given.dtype else "none"
    _expect(given, kind in {"int": "iu", "float": "f", "bool": "biu"}[attr.kind], wanted)
    return {"int": f"integer<{given.cpp_type}>()", "float": "real()", "bool": "flag()"}[attr.kind]
