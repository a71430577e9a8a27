"""The class form of an op, and how either form becomes a kernel that the hosts can run."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from tfkit._core.kernels.arrays import AttrString
from tfkit._core.kernels.bridge import KernelContext, PythonKernel, ShapeContext
from tfkit._core.kernels.returned import for_kernel
from tfkit._errors import SpecError
from tfkit._spec.nodes import python_name
from tfkit._spec.op_spec import AttrSpec, OpSpec


class Kernel:
    """The base class of an op in class form. Decorate a subclass with `tfkit.op`.

    Each node gets its own instance. `init` may run more than once, and `invoke` concurrently
    unless the op is stateful. Indices are flat: a list argument takes consecutive tensors.

    Attributes
    ----------
    attrs, inputs, outputs : sequence of str
        The op's spec strings.
    shapes : str, optional
        A shape rule.
    stateful : bool
        Whether a node's calls are serial and never folded.
    types : str or callable, optional
        A full-type rule.
    doc : str, optional
        The op's doc; the default is the class's docstring.
    """

    attrs: ClassVar[Sequence[str]] = ()
    inputs: ClassVar[Sequence[str]] = ()
    outputs: ClassVar[Sequence[str]] = ()
    shapes: ClassVar[str | None] = None
    stateful: ClassVar[bool] = False
    types: ClassVar[Any] = None
    doc: ClassVar[str | None] = None

    def init(self, ctx: KernelContext) -> None:
        """Runs before a node's first call, with `ctx.attr(name)` and `ctx.options`."""

    def invoke(self, ctx: KernelContext) -> None:
        """Reads `ctx.input(i)`, and fills `ctx.output(i, shape)` for every output."""
        raise NotImplementedError

    @staticmethod
    def infer_shapes(ctx: ShapeContext) -> None:
        """Calls `ctx.set_output_shape(i, shape)` for what `ctx.input_shape(i)` makes known."""


PythonCallable: TypeAlias = Callable[..., Any] | type[Kernel]


def shape_function(body: PythonCallable | None) -> Callable[[ShapeContext], None] | None:
    if isinstance(body, type) and issubclass(body, Kernel):
        return None if body.infer_shapes is Kernel.infer_shapes else body.infer_shapes
    return None


def python_kernel(spec: OpSpec, body: PythonCallable) -> PythonKernel:
    if isinstance(body, type):
        return _class_kernel(spec, body)
    return _function_kernel(spec, body)


def _class_kernel(spec: OpSpec, cls: type) -> PythonKernel:
    if not issubclass(cls, Kernel):
        raise SpecError(f"class {cls.__name__} must derive from tfkit.Kernel to be an op")
    if cls.invoke is Kernel.invoke:
        raise SpecError(f"class {cls.__name__} needs a method invoke(self, ctx)")
    try:
        inspect.signature(cls.infer_shapes).bind("ctx")
    except TypeError:
        raise SpecError(f"{cls.__name__}.infer_shapes(ctx) must be a @staticmethod") from None

    def start(ctx: KernelContext) -> Callable[[KernelContext], None]:
        instance = cls()
        instance.init(ctx)
        return instance.invoke

    return PythonKernel(spec, start, takes_context=True, infer_shapes=shape_function(cls))


def _function_kernel(spec: OpSpec, function: Callable[..., Any]) -> PythonKernel:
    with_attrs = attr_binder(spec, function, "kernel")
    return PythonKernel(spec, lambda ctx: with_attrs(ctx.attr))


def attr_binder(
    spec: OpSpec, function: Callable[..., Any], role: str
) -> Callable[[Callable[[str], Any]], Callable[..., Any]]:
    """From a way to read attrs, to `function` with those that it wants, taking only the inputs."""
    inputs = [python_name(arg.name) for arg in spec.inputs]
    attrs = {python_name(attr.name): attr.name for attr in spec.attrs}
    try:
        signature = inspect.signature(function)
    except ValueError:  # some compiled functions have none
        return lambda read: function
    parameters = signature.parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    wanted = {key: name for key, name in attrs.items() if takes_all or key in parameters}
    wanted |= {name: name for name in attrs.values() if name in parameters}
    by_name = (
        set(inputs) <= set(parameters)
        and inputs
        != [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD][: len(inputs)]
    )
    try:
        if by_name:
            signature.bind(**dict.fromkeys([*inputs, *wanted]))
        else:
            signature.bind(*inputs, **dict.fromkeys(wanted))
    except TypeError as error:
        right = ", ".join([*inputs, *(["*", *attrs] if attrs else [])])
        raise SpecError(
            f"the {role} of {spec.name} does not fit its spec ({error}); it takes every input, "
            f"and any of the attrs: ({right})"
        ) from None

    def with_attrs(read: Callable[[str], Any]) -> Callable[..., Any]:
        values = {key: read(name) for key, name in wanted.items()}
        if by_name:
            return lambda *arrays: function(**dict(zip(inputs, arrays, strict=True)), **values)
        return functools.partial(function, **values) if values else function

    return with_attrs


def kernel_attr(attr: AttrSpec, value: Any) -> Any:
    """A checked attr as a Python kernel gets it, with NumPy's dtypes and bytes that equal text."""
    items = value if attr.is_list else [value]
    items = for_kernel([AttrString(item) if isinstance(item, bytes) else item for item in items])
    return items if attr.is_list else items[0]


def is_empty(function: Any) -> bool:
    """Whether this is a function that only gives its name and its docstring."""
    return inspect.isfunction(function) and all(
        step.argval is None or step.opname == "RESUME" for step in dis.get_instructions(function)
    )
