"""Moving blocks of space into the batch and back, as a dilated 3-D convolution or pool does."""

from __future__ import annotations

import math

import tensorflow as tf

from tfkit._ops.decompositions import decomposes
from tfkit._ops.decompositions._dtypes import rearranged
from tfkit._ops.decompositions._shapes import Tensor, as_sizes, constant, sizes, transposed
from tfkit._ops.decompositions.slicing import pad, plain_slice


@decomposes("SpaceToBatchND")
def space_to_batch(input: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    blocks = constant(block_shape, "block_shape")
    inner = len(sizes(input)) - 1 - len(blocks)

    def spread(x: Tensor) -> Tensor:
        x = pad(x, tf.pad(paddings, [[1, inner], [0, 0]]))
        for axis, block in reversed(list(enumerate(blocks, 1))):
            shape = sizes(x)
            outer, n, rest = shape[:axis], shape[axis] // block, shape[axis + 1 :]
            x = transposed(tf.reshape(x, [math.prod(outer) * n, block, math.prod(rest)]), [1, 0, 2])
            x = tf.reshape(x, [block * outer[0], *outer[1:], n, *rest])
        return x

    return rearranged(spread, input)


@decomposes("BatchToSpaceND")
def batch_to_space(input: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks = constant(block_shape, "block_shape")
    widths = as_sizes(tf.reshape(crops, [-1]), 2 * len(blocks))

    def collect(x: Tensor) -> Tensor:
        for axis, block in enumerate(blocks, 1):
            batch, *shape = sizes(x)
            outer, n, rest = [batch // block, *shape[: axis - 1]], shape[axis - 1], shape[axis:]
            x = transposed(tf.reshape(x, [block, math.prod(outer) * n, math.prod(rest)]), [1, 0, 2])
            x = tf.reshape(x, [*outer, n * block, *rest])
        untouched = [0] * (len(sizes(x)) - 1 - len(blocks))
        start, end = (tf.stack([0, *widths[side::2], *untouched]) for side in (0, 1))
        return plain_slice(x, start, tf.shape(x) - start - end)

    return rearranged(collect, input)
