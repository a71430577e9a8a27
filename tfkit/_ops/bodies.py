"""The ways in which an op can be computed. An op has at most one body of each kind."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

from tfkit._core.kernels.bridge import KernelContext, PythonKernel
from tfkit._ops.kernel import PythonCallable, attr_binder, kernel_attr, python_kernel
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec import nodes
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule
from tfkit._user_code import notice

if TYPE_CHECKING:
    from tfkit._native.kernel import NativeKernel

Source: TypeAlias = str | os.PathLike[str]  # Cython, or the path of a .pyx file
Call: TypeAlias = tuple[Mapping[str, Any], tuple[int, ...] | None]  # attrs, and inputs' ranks


class Body(Protocol):
    kind: ClassVar[str]  # as `Op.on` takes it
    title: ClassVar[str]
    how_to_add: ClassVar[str]

    @property
    def code(self) -> Any:
        """All that decides what it computes: a function, or source text. Sweeps hash it."""

    def covers(self, attrs: Mapping[str, Any]) -> bool:
        """Whether it takes these values of the op's type attrs."""

    def host_kernel(self, spec: OpSpec) -> Any:
        """What a runtime's host calls."""

    def sendable(self) -> Callable[[OpSpec, Any], Body]:
        """A function that pickles, and makes this body elsewhere from the spec and the old one."""


class _WrittenInPython:
    def covers(self, attrs: Mapping[str, Any]) -> bool:
        return True

    def sendable(self) -> Callable[[OpSpec, Any], Body]:
        return self._itself

    def _itself(self, spec: OpSpec, old: Any) -> Any:
        return self


@dataclass(frozen=True)
class PythonBody(_WrittenInPython):
    code: PythonCallable

    kind: ClassVar[str] = "python"
    title: ClassVar[str] = "Python kernel"
    how_to_add: ClassVar[str] = "a decorated function"

    def host_kernel(self, spec: OpSpec) -> Any:
        return python_kernel(spec, self.code)


@dataclass(frozen=True)
class NativeBody:
    kernel: NativeKernel

    kind: ClassVar[str] = "native"
    title: ClassVar[str] = "native kernel"
    how_to_add: ClassVar[str] = "compile(), register_native or %%kernel"
    is_derived: ClassVar[bool] = False

    @classmethod
    def build(cls, spec: OpSpec, source: Source, checked: bool) -> NativeBody:
        from tfkit._native.kernel import load_kernel

        return cls(load_kernel(spec, source, checked=checked))

    @classmethod
    def build_or_warn(
        cls, spec: OpSpec, source: Source, checked: bool, *, has_python: bool
    ) -> NativeBody | None:
        """None if there is no compiler, and a Python kernel can stand in."""
        from tfkit._native.toolchain import NoCompilerError

        try:
            return cls.build(spec, source, checked)
        except NoCompilerError as error:
            if not has_python:
                raise
            notice(f"{spec.name} runs its Python kernel, since it can't be compiled: {error}")
            return None

    @property
    def code(self) -> tuple[str, bool]:
        return self.kernel.snapshot, self.kernel.checked

    def covers(self, attrs: Mapping[str, Any]) -> bool:
        return self.kernel.covers(attrs)

    def host_kernel(self, spec: OpSpec) -> Any:
        return self.kernel

    def kernel_for(self, calls: Sequence[Call]) -> NativeKernel:
        """What a library holds for these nodes."""
        return self.kernel

    def sendable(self) -> Callable[[OpSpec, Any], Body]:
        return _NativeSource(*self.code)


@dataclass(frozen=True)
class _NativeSource:
    source: str
    checked: bool

    def __call__(self, spec: OpSpec, old: NativeBody | None) -> NativeBody:
        if old and old.code == (self.source, self.checked):
            return old
        return NativeBody.build(spec, self.source, self.checked)


@dataclass(frozen=True)
class Decomposition(_WrittenInPython):
    """The op in terms of TensorFlow's ops."""

    code: Callable[..., Any]
    is_derived: bool = False  # then `code` is the NumPy kernel

    kind: ClassVar[str] = "decomposition"
    title: ClassVar[str] = "decomposition"
    how_to_add: ClassVar[str] = "decompose() or register_decomposition"

    def apply(
        self,
        spec: OpSpec | None,
        inputs: Sequence[Any],
        attrs: Mapping[str, Any],
        options: bytes = b"",
    ) -> list[Any]:
        """Flat output tensors from flat input tensors.

        An op that has no spec has no attrs either; its function may take `options`.
        """
        from tfkit._ops.graph_body import flat_outputs

        if spec is None:
            wants_options = "options" in inspect.signature(self.code).parameters
            result = self.code(*inputs, options=options) if wants_options else self.code(*inputs)
        else:
            values = {a.name: kernel_attr(a, attrs.get(a.name, a.default)) for a in spec.attrs}
            function = self._with_attrs(spec, attrs, values.__getitem__)
            result = function(*nodes.group(spec.inputs, attrs, inputs))
        return flat_outputs(spec, attrs, result)

    def _with_attrs(
        self, spec: OpSpec, attrs: Mapping[str, Any], read: Callable[[str], Any]
    ) -> Callable[..., Any]:
        if not self.is_derived:
            return attr_binder(spec, self.code, self.title)(read)
        from tfkit._derived.traced.tracing import on_tensors, traceable

        return on_tensors(spec, attrs, attr_binder(spec, traceable(self.code), self.title)(read))

    def host_kernel(self, spec: OpSpec) -> Any:
        def start(ctx: KernelContext) -> Callable[..., Any]:
            import_tensorflow()
            from tfkit._ops.graph_body import run_eagerly

            return run_eagerly(spec, functools.partial(self.apply, spec), ctx)

        return PythonKernel(spec, start)

    def gradient(self, spec: OpSpec, node: Any, *upstream: Any) -> list[Any]:
        from tfkit._ops.graph_body import gradient

        return gradient(spec, functools.partial(self.apply, spec), node, *upstream)


def compiled(spec: OpSpec, rule: ShapeRule | None, function: Callable[..., Any]) -> Body:
    """The native body that a NumPy kernel compiles to."""
    from tfkit._derived.compiled.body import CompiledBody

    return CompiledBody(spec, rule, function)


# A node runs the first of these that covers its attrs.
KINDS: dict[str, type[Body]] = {body.kind: body for body in (NativeBody, PythonBody, Decomposition)}
KERNEL_KINDS = ("native", "python")
