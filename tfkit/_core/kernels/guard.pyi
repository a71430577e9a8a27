from collections.abc import Callable
from typing import Any, TypeVar

from tfkit._core.kernels.host import _Kernel

_Result = TypeVar("_Result")

class GuardedKernel:
    def __init__(self, kernel: _Kernel, *, seconds: float = 0) -> None: ...
    @property
    def address(self) -> int: ...

def call_poisoned(byte: int, function: Callable[..., _Result], *arguments: Any) -> _Result: ...
