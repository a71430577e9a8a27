"""The runtimes, and what their adapters have in common."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tfkit._arrays.casting import Array
from tfkit._core.kernels.host import Slot
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule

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
    rule: ShapeRule | None = None
    # In place of a node: other ops, from its flat input tensors and its attrs.
    expand: Callable[[Sequence[Any], Mapping[str, Any]], list[Any]] | None = None


@dataclass(frozen=True)
class Runtime:
    name: str
    title: str
    adapter: str  # the module whose `prepare` makes a node
    imports: tuple[str, ...] = ()  # what a worker that runs it should have imported
    runs_tensorflows_ops: bool = True
    loads_libraries: bool = True

    def prepare(self, target: Target, attrs: Mapping[str, Any]) -> Runner:
        """One node with these attrs, all of which are given. A kernel's exception is raised."""
        if self.name == "tensorflow":
            import_tensorflow()
        runner: Runner = importlib.import_module(self.adapter).prepare(target, attrs)
        return runner


NUMPY = Runtime(
    "numpy", "NumPy", "tfkit._runtimes.direct", runs_tensorflows_ops=False, loads_libraries=False
)
TENSORFLOW = Runtime(
    "tensorflow",
    "TensorFlow",
    "tfkit._runtimes.tensorflow.adapter",
    imports=("tfkit._runtimes.tensorflow.adapter",),
)
LITERT = Runtime(
    "litert",
    "LiteRT",
    "tfkit._runtimes.litert.adapter",
    imports=("tfkit._runtimes.litert.adapter", "ai_edge_litert.interpreter"),
)
RUNTIMES = {runtime.name: runtime for runtime in (NUMPY, TENSORFLOW, LITERT)}
MODEL_RUNTIMES = [name for name, runtime in RUNTIMES.items() if runtime.runs_tensorflows_ops]
LIBRARY_RUNTIMES = [name for name, runtime in RUNTIMES.items() if runtime.loads_libraries]
