"""The custom ops of MediaPipe's segmentation models. Their options are C structs of int32."""

from __future__ import annotations

import struct

import tensorflow as tf

from tfkit._ops.decompositions import Declined, decomposes
from tfkit._ops.decompositions._dtypes import floats
from tfkit._ops.decompositions._shapes import Tensor, column, sizes
from tfkit._ops.decompositions.windows import Slide, window_maxima

_PADDINGS = {1: b"SAME", 2: b"VALID"}
_ACTIVATIONS = {
    0: tf.identity,
    1: tf.nn.relu,
    2: lambda x: tf.clip_by_value(x, -1, 1),
    3: tf.nn.relu6,
}


def _unpack(options: bytes, count: int) -> tuple[bytes, list[int]]:
    """The padding, and the `count` numbers that follow it."""
    if len(options) < 4 * (1 + count):
        raise Declined(f"its options hold {len(options)} bytes, too few for MediaPipe's op")
    padding, *numbers = struct.unpack_from(f"<{1 + count}i", options)
    if padding not in _PADDINGS or min(numbers[:4]) < 1:
        raise Declined("its options are not those of MediaPipe's op")
    return _PADDINGS[padding], numbers


@decomposes("Convolution2DTransposeBias")
def convolution_transpose_bias(
    x: Tensor, weights: Tensor, bias: Tensor, *, options: bytes
) -> Tensor:
    padding, (stride_x, stride_y) = _unpack(options, 2)
    batch, height, width, _ = sizes(x, 4)
    depth, tall, wide, _ = sizes(weights, 4)
    if padding == b"SAME":
        shape = [batch, height * stride_y, width * stride_x, depth]
    else:
        shape = [batch, (height - 1) * stride_y + tall, (width - 1) * stride_x + wide, depth]
    filters = tf.transpose(floats(weights), [1, 2, 0, 3])
    y = tf.nn.conv2d_transpose(floats(x), filters, shape, [stride_y, stride_x], padding.decode())
    return y + floats(bias)


@decomposes("MaxPoolingWithArgmax2D")
def max_pooling_with_argmax(x: Tensor, *, options: bytes) -> tuple[Tensor, Tensor]:
    """An index counts along the rows of its window, and is a float with 0.1 added."""
    padding, (stride_x, stride_y, wide, tall, activation) = _unpack(options, 5)
    if activation not in _ACTIVATIONS:
        raise Declined(f"it has the unknown activation {activation}")
    _, height, width, _ = sizes(x, 4)
    rows = Slide.of(height, tall, stride_y, 1, padding)
    columns = Slide.of(width, wide, stride_x, 1, padding)
    maxima, y, x = window_maxima(floats(x), rows, columns)
    y -= column(column(tf.range(rows.count) * stride_y - rows.padding[0]))
    x -= column(tf.range(columns.count) * stride_x - columns.padding[0])
    return _ACTIVATIONS[activation](maxima), tf.cast(y * wide + x, tf.float32) + 0.1


@decomposes("MaxUnpooling2D")
def max_unpooling(x: Tensor, indices: Tensor, *, options: bytes) -> Tensor:
    _, (stride_x, stride_y, wide, tall) = _unpack(options, 4)
    if (stride_x, stride_y) != (wide, tall):
        raise Declined("its strides differ from its window")
    if indices.dtype != tf.float32:
        raise Declined("its indices are not floats, so it is not MediaPipe's op of this name")
    batch, height, width, depth = sizes(x, 4)
    x, taps = (tf.reshape(t, [batch * height, 1, width, depth]) for t in (x, tf.floor(indices)))
    rows = [
        tf.concat([tf.where(tf.equal(taps, i * wide + j), x, 0.0) for j in range(wide)], 3)
        for i in range(tall)
    ]
    return tf.reshape(tf.concat(rows, 1), [batch, height * tall, width * wide, depth])
