"""Sparse and ragged tensors: from whole values to their parts, and back."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._errors import ArgumentError
from tfkit._formats.signature_info import Composite


def is_whole(value: Any) -> bool:
    return any(hasattr(value, name) for name in ("dense_shape", "nested_row_splits", "tocoo"))


def split(value: Any, composite: Composite, specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    """The parts of a sparse or ragged tensor, of a SciPy matrix or of nested lists, by name."""
    what = f"input {composite.name!r}"
    parts = None
    if composite.kind == "sparse":
        parts = _sparse_parts(value, specs[next(iter(composite.parts))], what)
    elif composite.kind == "ragged":
        parts = _ragged_parts(value, len(composite.parts) - 1, what)
    if parts is None:
        names = ", ".join(composite.parts)
        raise ArgumentError(
            f"{what} is a {composite.kind} tensor, but got a {type(value).__name__}; "
            f"pass it whole, or pass its parts ({names})"
        )
    if len(parts) != len(composite.parts):
        ranks = f"{len(composite.parts) - 1}, but got {len(parts) - 1}"
        raise ArgumentError(f"{what} must have a ragged rank of {ranks}")
    return dict(zip(composite.parts, parts, strict=True))


def is_rows(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _unnest(rows: Any, levels: int, what: str) -> tuple[list[Any], list[list[int]]]:
    """The items `levels` lists down, and the lengths of the lists at each level."""
    lengths = []
    for _ in range(levels):
        if not all(map(is_rows, rows)):
            raise ArgumentError(f"{what} must be lists nested {levels + 1} deep")
        lengths.append([len(row) for row in rows])
        rows = [item for row in rows for item in row]
    return list(rows), lengths


def _ragged_parts(value: Any, levels: int, what: str) -> list[Any] | None:
    if hasattr(value, "nested_row_splits"):
        return [value.flat_values, *value.nested_row_splits]
    if not is_rows(value) or is_whole(value):
        return None
    values, lengths = _unnest(value, levels, what)
    return [values, *([0, *itertools.accumulate(level)] for level in lengths)]


def _sparse_parts(value: Any, indices_spec: TensorSpec, what: str) -> list[Any] | None:
    if hasattr(value, "dense_shape"):
        return [value.indices, value.values, value.dense_shape]
    if hasattr(value, "tocoo"):
        matrix = value.tocoo(copy=True)
        matrix.sum_duplicates()  # which also sorts them as TensorFlow expects
        return [np.stack(matrix.coords, axis=1), matrix.data, matrix.shape]
    if not is_rows(value):
        return None
    # Lists fill each row from its start, as tf.io.VarLenFeature does.
    rank = (indices_spec.shape or (None,))[-1]
    values, lengths = _unnest(value, (rank if isinstance(rank, int) else 2) - 1, what)
    indices: list[tuple[int, ...]] = [(row,) for row in range(len(value))]
    for level in lengths:
        indices = [(*at, i) for at, size in zip(indices, level, strict=True) for i in range(size)]
    sizes = [len(value), *(max(level, default=0) for level in lengths)]
    return [np.array(indices, np.int64).reshape(-1, len(sizes)), values, sizes]


class Outputs(dict[str, Any]):
    """Arrays by name. The name of a sparse or ragged output gives it whole."""

    _composites: Sequence[Composite] = ()

    def __missing__(self, name: str) -> Any:
        for composite in self._composites:
            if composite.name == name and composite.kind in ("sparse", "ragged"):
                import tensorflow as tf

                parts = [self[part] for part in composite.parts]
                if composite.kind == "sparse":
                    return tf.SparseTensor(*parts)
                return tf.RaggedTensor.from_nested_row_splits(parts[0], parts[1:])
        raise KeyError(name)
