"""Finding where values belong: in a sorted row, in a histogram, or among each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfkit._ops.decompositions import Declined, decomposes
from tfkit._ops.decompositions._dtypes import widened
from tfkit._ops.decompositions._floats import LARGEST, is_nan
from tfkit._ops.decompositions._shapes import (
    Tensor,
    bit_length,
    column,
    constant,
    flat,
    repeat,
    sizes,
)
from tfkit._ops.decompositions.segments import segment_sums


def _bisect(rows: Tensor, values: Tensor, goes_after: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    rows, values = widened(rows), widened(values)

    def halve(_: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        middle = (low + high) // 2
        probe = tf.gather(rows, tf.minimum(middle, n - 1), batch_dims=1)
        after = goes_after(values, probe) & (low < high)
        return tf.where(after, middle + 1, low), tf.where(after, high, middle)

    _, n = sizes(rows, 2)
    shape = sizes(values, 2)
    return repeat(bit_length(n), halve, tf.fill(shape, 0), tf.fill(shape, n))[0]


@decomposes("LowerBound")
def lower_bound(sorted_inputs: Tensor, values: Tensor, *, out_type: Any) -> Tensor:
    return tf.cast(_bisect(sorted_inputs, values, tf.greater), out_type)


@decomposes("UpperBound")
def upper_bound(sorted_inputs: Tensor, values: Tensor, *, out_type: Any) -> Tensor:
    def goes_after(value: Tensor, probe: Tensor) -> Tensor:
        return (value >= probe) | is_nan(value) | is_nan(probe)

    return tf.cast(_bisect(sorted_inputs, values, goes_after), out_type)


@decomposes("HistogramFixedWidth")
def histogram_fixed_width(
    values: Tensor, value_range: Tensor, nbins: Tensor, *, dtype: Any
) -> Tensor:
    """TensorFlow divides by a bin's width in float64, so the edges are worked out beforehand."""
    (low, high), count = constant(value_range, "value_range"), constant(nbins, "nbins")
    if values.dtype not in (tf.float32, tf.int32):
        raise Declined(f"builtins can't compute it in {values.dtype.name}")
    width, bins = high / count - low / count, np.arange(1, count)
    below, edges = np.full(count - 1, float(low)), np.full(count - 1, float(high))
    for _ in range(128):  # closes in on the least number in each bin
        middle = (below + edges) / 2
        is_inside = (middle - low) / width >= bins
        below, edges = np.where(is_inside, below, middle), np.where(is_inside, middle, edges)
    if values.dtype.is_floating:
        nearest = edges.astype(np.float32)
        edges = np.where(nearest < edges, np.nextafter(nearest, np.inf), nearest)
    else:
        edges = np.ceil(edges).astype(np.int32)
    ids = flat(_bisect(tf.constant(edges[None]), tf.reshape(values, [1, -1]), tf.greater_equal))
    return tf.cast(segment_sums(tf.ones_like(ids), ids, count), dtype)


@decomposes("UniqueWithCounts")
def unique_with_counts(x: Tensor, *, out_idx: Any) -> tuple[Tensor, Tensor, Tensor]:
    keys = wide = widened(x)
    places = tf.range(sizes(x, 1)[0])
    if x.dtype.is_floating:  # UNIQUE is wrong once it meets a NaN, so it gets the bits
        bits = tf.cast(tf.bitcast(tf.where(tf.equal(wide, 0), 0.0, wide), tf.int32), tf.int64)
        keys = tf.where(is_nan(wide), tf.cast(places, tf.int64) + 2**32, bits)
    distinct, ids = tf.unique(keys)
    count = tf.shape(distinct)[0]
    y = tf.gather(wide, tf.math.unsorted_segment_min(places, ids, count))
    counts = segment_sums(tf.ones_like(ids), ids, count)
    return tf.cast(y, x.dtype), tf.cast(ids, out_idx), tf.cast(counts, out_idx)


@decomposes("InTopKV2")
def in_top_k(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    """As in TensorFlow, a target out of range, or a row that is not finite, gives False."""
    _, classes = sizes(predictions, 2)
    is_target = tf.equal(column(targets), tf.cast(tf.range(classes), targets.dtype))
    own = tf.reduce_sum(tf.where(is_target, predictions, 0.0), 1, keepdims=True)
    ahead = tf.reduce_sum(tf.cast(predictions > own, tf.int32), 1)
    is_finite = tf.reduce_all(tf.abs(predictions) <= LARGEST, 1)
    return (tf.cast(ahead, k.dtype) < k) & tf.reduce_any(is_target, 1) & is_finite
