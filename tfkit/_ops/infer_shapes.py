"""Runs a Kernel class's infer_shapes outside any runtime."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from tfkit._arrays.casting import Array
from tfkit._core.kernels.arrays import AttrString
from tfkit._core.kernels.returned import for_kernel
from tfkit._ops.definition import Definition
from tfkit._ops.kernel import shape_function
from tfkit._spec.nodes import slot_dtypes

PartialShape = tuple[int | None, ...] | None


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
    definition: Definition,
    attrs: Mapping[str, Any],
    shapes: Sequence[PartialShape],
    values: Sequence[Array | None],
) -> list[PartialShape] | None:
    """A shape for each output slot, or None if the op has no infer_shapes."""
    infer_shapes = shape_function(definition.python)
    if infer_shapes is None:
        return None
    given = {}
    for attr in definition.spec.attrs:
        items = attrs[attr.name] if attr.is_list else [attrs[attr.name]]
        items = for_kernel([AttrString(i) if isinstance(i, bytes) else i for i in items])
        given[attr.name] = items if attr.is_list else items[0]
    query: Any = _Query(given, shapes, values, len(slot_dtypes(definition.spec.outputs, attrs)))
    infer_shapes(query)
    return list(query.shapes)
