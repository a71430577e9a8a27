"""The ways in which an op can be computed. An op has at most one body of each kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from tfkit._ops.kernel import PythonCallable, python_kernel
from tfkit._spec.op_spec import OpSpec

if TYPE_CHECKING:
    from tfkit._native.kernel import NativeKernel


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


@dataclass(frozen=True)
class PythonBody:
    code: PythonCallable

    kind: ClassVar[str] = "python"
    title: ClassVar[str] = "Python kernel"
    how_to_add: ClassVar[str] = "a decorated function"

    def covers(self, attrs: Mapping[str, Any]) -> bool:
        return True

    def host_kernel(self, spec: OpSpec) -> Any:
        return python_kernel(spec, self.code)

    def sendable(self) -> Callable[[OpSpec, Any], Body]:
        return self._itself

    def _itself(self, spec: OpSpec, old: Any) -> Body:
        return self


@dataclass(frozen=True)
class NativeBody:
    kernel: NativeKernel

    kind: ClassVar[str] = "native"
    title: ClassVar[str] = "native kernel"
    how_to_add: ClassVar[str] = "register_native or %%kernel"

    @classmethod
    def build(cls, spec: OpSpec, source: str, checked: bool) -> NativeBody:
        from tfkit._native.kernel import load_kernel

        return cls(load_kernel(spec, source, checked=checked))

    @property
    def code(self) -> tuple[str, bool]:
        return self.kernel.source, self.kernel.checked

    def covers(self, attrs: Mapping[str, Any]) -> bool:
        return self.kernel.covers(attrs)

    def host_kernel(self, spec: OpSpec) -> Any:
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


# A node runs the first of these that covers its attrs.
KINDS: dict[str, type[Body]] = {body.kind: body for body in (NativeBody, PythonBody)}
