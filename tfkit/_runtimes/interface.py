"""What the three adapters have in common."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from tfkit._arrays.casting import Array
from tfkit._core.kernels.host import Slot
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec.op_spec import OpSpec

_ADAPTERS = {"numpy": "direct", "tensorflow": "tensorflow.adapter", "litert": "litert.adapter"}
RUNTIMES = tuple(_ADAPTERS)

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]  # flat inputs to flat outputs


@dataclass(eq=False)
class Target:
    """An op as a runtime sees it. Without a slot, it is TensorFlow's own."""

    spec: OpSpec
    slot: Slot | None
    tensorflow_name: str = ""  # empty until TensorFlow knows the op
    is_variant: bool = False  # it leaves the plain name, which files use, to the op itself
    gradient: Callable[..., Any] | None = None
    on_registered: Callable[[str], None] = field(default=lambda name: None)
    may_keep_arrays: bool = False  # as state, from one call to the next
    was_traced: bool = False


class Adapter(Protocol):
    def prepare(self, target: Target, attrs: Mapping[str, Any]) -> Runner:
        """One node with these attrs, all of which are given. A kernel's exception is raised."""


def adapter(runtime: str) -> Adapter:
    if runtime == "tensorflow":
        import_tensorflow()
    return importlib.import_module(f"tfkit._runtimes.{_ADAPTERS[runtime]}")
