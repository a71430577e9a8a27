"""Lets tf.vectorized_map batch an op through other ops, in place of looping over it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.parallel_for import pfor

_registered: set[str] = set()


def vectorize_with(
    op_name: str, expansion_of: Callable[[Any], Callable[[Sequence[Any]], list[Any]] | None]
) -> None:
    """`expansion_of(node)` gives a function of the node's inputs, or None to have it looped over.

    TensorFlow keeps the first one that it is given for a name.
    """

    def convert(batched: Any) -> list[Any]:
        expand = expansion_of(batched.op)
        if expand is None:
            raise pfor.ConversionNotImplementedError(f"{op_name} has no decomposition")

        def one(row: Sequence[Any]) -> list[Any]:
            rest = iter(row)
            return expand([next(rest) if each.is_stacked else each.t for each in batched.inputs])

        stacked = [each.t for each in batched.inputs if each.is_stacked]
        return [pfor.wrap(output, True) for output in tf.vectorized_map(one, stacked)]

    if op_name not in _registered:
        _registered.add(op_name)
        pfor.RegisterPFor(op_name)(convert)
