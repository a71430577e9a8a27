"""Ops whose rows differ in length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfkit._ops.decompositions import Declined, decomposes
from tfkit._ops.decompositions._dtypes import floats, rearranged, widened
from tfkit._ops.decompositions._floats import divide
from tfkit._ops.decompositions._shapes import (
    Size,
    Tensor,
    as_size,
    as_sizes,
    broadcast,
    column,
    flat,
    rank,
    sizes,
)
from tfkit._ops.decompositions.arithmetic import floor_div
from tfkit._ops.decompositions.segments import row_ids, segment_sums


def _longest(lengths: Tensor) -> Tensor:
    return tf.reduce_max(tf.concat([lengths, [0]], 0))


def _splits(lengths: Tensor) -> Tensor:
    return tf.cumsum(tf.concat([[0], lengths], 0))


@decomposes("RaggedRange")
def ragged_range(
    starts: Tensor, limits: Tensor, deltas: Tensor, *, Tsplits: Any
) -> tuple[Tensor, Tensor]:
    starts, limits, deltas = broadcast(*(flat(widened(x)) for x in (starts, limits, deltas)))
    if starts.dtype.is_floating:
        lengths = tf.math.ceil(divide(limits - starts, deltas))
    else:
        lengths = -floor_div(starts - limits, deltas)
    is_empty = tf.not_equal(limits > starts, deltas > 0)  # its length may have overflowed
    splits = _splits(tf.where(is_empty, 0, tf.cast(lengths, tf.int32)))
    rows = row_ids(splits, splits[-1])
    steps = tf.cast(tf.range(splits[-1]) - tf.gather(splits, rows), starts.dtype)
    return tf.cast(splits, Tsplits), tf.gather(starts, rows) + steps * tf.gather(deltas, rows)


def _wanted(size: Size, natural: Size) -> Size:
    """A size of -1 stands for the one that the data has."""
    if isinstance(size, int):
        return natural if size < 0 else size
    return tf.where(size < 0, natural, size)


@decomposes("RaggedTensorToTensor")
def ragged_tensor_to_tensor(
    shape: Tensor,
    values: Tensor,
    default_value: Tensor,
    row_partition_tensors: Sequence[Tensor],
    *,
    row_partition_types: Sequence[bytes],
) -> Tensor:
    """Works out which value each place of the result holds, a ragged axis at a time."""
    partitions = [tf.cast(x, tf.int32) for x in row_partition_tensors]
    levels = list(zip(row_partition_types, partitions, strict=True))
    if levels[0][0] == b"FIRST_DIM_SIZE":
        count = as_size(levels.pop(0)[1])
    else:
        count = sizes(partitions[0], 1)[0] - 1
    if values.shape.rank is None and shape.shape.rank == 1 and shape.shape[0]:
        # A table lookup, as in TextVectorization, loses its rank in a file; `shape` implies it.
        values = tf.reshape(values, sizes(values, shape.shape[0] - len(levels)))
    total, *inner = sizes(values)
    axes = 1 + len(levels) + len(inner)
    wanted = as_sizes(shape, axes) if rank(shape) else [-1] * axes

    result = [_wanted(wanted[0], count)]
    places = tf.minimum(tf.range(result[0]), count)  # `count` stands for a missing row
    for (kind, partition), size in zip(levels, wanted[1:], strict=False):
        if kind not in (b"ROW_SPLITS", b"VALUE_ROWIDS"):
            raise Declined(f"it has a partition of type {kind.decode()}")
        splits = partition
        if kind == b"VALUE_ROWIDS":
            splits = _splits(segment_sums(tf.ones_like(partition), partition, count))
        lengths, count = splits[1:] - splits[:-1], splits[-1]
        result.append(_wanted(size, _longest(lengths)))
        steps = tf.range(result[-1])
        is_filled = steps < column(tf.gather(tf.concat([lengths, [0]], 0), places))
        places = flat(tf.where(is_filled, column(tf.gather(splits, places)) + steps, count))

    def pick(values: Tensor, default: Tensor) -> Tensor:
        """The default follows the values, where a missing one would be."""
        rows = tf.concat([values, tf.broadcast_to(default, [1, *inner])], 0)
        return tf.gather(rows, tf.reshape(tf.where(places < count, places, total), result))

    return rearranged(pick, values, default_value)


@decomposes("CTCGreedyDecoder")
def ctc_greedy_decoder(
    inputs: Tensor, sequence_length: Tensor, *, merge_repeated: bool, blank_index: int
) -> tuple[Tensor, ...]:
    steps, batch, classes = sizes(inputs, 3)
    logits = floats(inputs)
    labels = tf.transpose(tf.argmax(logits, 2, tf.int32))
    is_live = tf.range(steps) < column(sequence_length)
    best = tf.where(is_live, tf.transpose(tf.reduce_max(logits, 2)), 0.0)

    is_kept = is_live & tf.not_equal(labels, blank_index % classes)
    if merge_repeated:
        is_kept &= tf.not_equal(labels, tf.pad(labels + 1, [[0, 0], [1, 0]])[:, :-1] - 1)
    kept = tf.cast(is_kept, tf.int32)
    places = tf.cast(flat(tf.where(flat(is_kept))), tf.int32)
    positions = tf.gather(flat(tf.cumsum(kept, 1, exclusive=True)), places)
    return (
        tf.cast(tf.stack([places // steps, positions], 1), tf.int64),
        tf.cast(tf.gather(flat(labels), places), tf.int64),
        tf.cast(tf.stack([batch, _longest(tf.reduce_sum(kept, 1))]), tf.int64),
        -tf.reduce_sum(best, 1, keepdims=True),
    )
