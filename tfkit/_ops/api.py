"""The functions that give users their ops."""

from __future__ import annotations

import copyreg
import dataclasses
import dis
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, overload

from tfkit._errors import NotFoundError, SpecError
from tfkit._ops import pickles, registry
from tfkit._ops.bodies import NativeBody, PythonBody, Source
from tfkit._ops.definition import Definition, loading_bundled
from tfkit._ops.kernel import Kernel, PythonCallable, is_empty
from tfkit._ops.op import Op, check_native_fits, not_converted
from tfkit._ops.registry import get_op as get_op
from tfkit._spec import catalogue
from tfkit._spec.attr_values import check_attr
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule
from tfkit.fulltype._known_ops import as_type_function

if TYPE_CHECKING:
    from tfkit._ops.static_types import Decorator, Parameters, TypedOp

copyreg.pickle(Op, pickles.reduce_op)


@overload
def op(kernel: type[Kernel], /, **options: Any) -> Op: ...
@overload
def op(kernel: Callable[Parameters, Any], /, **options: Any) -> TypedOp[Parameters]: ...
@overload
def op(*, name: str, native: Source, **options: Any) -> Op: ...
@overload
def op(**options: Any) -> Decorator: ...
@not_converted  # type: ignore[misc]
def op(
    kernel: PythonCallable | None = None,
    /,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    attrs: Sequence[str] | None = None,
    shapes: str | None = None,
    name: str | None = None,
    stateful: bool | None = None,
    types: Any = None,
    native: Source | None = None,
    checked: bool = True,
) -> Op | Callable[[PythonCallable], Op]:
    """Defines an op from a function or a `Kernel` subclass. Defining it again replaces it.

    Parameters
    ----------
    inputs, outputs, attrs : sequence of str
        Spec strings in TensorFlow's grammar, such as ``"x: T"`` and ``"T: {float, double}"``.
    shapes : str, optional
        A shape rule, such as ``"(..., n) -> (..., n // 2)"``. Without one, shapes are unknown.
    name : str, optional
        The default is the function's name in CamelCase.
    stateful : bool
        Makes a node's calls serial, and keeps it from being folded into a constant.
    types : str or callable, optional
        A full-type rule or helper from `tfkit.fulltype`, for `tfkit.infer`.
    native : str or path, optional
        Cython source, or a ``.pyx`` file. With `name`, no function is needed: this returns the op.
    checked : bool
        Whether the native kernel's indexing is bounds-checked.

    Examples
    --------
    >>> @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
    ... def running_total(x):
    ...     return x.cumsum()
    >>> running_total.on("litert")([1, 2, 4])
    array([1., 3., 7.], dtype=float32)
    """

    @not_converted
    def decorate(body: PythonCallable | None) -> Op:
        def option(given: Any, key: str, default: Any) -> Any:
            declared = getattr(body, key, default) if isinstance(body, type) else default
            return declared if given is None else given

        _check_body(body, "tfkit.op(inputs=[...], outputs=[...])")
        op_name = name or _camel_case(getattr(body, "__name__", ""))
        if catalogue.has(op_name):
            raise SpecError(
                f"TensorFlow already has an op named {op_name}; pick another with name=, or give "
                f"LiteRT a kernel for TensorFlow's with tfkit.implements({op_name!r})"
            )
        spec = OpSpec.parse(
            op_name,
            attrs=option(attrs, "attrs", ()),
            inputs=option(inputs, "inputs", ()),
            outputs=option(outputs, "outputs", ()),
            stateful=bool(option(stateful, "stateful", False)),
        )._with_doc(inspect.cleandoc(option(None, "doc", None) or (body and body.__doc__) or ""))
        rule = option(shapes, "shapes", None)
        definition = _definition(spec, body, rule, native, option(types, "types", None), checked)
        return registry.define(definition, spec)

    if kernel is not None:
        return decorate(kernel)
    return decorate if native is None or name is None else _native_only(decorate)


