"""Follows the lengths and element shapes of tensor lists, which carry a loop's results.

TensorFlow's handle data has no length, and no shape but the one that a list was made with.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfkit._inference.shapes.tensor_facts import Fact, Items, either_items, refined
from tfkit._inference.shapes.values import Attr


def with_items(op: str, attr: Attr, inputs: Sequence[Fact], outputs: list[Fact]) -> list[Fact]:
    """The outputs, with what is known of the list that the op makes or reads."""
    if "TensorList" not in op or not inputs:
        return outputs
    if made := _made(op, attr, inputs):
        return [outputs[0]._replace(items=made)]
    items = inputs[0].items
    if items and op in ("TensorListGetItem", "TensorListStack"):
        shape = items.shape
        if op == "TensorListStack" and shape is not None:
            shape = (items.length, *shape)
        return [outputs[0]._replace(shape=refined(outputs[0].shape, shape))]
    return outputs


def _made(op: str, attr: Attr, inputs: Sequence[Fact]) -> Items | None:
    first, last = inputs[0], inputs[-1]
    if op == "TensorListFromTensor" and first.shape:
        return Items(first.shape[0], first.shape[1:])
    if op == "TensorListReserve":
        return Items(last.value[0] if last.value else None, is_blank=True)
    if op == "TensorListSetItem" and first.items:
        grows = attr("resize_if_index_out_of_bounds").b
        return either_items(first.items, Items(None if grows else first.items.length, last.shape))
    return None
