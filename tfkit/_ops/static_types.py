"""Lets type checkers and editors see a kernel's parameters on its op. Nothing here runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, Protocol, overload

from tfkit._ops.kernel import Kernel
from tfkit._ops.op import Op

Parameters = ParamSpec("Parameters")


class TypedOp(Op, Generic[Parameters]):
    @overload  # type: ignore[override]
    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Any: ...
    @overload  # the spec may give the attrs defaults that the kernel doesn't show
    def __call__(self, /, *args: Any, name: str | None = None) -> Any: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs)


class Decorator(Protocol):
    @overload
    def __call__(self, kernel: type[Kernel], /) -> Op: ...
    @overload
    def __call__(self, kernel: Callable[Parameters, Any], /) -> TypedOp[Parameters]: ...
