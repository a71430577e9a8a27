"""Ops that sort rows into numbered groups: segments, bins, partitions and scatters."""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorflow as tf

from tfkit._ops.decompositions import Declined, decomposes
from tfkit._ops.decompositions._dtypes import floats, rearranged, widened
from tfkit._ops.decompositions._floats import is_nan, ones_where, unless
from tfkit._ops.decompositions._shapes import (
    Size,
    Tensor,
    as_batch,
    as_size,
    column,
    flat,
    rank,
    sizes,
)


def segment_sums(rows: Tensor, ids: Tensor, count: Size) -> Tensor:
    """Like `unsorted_segment_sum`, with an older builtin that takes int64 too.

    Rows whose id is out of range go to a spare segment, which is cut off.
    """
    ids = tf.where((ids >= 0) & (ids < tf.cast(count, ids.dtype)), tf.cast(ids, tf.int32), count)
    return tf.scatter_nd(column(ids), rows, [count + 1, *sizes(rows)[1:]])[:-1]


def _count(ids: Tensor, count: Size) -> Tensor:
    return segment_sums(tf.ones_like(ids, tf.int32), ids, count)


def _as_matrix(x: Tensor) -> Tensor:
    rows, *others = sizes(x)
    return tf.reshape(x, [rows, math.prod(others)])


def _segment_count(ids: Tensor) -> Tensor:
    return tf.reduce_max(tf.concat([tf.cast(ids, tf.int32), [-1]], 0)) + 1


def _reduce(unsorted: Callable[..., Tensor], data: Tensor, ids: Tensor, empty: int) -> Tensor:
    rows, count = _as_matrix(widened(data, tf.float32, tf.int32)), _segment_count(ids)
    y = unsorted(rows, tf.cast(ids, tf.int32), count)
    y = tf.where(column(_count(ids, count) > 0), y, tf.constant(empty, y.dtype))
    return tf.cast(tf.reshape(y, [count, *sizes(data)[1:]]), data.dtype)


def _largest(rows: Tensor, ids: Tensor, count: Size) -> Tensor:
    """The builtin starts from the lowest finite number, and skips NaN."""
    y = tf.math.unsorted_segment_max(rows, ids, count)
    if not rows.dtype.is_floating:
        return y
    all_lowest = segment_sums(ones_where(rows > -math.inf), ids, count) < 1
    any_nan = segment_sums(ones_where(is_nan(rows)), ids, count) > 0
    return unless(y, (all_lowest, -math.inf), (any_nan, math.nan))


def _smallest(rows: Tensor, ids: Tensor, count: Size) -> Tensor:
    if rows.dtype.is_floating:
        return -_largest(-rows, ids, count)
    return tf.math.unsorted_segment_min(rows, ids, count)


@decomposes("SegmentMax")
def segment_max(data: Tensor, segment_ids: Tensor) -> Tensor:
    return _reduce(_largest, data, segment_ids, empty=0)


@decomposes("SegmentMin")
def segment_min(data: Tensor, segment_ids: Tensor) -> Tensor:
    return _reduce(_smallest, data, segment_ids, empty=0)


@decomposes("SegmentProd")
def segment_prod(data: Tensor, segment_ids: Tensor) -> Tensor:
    return _reduce(tf.math.unsorted_segment_prod, data, segment_ids, empty=1)


def _divided_sums(data: Tensor, ids: Tensor, divisor: Callable[[Tensor], Tensor]) -> Tensor:
    count = _segment_count(ids)
    lengths = tf.cast(tf.maximum(_count(ids, count), 1), tf.float32)
    y = segment_sums(_as_matrix(floats(data)), ids, count) / column(divisor(lengths))
    return tf.cast(tf.reshape(y, [count, *sizes(data)[1:]]), data.dtype)


@decomposes("UnsortedSegmentSum")
def unsorted_segment_sum(data: Tensor, segment_ids: Tensor, num_segments: Tensor) -> Tensor:
    rows, _ = as_batch(widened(data), rank(data) - rank(segment_ids))
    return tf.cast(segment_sums(rows, flat(segment_ids), as_size(num_segments)), data.dtype)


@decomposes("SegmentSum")
def segment_sum(data: Tensor, segment_ids: Tensor) -> Tensor:
    return unsorted_segment_sum(data, segment_ids, _segment_count(segment_ids))


@decomposes("SegmentMean")
def segment_mean(data: Tensor, segment_ids: Tensor) -> Tensor:
    return _divided_sums(data, segment_ids, tf.identity)


@decomposes("SparseSegmentSum")
def sparse_segment_sum(data: Tensor, indices: Tensor, segment_ids: Tensor) -> Tensor:
    return tf.cast(segment_sum(tf.gather(widened(data), indices), segment_ids), data.dtype)