@overload
def implements(name: str, *, native: Source, **options: Any) -> Op: ...
@overload
def implements(name: str, **options: Any) -> Decorator: ...
@not_converted  # type: ignore[misc]
def implements(
    name: str,
    *,
    shapes: str | None = None,
    supports: Mapping[str, Sequence[Any]] | None = None,
    native: Source | None = None,
    checked: bool = True,
) -> Op | Callable[[PythonCallable], Op]:
    """Gives LiteRT a kernel for an op that TensorFlow has. TensorFlow keeps its own.

    Parameters
    ----------
    name : str
        TensorFlow's name for the op, whose spec the kernel follows.
    shapes : str, optional
        A shape rule.
    supports : mapping, optional
        For type and string attrs, the values that the kernel handles, such as
        ``{"T": ["float32"]}``. A node with any other goes to the next kernel in line.
    native : str or path, optional
        Cython source, or a ``.pyx`` file. With it, no function is needed: this returns the op.
    checked : bool
        Whether the native kernel's indexing is bounds-checked.

    Examples
    --------
    >>> @tfkit.implements("Sinh", shapes="(...) -> (...)")
    ... def sinh(x):
    ...     return np.sinh(x)
    >>> sinh.on("litert")([0.0])
    array([0.], dtype=float32)
    """
    if not isinstance(name, str):
        raise SpecError("implements needs the op's name: write @tfkit.implements('Cholesky')")
    spec = registry.tensorflow_spec(name)
    if spec is None:
        registry.get_op(name)  # names the near misses
        raise NotFoundError(f"{name} is not TensorFlow's op; define it again with tfkit.op")
    narrowed = _narrow(spec, supports or {})

    @not_converted
    def decorate(body: PythonCallable | None) -> Op:
        _check_body(body, f"tfkit.implements({name!r})")
        rule = shapes or (getattr(body, "shapes", None) if isinstance(body, type) else None)
        definition = _definition(narrowed, body, rule, native, None, checked)
        return registry.define(dataclasses.replace(definition, implements=True), spec)

    return decorate if native is None else _native_only(decorate)


def _native_only(decorate: Callable[[PythonCallable | None], Op]) -> Any:
    """An op that is complete, though its call may yet turn out to be a decorator's."""
    from tfkit._native.toolchain import NoCompilerError

    try:
        made = decorate(None)
    except NoCompilerError:
        if _is_about_to_decorate(sys._getframe(2)):
            return decorate  # the function under the decorator may stand in
        raise
    made._add_python_kernel = decorate
    return made


def _is_about_to_decorate(frame: FrameType) -> bool:
    """Whether the frame makes a function before it uses the result of its current call."""
    later = (
        step.opname for step in dis.get_instructions(frame.f_code) if step.offset > frame.f_lasti
    )
    uses = ("MAKE_FUNCTION", "STORE_", "POP_TOP", "RETURN_")
    return next(name for name in later if name.startswith(uses)) == "MAKE_FUNCTION"


def _definition(
    spec: OpSpec,
    body: PythonCallable | None,
    shapes: str | None,
    native: Source | None,
    types: Any,
    checked: bool,
) -> Definition:
    _check_runnable(spec)
    rule = None if shapes is None else ShapeRule.parse(shapes, spec)
    python = None if body is None or (native is not None and is_empty(body)) else PythonBody(body)
    compiled = None
    if native is not None:
        check_native_fits(spec)
        compiled = NativeBody.build_or_warn(spec, native, checked, has_python=python is not None)
    types = as_type_function(types, spec)
    definition = Definition(spec, rule, types=types, is_bundled=loading_bundled.get())
    return definition.with_bodies(compiled, python)


def _check_body(body: Any, usage: str) -> None:
    if body is not None and (not callable(body) or isinstance(body, Op)):
        raise SpecError(f"write @{usage} above a function or a Kernel class, not {body!r}")


def _camel_case(name: str) -> str:
    if not name.strip("_").isidentifier():
        raise SpecError("this kernel has no name to give the op; pass name=")
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))


def _check_runnable(spec: OpSpec) -> None:
    for arg in (*spec.inputs, *spec.outputs):
        if arg.is_ref:
            raise SpecError(
                f"{spec.name} has the argument '{arg}', but a kernel works on values, not on "
                "references; keep state in a stateful Kernel class"
            )
    for attr in spec.attrs:
        if attr.kind == "func":
            raise SpecError(f"{spec.name} has the attr '{attr}', but a kernel can't call a func")


def _narrow(spec: OpSpec, supports: Mapping[str, Sequence[Any]]) -> OpSpec:
    attrs = {attr.name: attr for attr in spec.attrs}
    for name, values in supports.items():
        attr = attrs.get(name)
        if attr is None or attr.type not in ("type", "string") or isinstance(values, str | bytes):
            choices = [a.name for a in spec.attrs if a.type in ("type", "string")]
            raise SpecError(
                f"supports= of {spec.name} takes a list of values for any of {choices}, "
                f"not {name!r}: {values!r}"
            )
        allowed = tuple(check_attr(attr, value) for value in values)
        if attr.has_default and attr.default not in allowed:
            raise SpecError(f"supports= must include {attr.default!r}, the default of {name}")
        attrs[name] = dataclasses.replace(attr, allowed=allowed)
    return dataclasses.replace(spec, attrs=tuple(attrs.values()))
