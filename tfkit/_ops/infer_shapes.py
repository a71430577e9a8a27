"""What an op's author says about its shapes: a shape rule, or a Kernel class's infer_shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tfkit._arrays.casting import Array
from tfkit._ops.definition import Definition
from tfkit._ops.kernel import kernel_attr, shape_function
from tfkit._spec.nodes import flat_dtypes
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule

PartialShape = tuple[int | None, ...] | None


class OwnShapes(NamedTuple):
    spec: OpSpec
    rule: ShapeRule | None
    function: Callable[[Any], None] | None

    @classmethod
    def of(cls, definition: Definition) -> OwnShapes:
        python = definition.body("python")
        return cls(definition.spec, definition.rule, shape_function(python and python.code))


class _Query:
    """The same interface as the bridge's ShapeContext."""

    options = b""

    def __init__(
        self,
        attrs: Mapping[str, Any],
        shapes: Sequence[PartialShape],
        values: Sequence[Array | None],
        num_outputs: int,
    ) -> None:
        self.num_inputs, self.num_outputs = len(shapes), num_outputs
        self.input_shape, self.input_value = shapes.__getitem__, values.__getitem__
        self.attr = attrs.__getitem__
        self.shapes: list[PartialShape] = [None] * num_outputs

    def set_output_shape(self, index: int, shape: Any) -> None:
        if shape is not None:
            sizes = [shape] if isinstance(shape, int) else shape
            self.shapes[index] = tuple(
                None if n in (None, -1) else operator.index(n) for n in sizes
            )


def kernel_shapes(
    own: OwnShapes,
    attrs: Mapping[str, Any],
    shapes: Sequence[PartialShape],
    values: Sequence[Array | None],
) -> list[PartialShape] | None:
    """Runs infer_shapes outside any runtime, for a shape for each output; None if there is none."""
    if own.function is None:
        return None
    given = {attr.name: kernel_attr(attr, attrs[attr.name]) for attr in own.spec.attrs}
    query: Any = _Query(given, shapes, values, len(flat_dtypes(own.spec.outputs, attrs)))
    own.function(query)
    return list(query.shapes)