@decomposes("SparseSegmentMean")
def sparse_segment_mean(data: Tensor, indices: Tensor, segment_ids: Tensor) -> Tensor:
    rows = tf.gather(floats(data), indices)
    return tf.cast(_divided_sums(rows, segment_ids, tf.identity), data.dtype)


@decomposes("SparseSegmentSqrtN")
def sparse_segment_sqrt_n(data: Tensor, indices: Tensor, segment_ids: Tensor) -> Tensor:
    rows = tf.gather(floats(data), indices)
    return tf.cast(_divided_sums(rows, segment_ids, tf.sqrt), data.dtype)


def _bins(
    values: Tensor, rows: Tensor, row_count: Size, size: Tensor, weights: Tensor, binary: bool
) -> Tensor:
    """Counts each value in its row, giving a matrix. Empty weights stand for ones."""
    width, values, weights = as_size(size), flat(values), flat(widened(weights))
    length = sizes(values)[0]
    ones = tf.ones([length], weights.dtype)
    weights = ones if binary else tf.slice(tf.concat([weights, ones], 0), [0], [length])
    is_counted = (values >= 0) & (values < tf.cast(width, values.dtype))
    ids = tf.where(is_counted, rows * width + tf.cast(values, tf.int32), -1)
    counts = tf.reshape(segment_sums(weights, ids, row_count * width), [row_count, width])
    return tf.cast(counts > 0, counts.dtype) if binary else counts


@decomposes("Bincount")
def bincount(arr: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return flat(_bins(arr, 0, 1, size, weights, binary=False))


@decomposes("DenseBincount")
def dense_bincount(input: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool) -> Tensor:
    if rank(input) < 2:
        return flat(_bins(input, 0, 1, size, weights, binary_output))
    height, width = sizes(input)
    rows = flat(tf.tile(column(tf.range(height)), [1, width]))
    return _bins(input, rows, height, size, weights, binary_output)


def row_ids(splits: Tensor, total: Size) -> Tensor:
    """The row of each of `total` values, from where each row starts."""
    return tf.cumsum(_count(splits, total)) - 1


@decomposes("RaggedBincount")
def ragged_bincount(
    splits: Tensor, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool
) -> Tensor:
    rows = row_ids(splits, tf.size(values))
    return _bins(values, rows, sizes(splits, 1)[0] - 1, size, weights, binary_output)


@decomposes("DynamicPartition")
def dynamic_partition(data: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Tensor]:
    rows, _ = as_batch(data, rank(data) - rank(partitions))
    chosen = [flat(tf.where(tf.equal(flat(partitions), k))) for k in range(num_partitions)]
    return [rearranged(lambda x, places=places: tf.gather(x, places), rows) for places in chosen]


def _scatter(
    combine: Callable[[Tensor, Tensor, Tensor], Tensor], x: Tensor, indices: Tensor, updates: Tensor
) -> Tensor:
    """Calls `combine(rows, ids, new_rows)` on matrices. An id is -1 if it is out of range."""
    if rank(indices) < 2:
        indices = tf.reshape(indices, [-1, 1])
    if (depth := indices.shape[-1]) is None:
        raise Declined("the length of an index is unknown")
    shape, (indices, _) = sizes(x), as_batch(tf.cast(indices, tf.int32), 1)
    strides = [math.prod(shape[axis + 1 : depth]) for axis in range(depth)]
    is_inside = tf.reduce_all((indices >= 0) & (indices < tf.stack(shape[:depth])), 1)
    ids = tf.where(is_inside, tf.reduce_sum(indices * tf.stack(strides), 1), -1)
    width = math.prod(shape[depth:])
    rows = tf.reshape(widened(x), [math.prod(shape[:depth]), width])
    y = combine(rows, ids, tf.reshape(widened(updates), [sizes(ids)[0], width]))
    return tf.cast(tf.reshape(y, shape), x.dtype)


def _extreme(reduce: Callable[..., Tensor]) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    def combine(rows: Tensor, ids: Tensor, new_rows: Tensor) -> Tensor:
        count = sizes(rows)[0]
        both = widened(tf.concat([rows, new_rows], 0), tf.float32, tf.int32)
        return reduce(both, tf.concat([tf.range(count), ids], 0), count)

    return combine


@decomposes("TensorScatterMax")
def tensor_scatter_max(tensor: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scatter(_extreme(_largest), tensor, indices, updates)


@decomposes("TensorScatterMin")
def tensor_scatter_min(tensor: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scatter(_extreme(_smallest), tensor, indices, updates)


@decomposes("TensorScatterSub")
def tensor_scatter_sub(tensor: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    def subtract(rows: Tensor, ids: Tensor, new_rows: Tensor) -> Tensor:
        return rows - segment_sums(new_rows, ids, sizes(rows)[0])

    return _scatter(subtract, tensor, indices, updates)
