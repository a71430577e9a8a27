"""An op as a code generator sees it: a function with an ordered list of arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from tfkit._display import Drawn
from tfkit._display.parts import Card, Table
from tfkit._errors import ArgumentError, SpecError
from tfkit._spec.op_spec import ArgSpec, AttrSpec, OpSpec
from tfkit.codegen import _cpp_text as cpp

Role: TypeAlias = Literal["context", "input", "output", "attr", "option"]
_Spec = TypeVar("_Spec", ArgSpec, AttrSpec, None)

# Names that every wrapper uses for itself.
_OWN_NAMES = ("ctx", "name", "raw_device_name", "op_ptr")


@dataclass(frozen=True)
class ArgumentView(Generic[_Spec]):
    """One parameter of an op's function.

    Attributes
    ----------
    name : str
        As in the spec.
    variable_name : str
        The C++ parameter: `name`, with a trailing underscore if that is a keyword or is taken.
    role : {"context", "input", "output", "attr", "option"}
    spec : ArgSpec, AttrSpec or None
        None for ``ctx``, ``name`` and ``raw_device_name``.
    """

    name: str
    variable_name: str
    role: Role
    spec: _Spec

    @property
    def is_list(self) -> bool:
        """Whether it is a list of tensors or of values."""
        return self.spec is not None and self.spec.is_list

    @property
    def cpp_type(self) -> str:
        """The parameter's type in C++."""
        if isinstance(self.spec, AttrSpec):
            return cpp.attr_type(self.spec)
        if self.role == "input":
            return f"absl::Span<{cpp.HANDLE}* const>" if self.is_list else f"{cpp.HANDLE}* const"
        if self.role == "output":
            return f"absl::Span<{cpp.HANDLE}*>" if self.is_list else f"{cpp.HANDLE}**"
        return "tensorflow::AbstractContext*" if self.role == "context" else "const char*"

    @property
    def cpp_default(self) -> str | None:
        """The default as a C++ expression, or None if the parameter is required."""
        if isinstance(self.spec, AttrSpec):
            return cpp.attr_default(self.spec)
        return "nullptr" if self.role == "option" else None


class OpView(Drawn):
    """An op's spec, arranged for generating code.

    Parameters
    ----------
    spec : OpSpec or Op

    Attributes
    ----------
    spec : OpSpec
    inputs, outputs : tuple of ArgumentView
    attributes : tuple of ArgumentView
        The attrs that a caller passes. As in TensorFlow's own generator, this leaves out an
        input's type attr, and its length attr if it has a type attr too.
    all_arguments : tuple of ArgumentView
        ``ctx``, the inputs, the outputs, the attributes, ``name`` and ``raw_device_name``.
    """

    def __init__(self, spec: OpSpec) -> None:
        self.spec: OpSpec = getattr(spec, "spec", spec)
        if not isinstance(self.spec, OpSpec):
            hint = f"; use tfkit.get_op({spec!r}).spec" if isinstance(spec, str) else ""
            raise ArgumentError(f"expected an OpSpec or an op, not a {type(spec).__name__}{hint}")
        spec = self.spec
        inferred = {arg.type_attr or arg.type_list_attr for arg in spec.inputs}
        inferred |= {arg.number_attr for arg in spec.inputs if arg.type_attr}
        attrs = [attr for attr in spec.attrs if attr.name not in inferred]
        taken = {
            *_OWN_NAMES,
            *(a.name for group in (spec.inputs, spec.outputs, attrs) for a in group),
        }

        def variable(name: str) -> str:
            if name in cpp.RESERVED or name in _OWN_NAMES:
                taken.add(name := cpp.identifier(name, taken))
            return name

        self.inputs = tuple(ArgumentView(a.name, variable(a.name), "input", a) for a in spec.inputs)
        self.outputs = tuple(
            ArgumentView(a.name, variable(a.name), "output", a) for a in spec.outputs
        )
        self.attributes = tuple(ArgumentView(a.name, variable(a.name), "attr", a) for a in attrs)
        self.all_arguments: tuple[ArgumentView[Any], ...] = (
            ArgumentView("ctx", "ctx", "context", None),
            *self.inputs,
            *self.outputs,
            *self.attributes,
            ArgumentView("name", "name", "option", None),
            ArgumentView("raw_device_name", "raw_device_name", "option", None),
        )

    @property
    def num_inputs(self) -> int:
        """The number of declared inputs; a list counts once."""
        return len(self.inputs)

    @property
    def num_outputs(self) -> int:
        """The number of declared outputs; a list counts once."""
        return len(self.outputs)

    @property
    def only_input(self) -> ArgumentView[ArgSpec]:
        """The input; an error unless there is exactly one."""
        return self._only("input", self.inputs)

    @property
    def only_output(self) -> ArgumentView[ArgSpec]:
        """The output; an error unless there is exactly one."""
        return self._only("output", self.outputs)

    @property
    def is_list_op(self) -> bool:
        """Whether there is exactly one output, and it is a list."""
        return len(self.outputs) == 1 and self.outputs[0].is_list

    @property
    def function_name(self) -> str:
        """The op's name as a C++ identifier."""
        return cpp.identifier(self.spec.name)

    @property
    def quoted_op_name(self) -> str:
        """The op's name as a C++ string literal."""
        return cpp.quoted(self.spec.name.encode())

    @property
    def variable_name(self) -> str:
        """The local variable that holds the operation in a wrapper."""
        return "op_ptr"

    @property
    def summary(self) -> str:
        """The first line of the op's doc."""
        return self.spec.summary

    @property
    def description(self) -> list[str]:
        """The description's lines."""
        return self.spec.description.splitlines()

    def _only(self, role: str, views: tuple[ArgumentView[ArgSpec], ...]) -> ArgumentView[ArgSpec]:
        if len(views) != 1:
            raise SpecError(f"{self.spec.name} has {len(views)} {role}s, not one; use .{role}s")
        return views[0]

    def _describe(self) -> Card:
        rows = [
            (a.role, a.variable_name, a.cpp_type, a.cpp_default or "") for a in self.all_arguments
        ]
        return Card(
            self.function_name, [Table(("", "name", "type", "default"), rows)], self.summary
        )
