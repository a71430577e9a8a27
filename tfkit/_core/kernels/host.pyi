from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from tfkit._arrays.casting import Array
from tfkit._arrays.dtypes import DType
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule

class _Kernel(Protocol):
    @property
    def address(self) -> int: ...

class HostFailure(Exception):
    @property
    def code(self) -> int: ...
    @property
    def message(self) -> str: ...

class Slot:
    def __init__(
        self,
        op_def: bytes,
        rule: ShapeRule | None,
        kernels: Iterable[_Kernel],
        *,
        checks_traced_shapes: bool = False,
    ) -> None: ...
    def store(
        self,
        op_def: bytes,
        rule: ShapeRule | None,
        kernels: Iterable[_Kernel],
        *,
        checks_traced_shapes: bool = False,
    ) -> None: ...

class MemoryNode:
    def __init__(self, slot: Slot, node_def: bytes) -> None: ...
    def __call__(self, arrays: Sequence[Array], dtypes: Sequence[DType]) -> list[Array]: ...

class TensorFlowOp:
    def __init__(self, name: str, spec: OpSpec, slot: Slot) -> None: ...
    @property
    def stub_name(self) -> str: ...
    def add_kernel(self) -> None: ...

class LiteBinder:
    def _address(self) -> int: ...
    def _flex_registration(self) -> int: ...

def xla_handler() -> str | None: ...
def set_graph_reader(load: Callable[[], int]) -> None: ...
def take_lite_failure() -> HostFailure | None: ...
def read_lite_attrs(
    spec: OpSpec, options: bytes, input_dtypes: Sequence[int], output_dtypes: Sequence[int]
) -> dict[str, Any]: ...
def guess_lite_attrs(options: bytes) -> tuple[bytes, dict[str, Any]]: ...
