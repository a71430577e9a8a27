"""Moving elements about, in the ranks and dtypes that builtins refuse."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfkit._ops.decompositions import Declined, decomposes
from tfkit._ops.decompositions._dtypes import rearranged
from tfkit._ops.decompositions._floats import clip
from tfkit._ops.decompositions._shapes import (
    Size,
    Tensor,
    as_sizes,
    constant,
    larger,
    rank,
    sizes,
)


def _places(n: Size, start: Size | None, stop: Size | None, step: Size) -> Tensor:
    """`range(n)[start:stop:step]`."""
    if not any(map(tf.is_tensor, (n, start, stop, step))):
        return tf.constant(np.arange(n, dtype=np.int32)[start:stop:step])
    # The converter would turn the same slice of a tensor into a SLICE, which does not clamp.
    backward = tf.cast(step < 0, tf.int32)

    def place(bound: Size) -> Tensor:
        return clip(tf.where(bound < 0, bound + n, bound), -backward, n - backward)

    first = backward * (n - 1) if start is None else place(start)
    last = n - backward * (n + 1) if stop is None else place(stop)
    return first + tf.range(tf.maximum(-((first - last) // step), 0)) * step


def _take(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """`tf.gather`, on three axes: the converter may turn it into a SLICE, which takes few."""
    shape = sizes(x)
    outer, n, inner = shape[:axis], shape[axis], shape[axis + 1 :]
    taken = tf.gather(tf.reshape(x, [math.prod(outer), n, math.prod(inner)]), places, axis=1)
    return tf.reshape(taken, [*outer, *sizes(places), *inner])


def _wide_sizes(x: Tensor, count: int) -> list[Size]:
    """As `as_sizes`, for bounds that may be past the range of int32."""
    value = tf.get_static_value(x)
    limit = 2**30
    if value is not None:
        return list(np.clip(value, -limit, limit).tolist())
    return as_sizes(tf.maximum(tf.minimum(x, limit), -limit), count)


@decomposes("StridedSlice")
def strided_slice(
    input: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor:
    if (count := begin.shape.num_elements()) is None:
        raise Declined("the number of its indices is unknown")
    starts, stops, steps = (_wide_sizes(x, count) for x in (begin, end, strides))
    indexed = sum(not (ellipsis_mask | new_axis_mask) >> i & 1 for i in range(count))

    def cut(x: Tensor) -> Tensor:
        axis = 0
        for i, step in enumerate(steps):
            if ellipsis_mask >> i & 1:
                axis += rank(input) - indexed
            elif new_axis_mask >> i & 1:
                x, axis = tf.expand_dims(x, axis), axis + 1
            elif shrink_axis_mask >> i & 1:
                place = tf.where(starts[i] < 0, starts[i] + sizes(x)[axis], starts[i])
                x = _take(x, axis, place)
            else:
                start = None if begin_mask >> i & 1 else starts[i]
                stop = None if end_mask >> i & 1 else stops[i]
                if not (start is None and stop is None and isinstance(step, int) and step == 1):
                    x = _take(x, axis, _places(sizes(x)[axis], start, stop, step))
                axis += 1
        return x

    return rearranged(cut, input)


@decomposes("Slice")
def plain_slice(input: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    def cut(x: Tensor) -> Tensor:
        spans = zip(sizes(x), as_sizes(begin, rank(x)), as_sizes(size, rank(x)), strict=True)
        for axis, (n, start, length) in enumerate(spans):
            stop = tf.where(length < 0, n, start + length)
            x = _take(x, axis, tf.range(start, stop))
        return x

    return rearranged(cut, input)


@decomposes("Roll")
def roll(input: Tensor, shift: Tensor, axis: Tensor) -> Tensor:
    axes, shifts = np.ravel(constant(axis, "axis")).tolist(), tf.reshape(shift, [-1])

    def turn(x: Tensor) -> Tensor:
        for i, index in enumerate(axes):
            shape, index = sizes(x), index % rank(x)
            n, inner = shape[index], math.prod(shape[index + 1 :])
            steps = tf.cast(shifts[i] % tf.cast(larger(n, 1), shifts.dtype), tf.int32)
            rows = tf.reshape(x, [math.prod(shape[:index]), n * inner])
            twice = tf.concat([rows, rows], 1)
            x = tf.reshape(tf.slice(twice, [0, (n - steps) * inner], sizes(rows)), shape)
        return x

    return rearranged(turn, input)


@decomposes("ReverseV2")
def reverse(tensor: Tensor, axis: Tensor) -> Tensor:
    def flip(x: Tensor) -> Tensor:
        for index in constant(axis, "axis"):
            x = _take(x, index % rank(x), _places(sizes(x)[index], None, None, -1))
        return x

    return rearranged(flip, tensor)


@decomposes("PadV2")
def pad_with(input: Tensor, paddings: Tensor, constant_values: Tensor) -> Tensor:
    widths = as_sizes(tf.reshape(paddings, [-1]), 2 * rank(input))

    def pad_axes(x: Tensor, value: Tensor) -> Tensor:
        for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
            if tf.is_tensor(before) or before or after:
                shape = sizes(x)
                outer, n, inner = shape[:axis], shape[axis], shape[axis + 1 :]
                x = tf.reshape(x, [math.prod(outer), n, math.prod(inner)])
                x = tf.pad(x, [[0, 0], [before, after], [0, 0]], constant_values=value)
                x = tf.reshape(x, [*outer, before + n + after, *inner])
        return x

    return rearranged(pad_axes, input, constant_values)


@decomposes("Pad")
def pad(input: Tensor, paddings: Tensor) -> Tensor:
    return pad_with(input, paddings, tf.zeros([], input.dtype))


@decomposes("MirrorPad")
def mirror_pad(input: Tensor, paddings: Tensor, *, mode: bytes) -> Tensor:
    widths, edge = as_sizes(tf.reshape(paddings, [-1]), 2 * rank(input)), int(mode == b"SYMMETRIC")

    def mirror(x: Tensor) -> Tensor:
        for axis, n in enumerate(sizes(x)):
            at = tf.range(-widths[2 * axis], n + widths[2 * axis + 1])
            x = _take(x, axis, tf.where(at < 0, -at - edge, tf.minimum(at, 2 * n - 2 + edge - at)))
        return x

    return rearranged(mirror, input)


@decomposes("Tile")
def tile(input: Tensor, multiples: Tensor) -> Tensor:
    return rearranged(lambda x: tf.tile(x, multiples), input)


@decomposes("SplitV")
def split_by_sizes(
    value: Tensor, size_splits: Tensor, split_dim: Tensor, *, num_split: int
) -> list[Tensor]:
    axis, lengths = constant(split_dim, "split_dim") % rank(value), as_sizes(size_splits, num_split)
    rest = sizes(value)[axis] - sum(lengths) - 1  # for the one length that may be -1
    stops = list(itertools.accumulate(tf.where(n < 0, rest, n) for n in lengths))
    return [
        rearranged(partial(_take, axis=axis, places=tf.range(start, stop)), value)
        for start, stop in zip([0, *stops], stops, strict=False)
    ]


@decomposes("Split")
def split(split_dim: Tensor, value: Tensor, *, num_split: int) -> list[Tensor]:
    length = sizes(value)[constant(split_dim, "split_dim")] // num_split
    return split_by_sizes(value, tf.stack([length] * num_split), split_dim, num_split=num_split)


@decomposes("Unpack")
def unpack(value: Tensor, *, num: int, axis: int) -> list[Tensor]:
    take = partial(_take, axis=axis % rank(value))
    return [rearranged(partial(take, places=tf.constant(k)), value) for k in range(num)]


@decomposes("GatherNd")
def gather_nd(params: Tensor, indices: Tensor) -> Tensor:
    return rearranged(lambda x: tf.gather_nd(x, indices), params)


@decomposes("Transpose")
def transpose(x: Tensor, perm: Tensor) -> Tensor:
    return rearranged(lambda x: tf.transpose(x, tf.cast(perm, tf.int32)), x)


@decomposes("GatherV2")
def gather(params: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int) -> Tensor:
    index = constant(axis, "axis")
    return rearranged(lambda x: tf.gather(x, indices, axis=index, batch_dims=batch_dims), params)


@decomposes("ConcatV2")
def concat(values: Sequence[Tensor], axis: Tensor) -> Tensor:
    return rearranged(lambda *xs: tf.concat(xs, constant(axis, "axis")), *values)


@decomposes("Pack")
def pack(values: Sequence[Tensor], *, axis: int) -> Tensor:
    return rearranged(lambda *xs: tf.stack(xs, axis), *values)


@decomposes("SelectV2")
def select(condition: Tensor, t: Tensor, e: Tensor) -> Tensor:
    return rearranged(lambda t, e: tf.where(condition, t, e), t, e)


@decomposes("ShapeN")
def shape_n(input: Sequence[Tensor], *, out_type: Any) -> list[Tensor]:
    return [tf.shape(x, out_type) for x in input]


@decomposes("EnsureShape", "Identity")
def identity(input: Tensor) -> Tensor:
    return tf.identity(input)
